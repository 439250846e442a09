"""The schedules that a chip's calls can get, in a form that small inputs can be run with.

A small call's own default is narrow. So each schedule is the one of a call of a server's size.
"""

import itertools
from collections.abc import Iterator, Mapping

from ..._attention.formats import FORMATS, PLAIN_DTYPES, WIDTH
from ..._attention.problem import MAX_WIDTH, Problem
from ..._attention.schedule import KERNEL_FIELDS, Schedule, choose_reduce, schedule_for
from ..._attention.tiling import candidates
from ..._runtime.chips import Chip
from ..bench.moves import moves_from
from ..geometry import USUAL, Geometry
from .batch import Batch
from .decodes import Choice, Decode

# Sequences and their length: a usual load, a crowded one, a long one, and ever lighter ones.
_SIZES = ((64, 8192), (1024, 1024), (1, 1 << 17), (8, 4096), (4, 4096), (8, 1024), (1, 64))
# So few that each has many tiles, and that sequences are cut.
_WORKERS = 3
_MOST_CHOICES = 6


def batch_of(kv_format: str, heads: int) -> Batch:
    return Batch(kv_format, heads, q_dtype="float16" if kv_format == "fp16" else "bfloat16")


def as_served(name: str, batch: Batch, chip: Chip, **overrides: int) -> Decode:
    """With the schedule that a usual load gets."""
    problem = batch.served(*_SIZES[0])
    ranks = range(len(candidates(problem, chip)))
    schedules = dict.fromkeys(schedule_for(problem, chip, overrides, rank) for rank in ranks)
    return Decode(name, tuple(Choice(batch, _fields(each, overrides)) for each in schedules))


def tilings(chip: Chip) -> list[Decode]:
    """A case for each of the chip's candidates, on a call that is among the first to try it."""
    found: dict[str, dict[Batch, tuple[int, Schedule]]] = {}
    for batch, problem in _distinct_problems(chip):
        for rank in range(len(candidates(problem, chip))):
            schedule = schedule_for(problem, chip, None, rank)
            users = found.setdefault(family_name(schedule), {})
            if batch not in users or rank < users[batch][0]:
                users[batch] = rank, schedule
    cases = []
    for name, users in found.items():
        # Calls that differ only in their rows fit alike.
        kinds: dict[object, Choice] = {}
        for batch, (_, schedule) in sorted(users.items(), key=lambda user: user[1][0]):
            kind = batch.kv_format, batch.geometry, batch.q_dtype
            kinds.setdefault(kind, Choice(batch, _fields(schedule, {})))
        cases.append(Decode(name, tuple(kinds.values())[:_MOST_CHOICES], must_fit=False))
    return cases


def family_name(tiling: object) -> str:
    """Of a schedule or a candidate. `bulk` is left out, as it follows from the pages."""
    values = {name: getattr(tiling, name, 0) for name in KERNEL_FIELDS if name != "bulk"}
    words = (
        name if value is True else f"{name}={value}" for name, value in values.items() if value
    )
    return "schedule " + ",".join(word for word in words if word != "occupancy=1")


def tuned_flags(chip: Chip) -> list[Decode]:
    """A case for each flag that `tune` may flip."""
    batch = Batch()
    problem = batch.served(*_SIZES[0])
    flips = [
        (name, value)
        for move in moves_from(schedule_for(problem, chip, None), problem, chip)
        for name, value in move.items()
        if isinstance(value, bool)
    ]
    cases = (as_served(f"schedule {n}={int(on)}", batch, chip, **{n: on}) for n, on in flips)
    return [Decode(case.name, case.choices, must_fit=False) for case in cases]


def _distinct_problems(chip: Chip) -> Iterator[tuple[Batch, Problem]]:
    for batch in _batches():
        problems = {
            tuple(candidates(problem, chip)): problem
            for problem in itertools.starmap(batch.served, _SIZES)
        }
        yield from ((batch, problem) for problem in problems.values())


def _batches() -> Iterator[Batch]:
    """The formats' own cases come first, as a tiling that one of them runs needs no new kernel."""
    for heads in 16, 128, 32, 64:
        yield from (batch_of(name, heads) for name in FORMATS)
    for heads, width in itertools.product((16, 128, 32), (WIDTH, 256, MAX_WIDTH)):
        geometry = USUAL if width == WIDTH else Geometry(width)
        for name in "bf16", "fp8":
            for q_dtype in dict.fromkeys(("bfloat16", "float16", PLAIN_DTYPES[name])):
                yield Batch(name, heads, q_dtype=q_dtype, geometry=geometry)
                yield Batch(name, heads, 1, q_dtype, "kv_indices", geometry)


def _fields(schedule: Schedule, overrides: Mapping[str, int]) -> dict[str, int]:
    reduce = choose_reduce(_WORKERS)
    return (
        {name: getattr(schedule, name) for name in KERNEL_FIELDS}
        | {"workers" if schedule.balanced else "splits": _WORKERS}
        | {"parts": reduce.parts, "columns": reduce.columns, "reduce_warps": reduce.warps}
        | dict(overrides)
    )
