"""Chooses how a problem is cut up and tiled on a chip."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from .._runtime import checks
from .._runtime.chips import Chip
from .formats import LATENT
from .problem import MAX_SPLITS, Problem
from .tiling import choose_tiling

MAX_WORKERS = 16_384
# A deterministic call's splits for one tile of heads, and log2 of their shortest length.
_DETERMINISTIC_SPLITS = 16
_DETERMINISTIC_GRAIN = 7
# `parts`, `columns` and `reduce_warps`.
REDUCE_TILING = 32, 256, 4


@dataclass(frozen=True)
class Schedule:
    # The query rows and KV tokens that a program takes at a time.
    rows: int
    tile: int
    warps: int
    stages: int
    # How many warps share out a dot's sum; 0 leaves it to the compiler.
    k_warps: int
    # The programs that must fit on a compute unit together, which limits their registers.
    occupancy: int
    replicate: bool
    # Whether tiles of consecutive rows go to the chip's copy engine.
    bulk: bool
    # Never chosen for the caller, since it loses accuracy.
    fp8_products: bool
    # The batch is balanced over `workers`, unless each sequence has its own `splits`.
    workers: int
    splits: int
    # Whether the last of a sequence's programs merges its partials, in place of the reduce.
    fused: bool
    # The partials and columns that a program of the reduce takes at a time.
    parts: int
    columns: int
    reduce_warps: int

    @property
    def balanced(self) -> bool:
        return self.splits == 0


def choose(problem: Problem, chip: Chip) -> Schedule:
    tiling = choose_tiling(problem, chip)
    query_rows = problem.heads if problem.deterministic else problem.query_rows
    row_tiles = ceil_div(query_rows, tiling.rows)
    workers = _workers(problem, max(1, chip.units * tiling.per_unit // row_tiles), tiling.tile)

    splits = problem.splits
    if not splits and problem.deterministic:
        splits = _DETERMINISTIC_SPLITS // row_tiles
    elif not splits and problem.tabled and not problem.has_lengths:
        # All lengths are the table's width, so there is nothing to balance.
        splits = min(max(1, workers // max(1, problem.batch)), MAX_SPLITS)

    parts, columns, reduce_warps = REDUCE_TILING
    return Schedule(
        rows=tiling.rows,
        tile=tiling.tile,
        warps=tiling.warps,
        stages=tiling.stages,
        k_warps=tiling.k_warps,
        occupancy=1,
        replicate=tiling.replicate,
        bulk=tiling.bulk,
        fp8_products=False,
        workers=workers,
        splits=splits,
        fused=False,
        parts=parts,
        columns=columns,
        reduce_warps=reduce_warps,
    )


def _workers(problem: Problem, places: int, tile: int) -> int:
    batch = max(1, problem.batch)
    # With a multiple or a divisor of the batch, equal sequences are cut alike or not at all, and a
    # power of two of partials fills the reduce's tiles. Either is worth a few idle places.
    if batch <= places:
        cuts = places // batch
        rounder = [batch << (cuts.bit_length() - 1), batch * cuts]
    else:
        each = ceil_div(batch, places)
        rounder = [] if batch % each else [batch // each]
    workers = next((count for count in rounder if count > 0.95 * places), places)
    tiles = batch * ceil_div(problem.tokens, batch * tile)
    return max(1, min(workers, tiles))


def grain_for(problem: Problem, schedule: Schedule) -> int:
    """log2 of the tokens in a unit of work; work.mlir gives the limits."""
    grain = schedule.tile.bit_length() - 1
    if problem.deterministic:
        return max(grain, _DETERMINISTIC_GRAIN)
    if schedule.balanced:
        longest_line = (1 << 32) // (schedule.workers + 1)
        while (problem.capacity >> grain) + problem.batch >= longest_line and grain < 30:
            grain += 1
    return grain


def schedule_for(problem: Problem, chip: Chip, overrides: Mapping[str, int] | None) -> Schedule:
    """The chosen schedule, with the fields that the caller overrides."""
    chosen = choose(problem, chip)
    if overrides is None:
        return chosen
    if not isinstance(overrides, Mapping):
        raise TypeError(f"schedule is {overrides!r}; expected a mapping such as {{'tile': 64}}")
    schedule = replace(chosen, **{name: _field(name, overrides[name]) for name in overrides})
    if problem.splits and schedule.splits != problem.splits:
        raise ValueError(
            f"schedule['splits'] is {schedule.splits}; expected {problem.splits}, as splits is"
        )
    if schedule.balanced and not chosen.balanced and not _can_balance(problem):
        raise ValueError("schedule['splits'] is 0; expected 1 or more, as this call is unbalanced")
    if "workers" in overrides and not schedule.balanced:
        raise ValueError(
            f"schedule['workers'] is {schedule.workers}; expected none, "
            f"as each sequence has its own {schedule.splits} splits"
        )
    return schedule


def _can_balance(problem: Problem) -> bool:
    return not problem.deterministic and (problem.has_lengths or not problem.tabled)


# Each field's range. The compiler knows what fits a chip.
_RANGES = {
    "rows": (1, 1024),
    "tile": (1, 1024),
    "warps": (1, 32),
    "stages": (1, 16),
    "k_warps": (0, 32),
    "occupancy": (1, 32),
    "workers": (1, MAX_WORKERS),
    "splits": (0, MAX_SPLITS),
    "parts": (1, 256),
    "columns": (1, LATENT),
    "reduce_warps": (1, 32),
}
_ANY_NUMBER = ("stages", "occupancy", "workers", "splits")


def _field(name: str, value: object) -> Any:
    if name in ("replicate", "bulk", "fused", "fp8_products"):
        return checks.flag(f"schedule[{name!r}]", value)
    if name not in _RANGES:
        known = ", ".join(field.name for field in fields(Schedule))
        raise ValueError(f"schedule has the field {name!r}; expected some of {known}")
    number = checks.integer(f"schedule[{name!r}]", value, *_RANGES[name])
    if name not in _ANY_NUMBER and number & (number - 1):
        raise ValueError(f"schedule[{name!r}] is {number}; expected a power of two")
    return number


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
