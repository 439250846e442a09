"""Dots that ask for the chip's fp8 and fp4 instructions, on numbers whose sums are exact."""

import numpy as np
import pytest
import torch

import mla_jit
import mla_jit.language as ml

FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def operand(x, scales, rows, k, depth, block):
    values = x[:rows, k : k + depth]
    if scales is None:
        return values
    return ml.dequantize(values, scales[:rows, k // block : k // block + depth // block])


@mla_jit.kernel
def product(a, a_scales, b, b_scales, c, *, depth, block):
    rows, columns = int(c.shape[0]), int(c.shape[1])
    sums = ml.zeros((rows, columns))
    for k in range(0, a.shape[1], depth):
        left = operand(a, a_scales, rows, k, depth, block)
        right = operand(b, b_scales, columns, k, depth, block)
        sums += ml.dot(left, right.T, precision="fp8")
    c[:, :] = sums


def random_fp4(rng, rows, block, is_scaled, k=768):
    codes = rng.integers(16, size=(rows, k), dtype=np.uint8)
    stored = torch.from_numpy(codes[:, ::2] | codes[:, 1::2] << 4).view(torch.float4_e2m1fn_x2)
    if not is_scaled:
        return stored, None, FP4_VALUES[codes]
    powers = rng.integers(126, 129, size=(rows, k // block), dtype=np.uint8)
    values = FP4_VALUES[codes] * np.exp2(powers.repeat(block, 1) - 127.0)
    return stored, torch.from_numpy(powers).view(torch.float8_e8m0fnu), values


@pytest.mark.parametrize("target", ["gfx950", "gfx942", "sm_90", "cpu"])
@pytest.mark.parametrize(
    ("rows", "columns", "depth", "block", "scaled", "schedule", "is_native"),
    [
        (16, 16, 128, 32, "ab", {"warps": 1, "stages": 1}, True),
        (32, 16, 256, 32, "ab", {"warps": 4, "stages": 2}, True),
        (32, 128, 256, 64, "ab", {"warps": 8, "stages": 3}, True),
        (16, 16, 512, 32, "ab", {"warps": 4, "k_warps": 4}, True),
        (32, 64, 128, 32, "", {}, True),
        (32, 32, 128, 32, "b", {}, False),
        (32, 32, 128, 16, "ab", {}, False),
        (32, 32, 64, 32, "ab", {}, False),
    ],
)
def test_fp4_times_fp4(target, rows, columns, depth, block, scaled, schedule, is_native):
    rng = np.random.default_rng(0)
    *a, a_values = random_fp4(rng, rows, block, "a" in scaled)
    *b, b_values = random_fp4(rng, columns, block, "b" in scaled)
    c = torch.full((rows, columns), torch.nan)
    named = {"depth": depth, "block": block, "target": target, **schedule}
    product.launch(1, *a, *b, c, **named)
    np.testing.assert_array_equal(c, a_values @ b_values.T)
    if target == "gfx950":
        compiled = product.compile(*a, *b, c, **named)
        assert ("cbsz:4 blgp:4" in compiled.assembly()) == is_native
        assert any("fp8 declined" in line for line in compiled.remarks) != is_native


@mla_jit.kernel
def mixed_chain(a, b, x, y, c):
    c[:, :] = ml.dot(a[:, :], b[:, :].T, precision="fp8") + x[:, :] @ y[:, :].T


@pytest.mark.parametrize("fp8", ["float8_e4m3fn", "float8_e4m3fnuz"])
def test_fp8_in_a_chain_whose_rows_are_scaled(place, fp8):
    """bf16 times f16 scales each row of lhs into f16's range, which fp8 does not have."""
    a, b, x, y = np.random.default_rng(0).integers(-3, 4, (4, 64, 128)).astype(np.float32)
    stored = a.astype(fp8), b.astype(fp8), x.astype("bfloat16"), y.astype("float16")
    arrays = place.put((*stored, np.zeros((64, 64), np.float32)))
    mixed_chain.launch(1, *arrays, target=place.target)
    np.testing.assert_array_equal(place.get(arrays[-1]), a @ b.T + x @ y.T)
