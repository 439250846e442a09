"""How a row of values lies in a cache, as data, and that data as a `#mla.record`."""

import json
import math
import struct
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import ml_dtypes

from .._runtime import checks
from .arithmetic import ceil_div


class Element(NamedTuple):
    mlir: str
    bits: int


ELEMENTS = {
    "float32": Element("f32", 32),
    "bfloat16": Element("bf16", 16),
    "float16": Element("f16", 16),
    "float8_e4m3fn": Element("f8E4M3FN", 8),
    "float8_e4m3fnuz": Element("f8E4M3FNUZ", 8),
    "float8_e5m2": Element("f8E5M2", 8),
    "float8_e8m0fnu": Element("f8E8M0FNU", 8),
    "float4_e2m1fn": Element("f4E2M1FN", 4),
}
FP8_TYPES = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2")
PLAIN_TYPES = ("bfloat16", "float16", *FP8_TYPES)
FP4, E8M0 = "float4_e2m1fn", "float8_e8m0fnu"

_MAX_BYTES, _MAX_SEGMENTS = 1 << 16, 16
_GRAIN = 16
_POWER_RULES = ("up", "log2", "mx")
# It has no annotations.
finfo: Any = ml_dtypes.finfo


def largest(dtype: str) -> float:
    return float(finfo(dtype).max)


@dataclass(frozen=True)
class Scales:
    """One factor for each `block` of a segment's values. docs/formats.md has the details.

    Attributes:
        place: "row", "page" (after all of a page's rows) or "array" (in `kv_scale`).
        offset: In bytes, within a token's share of that place. By default, after the last field.
        interleave: Every nth block's scale comes first, then those of the next blocks, and so on.
        rule: How a writer chooses a scale: "up", "log2", "mx", "nearest" or "reciprocal".
        least: The smallest scale that a writer chooses. For float32 scales it may be 0.
        zero: The scale that it chooses for a block of zeros, if that is not `least`.
        signed_zero: Whether a writer keeps the sign of -0.
        flush: Whether it stores a block as zeros, if its scale would be less than `least`.
        precision: "bfloat16", if it works out a scale in that type, whatever `dtype` is.
        top: What it scales a block's largest magnitude to, if not to the largest of its type.
    """

    dtype: str
    block: int
    place: str = "row"
    offset: int | None = None
    interleave: int = 1
    rule: str = "up"
    least: float | None = None
    zero: float | None = None
    signed_zero: bool = True
    flush: bool = False
    precision: str | None = None
    top: float | None = None


@dataclass(frozen=True)
class Segment:
    """`count` values of one type, `offset` bytes into a row; by default, after the last field."""

    count: int
    dtype: str
    scales: Scales | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Format:
    """A cache's record: a row's values are those of `segments`, in order.

    Attributes:
        row_bytes: What a row takes, with its padding.
        scale_bytes: What a token's scales take outside its row, with their padding.
        reciprocal: Whether a writer of plain fp8 multiplies by 1 / `kv_scale`, and does not divide.
    """

    name: str
    segments: Sequence[Segment]
    row_bytes: int = 0
    scale_bytes: int = 0
    reciprocal: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"name is {self.name!r}; expected a string")
        if not isinstance(self.segments, tuple | list):
            raise TypeError(f"segments is {self.segments!r}; expected a list of Segments")
        if not 1 <= len(self.segments) <= _MAX_SEGMENTS:
            raise ValueError(
                f"segments has {len(self.segments)} entries; expected 1 to {_MAX_SEGMENTS}"
            )
        layout = _Layout()
        placed = [layout.segment(f"segments[{nth}]", s) for nth, s in enumerate(self.segments)]
        object.__setattr__(self, "segments", tuple(placed))
        object.__setattr__(self, "row_bytes", layout.size("row_bytes", self.row_bytes, True))
        object.__setattr__(self, "scale_bytes", layout.size("scale_bytes", self.scale_bytes, False))
        object.__setattr__(self, "reciprocal", checks.flag("reciprocal", self.reciprocal))
        if self.reciprocal and not self.takes_factor:
            raise ValueError(
                "reciprocal is True; expected False, as only plain fp8 has one scale for the "
                "whole cache (block scales have the rule 'reciprocal')"
            )
        # PyTorch's operator takes a format as text, and its tracer can only read that, not make it.
        object.__setattr__(self, "_json", json.dumps(asdict(self)))

    def __hash__(self) -> int:
        # Every call hashes its format.
        return hash((self.name, self.row_bytes))

    @staticmethod
    def named(name: str) -> "Format":
        """A format that has a name, as a start for a variant of it."""
        from .formats import named  # That module's formats are instances of this class.

        return named(name)

    @cached_property
    def width(self) -> int:
        """The number of values in a row."""
        return sum(segment.count for segment in self.segments)

    @property
    def token_bytes(self) -> int:
        return self.row_bytes + self.scale_bytes

    @cached_property
    def is_plain(self) -> bool:
        """Whether a cache is an ordinary array of floats."""
        first = self.segments[0]
        return (
            len(self.segments) == 1
            and first.scales is None
            and first.dtype in PLAIN_TYPES
            and self.row_bytes == bytes_of(first.count, first.dtype)
        )

    @property
    def takes_factor(self) -> bool:
        """Whether `kv_scale` is one scale for the whole cache."""
        return self.is_plain and self.segments[0].dtype in FP8_TYPES

    @property
    def dtypes(self) -> tuple[str, ...]:
        """Those that a cache's array may have. The first is the usual one."""
        if self.is_plain:
            return (self.segments[0].dtype, *(("uint8",) if self.takes_factor else ()))
        has_fp4 = any(segment.dtype == FP4 for segment in self.segments)
        return ("uint8", *(("float4_e2m1fn_x2",) if has_fp4 else ()), "int8", "float8_e4m3fn")

    @property
    def columns(self) -> int:
        """The last dimension of a cache's array."""
        if self.is_plain:
            return self.width
        return self.row_bytes if self.scale_columns else self.token_bytes

    @property
    def scale_columns(self) -> int:
        """The last dimension of `kv_scale`, if that holds block scales, and else 0."""
        scales = outer_scales(self)
        if scales is None or scales.place != "array":
            return 0
        return self.scale_bytes // bytes_of(1, scales.dtype)


def format_from_json(text: str) -> Format:
    """The format whose `_json` this is."""
    fields = json.loads(text)
    segments = [
        Segment(**each | {"scales": each["scales"] and Scales(**each["scales"])})
        for each in fields["segments"]
    ]
    return Format(**fields | {"segments": segments})


def bytes_of(count: int, dtype: str) -> int:
    return count * ELEMENTS[dtype].bits // 8


def outer_scales(form: Format) -> Scales | None:
    """The first scales that lie outside the row. Any others have their place and their type."""
    return next((s.scales for s in form.segments if s.scales and s.scales.place != "row"), None)


class _Field(NamedTuple):
    name: str
    in_row: bool
    first: int
    end: int
    align: int


class _Layout:
    """Checks a format's fields, and gives an offset to those that have none."""

    def __init__(self) -> None:
        self._fields: list[_Field] = []
        self._outer: Scales | None = None

    def segment(self, name: str, segment: Segment) -> Segment:
        if not isinstance(segment, Segment):
            raise TypeError(f"{name} is {segment!r}; expected a Segment")
        _choice(f"{name}.dtype", segment.dtype, (*PLAIN_TYPES, FP4))
        count = checks.integer(f"{name}.count", segment.count, _GRAIN, _MAX_BYTES // 2)
        if count % _GRAIN:
            raise ValueError(f"{name}.count is {count}; expected a multiple of {_GRAIN}")
        offset = self._add(name, True, segment.offset, count, segment.dtype)
        scales = segment.scales
        if scales is not None:
            _choice(f"{name}.dtype", segment.dtype, (*FP8_TYPES, FP4), ", as it has scales")
            scales = self._scales(f"{name}.scales", scales, count, segment.dtype)
        return Segment(count, segment.dtype, scales, offset)

    def size(self, name: str, given: int, in_row: bool) -> int:
        fields = [field for field in self._fields if field.in_row == in_row]
        if not fields:
            return checks.integer(name, given, 0, 0)
        last, align = max(fields, key=lambda field: field.end), max(f.align for f in fields)
        if self._outer and self._outer.place == "page":
            # They start where the rows end.
            align = max(align, bytes_of(1, self._outer.dtype))
        size = checks.integer(name, given, 0, _MAX_BYTES) or ceil_div(last.end, align) * align
        if size < last.end:
            raise ValueError(f"{name} is {size}; expected at least {last.end}, to hold {last.name}")
        if size % align:
            raise ValueError(f"{name} is {size}; expected a multiple of {align}")
        return size

    def _scales(self, name: str, scales: Scales, count: int, dtype: str) -> Scales:
        if not isinstance(scales, Scales):
            raise TypeError(f"{name} is {scales!r}; expected Scales or None")
        _choice(f"{name}.dtype", scales.dtype, ("float32", *PLAIN_TYPES, E8M0))
        _choice(f"{name}.place", scales.place, ("row", "page", "array"))
        _choice(f"{name}.rule", scales.rule, (*_POWER_RULES, "nearest", "reciprocal"))
        if scales.dtype == E8M0:
            _choice(f"{name}.rule", scales.rule, _POWER_RULES, f", as {E8M0} holds powers of two")
        if scales.precision is not None:
            _choice(f"{name}.precision", scales.precision, ("bfloat16",), " or None")
            reason = ", as precision is given"
            _choice(f"{name}.rule", scales.rule, ("nearest", "reciprocal"), reason)
        block = checks.integer(f"{name}.block", scales.block, _GRAIN, count)
        if block.bit_count() != 1 or count % block:
            raise ValueError(
                f"{name}.block is {block}; expected a power of two that divides {count}"
            )
        blocks = count // block
        interleave = checks.integer(f"{name}.interleave", scales.interleave, 1, blocks)
        if interleave > 1 and (blocks.bit_count() != 1 or blocks % interleave):
            raise ValueError(
                f"{name}.interleave is {interleave}; expected it to divide "
                f"a power of two of blocks, but there are {blocks}"
            )
        if scales.place != "row":
            self._outer = outer = self._outer or scales
            reason = ", like the other scales outside the row"
            _choice(f"{name}.place", scales.place, (outer.place,), reason)
            _choice(f"{name}.dtype", scales.dtype, (outer.dtype,), reason)
        return replace(
            scales,
            block=block,
            signed_zero=checks.flag(f"{name}.signed_zero", scales.signed_zero),
            flush=checks.flag(f"{name}.flush", scales.flush),
            interleave=interleave,
            offset=self._add(name, scales.place == "row", scales.offset, blocks, scales.dtype),
            top=_top(f"{name}.top", scales.top, dtype),
            least=_floor(f"{name}.least", scales),
            zero=_scale(f"{name}.zero", scales.zero, scales.rule),
        )

    def _add(self, name: str, in_row: bool, offset: int | None, count: int, dtype: str) -> int:
        others = [field for field in self._fields if field.in_row == in_row]
        align = max(1, bytes_of(1, dtype))
        if offset is None:
            offset = ceil_div(max((field.end for field in others), default=0), align) * align
        size = bytes_of(count, dtype)
        first = checks.integer(f"{name}.offset", offset, 0, _MAX_BYTES - size)
        if first % align:
            raise ValueError(
                f"{name}.offset is {first}; expected a multiple of {align} for {dtype}"
            )
        for other in others:
            if other.first < first + size and first < other.end:
                raise ValueError(
                    f"{name}.offset is {first}; expected its {size} bytes not to overlap "
                    f"{other.name}, at bytes {other.first} to {other.end - 1}"
                )
        self._fields.append(_Field(name, in_row, first, first + size, align))
        return first


def _choice(name: str, value: object, choices: tuple[str, ...], reason: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}{reason}")


def _top(name: str, value: float | None, dtype: str) -> float | None:
    if value is None:
        return None
    if not 1 <= checks.number(name, value) <= largest(dtype):
        raise ValueError(f"{name} is {value}; expected 1 to {largest(dtype):g}, for {dtype}")
    return float(value)


def _floor(name: str, scales: Scales) -> float | None:
    if scales.least is None or checks.number(name, scales.least) != 0:
        return _scale(name, scales.least, scales.rule)
    if scales.dtype != "float32" or scales.rule in _POWER_RULES:
        raise ValueError(
            f"{name} is {scales.least}; expected at least 2**-127, as only float32 scales with "
            "the rule 'nearest' or 'reciprocal' can do without a floor"
        )
    return 0.0


def _scale(name: str, value: float | None, rule: str) -> float | None:
    if value is None:
        return None
    if checks.number(name, value) < 2.0**-127:
        raise ValueError(f"{name} is {value}; expected at least 2**-127")
    if rule in _POWER_RULES and math.frexp(value)[0] != 0.5:
        raise ValueError(f"{name} is {value}; expected a power of two with the rule {rule!r}")
    rounded: float = struct.unpack("f", struct.pack("f", value))[0]
    return rounded


class Plane(NamedTuple):
    """What a token takes of one array, and what the array's base and strides are multiples of."""

    size: int
    align: int

    @staticmethod
    def dense(size: int) -> "Plane":
        return Plane(size, math.gcd(size, 16))


def record_text(segments: Sequence[Segment], planes: Sequence[Plane], paired: bool = False) -> str:
    """Scales outside the row are in the last plane. In a pair, each segment has its own plane."""
    texts = []
    for nth, segment in enumerate(segments):
        where = f"plane = {nth}" if paired else f"offset = {segment.offset or 0}"
        text = f"count = {segment.count}, type = {ELEMENTS[segment.dtype].mlir}, {where}"
        if segment.scales:
            text += f", scales = <{_scales_text(segment.scales, len(planes) - 1)}>"
        texts.append(f"#mla.segment<{text}>")
    arrays = (f"#mla.plane<bytes = {size}, align = {align}>" for size, align in planes)
    return f"#mla.record<planes = [{', '.join(arrays)}], segments = [{', '.join(texts)}]>"


def _scales_text(scales: Scales, outer_plane: int) -> str:
    text = (
        f"type = {ELEMENTS[scales.dtype].mlir}, block = {scales.block}, "
        f"plane = {0 if scales.place == 'row' else outer_plane}, offset = {scales.offset}, "
        f"interleave = {scales.interleave}, rule = {scales.rule}"
    )
    for name, value in (("least", scales.least), ("zero", scales.zero), ("top", scales.top)):
        if value is not None:
            text += f", {name} = {value:.9e} : f32"
    if scales.precision:
        text += f", precision = {ELEMENTS[scales.precision].mlir}"
    if not scales.signed_zero:
        text += ", signed_zero = false"
    return f"{text}, flush = true" if scales.flush else text
