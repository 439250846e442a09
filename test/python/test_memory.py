"""A view's edge is exact, and a program's accesses keep their order, on every target."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn
from numpy.testing import assert_array_equal
from test_dialect_page import blocks

import mla_jit

KERNELS = Path(__file__).with_name("memory.mlir")
DTYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": bfloat16,
    "f8E4M3FN": float8_e4m3fn,
    "f4E2M1FN": float4_e2m1fn,
}


@pytest.fixture
def run(place):
    """Launches programs of a kernel at `place`, and copies the arrays back."""

    def launch(entry, *arguments, path=KERNELS, grid=1, **params):
        target = place.target or (None if place.device == "cuda" else "cpu")
        placed = place.put(arguments)
        mla_jit.compile(path, target=target, entry=entry, **params).launch(grid, *placed)
        for array, result in zip(arguments, placed, strict=True):
            if isinstance(array, np.ndarray):
                array[...] = place.get(result)

    return launch


def small(*shape, dtype=bfloat16):
    """Numbers that every type holds, and whose sums are exact."""
    return (
        np.random.default_rng(0).choice([-2, -1, 1, 2, 3], shape).astype(np.float32).astype(dtype)
    )


def test_a_row_is_appended_before_the_length_changes(run):
    lens, cache = np.array([1], np.int32), np.zeros((4, 1024), np.int32)
    run("append", lens, cache)
    assert lens == 2
    assert cache.sum(1).tolist() == [0, 1024, 0, 0]


def test_overlapping_moves_keep_their_order(run):
    pairs = np.array([[0, 256], [512, 0], [4, 772], [768, 3], [1, 2], [1000, 500]], np.int32)
    x = np.arange(2048, dtype=np.int32)
    expected = x.copy()
    for source, target in pairs:
        expected[target : target + 1024] = expected[source : source + 1024] + 1
    run("moves", x, x.size, pairs, len(pairs))
    assert_array_equal(x, expected)


def test_the_later_store_stays(run):
    x = np.zeros(2048, np.int32)
    run("overwrite", x, x.size)
    assert_array_equal(x, np.arange(2048) // 256 * 256)


@pytest.mark.parametrize("schedule", [{"stages": 2}, {"stages": 3, "bulk": True}], ids=str)
def test_no_load_moves_ahead_of_the_store_that_it_reads(run, schedule):
    a = np.roll(np.eye(64), 5, 0)
    x = small(4, 64, 64)
    expected = [x[0].astype(float)]
    for _ in x[1:]:
        expected.append(a @ expected[-1].T)
    run("recurrence", a.astype(bfloat16), x, 256, **schedule)
    assert_array_equal(x.astype(float), expected)


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("divisors, e", [([1, 2, 4], 7), ([], 0)])
def test_only_real_iterations_divide(run, stages, divisors, e):
    a, x, out = small(64, 64), small(256, 64), np.ones((64, 64), np.float32)
    d = np.array([*divisors, 0], np.int32)
    run("divided", a, x, d, out, len(divisors), e, stages=stages)
    blocks = [x[64 // each + 64 % e :][:64].astype(float) for each in divisors]
    assert_array_equal(out, sum(a.astype(float) @ block.T for block in blocks))


@pytest.mark.parametrize("blocks", [1, 3])
def test_only_real_iterations_make_views(run, blocks):
    x, out = small(blocks, 64, 64), np.zeros((64, 64), np.float32)
    run("growing", x, out, 64 * blocks, stages=3)
    assert_array_equal(out, sum(block @ block.T for block in x.astype(float)))


@pytest.mark.parametrize("name", ["f16", "f32"])
def test_a_store_stops_at_the_edge(run, tmp_path, name):
    path = tmp_path / "scale.mlir"
    path.write_text(blocks("mlir")[0])
    scale = partial(run, "scale", path=path, grid=3, type=name)
    for count in [0, 1, 1023, 1025, *range(3000, 3008)]:
        x = np.ones(3072, DTYPES[name])
        scale(x[:count], 2.5)
        assert x.tolist() == [2.5] * count + [1] * (3072 - count)
    # The simulator reports any access beyond the array.
    x = np.ones(3001, DTYPES[name])
    scale(x, 2.5)
    assert (x == 2.5).all()


def test_wide_elements_stop_at_the_edge(run):
    x = np.arange(1, 1101, dtype=np.int64) * 0x100000001
    for size, first in [(1001, 0), (1100, 3), (7, -5)]:
        y = np.zeros_like(x)
        run("copy_wide", x, y, size, first)
        places = np.arange(x.size)
        assert_array_equal(y, x * ((first <= places) & (places < min(size, first + 1024))))


def matrix(name, rows):
    """The memory of a matrix of 256 columns, and its values."""
    x = small(rows, 256, dtype=DTYPES[name])
    codes = x.view(np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4 if name == "f4E2M1FN" else codes, x.astype(float)


def edges(name):
    """Last sizes and first columns."""
    odd = 2 if name == "f4E2M1FN" else 1
    return [(256, 0), (1, 0), (37, 0), (63, 0), (131, 96), (254, 224), (200, 3 * odd), (45, -odd)]


@pytest.mark.parametrize("name", DTYPES)
def test_a_load_reads_zeros_past_the_edge(run, name):
    memory, x = matrix(name, 64)
    for size, first in edges(name):
        out = np.ones((64, 64), np.float32)
        run("read", memory, memory.strides[0], size, first, out, type=name)
        assert_array_equal(out, np.pad(x[:, :size], [(0, 0), (64, 64)])[:, first + 64 :][:, :64])


@pytest.mark.parametrize(
    "name, rows, stages",
    [("bf16", 64, 1), ("bf16", 64, 2), ("bf16", 32, 3), ("f8E4M3FN", 64, 2), ("f4E2M1FN", 64, 3)],
)
def test_a_dot_s_operand_is_zero_past_the_edge(run, name, rows, stages):
    memory, x = matrix(name, rows)
    for size, first in edges(name):
        out = np.ones((rows, rows), np.float32)
        run(
            "gram", memory, memory.strides[0], size, first, out, type=name, rows=rows, stages=stages
        )
        seen = x[:, max(first, 0) : size]
        assert_array_equal(out, seen @ seen.T)
