"""Takes the cases through the device's process, and replaces that when one of them ends it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from ..bench.worker import Worker
from .cases import cases_for
from .instructions import probes_for
from .place import Place
from .report import Report
from .runner import Runner
from .trial import Case, Outcome

# The seconds that one case may take.
TIMEOUT = 120
# A GPU that faults on everything would cost a new process, or a timeout, for each case.
MOST_LOSSES = 6


def check(find: Callable[[], Place], only: Sequence[str], path: Path) -> bool:
    """Runs the cases with any of `only` in their names, or all, and says whether they passed."""
    report = Report(path)
    with closing(Worker(functools.partial(Runner, find), TIMEOUT)) as worker:
        try:
            chip, gpu = worker.call(Runner.describe)
        except RuntimeError as error:
            report.add("opening the device", Outcome("failed", str(error)))
            return report.end()
        # No decode is launched, or even planned, before the probes have run.
        rounds: list[Sequence[Case]] = [probes_for(chip.name), cases_for(chip)]
        names = [case.name for cases in rounds for case in cases]
        chosen = _choose(names, only)
        report.begin(chip, gpu, chosen, len(names))
        session = _Session(worker, report)
        for cases in rounds:
            session.run([case for case in cases if case.name in chosen])
        return report.end()


def _choose(names: list[str], only: Sequence[str]) -> list[str]:
    for text in only:
        if not any(text.lower() in name.lower() for name in names):
            kinds = ", ".join(dict.fromkeys(name.split()[0] for name in names))
            raise ValueError(
                f"--only has {text!r}; expected part of a case's name, such as {kinds}"
            )
    return [n for n in names if not only or any(text.lower() in n.lower() for text in only)]


class _Session:
    def __init__(self, worker: Worker[Runner], report: Report) -> None:
        self._worker, self._report = worker, report
        self._losses = 0

    def run(self, cases: Sequence[Case]) -> None:
        if not cases or self._losses >= MOST_LOSSES:
            return
        print(f"Compiling {len(cases)} of the cases.", flush=True)
        try:
            self._worker.call(Runner.prepare_all, cases)
        except RuntimeError as error:
            self._report.add(f"compiling, from {cases[0].name} on", self._lost(error))
        for case in cases:
            if self._losses >= MOST_LOSSES:
                return
            schedule = None
            try:
                schedule = self._worker.call(Runner.prepare, case)
                outcome = self._worker.call(Runner.run, case.name)
            except RuntimeError as error:
                outcome = self._lost(error)
            self._report.add(case.name, outcome, schedule)

    def _lost(self, error: RuntimeError) -> Outcome:
        self._losses += 1
        return Outcome("failed", str(error))
