"""AITER's per-tensor quantisers, in PyTorch's operations."""

import torch
from torch import Tensor

from ..._runtime import checks
from .._options import require, tensor

_LARGEST = {torch.float8_e4m3fn: 448.0, torch.float8_e4m3fnuz: 240.0, torch.int8: 127.0}
# The scale of a tensor of zeros, which must not divide them into NaN.
_SMALLEST_SCALE = torch.finfo(torch.float32).tiny


def static_per_tensor_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    """Writes input / scale, rounded to the nearest and saturated."""
    largest = _check(out, input, scale)
    scaled = (input.float() / scale.reshape(())).clamp_(-largest, largest)
    out.copy_((scaled if out.is_floating_point() else scaled.round_()).reshape(out.shape))


def dynamic_per_tensor_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    """First writes the scale that takes the largest magnitude to the largest of out's type."""
    largest = _check(out, input, scale)
    peak = input.abs().amax() if input.numel() else input.sum()
    scale.copy_((peak.float() / largest).clamp_min_(_SMALLEST_SCALE))
    static_per_tensor_quant(out, input, scale)


def per_tensor_quant_hip(
    x: Tensor,
    scale: Tensor | None = None,
    quant_dtype: torch.dtype = torch.int8,
    num_rows: Tensor | None = None,
    num_rows_factor: int = 1,
) -> tuple[Tensor, Tensor]:
    """Returns the quantised tensor and its scale, which is worked out unless it is given.

    As in AITER, `num_rows_factor` has no effect.
    """
    require("quant_dtype", quant_dtype, *_LARGEST)
    require("num_rows", num_rows, None)
    out = tensor("x", x).new_empty(x.shape, dtype=quant_dtype)
    if scale is None:
        scale = x.new_empty(1, dtype=torch.float32)
        dynamic_per_tensor_quant(out, x, scale)
    else:
        static_per_tensor_quant(out, x, scale)
    return out, scale.view(1)


def _check(out: Tensor, input: Tensor, scale: Tensor) -> float:
    require("out's dtype", tensor("out", out).dtype, *_LARGEST)
    if out.numel() != tensor("input", input).numel():
        raise ValueError(f"out has {out.numel()} elements; expected input's {input.numel()}")
    checks.computable_scale("scale", scale)
    return _LARGEST[out.dtype]
