"""The kernels' compile-time parameters, for a problem and a schedule."""

from dataclasses import dataclass, replace

from .._runtime.cache import Variant
from .._runtime.chips import Chip
from .._runtime.source import Source, Sources
from .formats import LATENT, MLIR_TYPES
from .problem import Problem
from .schedule import Schedule, grain_for


@dataclass(frozen=True)
class Work:
    """How a batch is dealt out. Decode and reduce must agree on it; work.mlir explains it."""

    batch: int
    heads: int
    q_len: int
    ragged: bool
    # The batch is balanced over `workers` if `splits` is 0; else they are batch x splits.
    workers: int
    splits: int
    grain: int
    # The tokens that a step of `starts` stands for, or 0 if plan.mlir writes it.
    start_tokens: int
    fused: bool = False
    # Whether each partial row has a scale, which lies beside its lse.
    scaled_partials: bool = False
    # Whether the kernels are copies of release 0.1's.
    unmarked: bool = False

    @property
    def balanced(self) -> bool:
        return self.splits == 0

    @property
    def needs_plan(self) -> bool:
        return self.balanced and self.start_tokens == 0

    @property
    def has_partials(self) -> bool:
        return (self.splits or self.workers) > 1

    @property
    def needs_reduce(self) -> bool:
        return self.has_partials and not self.fused

    @property
    def needs_counters(self) -> bool:
        return self.has_partials and self.fused

    @property
    def params(self) -> dict[str, object]:
        return {
            "heads": self.heads,
            "q_len": self.q_len,
            "ragged": self.ragged,
            "balanced": self.balanced,
            "start_tokens": self.start_tokens,
        } | ({"scaled_partials": True} if self.scaled_partials else {})


def work_for(problem: Problem, schedule: Schedule) -> Work:
    by_lengths = problem.tabled or problem.has_lengths
    return Work(
        batch=problem.batch,
        heads=problem.heads,
        q_len=problem.q_len,
        ragged=problem.ragged,
        workers=schedule.workers if schedule.balanced else problem.batch * schedule.splits,
        splits=schedule.splits,
        grain=grain_for(problem, schedule),
        start_tokens=problem.entry_tokens if schedule.balanced and not by_lengths else 0,
        fused=schedule.fused,
    )


def own_work(sources: Sources, chip: Chip, problem: Problem, schedule: Schedule) -> Work:
    """For a call whose partials are in its own scratch."""
    unmarked = sources.decode.is_unmarked
    scaled = chip.is_gpu and not unmarked
    return replace(work_for(problem, schedule), scaled_partials=scaled, unmarked=unmarked)


def partial_dtype(work: Work) -> str:
    return "float16" if work.scaled_partials else "float32"


def decode_variant(
    source: Source, target: str, problem: Problem, schedule: Schedule, work: Work, partials: str
) -> Variant:
    params = {
        **work.params,
        **problem.kv_format.params,
        "q_type": MLIR_TYPES[problem.q_dtype],
        "out_type": MLIR_TYPES[problem.out_dtype],
        "partial_type": MLIR_TYPES[partials],
    }
    params |= {name: getattr(problem, name) for name in _PROBLEM_PARAMS}
    # A field of 0 or False leaves the choice to the compiler.
    params |= {name: value for name in _SCHEDULE_PARAMS if (value := getattr(schedule, name))}
    if work.fused:
        # A lane holds 128 words of partials.
        merge_rows = schedule.warps * (2 if partials == "float32" else 4)
        params |= {"fused": True, "merge_rows": min(schedule.rows, merge_rows)}
    return Variant.of(source, target, "decode", params)


_PROBLEM_PARAMS = (
    "page_size",
    "entry_tokens",
    "indexed",
    "tabled",
    "has_lengths",
    "causal",
    "capped",
    "q_factor_in_memory",
    "kv_factor_in_memory",
)
_SCHEDULE_PARAMS = (
    "rows",
    "tile",
    "warps",
    "stages",
    "k_warps",
    "occupancy",
    "replicate",
    "bulk",
    "fp8_products",
)


def reduce_variant(
    source: Source, target: str, work: Work, tiling: tuple[int, int, int], out: str, partials: str
) -> Variant:
    """`tiling` is a schedule's `parts`, `columns` and `reduce_warps`."""
    params = {**work.params, "out_type": MLIR_TYPES[out], "partial_type": MLIR_TYPES[partials]}
    parts, columns, warps = tiling
    params |= {"parts": parts, "columns": columns, "warps": warps}
    if not work.unmarked:
        params |= {
            "merge_rows": warps,
            "few_parts": max(1, parts // 4),
            "few_columns": min(2 * columns, LATENT),
            "many_parts": 4 * parts,
            "many_columns": max(8, columns // 4),
        }
    return Variant.of(source, target, "reduce", params)


def plan_variant(source: Source, target: str) -> Variant:
    return Variant.of(source, target, "plan", {})


def variants_for(
    sources: Sources, chip: Chip, problem: Problem, schedule: Schedule
) -> dict[str, Variant]:
    """The kernels that a call launches, in order, by name."""
    work = own_work(sources, chip, problem, schedule)
    partials = partial_dtype(work)
    variants = {"plan": plan_variant(sources.plan, chip.name)} if work.needs_plan else {}
    if work.needs_counters:
        variants["clear"] = Variant.of(sources.plan, chip.name, "clear", {})
    variants["decode"] = decode_variant(
        sources.decode, chip.name, problem, schedule, work, partials
    )
    if work.needs_reduce:
        tiling = schedule.parts, schedule.columns, schedule.reduce_warps
        variants["reduce"] = reduce_variant(
            sources.reduce, chip.name, work, tiling, problem.out_dtype, partials
        )
    return variants
