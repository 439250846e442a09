"""Caches of any format, and their values in float64.

The reader takes a format as data and reads the bytes itself. It has its own table of the named
formats, so it shares neither code nor numbers with the package.
"""

import dataclasses
from types import SimpleNamespace

import ml_dtypes  # noqa: F401  Gives NumPy the names of the narrow floats.
import numpy as np

from mla_jit import Format, Scales, Segment, quantize

E4M3, E8M0, E2M1 = "float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn"
PLAIN = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp8": E4M3,
    "fp8_fnuz": "float8_e4m3fnuz",
    "fp8_e5m2": "float8_e5m2",
}


def _part(count, dtype, offset, *scales):
    fields = ("dtype", "block", "place", "offset", "interleave")
    own = SimpleNamespace(**dict(zip(fields, (*scales, 1), strict=False))) if scales else None
    return SimpleNamespace(count=count, dtype=dtype, offset=offset, scales=own)


def _record(row_bytes, *segments):
    return SimpleNamespace(row_bytes=row_bytes, segments=segments)


_PACKED = _part(512, E4M3, 0, "float32", 128, "row", 512)
RECORDS = {
    "mxfp4": _record(
        288, _part(512, E2M1, 0, E8M0, 32, "array", 0), _part(64, E2M1, 256, E8M0, 32, "array", 16)
    ),
    "packed": _record(656, _PACKED, _part(64, "bfloat16", 528)),
    "packed_no_rope": _record(528, _PACKED),
    "v4": _record(576, _part(448, E4M3, 0, E8M0, 64, "page", 0), _part(64, "bfloat16", 448)),
    "v41": _record(528, _part(512, E4M3, 0, E8M0, 32, "row", 512)),
    "v41_planar": _record(512, _part(512, E4M3, 0, E8M0, 32, "page", 0)),
    "v41_fp4": _record(288, _part(512, E2M1, 0, E4M3, 16, "row", 256)),
    "v41_fp4_planar": _record(256, _part(512, E2M1, 0, E4M3, 16, "page", 0)),
    "nvfp4": _record(352, _part(512, E2M1, 0, E4M3, 16, "row", 320, 4), _part(64, E4M3, 256)),
    "mxfp4_no_rope": _record(272, _part(512, E2M1, 0, E8M0, 32, "row", 256)),
}
NAMES = [*PLAIN, *RECORDS]


def width_of(kv_format, plain=576):
    """The number of values in a row."""
    if kv_format in PLAIN:
        return plain
    return sum(segment.count for segment in RECORDS.get(kv_format, kv_format).segments)


def make_cache(values, kv_format):
    """(kv, kv_scale) for values of (pages, page size, KV heads, D), or of a lower rank."""
    return quantize.cache(values, kv_format)


def read_cache(kv, kv_scale=None, kv_format=None):
    """The values of an array or a pair in float64, with D for its last dimension."""
    if isinstance(kv, tuple | list):
        kv = np.concatenate(kv, axis=-1)
    if kv_format is None and kv.dtype == np.uint8:
        kv_format = {288: "mxfp4", 656: "packed"}[kv.shape[-1]]
    if kv_format in PLAIN:
        kv = kv.view(PLAIN[kv_format])
    if kv_format is None or kv_format in PLAIN:
        return kv.astype(float) * _factor(kv_scale)

    record = RECORDS.get(kv_format, kv_format)
    places = _places(np.ascontiguousarray(kv).view(np.uint8), kv_scale, record)
    values = np.hstack([_segment(places, segment) for segment in record.segments])
    if not any(segment.scales for segment in record.segments):
        values *= _factor(kv_scale)
    return values.reshape(*kv.shape[:-1], values.shape[1])


def _factor(kv_scale):
    return 1.0 if kv_scale is None else float(np.ravel(kv_scale)[0])


def _places(stored, kv_scale, record):
    """For each place that a field can be in, the bytes of each record."""
    count, per_page = np.prod(stored.shape[:-1]), np.prod(stored.shape[1:-1], dtype=int)
    pages = stored.reshape(len(stored), per_page * stored.shape[-1])
    split = per_page * record.row_bytes
    places = {
        "row": pages[:, :split].reshape(count, record.row_bytes),
        "page": pages[:, split:].reshape(count, stored.shape[-1] - record.row_bytes),
    }
    if np.ndim(kv_scale) > 1:
        scales = np.ascontiguousarray(kv_scale).view(np.uint8)
        places["array"] = scales.reshape(-1, scales.shape[-1])[:count]
    return places


def _segment(places, segment):
    values = _field(places["row"], segment.offset, segment.count, segment.dtype)
    if (scales := segment.scales) is None:
        return values
    blocks = segment.count // scales.block
    stored = _field(places[scales.place], scales.offset, blocks, scales.dtype)
    block = np.arange(segment.count) // scales.block
    column = block % scales.interleave * (blocks // scales.interleave) + block // scales.interleave
    return values * stored[:, column]


def _field(data, offset, count, dtype):
    data = data[:, offset:]
    if dtype == E2M1:
        codes = np.stack([data & 15, data >> 4], axis=-1).reshape(len(data), 2 * data.shape[1])
        return codes[:, :count].view(dtype).astype(float)
    return data[:, : count * np.dtype(dtype).itemsize].copy().view(dtype).astype(float)


def random_format(rng, width=None):
    """A record of 64 to 1088 values, a multiple of 32, in one to three segments."""
    units = width // 32 if width else int(rng.integers(2, 35 if rng.random() < 0.3 else 11))
    cuts = rng.choice(np.arange(1, units), min(units - 1, rng.integers(3)), replace=False)
    counts = 32 * np.diff([0, *sorted(cuts), units])
    outside = _pick(rng, "page", "array"), _scale_dtype(rng)
    segments = [_random_segment(rng, int(count), *outside) for count in counts]
    dense = Format("random", segments)
    if rng.random() < 0.3:
        return dense
    if rng.random() < 0.5:
        # Rows stay aligned, as a real format's do.
        return Format("random", segments, -(-dense.row_bytes // 16) * 16 + 16 * _pick(rng, 0, 1))
    # The segments lie in memory in the opposite order.
    placed = Format("random", segments[::-1])
    return dataclasses.replace(placed, segments=placed.segments[::-1])


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _scale_dtype(rng):
    return _pick(rng, E8M0, E8M0, E4M3, "float32", "bfloat16", "float16")


def _random_segment(rng, count, outer_place, outer_dtype):
    narrow = _pick(rng, E4M3, E4M3, E2M1, E2M1, "float8_e4m3fnuz", "float8_e5m2")
    if rng.random() < 0.25:
        return Segment(count, _pick(rng, "bfloat16", "float16", narrow))
    block = _pick(rng, *(size for size in (16, 32, 64, 128, 256) if count % size == 0))
    blocks = count // block
    place, dtype = _pick(rng, ("row", _scale_dtype(rng)), (outer_place, outer_dtype))
    rules = ("up", "mx") if dtype == E8M0 else ("up", "mx", "nearest", "reciprocal")
    scales = Scales(
        dtype,
        block,
        place,
        interleave=min(blocks, _pick(rng, 1, 2, 4)) if blocks.bit_count() == 1 else 1,
        rule=_pick(rng, *rules),
        least=_pick(rng, None, 2**-9, 2**-13),
        zero=_pick(rng, None, None, 1),
        signed_zero=_pick(rng, True, True, False),
    )
    return Segment(count, narrow, scales)
