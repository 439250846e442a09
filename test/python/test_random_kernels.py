"""Random kernels against NumPy, on the CPU and in the simulator.

Tiles hold small integers, so results are exact. Loops and branches yield their tiles in any
order, and any tile may be read again much later, which tests the reuse of buffers and layouts.
"""

import itertools
import random

import numpy as np
import pytest

import mla_jit

SIDE, INPUTS, OUTPUTS = 16, 3, 3
HEADER = f"""
!t = tensor<{SIDE}x{SIDE}xf32>
!i = tensor<{SIDE}x{SIDE}xi32>
!r = tensor<{SIDE}xi32>
!v = !mla.view<3, f32>
func.func @random(%from: !mla.ptr, %to: !mla.ptr, %flags: i32) {{
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  %c3 = arith.constant 3 : i32
  %side = arith.constant {SIDE} : i32
  %row_bytes = arith.constant {4 * SIDE} : i32
  %bytes = arith.constant {4 * SIDE * SIDE} : i32
  %modulus = arith.constant dense<17> : !i
  %row = mla.range %c0 : !r
  %in = mla.view %from[%c3, %side, %side] strides [%bytes, %row_bytes] : !v
  %out = mla.view %to[%c3, %side, %side] strides [%bytes, %row_bytes] : !v"""


class Program:
    """Writes a kernel. Each method adds ops, and returns a step that runs them on a dictionary."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [HEADER]
        self.names = (f"%v{number}" for number in itertools.count())

    def fresh(self, count):
        return list(itertools.islice(self.names, count))

    def pick(self, scope, count):
        return self.random.choices(scope, weights=range(1, len(scope) + 1), k=count)

    def define(self, scope, text, function, operands):
        name = next(self.names)
        self.lines.append(text.format(*operands, x=name))
        scope.append(name)
        return lambda values: values.update({name: function(*map(values.get, operands))})

    def elementwise(self, scope, depth):
        op, function = self.random.choice([("subf", np.subtract), ("maxnumf", np.maximum)])
        return self.define(
            scope, f"{{x}} = arith.{op} {{}}, {{}} : !t", function, self.pick(scope, 2)
        )

    def spread_maximum(self, scope, depth):
        along, to = self.random.choices([0, 1], k=2)
        line = f"tensor<{SIDE}xf32>"
        text = f"""{{x}}_max = mla.reduce max {{}} along {along} : !t -> {line}
            {{x}} = mla.broadcast {{x}}_max along {to} : {line} to !t"""

        def function(x):
            return np.expand_dims(x.max(along), to) + np.zeros_like(x)

        return self.define(scope, text, function, self.pick(scope, 1))

    def dot(self, scope, depth):
        turn = self.random.choice(["", "transposed"])
        text = f"""{{x}}_dot = mla.dot {{}}, {turn} {{}}, {{}} : !t, !t -> !t
            {{x}}_int = arith.fptosi {{x}}_dot : !t to !i
            {{x}}_small = arith.remsi {{x}}_int, %modulus : !i
            {{x}} = arith.sitofp {{x}}_small : !i to !t"""

        def function(a, b, c):
            return np.fmod(c + a @ (b.T if turn else b), 17)

        return self.define(scope, text, function, self.pick(scope, 3))

    def region(self, scope, depth, count):
        """Returns a function that runs the region and gives what it yields."""
        scope = list(scope)
        steps = self.block(scope, depth + 1, self.random.randrange(5))
        yielded = self.pick(scope, count)
        self.lines.append(f"scf.yield {', '.join(yielded)} : {', '.join(['!t'] * count)} }}")

        def run(values):
            for step in steps:
                step(values)
            return [values[name] for name in yielded]

        return run

    def branch(self, scope, depth):
        results, bit = self.fresh(self.random.randint(1, 3)), 1 << self.random.randrange(8)
        x = results[0]
        self.lines.append(f"""{x}_bit = arith.constant {bit} : i32
            {x}_masked = arith.andi %flags, {x}_bit : i32
            {x}_set = arith.cmpi ne, {x}_masked, %c0 : i32
            {", ".join(results)} = scf.if {x}_set -> ({", ".join(["!t"] * len(results))}) {{""")
        then = self.region(scope, depth, len(results))
        self.lines.append("else {")
        otherwise = self.region(scope, depth, len(results))
        scope += results
        return lambda values: values.update(
            zip(results, (then if values["flags"] & bit else otherwise)(values), strict=True)
        )

    def loop(self, scope, depth):
        count, trips = self.random.randint(1, 3), self.random.randint(2, 3)
        results, carried, first = self.fresh(count), self.fresh(count), self.pick(scope, count)
        self.lines.append(f"""{", ".join(results)} = scf.for {results[0]}_at = %c0 to %c{trips}
            step %c1 iter_args({", ".join(map("{} = {}".format, carried, first))})
            -> ({", ".join(["!t"] * count)}) : i32 {{""")
        body = self.region(scope + carried, depth, count)
        scope += results

        def step(values):
            tiles = [values[name] for name in first]
            for _ in range(trips):
                values.update(zip(carried, tiles, strict=True))
                tiles = body(values)
            values.update(zip(results, tiles, strict=True))

        return step

    def block(self, scope, depth, length):
        kinds = [self.elementwise] * 3 + [self.spread_maximum, self.dot]
        kinds += [self.branch, self.loop] * (depth < 2)
        return [self.random.choice(kinds)(scope, depth) for _ in range(length)]


CASES = [("cpu", seed) for seed in range(24)]
CASES += itertools.product(["gfx950", "gfx942", "sm_90"], range(8))
CASES += [("sm_80", seed) for seed in range(8, 10)]


@pytest.mark.parametrize(("target", "seed"), CASES)
def test_random_kernel(tmp_path, target, seed):
    program = Program(seed)
    inputs, access = program.fresh(INPUTS), "!v[i32, !r, i32]"
    for nth, name in enumerate(inputs):
        program.lines.append(f"{name} = mla.load %in[%c{nth}, %row, %c0] : {access} -> !t")
    scope = list(inputs)
    steps = program.block(scope, 0, 10)
    for nth, name in enumerate(scope[-OUTPUTS:]):
        program.lines.append(f"mla.store {name}, %out[%c{nth}, %row, %c0] : !t -> {access}")
    path = tmp_path / "random.mlir"
    path.write_text("\n".join([*program.lines, "return }"]))
    kernel = mla_jit.compile(path, target=target)

    rng = np.random.default_rng(seed)
    for flags in (0, 255, *rng.integers(256, size=4).tolist()):
        tiles = rng.integers(-8, 9, (INPUTS, SIDE, SIDE))
        values = dict(zip(inputs, tiles, strict=True), flags=flags)
        for step in steps:
            step(values)
        result = np.zeros((OUTPUTS, SIDE, SIDE), np.float32)
        kernel.launch(1, tiles.astype(np.float32), result, flags)
        np.testing.assert_array_equal(result, [values[name] for name in scope[-OUTPUTS:]])
