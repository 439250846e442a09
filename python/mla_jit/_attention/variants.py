"""The kernels' compile-time parameters, for a problem and a schedule."""

from collections.abc import Iterable
from typing import Any

from .._runtime.cache import Variant
from .._runtime.chips import Chip
from .._runtime.source import Source
from . import unmarked
from .arithmetic import ceil_power_of_two
from .formats import LATENT, MLIR_TYPES
from .problem import Problem
from .schedule import KERNEL_FIELDS, ReduceTiling, Schedule, dies_for
from .sources import Sources
from .work import (
    CPU_SUM_TOKENS,
    GPU_SUM_TOKENS,
    Work,
    dealt_work,
    longest_item,
    persistent,
    work_for,
)

_LENGTHS = ("entry_tokens", "tabled", "has_lengths", "indptr_type", "lens_type")
_POOL = (*_LENGTHS, "record", "scale_in_memory", "page_size", "indexed", "list_type")
_RESULTS = ("heads", "q_len", "ragged", "batched", "qo_type", "v_width", "has_sinks")
_SCORES = ("kv_heads", "width", "window", "causal", "capped", "q_record", "q_scale_in_memory")
_WORK = ("balanced", "start_tokens", "starts_type", "grain", "scaled_partials")
# Given only if set, as a user's copy of the kernels may be older than they are.
_FOR_LAYERS = ("stale_starts", "lse_in_base2", "empty_lse_is_inf", "fp16_products")

# The reduce's tiles for sequences that leave more partials than expected.
_TALLER = {"tall": 4, "tallest": 16}
_MOST_PARTS = 256
_FEWEST_COLUMNS = 8
# With this few partials a program takes several rows, as a GPU starts programs only so fast.
_FEW_PARTS = 4
# Past this many rows, the programs gain more from all running at once than from more registers.
_FEW_ROWS = 16
_REDUCE_WARPS_ON_UNIT = 24


def own_work(sources: Sources, chip: Chip, problem: Problem, schedule: Schedule) -> Work:
    """For a call whose partials are in its own scratch."""
    has_equal_splits = problem.splits or schedule.fused or sources.are_unmarked
    if problem.deterministic and not has_equal_splits:
        return dealt_work(problem, schedule, chip)
    if sources.are_unmarked:
        return work_for(problem, schedule)
    work = work_for(problem, schedule, owns_gpu_scratch=chip.is_gpu)
    return persistent(work, problem, schedule, chip)


def variants_for(
    sources: Sources, chip: Chip, problem: Problem, schedule: Schedule
) -> dict[str, Variant]:
    """The kernels that a call launches, in order, by name."""
    work, out = own_work(sources, chip, problem, schedule), problem.out_dtype
    variants = {}
    if work.needs_plan:
        variants["plan"] = _plan_variant(sources.plan, chip, problem, schedule, work)
    if work.needs_counters:
        variants["clear"] = Variant.of(sources.plan, chip.name, "clear", {})
    variants["decode"] = decode_variant(sources.decode, chip, problem, schedule, work, out)
    if work.needs_reduce:
        tiling = schedule.reduce_tiling
        variants["reduce"] = reduce_variant(sources.reduce, chip, problem, tiling, work, out)
    if sources.are_unmarked:
        return {name: unmarked.variant(each, problem) for name, each in variants.items()}
    return variants


def decode_variant(
    source: Source, chip: Chip, problem: Problem, schedule: Schedule, work: Work, out: str
) -> Variant:
    params = _shared(problem, work, out) | _fields(problem, _SCORES) | _pools(problem, _POOL)
    # A field of 0 or False leaves the choice to the compiler.
    params |= {name: value for name, value in _fields(schedule, KERNEL_FIELDS).items() if value}
    if (dies := dies_for(problem, chip, schedule.rows)) > 1:
        params["dies"] = dies
    if work.stride:
        params["stride"] = work.stride
    splits = work.cuts.long_splits if work.cuts else work.splits
    if not chip.is_gpu:
        params["chunk"] = CPU_SUM_TOKENS
    elif longest_item(problem, work.workers, splits) > GPU_SUM_TOKENS:
        params["chunk"] = GPU_SUM_TOKENS
    if work.fused:
        # A lane holds 128 words of partials.
        row_words = ceil_power_of_two(problem.v_width) // (2 if work.scaled_partials else 1)
        merge_rows = min(schedule.rows, max(1, schedule.warps * 1024 // row_words))
        params |= {"fused": True, "merge_rows": merge_rows}
    return Variant.of(source, chip.name, "decode", params)


def reduce_variant(
    source: Source, chip: Chip, problem: Problem, tiling: ReduceTiling, work: Work, out: str
) -> Variant:
    parts, whole = tiling.parts, ceil_power_of_two(problem.v_width)
    rows, columns = 1, min(tiling.columns, whole)
    if parts <= _FEW_PARTS and columns == min(whole, LATENT) and LATENT * tiling.warps > whole:
        rows, columns = LATENT * tiling.warps // whole, whole
    params = _shared(problem, work, out) | tiling._replace(columns=columns)._asdict()
    if rows > 1:
        params["merge_rows"] = rows
        if chip.name == "sm_90" and problem.q_len * problem.heads > _FEW_ROWS:
            params["occupancy"] = max(1, _REDUCE_WARPS_ON_UNIT // tiling.warps)
    if not work.start_tokens:
        # Unread here, so one reduce serves every tile size.
        del params["grain"]
    for name, factor in _TALLER.items():
        params[f"{name}_parts"] = min(parts * factor, _MOST_PARTS)
        params[f"{name}_columns"] = min(columns, max(rows * columns // factor, _FEWEST_COLUMNS))
    return Variant.of(source, chip.name, "reduce", params)


def _plan_variant(
    source: Source, chip: Chip, problem: Problem, schedule: Schedule, work: Work
) -> Variant:
    params = _pools(problem, _LENGTHS) | {"grain": work.grain, "tile": schedule.tile}
    if problem.window:
        params["most"] = planned_tokens(problem, schedule, work)
    if work.cuts:
        params |= work.cuts._asdict()
    return Variant.of(source, chip.name, "plan", params)


def most_tokens(problem: Problem, schedule: Schedule) -> int:
    """The most rows of `kv` that a sequence's work covers, as that starts at a whole tile."""
    return problem.windowed_tokens + schedule.tile - 1


def planned_tokens(problem: Problem, schedule: Schedule, work: Work) -> int:
    """The most of those that a plan counts. Cuts must not see q_len, the batch's largest."""
    return problem.window if work.cuts and problem.window else most_tokens(problem, schedule)


def _shared(problem: Problem, work: Work, out: str) -> dict[str, Any]:
    rounds = {"rounds": work.rounds, "longest_share": max(1, GPU_SUM_TOKENS >> work.grain)}
    return (
        _fields(problem, _RESULTS)
        | {name: True for name in _FOR_LAYERS if getattr(problem, name)}
        | (rounds if work.rounds > 1 else {})
        | ({"stride": work.stride} if work.cuts else {})
        | (_fields(work, ("gap", "even_gap")) if work.gap else {})
        | _fields(work, _WORK)
        | {
            "lse_columns": work.lse_columns(problem.heads),
            "partial_type": MLIR_TYPES[work.partial_dtype],
            "out_type": MLIR_TYPES[out],
        }
    )


def _pools(problem: Problem, names: Iterable[str]) -> dict[str, Any]:
    if problem.extra is None:
        return _fields(problem, names)
    extra = {f"extra_{name}": value for name, value in _fields(problem.extra, names).items()}
    return _fields(problem, names) | extra | {"has_extra": True}


def _fields(owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}
