"""Chooses how a problem is cut up and tiled on a chip."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, NamedTuple

from .._runtime import checks
from .._runtime.chips import Chip
from .arithmetic import ceil_div
from .formats import LATENT
from .problem import MAX_SPLITS, Problem
from .tiling import Tiling, candidates

MAX_WORKERS = 16_384
# A deterministic call's splits for one tile of heads.
_DETERMINISTIC_SPLITS = 16
# Partitions take as long to begin a second sequence as to go through this many more tokens.
SECOND_ITEM_TOKENS = 128
# A reduce takes as long as this many tokens, or more.
_REDUCE_TOKENS = 64
# Balancing adds a second item and the reduce.
_BALANCING_TOKENS = 2 * SECOND_ITEM_TOKENS
# Each worker has slots for the longest sequence's rows, however few sequences are that long.
_RAGGED_PARTIAL_BYTES = 256 << 20


def _number(lowest: int, highest: int, *, power: bool = True, kernel: bool = False) -> Any:
    """A field's range, and whether the kernel takes it. The compiler knows what fits a chip."""
    return field(metadata={"range": (lowest, highest), "power": power, "kernel": kernel})


def _flag(*, kernel: bool = False) -> Any:
    return field(metadata={"kernel": kernel})


class ReduceTiling(NamedTuple):
    parts: int
    columns: int
    warps: int


@dataclass(frozen=True)
class Schedule:
    # The query rows and KV tokens that a program takes at a time.
    rows: int = _number(1, 1024, kernel=True)
    tile: int = _number(1, 1024, kernel=True)
    warps: int = _number(1, 32, kernel=True)
    stages: int = _number(1, 16, power=False, kernel=True)
    # How many warps share out a dot's sum; 0 leaves it to the compiler.
    k_warps: int = _number(0, 32, kernel=True)
    # The programs that must fit on a compute unit together, which limits their registers.
    occupancy: int = _number(1, 32, power=False, kernel=True)
    replicate: bool = _flag(kernel=True)
    # Whether tiles of consecutive rows go to TMA.
    bulk: bool = _flag(kernel=True)
    # Whether loads and scores get warps of their own, beside the `warps` that hold the sums.
    warp_specialize: bool = _flag(kernel=True)
    # Whether caches are told to drop tiles first.
    nontemporal: bool = _flag(kernel=True)
    # Never chosen for the caller, since it loses accuracy.
    fp8_products: bool = _flag(kernel=True)
    # The batch is balanced over `workers`, unless each sequence has its own `splits`.
    workers: int = _number(1, MAX_WORKERS, power=False)
    splits: int = _number(0, MAX_SPLITS, power=False)
    # Whether the last of a sequence's programs merges its partials, in place of the reduce.
    fused: bool = _flag()
    # The partials and columns that a program of the reduce takes at a time.
    parts: int = _number(1, 256)
    columns: int = _number(1, LATENT)
    reduce_warps: int = _number(1, 32)

    @property
    def balanced(self) -> bool:
        return self.splits == 0

    @property
    def reduce_tiling(self) -> ReduceTiling:
        return ReduceTiling(self.parts, self.columns, self.reduce_warps)


_FIELDS: dict[str, Field[Any]] = {each.name: each for each in fields(Schedule)}
KERNEL_FIELDS = tuple(name for name, each in _FIELDS.items() if each.metadata["kernel"])
TILE_FIELDS = frozenset(("rows", "tile", "warps", "stages", "occupancy"))

# Each further round of loads costs a trip to the cache, and each further program a launch.
REDUCE_TILINGS = (
    ReduceTiling(4, 512, 4),
    ReduceTiling(8, 512, 2),
    ReduceTiling(16, 512, 4),
    ReduceTiling(32, 256, 4),
    ReduceTiling(64, 128, 4),
)
# Most sequences of a deterministic batch have fewer splits than they may, and each has a team.
_DEALT_REDUCE = ReduceTiling(16, 512, 2)


def choose_reduce(partials: int) -> ReduceTiling:
    return next((each for each in REDUCE_TILINGS if partials <= each.parts), REDUCE_TILINGS[-1])


def dies_for(problem: Problem, chip: Chip, rows: int) -> int:
    """The dies among which the kernel groups programs that read the same KV, or else 1."""
    sharers = ceil_div(problem.query_rows, rows)
    return chip.dies if 1 < sharers <= chip.units // chip.dies else 1


def choose(problem: Problem, chip: Chip, rank: int = 0) -> Schedule:
    tiling, batch = candidates(problem, chip)[rank], max(1, problem.batch)
    row_tiles = problem.row_tiles(tiling.rows, 1 if problem.deterministic else problem.mean_q_len)
    # Each die takes whole workers' row tiles for a KV head.
    dies, sharers = dies_for(problem, chip, tiling.rows), row_tiles // problem.kv_heads
    places = chip.units * tiling.per_unit // dies // sharers * dies // problem.kv_heads
    if problem.ragged:
        worker_bytes = 2 * problem.q_len * problem.heads * problem.v_width * 2
        places = min(places, _RAGGED_PARTIAL_BYTES // worker_bytes)
    workers = _workers(problem, max(1, places), tiling)

    splits = problem.splits
    if not splits and problem.deterministic:
        splits = max(1, _DETERMINISTIC_SPLITS // row_tiles)
    elif not splits and problem.is_even:
        splits = _even_splits(problem, max(1, places), workers)

    # Equal sequences that are not cut alike have a partial more.
    reduce = choose_reduce(splits or workers // batch + (workers % batch > 0))
    if problem.deterministic and not problem.splits and reduce.parts > _DEALT_REDUCE.parts:
        reduce = _DEALT_REDUCE
    return Schedule(
        rows=tiling.rows,
        tile=tiling.tile,
        warps=tiling.warps,
        stages=tiling.stages,
        k_warps=tiling.k_warps,
        occupancy=1,
        replicate=tiling.replicate,
        bulk=tiling.bulk,
        warp_specialize=tiling.warp_specialize,
        # It gains on an H100. On cards where it is untried, it is left to the tuner.
        nontemporal=chip.name == "sm_90" and sharers == 1,
        fp8_products=False,
        workers=workers,
        splits=splits,
        fused=False,
        parts=reduce.parts,
        columns=reduce.columns,
        reduce_warps=reduce.warps,
    )


def spares_second_items(problem: Problem, workers: int, fewer: int) -> bool:
    """Whether `fewer` workers of partitions end sooner, if equal sequences are then cut alike."""
    return problem.tokens / fewer <= problem.tokens / workers + SECOND_ITEM_TOKENS


def _even_splits(problem: Problem, places: int, workers: int) -> int:
    """0 if they would leave so many places idle in the last round that balancing is quicker."""
    batch = max(1, problem.batch)
    splits = min(max(1, workers // batch), MAX_SPLITS)
    if problem.longest - problem.longest // splits <= _REDUCE_TOKENS:
        splits = 1
    longest = ceil_div(batch * splits, places) * problem.longest / splits
    balanced = 1.05 * problem.tokens / places + _BALANCING_TOKENS
    return splits if longest <= balanced or problem.needs_splits else 0


def _workers(problem: Problem, places: int, tiling: Tiling) -> int:
    batch = max(1, problem.batch)
    # With a multiple or a divisor of the batch, equal sequences are cut alike or not at all, and a
    # power of two of partials fills the reduce's tiles. Either is worth a few idle places.
    if batch <= places:
        cuts = places // batch
        rounder = [batch << (cuts.bit_length() - 1), batch * cuts]
    else:
        each = ceil_div(batch, places)
        rounder = [] if batch % each else [batch // each]
    worth = [count for count in rounder if count > 0.95 * places]
    if tiling.warp_specialize and batch > places:
        worth += [count for count in rounder if spares_second_items(problem, places, count)]
    elif tiling.warp_specialize:
        # The kernel leaves places idle by itself, and only if the lengths are equal.
        most = ceil_div(places, batch)
        worth = [count for count in worth if choose_reduce(count // batch).parts < most]
    workers = worth[0] if worth else places
    tiles = batch * ceil_div(problem.tokens, batch * tiling.tile)
    return max(1, min(workers, tiles))


def schedule_for(
    problem: Problem, chip: Chip, overrides: Mapping[str, int] | None, rank: int = 0
) -> Schedule:
    """The chosen schedule, with the fields that the caller overrides."""
    chosen = choose(problem, chip, rank)
    if overrides is None:
        return chosen
    if not isinstance(overrides, Mapping):
        raise TypeError(f"schedule is {overrides!r}; expected a mapping such as {{'tile': 64}}")
    # Tiles that were chosen without `warp_specialize` in mind may leave no room for it, and
    # partitions cannot merge.
    conflicts = overrides.get("fused") or not TILE_FIELDS.isdisjoint(overrides)
    while conflicts and chosen.warp_specialize and "warp_specialize" not in overrides:
        chosen = choose(problem, chip, rank := rank + 1)
    if "workers" in overrides and not (problem.splits or problem.needs_splits):
        chosen = replace(chosen, splits=0)
    schedule = replace(chosen, **{name: _checked(name, overrides[name]) for name in overrides})
    if problem.splits and schedule.splits != problem.splits:
        raise ValueError(
            f"schedule['splits'] is {schedule.splits}; expected {problem.splits}, as splits is"
        )
    if schedule.balanced and problem.needs_splits:
        raise ValueError("schedule['splits'] is 0; expected 1 or more, as this call is unbalanced")
    if "workers" in overrides and not schedule.balanced:
        raise ValueError(
            f"schedule['workers'] is {schedule.workers}; expected none, "
            f"as each sequence has its own {schedule.splits} splits"
        )
    return schedule


def _checked(name: str, value: object) -> Any:
    if name not in _FIELDS:
        raise ValueError(f"schedule has the field {name!r}; expected some of {', '.join(_FIELDS)}")
    facts, label = _FIELDS[name].metadata, f"schedule[{name!r}]"
    if "range" not in facts:
        return checks.flag(label, value)
    number = checks.integer(label, value, *facts["range"])
    if facts["power"] and number & (number - 1):
        raise ValueError(f"{label} is {number}; expected a power of two")
    return number
