"""The KV formats that have names."""

import functools

from .records import (
    E8M0,
    ELEMENTS,
    FP4,
    FP8_TYPES,
    PLAIN_TYPES,
    Format,
    Plane,
    Scales,
    Segment,
    bytes_of,
    record_text,
)

__all__ = ["FP8_TYPES", "Format", "Scales", "Segment"]

# DeepSeek V3's row, which is the default: V is the latent part, and K is both.
LATENT = 512
ROPE = 64
WIDTH = LATENT + ROPE

MX_BLOCK = 32
PACKED_BLOCK = 128

Q_TYPES = PLAIN_TYPES
# The dialect's names for the arrays' element types.
MLIR_TYPES = {dtype: ELEMENTS[dtype].mlir for dtype in ("float32", *PLAIN_TYPES)}

_E4M3 = "float8_e4m3fn"
PLAIN_DTYPES = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp8": _E4M3,
    "fp8_fnuz": "float8_e4m3fnuz",
    "fp8_e5m2": "float8_e5m2",
}


def _fixed() -> list[Format]:
    rope = Segment(ROPE, "bfloat16")
    mx = Scales(E8M0, MX_BLOCK, "array", rule="mx", least=2**-127)
    aiter_mx = Scales(E8M0, MX_BLOCK, least=2**-126, zero=1, signed_zero=False)
    packed = Segment(LATENT, _E4M3, Scales("float32", PACKED_BLOCK, least=2**-13))
    v4 = Segment(448, _E4M3, Scales(E8M0, 64, "page", least=2**-22))
    nvfp4 = Scales(
        _E4M3, 16, offset=320, interleave=4, rule="reciprocal", least=2**-9, signed_zero=False
    )

    def v41(place: str) -> list[Segment]:
        return [Segment(LATENT, _E4M3, Scales(E8M0, 32, place, least=2**-13))]

    def v41_fp4(place: str) -> list[Segment]:
        return [Segment(LATENT, FP4, Scales(_E4M3, 16, place, rule="nearest", least=2**-9))]

    return [
        Format("mxfp4", [Segment(LATENT, FP4, mx), Segment(ROPE, FP4, mx)]),
        Format("packed", [packed, rope]),
        Format("packed_no_rope", [packed]),
        Format("v4", [v4, rope], scale_bytes=8),
        Format("v41", v41("row")),
        Format("v41_planar", v41("page")),
        Format("v41_fp4", v41_fp4("row")),
        Format("v41_fp4_planar", v41_fp4("page")),
        Format("nvfp4", [Segment(LATENT, FP4, nvfp4), Segment(ROPE, _E4M3, offset=256)]),
        Format("mxfp4_no_rope", [Segment(LATENT, FP4, aiter_mx)]),
    ]


@functools.lru_cache(None)
def _plain(name: str, width: int) -> Format:
    return Format(name, [Segment(width, PLAIN_DTYPES[name])])


FORMATS = {name: _plain(name, WIDTH) for name in PLAIN_DTYPES} | {f.name: f for f in _fixed()}
NAMES = tuple(FORMATS)
BF16, FP16, FP8, FP8_FNUZ = (FORMATS[name] for name in ("bf16", "fp16", "fp8", "fp8_fnuz"))
MXFP4, PACKED = FORMATS["mxfp4"], FORMATS["packed"]


def named(name: str | Format, width: int | None = None) -> Format:
    """The format that a `kv_format` argument means, for rows of `width` values."""
    if isinstance(name, Format):
        form = name
    elif not isinstance(name, str):
        raise TypeError(f"kv_format is a {type(name).__name__}; expected a name or a Format")
    elif name.lower() not in FORMATS:
        raise ValueError(f"kv_format is {name!r}; expected one of {', '.join(NAMES)}, or a Format")
    elif name.lower() in PLAIN_DTYPES and width is not None:
        if width < 16 or width % 16:
            raise ValueError(f"rows have {width} values; expected a multiple of 16")
        return _plain(name.lower(), width)
    else:
        form = FORMATS[name.lower()]
    if width not in (None, form.width):
        raise ValueError(
            f"kv_format is {form.name}, whose rows have {form.width} values; expected {width}"
        )
    return form


def plain(dtype: str, width: int = WIDTH) -> Format:
    """The format of a cache of floats."""
    for name, own in PLAIN_DTYPES.items():
        if own == dtype:
            return named(name, width)
    raise TypeError(f"kv has dtype {dtype}; expected one of {', '.join(PLAIN_TYPES)}")


def plain_record(dtype: str, widths: tuple[int, ...]) -> str:
    """The record of one array of plain values, or of a pair."""
    planes = [Plane.dense(bytes_of(width, dtype)) for width in widths]
    return record_text([Segment(width, dtype) for width in widths], planes, paired=True)
