"""A local search for the fastest schedule of one workload."""

import math
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch

from ... import _core
from ..._attention.schedule import Schedule, schedule_for
from ..._attention.sources import sources_for
from ..._attention.tuning import Key, as_overrides, key_for
from ..._attention.variants import variants_for
from ..._attention.work import work_for
from ..._runtime import cache
from ..._runtime.remarks import trying_fields
from .data import ERROR_BOUND, Workload
from .moves import Move, moves_from
from .suite import plan_for, time_plan
from .timer import REPLAYS

Fields = dict[str, int]

# A schedule must take less than this share of another's time to count as faster.
_FASTER = 0.99
_QUICK_REPLAYS = 5


@dataclass(frozen=True)
class Outcome:
    key: Key
    default: Fields
    default_us: float
    winner: Fields
    winner_us: float
    winner_error: float
    # Whether the search ended by itself, within its budget.
    converged: bool
    seconds: float
    # Each candidate's `schedule`, with its `us`, or why it was `skipped`, or its `wrong` result.
    trials: list[dict[str, object]]


class Search:
    def __init__(
        self, workload: Workload, budget: float, on_trial: Callable[[int], object]
    ) -> None:
        self._started = time.monotonic()
        self._workload, self._deadline, self._on_trial = workload, self._started + budget, on_trial
        # With overrides, even none, a call does not consult the tuning file.
        self._call = plan_for(workload, {})._call
        self._best = self._call.schedule
        self._times: dict[object, float] = {}
        self._trials: list[dict[str, object]] = []
        self._converged = True

    def run(self) -> Outcome:
        default = self._best
        first_us, error = self._time(default, _QUICK_REPLAYS)
        if error > ERROR_BOUND:
            raise RuntimeError(f"the default schedule errs by {error:.1e}; expected {ERROR_BOUND}")
        self._times[self._launches(default)] = first_us
        while self._improve():
            pass

        # The least of many noisy times is too low, so the figures come from timing both afresh.
        default_us, error = self._time(default, REPLAYS)
        winner, winner_us = default, default_us
        if self._best != default:
            best_us, best_error = self._time(self._best, REPLAYS)
            if best_us < _FASTER * default_us and best_error <= ERROR_BOUND:
                winner, winner_us, error = self._best, best_us, best_error
        return Outcome(
            key=key_for(self._call.problem, self._call.chip),
            default=_fields(default),
            default_us=default_us,
            winner=_fields(winner),
            winner_us=winner_us,
            winner_error=error,
            converged=self._converged,
            seconds=time.monotonic() - self._started,
            trials=self._trials,
        )

    def _improve(self) -> bool:
        """Tries every move from the best schedule, and then piles up those that gained."""
        start = self._best
        moves = moves_from(start, self._call.problem, self._call.chip)
        reached = [(move, found) for move in moves if (found := self._moved(start, move))]
        self._try_all([schedule for _, schedule in reached])
        moved: set[str] = set()
        for move, schedule in sorted(reached, key=lambda pair: self._us(pair[1])):
            if self._us(schedule) >= _FASTER * self._us(start):
                break
            if moved.isdisjoint(move) and (combined := self._moved(self._best, move)):
                self._try_all([combined])
                if self._us(combined) < _FASTER * self._us(self._best):
                    self._best = combined
                    moved.update(move)
        return self._best != start

    def _moved(self, schedule: Schedule, move: Move) -> Schedule | None:
        try:
            return schedule_for(self._call.problem, self._call.chip, _fields(schedule) | move)
        except ValueError:
            return None

    def _variants(self, schedule: Schedule) -> tuple[cache.Variant, ...]:
        call = self._call
        return tuple(variants_for(sources_for(None), call.chip, call.problem, schedule).values())

    def _launches(self, schedule: Schedule) -> object:
        """Equal for schedules that differ only in fields that this call does not use."""
        return self._variants(schedule), work_for(self._call.problem, schedule)

    def _us(self, schedule: Schedule) -> float:
        return self._times.get(self._launches(schedule), math.inf)

    def _try_all(self, schedules: Sequence[Schedule]) -> None:
        """Compiling and timing take turns, so that neither disturbs the other."""
        distinct = {self._launches(schedule): schedule for schedule in schedules}
        new = [schedule for launches, schedule in distinct.items() if launches not in self._times]
        cores = len(os.sched_getaffinity(0))
        for first in range(0, len(new), cores):
            if time.monotonic() > self._deadline:
                self._converged = False
                return
            wave = new[first : first + cores]
            with ThreadPoolExecutor(cores) as pool:
                list(pool.map(self._load, {v for each in wave for v in self._variants(each)}))
            for schedule in wave:
                self._try(schedule)

    def _load(self, variant: cache.Variant) -> None:
        if variant not in _refusals:
            try:
                cache.function(variant, self._call.signature.device)
            except (_core.CompileError, RuntimeError) as error:
                _refusals[variant] = str(error).partition("\n")[0]

    def _try(self, schedule: Schedule) -> None:
        trial: dict[str, object] = {"schedule": _fields(schedule)}
        self._times[self._launches(schedule)] = math.inf
        if refusals := [_refusals[v] for v in self._variants(schedule) if v in _refusals]:
            trial["skipped"] = refusals[0]
        else:
            try:
                us, error = self._time(schedule, _QUICK_REPLAYS)
            except RuntimeError as failure:
                self._check_device(schedule)
                trial["skipped"] = str(failure)
            else:
                if error <= ERROR_BOUND:
                    trial["us"] = self._times[self._launches(schedule)] = us
                else:
                    trial["wrong"] = f"errs by {error:.1e}"
        self._trials.append(trial)
        self._on_trial(len(self._trials))

    def _time(self, schedule: Schedule, replays: int) -> tuple[float, float]:
        with trying_fields():
            return time_plan(self._workload, plan_for(self._workload, _fields(schedule)), replays)

    def _check_device(self, schedule: Schedule) -> None:
        """A refused launch does no harm, but after a fault the GPU runs nothing more."""
        try:
            if not self._call.on_host:
                torch.cuda.synchronize()
        except RuntimeError as fault:
            raise RuntimeError(f"the schedule {_fields(schedule)} faulted: {fault}") from fault


# Why variants did not compile or load. The kernel cache keeps only those that did.
_refusals: dict[cache.Variant, str] = {}


def _fields(schedule: Schedule) -> Fields:
    fields = as_overrides(schedule)
    del fields["fp8_products"]
    return fields
