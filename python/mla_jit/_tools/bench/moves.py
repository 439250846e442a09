"""The steps that the tuner's search takes from a schedule."""

from collections.abc import Iterator
from dataclasses import fields

from ..._attention.problem import Problem
from ..._attention.schedule import Schedule
from ..._runtime.chips import Chip

# New values for a few of a schedule's fields.
Move = dict[str, int]

# fp8_products loses accuracy, and the other two have moves of their own.
_NOT_STEPPED = ("fp8_products", "workers", "splits")
_GPU_ONLY = ("warps", "stages", "k_warps", "occupancy", "replicate", "nontemporal", "reduce_warps")
# The fewest rows and tokens that fill a matrix instruction.
_MATRIX_SIDE = 16


def moves_from(schedule: Schedule, problem: Problem, chip: Chip) -> list[Move]:
    """Some of them may leave a field's range, or not fit the chip."""
    idle = (() if chip.is_gpu else _GPU_ONLY) + (
        () if chip.name == "sm_90" else ("bulk", "warp_specialize")
    )
    moves = [
        {field.name: value}
        for field in fields(Schedule)
        if field.name not in _NOT_STEPPED + idle
        for value in _steps(field.name, getattr(schedule, field.name))
    ]
    if chip.is_gpu:
        moves += _paired_moves(schedule)
    moves = [_with_same_programs(move, schedule, problem) for move in moves]
    least = _MATRIX_SIDE if chip.is_gpu else 1
    return [
        move
        for move in (*_cuts(schedule, problem, chip), *moves)
        if min(move.get("rows", least), move.get("tile", least)) >= least
        and move.get("rows", 0) < 2 * max(least, problem.query_rows)
    ]


def _steps(name: str, value: int) -> tuple[int, ...]:
    if isinstance(value, bool):
        return (not value,)
    if name in ("stages", "occupancy"):
        return value + 1, value - 1
    return (2 * value, value // 2) if value else (1, 2, 4)


def _paired_moves(schedule: Schedule) -> Iterator[Move]:
    """Pairs that keep the use of registers or shared memory, where either step alone may not."""
    rows, tile, warps, stages = schedule.rows, schedule.tile, schedule.warps, schedule.stages
    yield {"tile": 2 * tile, "warps": 2 * warps}
    yield {"tile": 2 * tile, "stages": stages - 1}
    yield {"tile": tile // 2, "stages": stages + 2}
    yield {"rows": 2 * rows, "warps": 2 * warps}
    yield {"rows": rows // 2, "warps": warps // 2}
    if schedule.k_warps:
        yield {"warps": 2 * warps, "k_warps": 2 * schedule.k_warps}
        yield {"warps": warps // 2, "k_warps": schedule.k_warps // 2}
    # Two smaller programs on each unit.
    twice = (
        {"splits": 2 * schedule.splits} if schedule.splits else {"workers": 2 * schedule.workers}
    )
    twice["occupancy"] = 2 * schedule.occupancy
    yield twice
    yield twice | {"stages": stages - 1}
    yield twice | {"tile": tile // 2}


def _with_same_programs(move: Move, schedule: Schedule, problem: Problem) -> Move:
    """A worker has a program for each tile of rows."""
    if not move.get("rows") or not schedule.balanced:
        return move
    programs = schedule.workers * problem.row_tiles(schedule.rows)
    return move | {"workers": max(1, programs // problem.row_tiles(move["rows"]))}


def _cuts(schedule: Schedule, problem: Problem, chip: Chip) -> list[Move]:
    """Other numbers of workers, or of splits: the moves that compile nothing."""
    if not schedule.balanced:
        splits = schedule.splits
        return [{"splits": n} for n in (2 * splits, splits // 2, splits + 1, splits - 1) if n]
    workers, batch = schedule.workers, problem.batch
    full = chip.units // problem.row_tiles(schedule.rows)
    counts = [full, 2 * full, 2 * workers, workers // 2, 3 * workers // 4]
    # With a multiple of the batch, sequences of equal length are cut alike.
    counts += [count - count % batch for count in (*counts, workers, workers + batch)]
    return [{"workers": count} for count in dict.fromkeys(counts) if count]
