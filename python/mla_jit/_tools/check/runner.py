"""The half of the check that uses the device, in a process that a fault may end."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from ..._runtime.chips import Chip
from ..bench.worker import Announce, LostError
from .place import Place
from .trial import Case, Outcome, Trial


class Runner:
    """Each `announce` starts the timeout afresh."""

    def __init__(self, find: Callable[[], Place], announce: Announce) -> None:
        announce("opening the device")
        # The references are small, and several are made at once.
        torch.set_num_threads(1)
        self._place, self._announce = find(), announce
        self._trials: dict[str, Trial] = {}

    def describe(self) -> tuple[Chip, str | None]:
        return self._place.chip, self._place.gpu

    def prepare_all(self, cases: Sequence[Case]) -> None:
        self._announce("compiling")
        with ThreadPoolExecutor(self._place.threads) as threads:
            pending = {threads.submit(case.prepare, self._place): case for case in cases}
            for future in as_completed(pending):
                self._announce("compiling")
                # What fails here fails again in its turn, and is reported then.
                with contextlib.suppress(Exception):
                    self._trials[pending[future].name] = future.result()
        try:
            self._place.wait()
        except RuntimeError as fault:
            raise LostError(str(fault)) from None

    def prepare(self, case: Case) -> Mapping[str, int] | None:
        """Returns the schedule, so that the report has it even if the run never returns."""
        self._announce(case.name)
        if case.name not in self._trials:
            try:
                self._trials[case.name] = case.prepare(self._place)
            except Exception as error:
                failure = self._failure(error)
                self._trials[case.name] = Trial(lambda: failure)
        return self._trials[case.name].schedule

    def run(self, name: str) -> Outcome:
        self._announce(name)
        try:
            return self._trials.pop(name).run()
        except Exception as error:
            return self._failure(error)

    def _failure(self, error: Exception) -> Outcome:
        cause = f"{type(error).__name__}: {error}"
        try:
            self._place.wait()
        except RuntimeError:
            raise LostError(cause) from None
        return Outcome("failed", cause)
