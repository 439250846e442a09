"""Writes the KV formats, from NumPy arrays or PyTorch tensors on any device."""

import math
import sys
from typing import Any

import numpy as np

from ._attention import formats
from ._attention.encode import SMALLEST_NORMAL, encode, finite_magnitudes, narrow
from ._attention.formats import LATENT, MXFP4, PACKED_BLOCK, ROPE, WIDTH
from ._attention.records import E8M0, Format, Scales, Segment, largest, outer_scales
from ._runtime import checks
from ._runtime.arrays import Array, is_tensor

__all__ = ["cache", "fp8", "mxfp4", "packed_fp8"]

_FLOATS = ("float64", "float32", "bfloat16", "float16")
_PACKED_WITHOUT_FLOOR = Format(
    "packed",
    [Segment(LATENT, "float8_e4m3fn", Scales("float32", PACKED_BLOCK)), Segment(ROPE, "bfloat16")],
)


def cache(
    values: Array, kv_format: str | Format, *, scale: Array | float | None = None
) -> tuple[Any, Any]:
    """Returns (kv, kv_scale): a cache of any format, as `decode` and `append` take it.

    Args:
        values: (slots, D), (pages, page size, D) or (pages, page size, KV heads, D). `kv` has the
            same dimensions, but for the last. Where scales follow a page's rows, pages are padded
            apart to a multiple of a row's bytes.
        kv_format: A format's name, or a `Format`.
        scale: For a plain fp8 format, as for `fp8`.
    """
    xp, wide = _widen(values)
    if wide.ndim not in (2, 3, 4):
        raise ValueError(
            f"values has shape {tuple(wide.shape)}; expected (slots, D), "
            "(pages, page size, D) or (pages, page size, KV heads, D)"
        )
    form = formats.named(kv_format, wide.shape[-1])
    if form.takes_factor:
        return _with_factor(xp, wide, form.dtypes[0], scale, form.reciprocal)
    if scale is not None:
        raise ValueError(f"scale is given; expected None, as {form.name} takes no scale")
    if form.is_plain:
        return narrow(xp, wide, form.dtypes[0]), None
    return _records(xp, wide, form)


def fp8(
    values: Array, *, encoding: str = "e4m3fn", scale: Array | float | None = None
) -> tuple[Any, Any]:
    """Returns (stored, scale), with value = stored * scale, for a cache or for queries.

    `encoding` is "e4m3fn", "e4m3fnuz" or "e5m2". The scale is a one-element float32 array. Unless
    it is given, it takes the largest finite magnitude to the encoding's largest; values saturate
    there.
    """
    xp, wide = _widen(values)
    name = encoding.lower() if isinstance(encoding, str) else encoding
    if f"float8_{name}" not in formats.FP8_TYPES:
        raise ValueError(f"encoding is {encoding!r}; expected 'e4m3fn', 'e4m3fnuz' or 'e5m2'")
    return _with_factor(xp, wide, f"float8_{name}", scale)


def mxfp4(values: Array) -> tuple[Any, Any]:
    """Turns rows of 576 values into (codes, scales): uint8 of (..., 288) and of (rows, 18).

    Ties round to the even code. A block that holds NaN or infinity gets the scale NaN.
    """
    return _records(*_widen(values, WIDTH), MXFP4)


def packed_fp8(values: Array) -> Any:
    """Turns rows of 576 values into uint8 rows of 656.

    A row holds 512 e4m3fn values, a float32 power of two for each 128 of them, and 64 bfloat16.
    Scales go down to 2^-126, where those of `cache` and `append` stop at FlashMLA's 2^-13.
    """
    return _records(*_widen(values, WIDTH), _PACKED_WITHOUT_FLOOR)[0]


def _with_factor(
    xp: Any, wide: Any, dtype: str, scale: Array | float | None, reciprocal: bool = False
) -> tuple[Any, Any]:
    if scale is None:
        peak = xp.amax(finite_magnitudes(xp, wide)) if 0 not in wide.shape else wide.sum()
        scale = xp.clip(peak / largest(dtype), SMALLEST_NORMAL, None)
    elif not isinstance(scale, checks.NUMBERS):
        checks.computable_scale("scale", scale)
    elif checks.number("scale", scale) < SMALLEST_NORMAL:
        raise ValueError(f"scale is {scale}; expected a positive, normal float32")
    factor = xp.asarray(scale, dtype=xp.float32, device=wide.device).reshape(1)
    scaled = wide * (xp.ones_like(factor) / factor) if reciprocal else wide / factor
    return narrow(xp, scaled, dtype), factor


def _records(xp: Any, wide: Any, form: Format) -> tuple[Any, Any]:
    shape = (*wide.shape[:-1], form.columns)
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        rows, outside = encode(xp, wide.reshape(-1, form.width), form)
    scales = outer_scales(form)
    if scales is None:
        return rows.reshape(shape), None
    if scales.place == "array":
        dtype = "uint8" if scales.dtype == E8M0 else scales.dtype
        return rows.reshape(shape), outside.view(dtype if xp is np else getattr(xp, dtype))

    count, records = shape[0], math.prod(shape[1:-1])
    split, used = records * form.row_bytes, records * form.token_bytes
    padded = used + -used % form.row_bytes
    pages = xp.zeros((count, padded), dtype=xp.uint8, device=wide.device)
    pages[:, :split] = rows.reshape(count, split)
    pages[:, split:used] = outside.reshape(count, used - split)
    return pages[:, :used].reshape(shape), None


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
