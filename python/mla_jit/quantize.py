"""Writes the KV formats, from NumPy arrays or PyTorch tensors on any device."""

import sys
from typing import Any

import ml_dtypes
import numpy as np

from ._attention.formats import LATENT, MX_BLOCK, PACKED_BLOCK, WIDTH
from ._runtime import checks
from ._runtime.arrays import Array, is_tensor

__all__ = ["fp8", "mxfp4", "packed_fp8"]

_FP8_MAX = {"e4m3fn": 448.0, "e4m3fnuz": 240.0}
_SMALLEST_NORMAL = 2.0**-126
_EXPONENT_BITS = 0x7F800000
_FLOATS = ("float64", "float32", "bfloat16", "float16")


def fp8(
    values: Array, *, encoding: str = "e4m3fn", scale: Array | float | None = None
) -> tuple[Any, Any]:
    """Returns (stored, scale), with value = stored * scale, for a cache or for queries.

    `encoding` is "e4m3fn" or "e4m3fnuz". The scale is a one-element float32 array. Unless it is
    given, it takes the largest finite magnitude to the encoding's largest; values saturate there.
    """
    xp, wide = _widen(values)
    name = encoding.lower() if isinstance(encoding, str) else encoding
    if name not in _FP8_MAX:
        raise ValueError(f"encoding is {encoding!r}; expected 'e4m3fn' or 'e4m3fnuz'")
    largest = _FP8_MAX[name]
    if scale is None:
        peak = xp.amax(_finite_magnitudes(xp, wide)) if 0 not in wide.shape else wide.sum()
        scale = xp.clip(peak / largest, _SMALLEST_NORMAL, None)
    elif not isinstance(scale, checks.NUMBERS):
        checks.computable_scale("scale", scale)
    elif checks.number("scale", scale) < _SMALLEST_NORMAL:
        raise ValueError(f"scale is {scale}; expected a positive, normal float32")
    factor = xp.asarray(scale, dtype=xp.float32, device=wide.device).reshape(1)
    return _narrow(xp, xp.clip(wide / factor, -largest, largest), f"float8_{name}"), factor


def mxfp4(values: Array) -> tuple[Any, Any]:
    """Turns rows of 576 values into (codes, scales): uint8 of (..., 288) and of (rows, 18).

    Ties round to the even code. A block that holds NaN or infinity gets the scale NaN.
    """
    xp, wide = _widen(values, WIDTH)
    blocks = wide.reshape(-1, WIDTH // MX_BLOCK, MX_BLOCK)
    peak_bits = xp.amax(xp.abs(blocks), axis=-1).view(xp.int32)
    # A peak's mantissa of 1.75 or more counts as the next power of two, which becomes code 4.
    scales = xp.clip(((xp.clip(peak_bits, 0, _EXPONENT_BITS) + (1 << 21)) >> 23) - 2, 0, 253)
    inverse = ((254 - scales) << 23).view(xp.float32)
    scales = xp.where(peak_bits < _EXPONENT_BITS, scales, 255)

    # The magnitudes are 0, 0.5, 1, 1.5, then 2, 3, then 4, 6.
    size = xp.clip(_finite_magnitudes(xp, blocks) * inverse[..., None], 0, 6)
    large = xp.where(size < 4, xp.round(size) + 2, xp.round(size / 2) + 4)
    magnitude = xp.asarray(xp.where(size < 2, xp.round(size * 2), large), dtype=xp.uint8)
    codes = magnitude | (xp.asarray(xp.signbit(blocks), dtype=xp.uint8) << 3)
    pairs = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return pairs.reshape(*wide.shape[:-1], WIDTH // 2), xp.asarray(scales, dtype=xp.uint8)


def packed_fp8(values: Array) -> Any:
    """Turns rows of 576 values into uint8 rows of 656.

    A row holds 512 e4m3fn values, a float32 power of two for each 128 of them, and 64 bfloat16.
    """
    xp, wide = _widen(values, WIDTH)
    rows, largest = wide.shape[:-1], _FP8_MAX["e4m3fn"]
    blocks = wide[..., :LATENT].reshape(*rows, LATENT // PACKED_BLOCK, PACKED_BLOCK)
    peaks = xp.amax(_finite_magnitudes(xp, blocks), axis=-1)
    least = xp.clip(peaks / largest, _SMALLEST_NORMAL, None)
    scales = ((least.view(xp.int32) + 0x7FFFFF) & _EXPONENT_BITS).view(xp.float32)
    latent = _narrow(xp, xp.clip(blocks / scales[..., None], -largest, largest), "float8_e4m3fn")
    parts = latent.reshape(*rows, LATENT), scales, _narrow(xp, wide[..., LATENT:], "bfloat16")
    return xp.concatenate([part.view(xp.uint8) for part in parts], axis=-1)


def _widen(values: Array, width: int | None = None) -> tuple[Any, Any]:
    """The array's library, and its values as contiguous float32."""
    if not is_tensor(values) and not isinstance(values, np.ndarray):
        raise TypeError(
            f"values is a {type(values).__name__}; expected a NumPy array or a PyTorch tensor"
        )
    shape = checks.computable("values", values, _FLOATS)
    if width is not None and shape[-1:] != (width,):
        raise ValueError(f"values has shape {shape}; expected (..., {width})")
    if is_tensor(values):
        return sys.modules["torch"], values.detach().float().contiguous()
    return np, np.ascontiguousarray(values, dtype=np.float32)


def _finite_magnitudes(xp: Any, values: Any) -> Any:
    return xp.abs(xp.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0))


def _narrow(xp: Any, values: Any, dtype: str) -> Any:
    return xp.asarray(values, dtype=getattr(ml_dtypes if xp is np else xp, dtype))
