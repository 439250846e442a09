"""Random Python kernels, each of which is also run by Python itself on NumPy's arrays."""

import importlib.util
import os
import random

import numpy as np
import pytest

import mla_jit

SEEDS = range(int(os.environ.get("MLA_TEST_SEEDS", 12)))
SIZES = (2, 8, 16, 32, 64)


class Author:
    """Values stay small whole numbers, so that every target is exact."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        rows, columns = self.rng.choices(SIZES, k=2)
        self.matrix = rows, columns
        self.shapes = [(), (columns,), (rows, 1), (1, columns), self.matrix]
        self.variables = {}
        self.scalars = ["n", "program"]

    def index(self):
        return f"({self.rng.choice(self.scalars)} * {self.rng.randint(-9, 9)} + 5) % 48"

    def load(self, shape):
        array = self.rng.choice(["ints", "floats", "halves"])
        entries = [self.index(), self.index()]
        for axis, size in zip(self.rng.sample([0, 1], 1) if len(shape) == 1 else [0, 1], shape):  # noqa: B905
            entries[axis] += f" : {entries[axis]} + {size}"
        if len(shape) == 2 and self.rng.random() < 0.3:
            entries[0] = f"ml.arange({shape[0]}) * 7 % 100"
        return f"{array}[{', '.join(entries)}].astype('int32')"

    def value(self, shape, depth=3):
        """An expression of int32."""
        rng = self.rng
        named = [name for name, own in self.variables.items() if own == shape]
        if not depth or rng.random() < 0.1:
            return rng.choice(named) if named and rng.random() < 0.6 else self.load(shape)

        def sub(own=shape):
            return self.value(own, depth - 1)

        fitting = [(), shape, shape[-1:], (*shape[:-1], 1) if shape else ()]
        a, b = (lambda: sub()), (lambda: sub(rng.choice(fitting)))
        axis, (rows, columns) = rng.randrange(2), self.matrix
        forms = [
            lambda: f"({a()} {rng.choice(['+', '-', '*', '&', '|', '^'])} {b()}) % 19 - 9",
            lambda: f"{a()} {rng.choice(['//', '%'])} {rng.choice([2, 3, 4, -5, '(n + 1)'])}",
            lambda: f"ml.{rng.choice(['minimum', 'maximum'])}({b()}, {a()})",
            lambda: (
                f"ml.where(({b()} {rng.choice(['<', '>=', '=='])} {b()}) | ~({a()} > 0), {b()}, 3)"
            ),
            lambda: f"abs(-{a()} / 2 - 1.25).astype('int32') ** 2 % 7",
            lambda: f"helper({a()}, {sub(())})",
        ]
        if shape:
            forms.append(lambda: f"{a()}.cumsum({axis % len(shape)}).astype('int32') % 11")
        if shape == self.matrix:
            forms.append(lambda: f"{sub((columns, rows))}.T")
            forms.append(lambda: f"{sub((columns, rows))}.reshape({rows}, -1)")
        if shape == self.matrix and min(shape) >= 16:
            left, right = (rows, 32), (columns, 32)
            forms.append(
                lambda: (
                    f"({sub(left)}.astype('float32') @ {sub(right)}.astype('float32').T)"
                    ".astype('int32') % 13"
                )
            )
        if shape in self.shapes[:4]:
            along = {(): "", (columns,): "0", (rows, 1): "1, keepdims=True"}
            reduction = f"{rng.choice(['sum', 'max', 'min', 'argmax', 'any'])}"
            reduction += f"({along.get(shape, '0, keepdims=True')})"
            forms += [lambda: f"{sub(self.matrix)}.{reduction}.astype('int32') % 17"] * 2
        if shape == (columns,):
            forms.append(lambda: f"{sub(self.matrix)}[{self.index()} % {rows}]")
        return f"({rng.choice(forms)()})"

    def statements(self, indent, count):
        for _ in range(count):
            name, kind = self.rng.choice(list(self.variables)), self.rng.random()
            if kind < 0.6 or len(indent) > 8:
                yield f"{indent}{name} = {self.value(self.variables[name], 2)}"
            elif kind < 0.8:
                yield f"{indent}if {self.value((), 1)} > 0 {self.rng.choice(['and', 'or'])} n > 2:"
                yield from self.statements(indent + "    ", 1)
                yield f"{indent}else:"
                yield from self.statements(indent + "    ", 1)
            else:
                bounds = self.rng.choice(["n", "3", "n, 0, -2", "1, 8, n"])
                yield f"{indent}for i{len(indent)} in range({bounds}):"
                self.scalars.append(f"i{len(indent)}")
                yield from self.statements(indent + "    ", 2)
                self.scalars.pop()

    def source(self):
        lines = [
            "import mla_jit.language as ml",
            "def helper(x, flag):",
            "    if flag > 1:",
            "        return x + 1",
            "    return -x",
            "def kernel(ints, floats, halves, n, out):",
            "    program = ml.program_id(0)",
        ]
        for nth, shape in enumerate([self.matrix, *self.rng.choices(self.shapes, k=2)]):
            lines.append(f"    v{nth} = {self.value(shape)}")
            self.variables[f"v{nth}"] = shape
        lines += self.statements("    ", 3)
        rows, columns = self.matrix
        lines += [f"    out[program, {n}, :{rows}, :{columns}] = v{n}" for n in range(3)]
        return "\n".join(lines) + "\n"


class InNumpy:
    arange, minimum, maximum, where = map(
        staticmethod, (np.arange, np.minimum, np.maximum, np.where)
    )

    def __init__(self, program):
        self.program_id = lambda axis: program


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernels_match_numpy(place, seed, tmp_path):
    file = tmp_path / "random_kernel.py"
    file.write_text(Author(seed).source())
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    rng = np.random.default_rng(seed)
    arrays = [rng.integers(-9, 10, (112, 112)).astype(each) for each in ("int64", "f4", "f2")]
    n, expected = int(rng.integers(1, 5)), np.zeros((2, 3, 64, 64), np.float32)
    placed = place.put((*arrays, n, expected.copy()))
    schedule = {"warps": 1 << seed % 3, "target": place.target}
    mla_jit.kernel(module.kernel).launch(2, *placed, **schedule)
    for program in range(2):
        module.ml = InNumpy(program)
        module.kernel(*arrays, n, expected)
    np.testing.assert_array_equal(place.get(placed[-1]), expected, file.read_text())
