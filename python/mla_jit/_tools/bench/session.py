"""Drives the measuring process, so that a contender that faults, exits or hangs costs one cell."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from ..shapes import Shape
from . import jit, report, sample
from .saved import OURS
from .suite import Bench, Group, Result, Row
from .worker import Announce, LostError, Worker


class Session:
    def __init__(self, make: Callable[[Announce], Bench], timeout: int) -> None:
        self._worker = Worker(make, timeout)

    def close(self) -> None:
        self._worker.close()

    def about(self) -> dict[str, Any]:
        return self._worker.call(_about)

    def compile(self, groups: Sequence[Group]) -> None:
        with contextlib.suppress(LostError):
            self._worker.call(Bench.compile, groups)

    def contenders(self, group: Group) -> list[str]:
        return self._worker.call(Bench.contenders, group)

    def measure(self, group: Group, shape: Shape) -> Row:
        lost: dict[str, str] = {}
        while True:
            try:
                return self._worker.call(Bench.measure, group, shape, lost)
            except LostError as error:
                if error.step is None:
                    failed = Result(ours=True, failure=f"in setting up the row: {error}")
                    return Row(shape.name, group.moved_bytes(shape), results={OURS: failed})
                lost[error.step] = str(error)

    def bound(self, group: Group) -> sample.Bound | None:
        try:
            return self._worker.call(_bound, group)
        except RuntimeError as error:
            print(f"The next problem's floor failed: {error}")
            return None

    def jit_costs(self) -> jit.JitCosts:
        return self._worker.call(_jit_costs)


def _about(bench: Bench) -> dict[str, Any]:
    return report.about(bench.device)


def _jit_costs(bench: Bench) -> jit.JitCosts:
    return jit.measure(bench.device)


def _bound(bench: Bench, group: Group) -> sample.Bound | None:
    return sample.bound_for(group, bench.floor) if bench.floor else None
