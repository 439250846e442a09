"""Each tile op against NumPy, on the CPU at every vector width and in the simulator."""

from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mla_jit

NARROW = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E8M0FNU": ml_dtypes.float8_e8m0fnu,
    "f4E2M1FN": ml_dtypes.float4_e2m1fn,
}


TARGETS = {f"cpu-{lanes}": {"target": "cpu", "cpu_lanes": lanes} for lanes in (4, 8, 16)}
TARGETS |= {chip: {"target": chip} for chip in ("gfx950", "gfx942", "sm_90")}


@pytest.fixture(params=TARGETS)
def build(request):
    path = Path(__file__).with_name("tile_ops.mlir")
    return partial(mla_jit.compile, path, **TARGETS[request.param])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def on_cpu(build):
    return build.keywords["target"] == "cpu"


def floats(shape):
    return np.full(shape, 123, np.float32)


def every_code(name):
    """The memory that holds each code of a type, and their values."""
    if name == "f4E2M1FN":
        memory = np.arange(256, dtype=np.uint8)
        codes = np.stack([memory & 15, memory >> 4], axis=1).ravel()
    else:
        bits = 8 * np.dtype(NARROW[name]).itemsize
        memory = codes = np.arange(2**bits, dtype=f"uint{bits}")
    return memory, codes.view(NARROW[name]).astype(np.float32)


@pytest.mark.parametrize("name", NARROW)
def test_every_code_is_widened_exactly(build, name):
    memory, expected = every_code(name)
    result = floats(expected.size)
    build(entry="widen", type=name).launch(expected.size // 256, memory, result, expected.size)
    assert_array_equal(result, expected)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", [name for name in NARROW if name != "f4E2M1FN"])
def test_gather_reads_zero_bits_outside_the_view(build, rng, name):
    memory, values = every_code(name)
    indices = rng.integers(-20, 220, 256, dtype=np.int32)
    indices[:2] = -(2**31), 2**31 - 1
    result = floats(256)
    build(entry="gather", type=name).launch(1, memory, 200, indices, result)
    assert_array_equal(result, values[np.where((indices >= 0) & (indices < 200), indices, 0)])


@pytest.mark.parametrize("name", ["bf16", "f16"])
def test_stores_round_to_nearest_even(build, name):
    # Every top half, with low halves on both sides of each type's ties.
    low = np.array([0, 0x0FFF, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | low).ravel().view(np.float32)
    x = x.reshape(-1, 8)[::7].ravel().copy()
    result = np.zeros(x.size, NARROW[name])
    build(entry="round", type=name).launch(-(-x.size // 256), x, result, x.size)
    with np.errstate(all="ignore"):
        assert_array_equal(result.astype(np.float32), x.astype(NARROW[name]).astype(np.float32))


def test_functions(build, rng):
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 127.99, 128, -126, -200, 3e38, -3e38, 1e-30]
    wide = np.exp2(rng.uniform(-125, 127, 1010))
    x = np.concatenate([special, wide, rng.uniform(-130, 130, 1024), rng.normal(0, 2, 2048)])
    x = x.astype(np.float32)
    # exp rounds its argument once more than exp2 does.
    tolerances = {np.exp2: 3e-7, np.log2: 5e-7, np.exp: 1e-5, np.log: 5e-7, np.tanh: 6e-7}
    results = [floats(x.size) for _ in tolerances]
    build(entry="functions").launch(x.size // 256, x, x.size, *results)
    for (function, tolerance), result in zip(tolerances.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        assert_allclose(result, expected, rtol=tolerance, atol=2**-126, err_msg=function.__name__)


def test_division(build, rng):
    table = rng.choice(np.int32([*range(-50, 0), *range(1, 50)]), (7, 256))
    if on_cpu(build):
        # These have no defined result, but must not end the process.
        table[:2, :3] = [[-(2**31), 5, 0], [-1, 0, 0]]
    build(entry="divide").launch(1, table)
    defined = table[:, 3:]
    x, y = defined[:2]
    unsigned = (x.astype(np.uint32) // y.astype(np.uint32)).astype(np.int32)
    expected = [np.trunc(x / y), np.fmod(x, y), x // y, -(-x // y), unsigned]
    assert_array_equal(defined[2:], expected)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (4, 2), (16, 64), (2, 256)])
def test_tiles_are_clipped_to_the_view(build, rng, rows, columns):
    kernel = build(entry="window", rows=rows, columns=columns)
    m, n, border = 9, 70, 300
    for row in (-rows, -1, 0, m - 1, m):
        for column in (-columns, -3, 0, 5, n - 1, n):
            memory = rng.standard_normal((m + 2 * border, n + 2 * border), np.float32)
            inside = np.pad(np.ones((m, n), bool), border)
            tile = np.s_[border + row :, border + column :]
            expected_seen = (memory * inside)[tile][:rows, :columns]
            expected = memory.copy()
            expected[tile][:rows, :columns] += inside[tile][:rows, :columns]

            view, seen = memory[border:-border, border:-border], floats((rows, columns))
            kernel.launch(1, view, view.strides[0], m, n, row, column, seen)
            assert_array_equal(seen, expected_seen)
            assert_array_equal(memory, expected)


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (2, 4), (32, 2), (16, 64)])
def test_reductions_pass_over_nan(build, rng, rows, columns):
    x = rng.integers(-99, 99, (rows, columns)).astype(np.float32)
    x[0, 0] = np.nan
    sums, maxima, least = floats(rows), floats(columns), floats(1)
    build(entry="reduce", rows=rows, columns=columns).launch(1, x, sums, maxima, least)
    assert_array_equal(sums, x.sum(1))
    assert_array_equal(maxima, np.fmax.reduce(x, 0))
    assert_array_equal(least, np.fmin.reduce(x, None))


@pytest.mark.parametrize(("m", "n", "k"), [(1, 8, 8), (16, 64, 32), (64, 16, 128), (32, 128, 16)])
def test_dots(build, rng, m, n, k):
    if m < 16 and not on_cpu(build):
        with pytest.raises(mla_jit.CompileError, match="smallest matrix instruction"):
            build(entry="dots", rows=m, columns=n, depth=k)
        return
    a, b, bt, c = (rng.integers(-9, 9, shape) for shape in [(m, k), (k, n), (n, k), (m, n)])
    result = c.astype(np.float32)
    operands = (array.astype(ml_dtypes.bfloat16) for array in (a, b, bt))
    build(entry="dots", rows=m, columns=n, depth=k).launch(1, *operands, result)
    assert_array_equal(result, c + a @ b + a @ bt.T)


@pytest.mark.parametrize("blocks", [1, 2, 32, 64])
def test_dequantize(build, rng, blocks):
    x, scales = (rng.standard_normal((16, columns), np.float32) for columns in (64, blocks))
    expected = x * scales.repeat(64 // blocks, axis=1)
    build(entry="dequantize", blocks=blocks).launch(1, x, scales)
    assert_array_equal(x, expected)


def test_split_reduce(build, rng):
    kernel = build(entry="split_reduce", rows=4)

    def merge(rows, lse):
        """The last of the five rows is the carried one."""
        merged = np.float32([*rows[4], *[lse[4]] * 4])
        kernel.launch(1, rows[:4], np.float32(lse[:4]), merged)
        return merged[:64], merged[64]

    rows = rng.standard_normal((5, 64), np.float32)
    for lse in np.array([[500, 501, -np.inf, 499, 502], [-500, -np.inf, -501, -502, -np.inf]]):
        total = np.logaddexp.reduce(lse)
        row, new_lse = merge(np.where(np.isinf(lse)[:, None], np.float32("nan"), rows), lse)
        assert_allclose(row, np.exp(lse - total) @ rows, atol=1e-6)
        assert_allclose(new_lse, total, rtol=1e-6)

    row, new_lse = merge(rows * np.nan, [-np.inf] * 5)
    assert not row.any() and new_lse == -np.inf
    for place in (0, 4):
        lse = np.zeros(5)
        lse[place] = np.nan
        row, new_lse = merge(rows, lse)
        assert np.isnan(row).all() and np.isnan(new_lse)
        spoiled = rows.copy()
        spoiled[place, 3] = np.nan
        assert_array_equal(np.isnan(merge(spoiled, np.zeros(5))[0]), np.arange(64) == 3)


@pytest.mark.parametrize("warps", [1, 4])
@pytest.mark.parametrize("members", [1, 2, 50])
def test_arrive(build, members, warps):
    """The third group's counter is outside the view."""
    kernel, programs = build(entry="arrive", warps=warps), 3 * members
    counters = np.zeros(3, np.int32)
    for _ in range(2):
        numbers, sums = np.full(programs, -1, np.int32), np.full(3, -1, np.int32)
        kernel.launch(programs, counters, numbers, sums, 2, 3, programs)
        assert_array_equal(sums, [sum(range(0, programs, 3)), sum(range(1, programs, 3)), -1])
        assert_array_equal(counters, 0)
