"""Writes new tokens into a cache."""

from typing import Any, NamedTuple

from .. import _core
from .._runtime import checks, source
from .._runtime.arrays import Array, Framework, framework_of
from .._runtime.binding import Argument, View
from .._runtime.cache import Variant
from .._runtime.checks import INT32_MAX, NUMBERS
from .._runtime.chips import Chip, chip_for
from .._runtime.launch import Launch, prepare, run
from .._runtime.memo import Memo, key_of
from .._runtime.operands import Operand, Signature
from .arithmetic import ceil_div
from .caches import check_cache
from .encode import SMALLEST_NORMAL
from .formats import MLIR_TYPES, plain_record
from .records import Format
from .values import pair_of

_VALUES = ("rows", "rows_rope", "kv", "kv_rope", "kv_scale", "slots", "positions", "cos_sin")
_FLOATS = ("bfloat16", "float16", "float32")
_MAX_WIDTH = 2048

_appends: Memo[tuple[_core.Prepared, Framework]] = Memo()


def append(
    kv: Array,
    rows: Array,
    slots: Array,
    *,
    kv_format: str | Format | None = None,
    kv_scale: Array | float | None = None,
    positions: Array | None = None,
    cos_sin: Array | None = None,
    interleaved: bool = False,
    target: str | None = None,
) -> None:
    """Quantises new tokens and writes them into a cache, in one launch.

    Args:
        kv: As for `decode`. It is written in place.
        rows: (tokens, D) or (tokens, KV heads, D) of bfloat16, float16 or float32, or a pair
            (latent, rope) of such arrays.
        slots: (tokens,) of int32 or int64: page * page size + offset. A slot outside the cache,
            such as -1, is skipped. No other slot may come twice.
        kv_format: As for `decode`.
        kv_scale: A plain fp8 cache's scale, by which rows are divided, or the array that takes a
            format's block scales.
        positions: (tokens,) of int32 or int64, to rotate the last columns of each row first. A
            position that `cos_sin` does not have makes those columns NaN.
        cos_sin: (positions, rope width) of the same types as `rows`: cosines, and then sines.
        interleaved: Whether RoPE pairs neighbouring columns (GPT-J), and not the two halves (NeoX).
        target: As for `decode`.
    """
    if isinstance(kv_scale, NUMBERS):
        kv_scale = checks.number("kv_scale", kv_scale)
        if kv_scale < SMALLEST_NORMAL:
            raise ValueError(f"kv_scale is {kv_scale}; expected a positive, normal float32")
    values = (*_parts("rows", rows), *_parts("kv", kv), kv_scale, slots, positions, cos_sin)
    key = key_of(values, type(values[0]), kv_format, interleaved, target)
    known = _appends.get(key)
    if known is None:
        known = _prepare(Signature(_VALUES, values), kv_format, interleaved, target)
        _appends.put(key, known)
    run(known[0], values, known[1])


def _parts(name: str, value: Any) -> tuple[Array, Array | None]:
    return pair_of(name, value) if isinstance(value, tuple | list) else (value, None)


class _Rows(NamedTuple):
    # Of sizes (tokens, KV heads).
    view: View
    dtype: str
    itemsize: int
    widths: tuple[int, ...]


def _prepare(
    call: Signature, kv_format: str | Format | None, interleaved: bool, target: str | None
) -> tuple[_core.Prepared, Framework]:
    rows = _check_rows(call)
    (tokens, heads), width = rows.view.sizes, sum(rows.widths)
    cache = check_cache(call, kv_format, width, written=True)
    if heads != cache.kv_heads:
        raise ValueError(f"rows has {heads} KV heads; expected {cache.kv_heads}, like kv")
    chip = chip_for(target, call.device)
    schedule = _schedule(cache.kv_format, chip)
    params: dict[str, object] = {
        "format": cache.record,
        "rows_format": plain_record(rows.dtype, rows.widths),
        "rows_type": MLIR_TYPES[rows.dtype],
        "width": width,
        "divides": cache.kv_format.takes_factor,
        "reciprocal": cache.kv_format.reciprocal,
        "factor_in_memory": cache.factor is not None,
        **schedule,
    }
    arguments: dict[str, Argument] = {
        "kv": cache.rows,
        "rows": rows.view,
        "slots": _check_indices(call, "slots", tokens),
        "factor": call.number("kv_scale") if isinstance(call["kv_scale"], float) else 1.0,
        "stored_factor": cache.factor,
        **dict.fromkeys(("unrotated", "positions", "cos_sin")),
    }
    interleaved = checks.flag("interleaved", interleaved)
    if call["positions"] is not None or call["cos_sin"] is not None:
        rope_params, rope_arguments = _check_rope(call, rows)
        params |= {"interleaved": interleaved, **rope_params}
        arguments |= rope_arguments
    variant = Variant.of(source.builtin("append"), chip.name, "append", params)
    framework = framework_of(call["rows"], call.device)
    programs = ceil_div(tokens, schedule["tile"]) * heads
    return prepare([Launch(variant, programs, arguments)], call), framework


def _schedule(form: Format, chip: Chip) -> dict[str, int]:
    """A step has few tokens, so a program takes only as many as give all its lanes work."""
    if not chip.is_gpu:
        return {"tile": 4}
    block = min(each.scales.block if each.scales else each.count for each in form.segments)
    return {"tile": 1 << (max(1, 64 // block).bit_length() - 1), "warps": 1}


def _check_rows(call: Signature) -> _Rows:
    paired = call["rows_rope"] is not None
    labels = {"rows": "rows[0]", "rows_rope": "rows[1]"} if paired else {"rows": "rows"}
    first = call.describe("rows", _FLOATS, labels["rows"])
    sizes = (*first.shape[:-1], 1)[:2]
    planes: list[Operand] = []
    widths: list[int] = []
    for name, label in labels.items():
        part = call.describe(name, (first.dtype,), label)
        least = 16 if name == "rows" else 0
        if len(part.shape) not in (2, 3) or part.shape[-1] < least or part.shape[-1] % 16:
            raise ValueError(
                f"{label} has shape {part.shape}; expected (tokens, width) or "
                "(tokens, KV heads, width), with a width that is a multiple of 16"
            )
        if (*part.shape[:-1], 1)[:2] != sizes:
            raise ValueError(
                f"{label} has shape {part.shape}; expected the tokens and KV heads of {first.shape}"
            )
        operand = call.operand(name, part, label=label)
        # A model without RoPE has an empty rope part.
        if part.shape[-1]:
            planes.append(operand._replace(strides=(*operand.strides, 0)[:2]))
            widths.append(part.shape[-1])
    if sum(widths) > _MAX_WIDTH:
        raise ValueError(f"rows have {sum(widths)} values; expected at most {_MAX_WIDTH}")
    if sizes[0] * sizes[1] > INT32_MAX // 2:
        raise ValueError(f"rows has shape {first.shape}; expected at most {INT32_MAX // 2} rows")
    return _Rows(View(sizes, tuple(planes)), first.dtype, first.itemsize, tuple(widths))


def _check_indices(call: Signature, name: str, tokens: int) -> View:
    """The indices as rows of 32-bit words."""
    indices = call.describe(name, ("int32", "int64"))
    checks.shape(name, indices, tokens)
    operand = call.operand(name, indices, alignment=indices.itemsize)
    return View.of(operand._replace(strides=(indices.itemsize,)), tokens, indices.itemsize // 4)


def _check_rope(call: Signature, rows: _Rows) -> tuple[dict[str, object], dict[str, Argument]]:
    for name, other in (("positions", "cos_sin"), ("cos_sin", "positions")):
        if call[name] is None:
            raise ValueError(f"{name} is None; expected an array, as {other} is given")
    table = call.describe("cos_sin", _FLOATS)
    paired, width = len(rows.widths) == 2, sum(rows.widths)
    known, rope = checks.shape(
        "cos_sin", table, "positions", rows.widths[1] if paired else "rope width"
    )
    if rope.bit_count() != 1 or not 16 <= rope <= width:
        raise ValueError(
            f"cos_sin has shape {table.shape}; "
            f"expected a rope width that is a power of two, from 16 to {width}"
        )
    last = rows.view.planes[-1].skip(rows.widths[-1] - rope, rows.itemsize)
    params: dict[str, object] = {
        "rotates": True,
        "table_type": MLIR_TYPES[table.dtype],
        "rope_at": width - rope,
        "nope_width": width - rope or width,
        "rope_width": rope,
        "pairs": rope // 2,
    }
    return params, {
        "unrotated": View.of(last, *rows.view.sizes, rope),
        "positions": _check_indices(call, "positions", rows.view.sizes[0]),
        "cos_sin": View.of(call.operand("cos_sin", table), known, rope),
    }
