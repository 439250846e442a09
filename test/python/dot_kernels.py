"""Small kernels full of dots. Each is one function, run once to write IR and once on NumPy.

Tiles hold small integers that every stored type can represent, so results are exact.
"""

import itertools
from collections import namedtuple

import ml_dtypes
import numpy as np

import mla_jit

STEPS = 6
DTYPES = {
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
}
# An argument: STEPS tiles, one for each step of a loop. They start at column `first`.
Input = namedtuple("Input", "name stored rows columns first", defaults=[0])
# The rows that a gather picks at each step. -1 is outside every view.
PICKS = np.random.default_rng(0).integers(-1, 16, (STEPS, 256), np.int32)


class Tile(namedtuple("Tile", "name shape")):
    def type(self, element="f32"):
        return f"tensor<{self.shape[0]}x{self.shape[1]}x{element}>"


class Writer:
    first = "%c0"

    def __init__(self, align):
        self.lines, self.inputs, self.align = [], {}, align
        self.names = (f"%v{number}" for number in itertools.count())

    def define(self, shape, text):
        tile = Tile(next(self.names), tuple(shape))
        self.lines.append(text.replace("$x", tile.name).replace("$t", tile.type()))
        return tile

    def access(self, source, step, gather=False):
        """Returns the ops that prepare an access, its operands and their types."""
        _, stored, rows, columns, first = source
        columns += first
        row_bytes = columns * ml_dtypes.finfo(DTYPES[stored]).bits // 8
        numbers = {"r": rows, "c": columns, "rb": row_bytes, "b": rows * row_bytes, "f": first}
        view, row = f"!mla.view<3, {stored}>", f"tensor<{rows}xi32>"
        picked = f"mla.load %picks[{step}, %c0] : !mla.view<2, i32>[i32, i32] ->"
        text = "".join(f"$x_{key} = arith.constant {n} : i32\n" for key, n in numbers.items())
        text += f"""$x_view = mla.view %{source.name}[%steps, $x_r, $x_c] strides [$x_b, $x_rb]
            align {min(row_bytes, self.align)} : {view}
            $x_row = {picked if gather else "mla.range %c0 :"} {row}"""
        return text, f"$x_view[{step}, $x_row, $x_f]", f"{view}[i32, {row}, i32]"

    def load(self, source, step, gather=False):
        self.inputs[source] = None
        text, place, types = self.access(source, step, gather)
        return self.define(source[2:4], f"{text}\n$x = mla.load {place} : {types} -> $t")

    def zeros(self, *shape):
        return self.define(shape, "$x = arith.constant dense<0.0> : $t")

    def add(self, a, b):
        return self.define(a.shape, f"$x = arith.addf {a.name}, {b.name} : $t")

    def scale(self, a, b, order=None):
        given = f"{{order = array<i32: {', '.join(map(str, order))}>}}" if order else ""
        text = f"$x = mla.dequantize {a.name}, {b.name} {given} : $t, {b.type()}"
        return self.define(a.shape, text)

    def dot(self, a, b, c, turn=False):
        operands = f"{a.name}, {'transposed' * turn} {b.name}, {c.name}"
        return self.define(c.shape, f"$x = mla.dot {operands} : {a.type()}, {b.type()} -> $t")

    def shrink(self, a):
        ints = a.type("i32")
        text = f"""$x_int = arith.fptosi {a.name} : $t to {ints}
            $x_modulus = arith.constant dense<17> : {ints}
            $x_small = arith.remsi $x_int, $x_modulus : {ints}
            $x = arith.sitofp $x_small : {ints} to $t"""
        return self.define(a.shape, text)

    def spread_maximum(self, a, axis):
        line = f"tensor<{a.shape[1 - axis]}xf32>"
        text = f"""$x_max = mla.reduce max {a.name} along {axis} : $t -> {line}
            $x = mla.broadcast $x_max along {axis} : {line} to $t"""
        return self.define(a.shape, text)

    def finish_region(self, tiles):
        names, types = [tile.name for tile in tiles], [tile.type() for tile in tiles]
        self.lines.append(f"scf.yield {', '.join(names)} : {', '.join(types)} }}")

    def loop(self, body, *inits):
        step = next(self.names)
        results, carried = ([Tile(next(self.names), x.shape) for x in inits] for _ in range(2))
        pairs = [f"{tile.name} = {init.name}" for tile, init in zip(carried, inits, strict=True)]
        self.lines.append(f"""{", ".join(tile.name for tile in results)} =
            scf.for {step} = %c0 to %trips step %c1 iter_args({", ".join(pairs)})
            -> ({", ".join(map(Tile.type, inits))}) : i32 {{""")
        self.finish_region(body(step, *carried))
        return results

    def if_odd(self, step, then, otherwise):
        text = f"$x_odd = arith.trunci {step} : i32 to i1\n$x = scf.if $x_odd -> $t {{"
        result = self.define(otherwise.shape, text)
        self.finish_region([then()])
        self.lines.append("else {")
        self.finish_region([otherwise])
        return result

    def source(self, results):
        outputs = [Input(f"out{i}", "f32", *result.shape) for i, result in enumerate(results)]
        for output, result in zip(outputs, results, strict=True):
            text, place, types = self.access(output, self.first)
            self.define(result.shape, f"{text}\nmla.store {result.name}, {place} : $t -> {types}")
        pointers = "".join(f"%{source.name}: !mla.ptr, " for source in [*self.inputs, *outputs])
        header = f"""func.func @dots({pointers}%list: !mla.ptr, %trips: i32) {{
            %c0 = arith.constant 0 : i32
            %c1 = arith.constant 1 : i32
            %steps = arith.constant {STEPS} : i32
            %width = arith.constant {PICKS.shape[1]} : i32
            %stride = arith.constant {PICKS.strides[0]} : i32
            %picks = mla.view %list[%steps, %width] strides [%stride] : !mla.view<2, i32>"""
        return "\n".join([header, *self.lines, "return }"])


class Reference:
    first = 0
    add = np.add

    def __init__(self, values, trips):
        self.values, self.trips = values, trips

    def load(self, source, step, gather=False):
        tile, picks = self.values[source][step, :, source.first :], PICKS[step, : source.rows]
        return tile[picks] * (picks >= 0)[:, None] if gather else tile

    def zeros(self, *shape):
        return np.zeros(shape)

    def scale(self, a, b, order=None):
        b = b[:, order] if order else b
        return a * b.repeat(a.shape[1] // b.shape[1], 1)

    def dot(self, a, b, c, turn=False):
        return c + a @ (b.T if turn else b)

    def shrink(self, a):
        return np.fmod(np.trunc(a), 17)

    def spread_maximum(self, a, axis):
        return np.broadcast_to(a.max(axis, keepdims=True), a.shape)

    def loop(self, body, *tiles):
        for step in range(self.trips):
            tiles = body(step, *tiles)
        return list(tiles)

    def if_odd(self, step, then, otherwise):
        return then() if step % 2 else otherwise


def encode(values, stored):
    codes = values.astype(DTYPES[stored]).view(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4 if stored == "f4E2M1FN" else codes


def listed(results):
    return results if isinstance(results, list) else [results]


def check(path, function, align=16, **options):
    """Compiles the kernel that `function` describes, and compares it with NumPy."""
    writer = Writer(align)
    path.write_text(writer.source(listed(function(writer))))
    kernel = mla_jit.compile(path, **options)
    rng, values = np.random.default_rng(0), {}
    for source in writer.inputs:
        numbers = [1.0, 2.0, 4.0] if source.stored == "f8E8M0FNU" else np.arange(-3.0, 4.0)
        values[source] = rng.choice(numbers, (STEPS, source.rows, source.first + source.columns))
    arrays = [encode(tiles, source.stored) for source, tiles in values.items()]
    for count in (0, 1, STEPS - 1):
        expected = listed(function(Reference(values, count)))
        results = [np.full((STEPS, *tile.shape), np.nan, np.float32) for tile in expected]
        kernel.launch(1, *arrays, *results, PICKS, count)
        for result, tile in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result[0], tile)
    return kernel
