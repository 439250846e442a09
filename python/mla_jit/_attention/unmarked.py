"""Binds a call to kernels that were copied from release 0.1, which take plain words in order."""

from collections.abc import Mapping
from typing import Any

from .._runtime.binding import View, Word
from .._runtime.cache import Variant
from .._runtime.checks import INT32_MAX
from .._runtime.launch import Launch
from .formats import BF16, FP8, FP8_FNUZ, FP16, LATENT, MLIR_TYPES, MXFP4, PACKED, ROPE, WIDTH
from .formats import plain_record as _record
from .problem import Problem
from .work import Work

_MOST_SEQUENCES = 1 << 18
_PLAN_RUN = 32
_PACKED_ROPE_AT = 528
_FORMATS: dict[object, dict[str, Any]] = {
    form: dict.fromkeys(("latent_type", "rope_type"), MLIR_TYPES[form.dtypes[0]])
    for form in (BF16, FP16, FP8, FP8_FNUZ)
} | {
    MXFP4: {
        "latent_type": "f4E2M1FN",
        "rope_type": "f4E2M1FN",
        "scale_type": "f8E8M0FNU",
        "latent_scaled": True,
        "rope_scaled": True,
        "latent_blocks": 16,
    },
    PACKED: {
        "latent_type": "f8E4M3FN",
        "rope_type": "bf16",
        "scale_type": "f32",
        "latent_scaled": True,
        "latent_blocks": 4,
    },
}
_NEWER_PARAMS = {
    *("batched", "qo_type", "v_width", "has_sinks", "starts_type", "grain", "scaled_partials"),
    *("lse_columns", "kv_heads", "width", "window", "q_record", "q_scale_in_memory", "record"),
    *("scale_in_memory", "indptr_type", "lens_type", "list_type", "chunk", "dies"),
    *("tall_parts", "tall_columns", "tallest_parts", "tallest_columns"),
}
_NEWER_IN_REDUCE = {"merge_rows", "occupancy"}


def variant(new: Variant, problem: Problem) -> Variant:
    _check(problem)
    params: dict[str, object] = {}
    if new.entry in ("decode", "reduce"):
        newer = _NEWER_PARAMS | (_NEWER_IN_REDUCE if new.entry == "reduce" else set())
        params = {name: value for name, value in new.params if name not in newer}
    if new.entry == "decode":
        params |= _FORMATS[problem.kv_format] | {
            "q_type": MLIR_TYPES[problem.q_dtype],
            "q_factor_in_memory": problem.q_scale_in_memory,
            "kv_factor_in_memory": problem.scale_in_memory,
        }
    return Variant.of(new.source, new.target, new.entry, params)


def launch(new: Launch, problem: Problem, work: Work) -> Launch:
    named: Mapping[str, Any] = dict(new.arguments)  # type: ignore[arg-type]
    if new.variant.entry == "clear":
        return new._replace(arguments=(_base(named["counters"]), *named["counters"].sizes))
    if new.variant.entry == "plan":
        bases = _base(named["kv_lens"]), _base(named["starts"])
        words = (*bases, work.batch, named["room"], work.grain)
        return Launch(new.variant, work.batch // _PLAN_RUN + 1, words)

    out, lse, parts, starts = (named[name] for name in ("out", "lse", "parts", "starts"))
    results = (
        *_words(out, 1, 2),
        *_words(lse, 1),
        lse.sizes[1] if lse else 0,
        *_words(parts, 0, 1, 2),
        *_words(named["part_lse"], 0, 1),
        *(parts.sizes[:2] if parts else (0, 0)),
    )
    batch = named["bounds"] - 1
    workers = work.workers if work.balanced else batch * work.splits
    dealing = _base(starts), workers, max(1, work.splits), work.grain, batch, out.sizes[1]
    if new.variant.entry == "reduce":
        return new._replace(arguments=(*results, _base(named["qo_indptr"]), *dealing))

    kv, counters = named["kv"], named["counters"]
    q_itemsize = 2 if problem.q_dtype in ("bfloat16", "float16") else 1
    arguments = (
        *_halves(named["q"], len(named["q"].planes) > 1, LATENT * q_itemsize, 1, 2),
        *_cache(kv, problem),
        *results,
        *map(_base, (named["q_scale"], named["kv_scale"])),
        *(named[name] for name in ("score_factor", "value_factor", "cap")),
        *(_base(named[name]) for name in ("qo_indptr", "kv_indptr", "kv_lens", "kv_list")),
        *_flat_list(named["kv_list"], kv.sizes[0], problem.tabled),
        *dealing,
        kv.sizes[0],
        _base(counters),
        counters.sizes[0] if counters else 0,
    )
    return new._replace(arguments=arguments)


def _check(problem: Problem) -> None:
    def is_usual(record: str, dtype: str) -> bool:
        return record in (_record(dtype, (WIDTH,)), _record(dtype, (LATENT, ROPE)))

    form = problem.kv_format
    index_types = problem.indptr_type, problem.lens_type, problem.list_type, problem.qo_type
    needs = {
        f"rows other than {LATENT} + {ROPE}": not is_usual(problem.q_record, problem.q_dtype)
        or (form.is_plain and not is_usual(problem.record, form.dtypes[0])),
        f"the format {form.name}": form not in _FORMATS,
        "v_width": problem.v_width != LATENT,
        "several KV heads": problem.kv_heads > 1,
        "window": problem.window > 0,
        "sinks": problem.has_sinks,
        "extra": problem.extra is not None,
        "int64 indices": "i64" in index_types,
        "q of four dimensions": problem.batched,
        f"over {_MOST_SEQUENCES} sequences": problem.batch > _MOST_SEQUENCES,
    }
    for what, needed in needs.items():
        if needed:
            raise ValueError(
                f"kernel is a copy from release 0.1, which does not take {what}; "
                "expected the same edits on a new copy from mla_jit.copy_kernels"
            )


def _base(view: View | None) -> Word:
    return view and view.planes[0]


def _words(view: View | None, *axes: int, plane: int = 0, skipped: int = 0) -> tuple[Word, ...]:
    if view is None:
        return None, *(0 for _ in axes)
    operand = view.planes[plane]
    return operand.skip(skipped, 1), *(operand.strides[axis] for axis in axes)


def _halves(rows: View, paired: bool, rope_at: int, *axes: int) -> tuple[Word, ...]:
    rope = _words(rows, *axes, plane=1) if paired else _words(rows, *axes, skipped=rope_at)
    return *_words(rows, *axes), *rope


def _cache(kv: View, problem: Problem) -> tuple[Word, ...]:
    if problem.kv_format == PACKED:
        return *_halves(kv, False, _PACKED_ROPE_AT, 0, 1), *_words(kv, 0, 1, skipped=LATENT)
    if problem.kv_format == MXFP4:
        return *_halves(kv, len(kv.planes) > 2, LATENT // 2, 0, 1), *_words(kv, 0, 1, plane=-1)
    rope_at = problem.kv_format.token_bytes * LATENT // WIDTH
    return *_halves(kv, len(kv.planes) > 1, rope_at, 0, 1), *_words(None, 0, 1)


def _flat_list(entries: View | None, pages: int, tabled: bool) -> tuple[int, int, int]:
    """The list's length, and a table's stride and width."""
    if entries is None or not tabled:
        return entries.sizes[1] if entries else pages, 0, 0
    (rows, width), stride = entries.sizes, entries.planes[0].strides[0] // 4
    listed = max(0, rows - 1) * stride + width
    if stride < 0 or listed > INT32_MAX:
        raise ValueError(
            f"block_table has {rows} rows with a stride of {stride}; "
            f"expected them to ascend and to span at most {INT32_MAX} elements"
        )
    return listed, stride, width
