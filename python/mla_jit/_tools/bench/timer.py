"""Times a rotation of calls."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch

_Result = TypeVar("_Result")

# A graph holds about this many calls or more, which spreads the cost of its own launch.
_GRAPH_CALLS = 16
REPLAYS = 15
_HOST_SECONDS = 0.3


class Timer(Generic[_Result]):
    """Gathers samples in any number of turns. `result` is what the last timed call returned."""

    def __init__(self, calls: Sequence[Callable[[], _Result]], device: torch.device) -> None:
        self._samples: list[float] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = list(calls)
        if device.type == "cpu":
            self.result = calls[-1]()
            return
        self._calls *= max(1, _GRAPH_CALLS // len(calls))
        # Whatever compiles or allocates does so here, outside the capture.
        for call in calls:
            call()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for call in self._calls:
                self.result = call()

    @property
    def microseconds(self) -> float:
        """One call's median."""
        return statistics.median(self._samples)

    def sample(self, replays: int) -> None:
        if self._graph is None:
            self._samples += self._on_host(replays / REPLAYS)
            return
        before = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        after = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        for _ in range(replays):
            before.record()
            self._graph.replay()
            after.record()
            after.synchronize()
            self._samples.append(1000 * before.elapsed_time(after) / len(self._calls))

    def _on_host(self, effort: float) -> list[float]:
        seconds: list[float] = []
        while len(seconds) < 5 or sum(seconds) < effort * _HOST_SECONDS:
            for call in self._calls:
                start = time.perf_counter()
                self.result = call()
                seconds.append(time.perf_counter() - start)
        return [1e6 * each for each in seconds]


def time_calls(
    calls: Sequence[Callable[[], _Result]], device: torch.device, replays: int = REPLAYS
) -> tuple[float, _Result]:
    """One call's median microseconds, and what the last call returned while it was timed."""
    timer = Timer(calls, device)
    timer.sample(replays)
    return timer.microseconds, timer.result
