"""A format's bytes, by the operations that NumPy and PyTorch share.

`xp` is either library. The results are those of `mla.store_rows`, in passes/Tile/Quantize.cpp.
"""

import math
from typing import Any

import numpy as np

from .records import E8M0, FP4, FP8_TYPES, Format, Scales, Segment, bytes_of, finfo, largest

SMALLEST_NORMAL = 2.0**-126
_MANTISSA_BITS = 23
_MANTISSA = (1 << _MANTISSA_BITS) - 1


def finite_magnitudes(xp: Any, values: Any) -> Any:
    return xp.abs(xp.nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0))


def narrow(xp: Any, values: Any, dtype: str) -> Any:
    """Rounds to the nearest, with ties to even. 8-bit types saturate."""
    if dtype in FP8_TYPES:
        values = xp.clip(values, -largest(dtype), largest(dtype))
    return xp.asarray(values, dtype=np.dtype(dtype) if xp is np else getattr(xp, dtype))


def encode(xp: Any, values: Any, form: Format) -> tuple[Any, Any]:
    """Turns (records, width) of float32 into the bytes of the rows, and of the scales outside."""
    rows, outside = (
        xp.zeros((len(values), size), dtype=xp.uint8, device=values.device)
        for size in (form.row_bytes, form.scale_bytes)
    )

    def put(place: Any, offset: int | None, field: Any, dtype: str) -> None:
        place[:, offset:][:, : bytes_of(field.shape[1], dtype)] = _bytes(xp, field, dtype)

    first = 0
    for segment in form.segments:
        own = values[:, first : first + segment.count]
        first += segment.count
        if scales := segment.scales:
            own, factors = _scale(xp, own, segment, scales)
            put(rows if scales.place == "row" else outside, scales.offset, factors, scales.dtype)
        put(rows, segment.offset, own, segment.dtype)
    return rows, outside


def _scale(xp: Any, values: Any, segment: Segment, scales: Scales) -> tuple[Any, Any]:
    """The values over their blocks' scales, and the scales in the order that they are stored."""
    count = segment.count // scales.block
    blocks = values.reshape(len(values), count, scales.block)
    peaks = xp.amax(finite_magnitudes(xp, blocks), axis=-1)
    finite, top = xp.isfinite(blocks), scales.top or largest(segment.dtype)
    if segment.dtype == FP4:
        # It has no NaN, so its scale must say that a block held one.
        peaks = xp.where(xp.all(finite, axis=-1), peaks, math.inf)
        blocks = xp.where(finite, blocks, xp.copysign(xp.zeros_like(blocks), blocks))
    if scales.flush:
        small = _apply_rule(xp, peaks, top, scales) < _floor(scales)
        peaks = xp.where(small, 0.0, peaks)
        blocks = xp.where(small[..., None] & finite, blocks * 0.0, blocks)
    factors = _choose(xp, peaks, top, scales)
    if scales.rule == "nearest":
        blocks = blocks / factors[..., None]
    else:
        blocks = blocks * (xp.ones_like(factors) / factors)[..., None]
    if scales.least == 0:
        # A zero over a scale of 0.
        undefined = math.nan if scales.rule == "nearest" else -largest(segment.dtype)
        blocks = xp.where(finite & xp.isnan(blocks), undefined, blocks)
    if not scales.signed_zero:
        blocks = blocks + 0.0
    factors = xp.where(peaks < math.inf, factors, math.nan)
    order = sorted(range(count), key=lambda nth: nth % scales.interleave)
    return blocks.reshape(values.shape), factors[:, order]


def _apply_rule(xp: Any, peaks: Any, top: float, scales: Scales) -> Any:
    rule = scales.rule
    if rule in ("up", "mx"):
        # A mantissa past the rule's limit carries into the exponent.
        top_exponent, top_mantissa = divmod(int(np.float32(top).view(np.int32)), _MANTISSA + 1)
        carry = _MANTISSA - top_mantissa if rule == "up" else 1 << (_MANTISSA_BITS - 2)
        exponents = ((peaks.view(xp.int32) + carry) >> _MANTISSA_BITS) - (top_exponent - 127)
        return (xp.clip(exponents, 0, None) << _MANTISSA_BITS).view(xp.float32)
    # On a GPU, PyTorch would multiply by the reciprocal of a number.
    tops = xp.full_like(peaks, top)
    multiplies = rule == "log2" or bytes_of(1, scales.dtype) == 1
    ratios = peaks * (xp.ones_like(tops) / tops) if multiplies else peaks / tops
    if rule == "log2":
        return _power_by_logarithm(xp, ratios)
    if scales.precision:
        return xp.asarray(narrow(xp, ratios, scales.precision), dtype=xp.float32)
    return ratios


def _power_by_logarithm(xp: Any, ratios: Any) -> Any:
    """A library's own log2 may be a bit off. Just above a power of two, it is linear."""
    bits = ratios.view(xp.int32)
    biased = bits >> _MANTISSA_BITS
    whole, steps = (xp.asarray(part, dtype=xp.float32) for part in (biased - 127, bits & _MANTISSA))
    is_above = whole + steps * math.ldexp(math.log2(math.e), -_MANTISSA_BITS) > whole
    return (xp.where(is_above, biased + 1, biased) << _MANTISSA_BITS).view(xp.float32)


def _keep_positive(scales: Scales, number: float | None) -> float:
    """Values are divided by a scale, so it must not round to 0."""
    return max(number or SMALLEST_NORMAL, float(finfo(scales.dtype).smallest_subnormal))


def _floor(scales: Scales) -> float:
    return 0.0 if scales.least == 0 else _keep_positive(scales, scales.least)


def _choose(xp: Any, peaks: Any, top: float, scales: Scales) -> Any:
    factors = xp.clip(_apply_rule(xp, peaks, top, scales), _floor(scales), None)
    if scales.zero is not None:
        factors = xp.where(peaks == 0, _keep_positive(scales, scales.zero), factors)
    if scales.dtype == E8M0:
        return factors
    factors = xp.clip(factors, None, largest(scales.dtype))
    return xp.asarray(narrow(xp, factors, scales.dtype), dtype=xp.float32)


def _bytes(xp: Any, values: Any, dtype: str) -> Any:
    if dtype == E8M0:
        return xp.asarray((values.view(xp.int32) >> _MANTISSA_BITS) & 0xFF, dtype=xp.uint8)
    if dtype != FP4:
        flat = narrow(xp, values.reshape(-1), dtype)
        flat = np.ascontiguousarray(flat) if xp is np else flat.contiguous()
        return flat.view(xp.uint8).reshape(len(values), bytes_of(values.shape[1], dtype))
    # The magnitudes are 0, 0.5, 1, 1.5, then 2, 3, then 4, 6.
    size = xp.clip(xp.nan_to_num(xp.abs(values), nan=0.0), 0, 6)
    large = xp.where(size < 4, xp.round(size) + 2, xp.round(size / 2) + 4)
    magnitude = xp.asarray(xp.where(size < 2, xp.round(size * 2), large), dtype=xp.uint8)
    negative = xp.signbit(values) & ~xp.isnan(values)
    codes = magnitude | (xp.asarray(negative, dtype=xp.uint8) << 3)
    return codes[:, 0::2] | (codes[:, 1::2] << 4)
