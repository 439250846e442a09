"""Unusual but legal kernels with dots, under random schedules, in the simulator against NumPy."""

import random
from dataclasses import dataclass

import pytest
from dot_kernels import DTYPES, Input, check

GPUS = ["gfx950", "gfx942", "sm_90"]


@dataclass
class Dots:
    """Each public method is a kernel around an M x N x K dot. `k` writes or evaluates its ops."""

    m: int = 16
    n: int = 32
    depth: int = 64
    lhs_type: str = "bf16"
    rhs_type: str = "bf16"
    scale_type: str = "f8E8M0FNU"
    turn: bool = True

    def _lhs(self, k, step, name="a"):
        return k.load(Input(name, self.lhs_type, self.m, self.depth), step)

    def _rhs(self, k, step, name="b", gather=False):
        shape = (self.n, self.depth) if self.turn else (self.depth, self.n)
        return k.load(Input(name, self.rhs_type, *shape), step, gather)

    def _scaled(self, k, step, tile, name):
        rows, columns = tile.shape
        scales = Input(name, self.scale_type, rows, max(1, columns // 32))
        return k.scale(tile, k.load(scales, step))

    def _dot(self, k, a, b, c=None):
        return k.dot(a, b, k.zeros(self.m, self.n) if c is None else c, self.turn)

    def _sum(self, k, term, start=None):
        start = k.zeros(self.m, self.n) if start is None else start
        return k.loop(lambda i, c: [term(i, c)], start)[0]

    def no_loop(self, k):
        return self._dot(k, self._lhs(k, k.first), self._rhs(k, k.first))

    def gemm(self, k, start=None):
        return self._sum(k, lambda i, c: self._dot(k, self._lhs(k, i), self._rhs(k, i), c), start)

    def fixed_lhs(self, k):
        a = self._lhs(k, k.first)
        return self._sum(k, lambda i, c: k.add(c, self._dot(k, a, self._rhs(k, i, gather=True))))

    def fixed_rhs(self, k):
        b = self._rhs(k, k.first)
        return self._sum(k, lambda i, c: self._dot(k, self._lhs(k, i), b, c))

    def one_load_twice(self, k):
        def term(i, c):
            a = k.load(Input("a", self.rhs_type, self.m, self.depth if self.turn else self.m), i)
            return k.dot(a, a, c, self.turn)

        return self._sum(k, term, k.zeros(self.m, self.m))

    def computed_rhs(self, k):
        def term(i, c):
            b = k.add(self._rhs(k, i), self._rhs(k, i, "other"))
            return self._dot(k, self._lhs(k, i), b, c)

        return self._sum(k, term)

    def scaled_lhs(self, k):
        def term(i, c):
            return self._dot(k, self._scaled(k, i, self._lhs(k, i), "s"), self._rhs(k, i), c)

        return self._sum(k, term)

    def scaled_rhs(self, k):
        def term(i, c):
            return self._dot(k, self._lhs(k, i), self._scaled(k, i, self._rhs(k, i), "s"), c)

        return self._sum(k, term)

    def chain_of_three(self, k):
        def term(i, c):
            chain = self._dot(k, self._lhs(k, i), self._rhs(k, i))
            for name, stored in [("b2", "f16"), ("b3", "f8E4M3FN")]:
                b = k.load(Input(name, stored, self.n, 32), i)
                a = k.load(Input(f"for_{name}", "bf16", self.m, 32), i)
                chain = k.dot(a, b, chain, True)
            return k.add(c, chain)

        return self._sum(k, term)

    def attention(self, k):
        a = self._lhs(k, k.first)

        def term(i, c):
            b = self._rhs(k, i, gather=True)
            scores = self._dot(k, a, b)
            weights = k.shrink(k.add(scores, k.spread_maximum(scores, 1)))
            return k.dot(weights, b, c, not self.turn)

        return self._sum(k, term, k.zeros(self.m, self.depth))

    def result_as_rhs(self, k):
        def term(i, c):
            b = k.shrink(self._dot(k, self._lhs(k, i), self._rhs(k, i)))
            return k.dot(k.load(Input("square", "bf16", self.m, self.m), i), b, c)

        return self._sum(k, term)

    def two_loops(self, k):
        first = self.gemm(k)
        return self.gemm(k, k.spread_maximum(first, 0))

    def nested_loops(self, k):
        def term(i, c):
            a = self._lhs(k, i)
            return self._sum(k, lambda j, d: self._dot(k, a, self._rhs(k, j), d), c)

        return self._sum(k, term)

    def passes_a_value_on(self, k):
        def body(i, c, a):
            return self._dot(k, a, self._rhs(k, i), c), a

        return k.loop(body, k.zeros(self.m, self.n), self._lhs(k, k.first))[0]

    def carries_a_load(self, k):
        def body(i, c, previous):
            a, b = self._lhs(k, i), self._rhs(k, i)
            return self._dot(k, a, previous, self._dot(k, a, b, c)), b

        return k.loop(body, k.zeros(self.m, self.n), self._rhs(k, k.first))[0]

    def yields_an_outer_value(self, k):
        outer = self.no_loop(k)

        def body(i, c, extra):
            return self._dot(k, self._lhs(k, i), self._rhs(k, i), k.add(c, extra)), outer

        return k.loop(body, k.zeros(self.m, self.n), k.zeros(self.m, self.n))[0]

    def load_in_branch(self, k):
        def term(i, c):
            a, b = self._lhs(k, i), self._rhs(k, i)
            extra = k.if_odd(i, lambda: self._dot(k, a, self._rhs(k, i, "other"), c), c)
            return self._dot(k, a, b, extra)

        return self._sum(k, term)

    def branch_picks_rhs(self, k):
        def term(i, c):
            b = k.if_odd(i, lambda: self._rhs(k, i, "other"), self._rhs(k, i))
            return self._dot(k, self._lhs(k, i), b, c)

        return self._sum(k, term)

    def loads_around_a_loop(self, k):
        a, b = self._lhs(k, k.first, "early_a"), self._rhs(k, k.first, "early_b")
        return k.add(self.gemm(k), self._dot(k, a, b))


KERNELS = [name for name in vars(Dots) if name[0] != "_" and callable(getattr(Dots, name))]
STORED = [name for name in DTYPES if name != "f8E8M0FNU"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dots.mlir"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("name", KERNELS)
def test_random_types_and_schedule(path, name, target, seed):
    rng = random.Random(f"{name} {target} {seed}")
    turn, warps = rng.random() < 0.5, 1 << rng.randrange(5)
    scale_type = rng.choice(["f8E8M0FNU", "f32"]) if turn else "f8E8M0FNU"
    dots = Dots(*rng.choices([16, 32], k=3), *rng.choices(STORED, k=2), scale_type, turn)
    check(
        path,
        getattr(dots, name),
        target=target,
        align=rng.choice([4, 16, 16]),
        warps=warps,
        stages=rng.randint(1, 5),
        k_warps=min(warps, rng.choice([0, 1, 2])),
        replicate=rng.random() < 0.3,
    )


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_with_bulk_copies(path, name):
    rng = random.Random(name)
    dots = Dots(32, 32, 64, *rng.choices(STORED, k=2), turn=rng.random() < 0.5)
    check(path, getattr(dots, name), target="sm_90", stages=rng.randint(2, 4), bulk=True)


@pytest.mark.parametrize("dots", [Dots(), Dots(64, turn=False), Dots(rhs_type="f4E2M1FN")])
def test_a_gemm_takes_both_operands_in_bulk(path, dots):
    kernel = check(path, dots.gemm, target="sm_90", stages=3, bulk=True)
    assert "cp.async.bulk.tensor" in kernel.llvm_ir()


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("stored", STORED)
def test_each_type_on_each_side(path, stored, target):
    check(path, Dots(lhs_type=stored).no_loop, target=target)
    check(path, Dots(rhs_type=stored).attention, target=target)


@pytest.mark.parametrize(
    ("name", "dots", "warps", "stages"),
    [
        ("gemm", Dots(64, 64, 32, turn=False), 4, 1),
        ("gemm", Dots(128, 64, 16, "f16", "f16"), 8, 4),
        ("gemm", Dots(128, 16, 64, "f8E4M3FN", "bf16"), 4, 2),
        ("one_load_twice", Dots(64), 16, 3),
        ("attention", Dots(64), 8, 2),
        ("two_loops", Dots(64), 4, 5),
        ("load_in_branch", Dots(64), 4, 3),
    ],
)
def test_large_dots_take_wgmma(path, name, dots, warps, stages):
    kernel = check(path, getattr(dots, name), target="sm_90", warps=warps, stages=stages)
    assert "wgmma.mma_async" in kernel.llvm_ir()


@pytest.mark.parametrize("target", GPUS)
def test_a_lane_that_needs_half_a_byte(path, target):
    check(path, Dots(n=16, rhs_type="f4E2M1FN", turn=False).scaled_rhs, target=target)
