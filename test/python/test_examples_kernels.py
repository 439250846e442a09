"""The kernels in examples/kernels against float64. GPU targets run in the simulator."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import mla_jit

KERNELS = Path(__file__).resolve().parents[2] / "examples" / "kernels"
TYPES = {"bf16": bfloat16, "f16": np.float16, "f32": np.float32}

pytestmark = pytest.mark.parametrize("target", ["cpu", "gfx950", "gfx942", "sm_90"])


def normal(seed, shape, dtype):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def tiles(count, size):
    return -(-count // size)


@pytest.mark.parametrize("in_type", ["bf16", "f16"])
def test_gemm(target, in_type):
    m, n, k = 70, 72, 104
    a, b = normal(0, (m, k), TYPES[in_type]), normal(1, (k, n), TYPES[in_type])
    # The border shows a store that strays past the edge.
    c = np.full((m + 1, n + 8), 7, np.float32)
    kernel = mla_jit.compile(KERNELS / "gemm.mlir", target=target, in_type=in_type)
    grid = (tiles(m, 64), tiles(n, 64))
    kernel.launch(grid, a, b, c[:m, :n])

    expected = np.full(c.shape, 7.0)
    expected[:m, :n] = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(c, expected, atol=1e-4)


@pytest.mark.parametrize(("name", "tolerance"), [("bf16", 2**-8), ("f32", 1e-5)])
def test_rmsnorm(target, name, tolerance):
    m, n, epsilon = 7, 1096, 0.25
    x, weight = normal(0, (m, n), TYPES[name]), normal(1, n, TYPES[name])
    y = np.zeros_like(x)
    kernel = mla_jit.compile(KERNELS / "rmsnorm.mlir", target=target, type=name)
    kernel.launch(tiles(m, 4), x, weight, y, epsilon)

    x = x.astype(np.float64)
    expected = x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * weight.astype(np.float64)
    np.testing.assert_allclose(y.astype(np.float64), expected, rtol=tolerance)


@pytest.mark.parametrize("group", [4, 20])
def test_gqa_decode(target, group):
    lengths, kv_heads, scale = [1, 0, 63, 65, 200], 2, 128**-0.5
    indptr = np.cumsum([0, *lengths], dtype=np.int32)
    q = normal(0, (len(lengths), kv_heads, group, 128), bfloat16)
    k, v = (normal(seed, (sum(lengths), kv_heads, 128), bfloat16) for seed in (1, 2))
    out = np.full_like(q, np.nan)
    kernel = mla_jit.compile(KERNELS / "gqa_decode.mlir", target=target)
    grid = (len(lengths), kv_heads, tiles(group, 16))
    kernel.launch(grid, q=q, k=k, v=v, out=out, kv_indptr=indptr, scale=scale)

    q, k, v = (array.astype(np.float64) for array in (q, k, v))
    for seq, result in enumerate(out.astype(np.float64)):
        own = slice(indptr[seq], indptr[seq + 1])
        weights = np.exp(np.einsum("hgd,thd->hgt", q[seq], k[own]) * scale)
        expected = np.einsum("hgt,thd->hgd", weights / weights.sum(2, keepdims=True), v[own])
        assert np.linalg.norm(result - expected) <= 4e-3 * np.linalg.norm(expected)
