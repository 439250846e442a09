"""How a batch is dealt out. Decode and reduce must agree on it; work.mlir explains it."""

from dataclasses import dataclass, replace

from .._runtime.chips import CHIPS, Chip
from .arithmetic import ceil_div
from .cuts import Cuts, cuts_for
from .problem import Problem
from .schedule import SECOND_ITEM_TOKENS, Schedule, spares_second_items

# log2 of the shortest split of a deterministic call, if each sequence has as many.
_DETERMINISTIC_GRAIN = 7
# Splits differ in length. With more programs than fit at once, the GPU evens that out.
_DEALT_PROGRAMS_PER_UNIT = 6
# The most tokens that one f32 accumulator takes. The CPU adds them one by one, and a GPU's matrix
# instructions 16 or more at a time.
CPU_SUM_TOKENS = 1 << 12
GPU_SUM_TOKENS = 1 << 19
# Past this, more slots would take too much scratch, and long items are summed in chunks instead.
_MOST_ROUNDS = 4
# With more, the gaps alone could make the line too long.
_WIDEST_GAP = 4
# The launch may have this many more workers, less one, to fill a round of the dies.
_MOST_DIES = max(chip.dies for chip in CHIPS.values())


@dataclass(frozen=True)
class Work:
    batch: int
    # The batch is balanced over `workers` if `splits` is 0; else they are batch x splits.
    workers: int
    splits: int
    # log2 of the tokens in a unit of work.
    grain: int = 0
    # The tokens that a step of `starts` stands for, or 0 if plan.mlir writes it.
    start_tokens: int = 0
    starts_type: str = "i32"
    # The units between two sequences, and the same if their lengths are equal.
    gap: int = 0
    even_gap: int = 0
    # `workers` counts this many rounds, of which the device uses as few as it can.
    rounds: int = 1
    fused: bool = False
    partial_dtype: str = "float32"
    # Whether each partial row has a scale, which lies beside its lse.
    scaled_partials: bool = False
    # With `cuts`, a unit is a split with a slot of its own.
    cuts: Cuts | None = None
    # Unless this is 0, a worker takes every `stride`th split.
    stride: int = 0
    split_slots: int = 0

    @property
    def balanced(self) -> bool:
        return self.splits == 0

    @property
    def slots(self) -> int:
        return self.splits or self.split_slots or 2 * self.workers

    @property
    def launched_workers(self) -> int:
        return min(self.workers, self.stride or self.workers)

    @property
    def teams(self) -> int:
        """Those of the reduce."""
        return self.batch if self.cuts else min(self.batch, self.workers)

    @property
    def needs_plan(self) -> bool:
        return self.balanced and self.start_tokens == 0

    @property
    def has_partials(self) -> bool:
        return self.cuts is not None or (self.splits or self.workers) > 1

    @property
    def needs_reduce(self) -> bool:
        return self.has_partials and not self.fused

    @property
    def needs_counters(self) -> bool:
        return self.has_partials and self.fused

    def lse_columns(self, heads: int) -> int:
        return heads * (2 if self.scaled_partials else 1)


def longest_item(problem: Problem, workers: int, splits: int) -> int:
    """The most tokens of one sequence that a worker can get."""
    if splits:
        return ceil_div(problem.longest, splits)
    return min(problem.longest, ceil_div(problem.tokens, workers))


def dealt_work(problem: Problem, schedule: Schedule, chip: Chip) -> Work:
    """A deterministic call's, whose splits go round the workers."""
    cuts = cuts_for(problem, schedule)
    slots = max(1, cuts.most_of_batch(problem))
    stride = max(1, _DEALT_PROGRAMS_PER_UNIT * chip.units // problem.row_tiles(schedule.rows))
    # A worker past the last must have no split, and the launch fills a round of the dies.
    stride = ceil_div(stride, chip.dies) * chip.dies
    return Work(
        batch=problem.batch,
        workers=min(stride, slots),
        splits=0,
        grain=schedule.tile.bit_length() - 1,
        partial_dtype="float16" if chip.is_gpu else "float32",
        scaled_partials=chip.is_gpu,
        cuts=cuts,
        stride=stride,
        split_slots=slots,
    )


def persistent(work: Work, problem: Problem, schedule: Schedule, chip: Chip) -> Work:
    """Partitions begin an item while they end the last, so equal ones share the programs."""
    places = chip.units // problem.row_tiles(schedule.rows)
    shares = schedule.warp_specialize and problem.is_even and work.workers > places
    return replace(work, stride=places) if shares else work


def _cuts_alike(problem: Problem, workers: int) -> bool:
    """Whether equal sequences get a whole number of workers each, with any others left idle."""
    whole = workers - workers % max(1, problem.batch)
    return whole > 0 and spares_second_items(problem, workers, whole)


def work_for(problem: Problem, schedule: Schedule, owns_gpu_scratch: bool = False) -> Work:
    """Scratch of our own may hold scaled partials, and slots for further rounds."""
    workers, rounds = problem.batch * schedule.splits, 1
    grain, gap = schedule.tile.bit_length() - 1, 0
    if schedule.balanced:
        # The line's length times the workers must stay under 2^32.
        workers = min(schedule.workers, (1 << 31) // max(1, problem.batch) // _MOST_ROUNDS)
        if owns_gpu_scratch and longest_item(problem, workers, 0) > GPU_SUM_TOKENS:
            needed = ceil_div(problem.tokens, workers * GPU_SUM_TOKENS)
            rounds = needed if needed <= _MOST_ROUNDS else 1
        workers *= rounds
        tokens = sum(pool.capacity for pool in problem.pools)
        if owns_gpu_scratch and schedule.warp_specialize:
            gap = min(SECOND_ITEM_TOKENS >> grain, _WIDEST_GAP)
        fixed_units = problem.batch * (len(problem.pools) + gap)
        while (tokens >> grain) + fixed_units >= (1 << 32) // (workers + _MOST_DIES) and grain < 30:
            grain += 1
    elif problem.deterministic:
        grain = max(grain, _DETERMINISTIC_GRAIN)
    others = problem.tabled or problem.has_lengths or problem.window or problem.extra
    by_indptr = schedule.balanced and not others
    by_totals = schedule.balanced and problem.has_totals
    return Work(
        batch=problem.batch,
        workers=workers,
        splits=schedule.splits,
        grain=grain,
        start_tokens=problem.entry_tokens if by_indptr else int(by_totals),
        starts_type=problem.indptr_type if by_indptr else "i32",
        gap=gap,
        even_gap=0 if _cuts_alike(problem, workers) else gap,
        rounds=rounds,
        fused=schedule.fused,
        partial_dtype="float16" if owns_gpu_scratch else "float32",
        scaled_partials=owns_gpu_scratch,
    )
