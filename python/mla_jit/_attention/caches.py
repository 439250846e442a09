"""Checks a cache's arrays against its format, and describes them as an array of records."""

import math
from dataclasses import dataclass

from .. import _core
from .._runtime import checks
from .._runtime.arrays import is_empty
from .._runtime.binding import View
from .._runtime.checks import INT32_MAX
from .._runtime.operands import Operand, Signature
from . import formats
from .formats import MXFP4, NAMES, PACKED, PLAIN_DTYPES
from .records import E8M0, Format, Plane, bytes_of, outer_scales, record_text
from .values import label_of

MAX_PAGE_SIZE = 1 << 24

# The byte formats that need no name, with the dtypes that they then have.
_RECOGNISED = {MXFP4: ("uint8", "float4_e2m1fn_x2"), PACKED: ("uint8",)}


@dataclass(frozen=True)
class Cache:
    # Of sizes (pages, page_size, kv_heads), with an operand for each of the record's planes.
    rows: View
    record: str
    # A plain fp8 cache's scale, if it is in memory.
    factor: View | None
    kv_format: Format
    pages: int
    page_size: int
    kv_heads: int


def check_cache(
    call: Signature,
    kv_format: str | Format | None,
    width: int,
    *,
    prefix: str = "",
    written: bool = False,
) -> Cache:
    """Checks the values kv, kv_rope and kv_scale, for rows of `width` values."""
    name, rope_name, scale_name = (prefix + each for each in ("kv", "kv_rope", "kv_scale"))
    whole = label_of(name)
    paired = call[rope_name] is not None
    label = f"{whole}[0]" if paired else whole
    kv = call.describe(name, label=label)
    sizes = _sizes(label, whole, kv)
    arrays = [(name, label, kv)]
    if paired:
        rope = call.describe(rope_name, (kv.dtype,), f"{whole}[1]")
        checks.shape(f"{whole}[1]", rope, *kv.shape[:-1], "rope width")
        if paired := rope.shape[-1] > 0:
            arrays.append((rope_name, f"{whole}[1]", rope))
        else:
            call.operand(rope_name, rope, label=f"{whole}[1]")
    columns = tuple(array.shape[-1] for _, _, array in arrays)
    if kv_format is None:
        form = _recognise(whole, kv.dtype, columns, width)
    else:
        form = formats.named(kv_format, width)
        _check_fit(whole, form, kv.dtype, columns)

    scales = outer_scales(form)
    if scales and scales.place == "page":
        planes, operands = _planar(call, name, kv, form, sizes, written)
    else:
        planes = [Plane.dense(count * kv.itemsize) for count in columns]
        operands = [
            _by_record(call.operand(each, array, plane.align, written, said))
            for (each, said, array), plane in zip(arrays, planes, strict=True)
        ]
    factor = None
    if scales and scales.place == "array":
        planes.append(Plane(form.scale_bytes, bytes_of(1, scales.dtype)))
        operands.append(_block_scales(call, scale_name, form, scales.dtype, kv, sizes, written))
    else:
        factor = factor_of(call, scale_name, f"{form.name} kv", form.takes_factor)
    if form.is_plain:
        record = formats.plain_record(form.dtypes[0], columns)
    else:
        record = record_text(form.segments, planes, paired)
    return Cache(View(sizes, tuple(operands)), record, factor, form, *sizes)


def factor_of(call: Signature, name: str, what: str, needed: bool) -> View | None:
    """The scale for the whole of `what`, if it is in memory."""
    scale, label = call[name], label_of(name)
    if not needed:
        if scale is not None:
            raise ValueError(f"{label} is given; expected None, as {what} takes no scale")
        return None
    if scale is None:
        raise ValueError(
            f"{label} is None; expected a float or a one-element float32 array for {what}"
        )
    if isinstance(scale, float):
        call.number(name)
        return None
    described = call.describe(name, ("float32",), label)
    checks.one_element(label, described)
    return View.of(call.operand(name, described, alignment=4, label=label)._replace(strides=()), 1)


def _sizes(label: str, whole: str, kv: _core.Array) -> tuple[int, int, int]:
    if len(kv.shape) not in (2, 3, 4) or kv.shape[2:-1] == (0,):
        raise ValueError(
            f"{label} has shape {kv.shape}; expected (slots, width), "
            "(pages, page size, width) or (pages, page size, KV heads, width)"
        )
    pages, page_size, heads = (*kv.shape[:-1], 1, 1)[:3]
    if not 1 <= page_size <= MAX_PAGE_SIZE:
        raise ValueError(f"{whole} has pages of {page_size} tokens; expected 1 to {MAX_PAGE_SIZE}")
    if pages * page_size > INT32_MAX:
        raise ValueError(f"{whole} has {pages * page_size} slots; expected at most {INT32_MAX}")
    return pages, page_size, heads


def _by_record(operand: Operand) -> Operand:
    return operand._replace(strides=(*operand.strides, 0, 0)[:3])


def _pair_columns(form: Format) -> tuple[int, ...] | None:
    """A byte format can be a pair if its row is two segments and nothing else."""
    sizes = tuple(bytes_of(segment.count, segment.dtype) for segment in form.segments)
    return sizes if len(sizes) == 2 and sum(sizes) == form.columns else None


def _fits(form: Format, columns: tuple[int, ...]) -> bool:
    if form.is_plain:
        return sum(columns) == form.width and all(each and each % 16 == 0 for each in columns)
    return columns in ((form.columns,), _pair_columns(form))


def _expected(form: Format, paired: bool) -> str | None:
    if not paired:
        return str(form.columns)
    if form.is_plain and form.width == formats.WIDTH:
        return str((formats.LATENT, formats.ROPE))
    if form.is_plain:
        return f"multiples of 16 that add up to {form.width}"
    return str(columns) if (columns := _pair_columns(form)) else None


def _check_fit(label: str, form: Format, dtype: str, columns: tuple[int, ...]) -> None:
    if dtype not in form.dtypes:
        raise TypeError(
            f"{label} has dtype {dtype}; expected {' or '.join(form.dtypes)} for {form.name}"
        )
    if _fits(form, columns):
        return
    expected = _expected(form, len(columns) == 2)
    if expected is None:
        raise ValueError(f"{label} is a pair; expected one array for {form.name}")
    found = columns if len(columns) == 2 else columns[0]
    raise ValueError(f"{label} has last dimension {found}; expected {expected} for {form.name}")


def _recognise(label: str, dtype: str, columns: tuple[int, ...], width: int) -> Format:
    every = [formats.named(name, width if name in PLAIN_DTYPES else None) for name in NAMES]
    implied = {form: form.dtypes[:1] for form in every if form.is_plain} | _RECOGNISED
    candidates = [form for form in implied if dtype in implied[form] and form.width == width]
    for form in candidates:
        if _fits(form, columns):
            return form
    found = columns if len(columns) == 2 else columns[0]
    start = f"{label} of dtype {dtype} has last dimension {found}; expected"
    fitting = [form for form in every if dtype in form.dtypes and _fits(form, columns)]
    if names := [repr(form.name) for form in fitting if form.width == width]:
        raise ValueError(f"{start} a kv_format with it, such as {' or '.join(names)}")
    known = dict.fromkeys(each for dtypes in implied.values() for each in dtypes)
    if dtype not in known:
        raise TypeError(f"{label} has dtype {dtype}; expected one of {', '.join(known)}")
    widths = ((_expected(form, len(columns) == 2), form.name) for form in candidates)
    expected = " or ".join(f"{text} ({name})" for text, name in widths if text)
    others = ", ".join(f"{form.name} has {form.width}" for form in fitting)
    raise ValueError(
        f"{start} {expected or 'a kv_format with it'}"
        + (f", for rows of {width} values ({others})" if others else "")
    )


def _planar(
    call: Signature,
    name: str,
    kv: _core.Array,
    form: Format,
    sizes: tuple[int, int, int],
    written: bool,
) -> tuple[list[Plane], list[Operand]]:
    """A page holds all its rows and then all their scales, whatever its shape suggests."""
    (_, page_size, heads), label = sizes, label_of(name)
    rows = Plane.dense(form.row_bytes)
    operand = _by_record(call.operand(name, kv, rows.align, written, label, aligned_axes=1))
    page_stride, records = operand.strides[0], page_size * heads
    dense = (heads * form.columns if page_size > 1 else 0, form.columns if heads > 1 else 0)
    if operand.strides[1:] != dense and not is_empty(kv):
        raise ValueError(
            f"{label} has strides {kv.strides}; expected each page to be contiguous for {form.name}"
        )
    checks.stride_fits(f"a page of {label}", records * form.token_bytes)
    scales = Plane(form.scale_bytes, math.gcd(rows.align, form.scale_bytes))

    def part(offset: int, size: int) -> Operand:
        return operand._replace(offset=offset, strides=(page_stride, heads * size, size))

    return [rows, scales], [part(0, rows.size), part(records * rows.size, scales.size)]


def _block_scales(
    call: Signature,
    name: str,
    form: Format,
    dtype: str,
    kv: _core.Array,
    sizes: tuple[int, int, int],
    written: bool,
) -> Operand:
    """A row for each record: all in one dimension, or in those of the cache."""
    (_, page_size, heads), label = sizes, label_of(name)
    records, columns, itemsize = math.prod(sizes), form.scale_columns, bytes_of(1, dtype)
    wanted = (
        f"{'e8m0 bytes' if dtype == E8M0 else dtype} of shape "
        f"(at least {records}, at least {columns}) for {form.name} kv"
    )
    if call[name] is None or isinstance(call[name], float):
        raise ValueError(f"{label} is {call[name]}; expected {wanted}")
    scales = call.describe(name, ("uint8", dtype) if itemsize == 1 else (dtype,), label)
    flat = len(scales.shape) == 2 and scales.shape[0] >= records
    if not (flat or scales.shape[:-1] == kv.shape[:-1]) or scales.shape[-1] < columns:
        raise ValueError(f"{label} has shape {scales.shape}; expected {wanted}")
    operand = call.operand(name, scales, itemsize, written, label)
    if not flat:
        return _by_record(operand)
    (stride,) = operand.strides
    page_stride = checks.stride_fits(f"a page of {label}", stride * heads * page_size)
    return operand._replace(strides=(page_stride, stride * heads, stride))
