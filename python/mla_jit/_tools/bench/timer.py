"""Times a rotation of calls."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

_Result = TypeVar("_Result")

# A graph holds about this many calls or more, which spreads the cost of its own launch.
_GRAPH_CALLS = 16
REPLAYS = 15
_HOST_SECONDS = 0.3


def time_calls(
    calls: Sequence[Callable[[], _Result]], device: torch.device, replays: int = REPLAYS
) -> tuple[float, _Result]:
    """One call's median microseconds, and what the last call returned while it was timed."""
    return _on_host(calls, replays / REPLAYS) if device.type == "cpu" else _in_graph(calls, replays)


def _in_graph(calls: Sequence[Callable[[], _Result]], replays: int) -> tuple[float, _Result]:
    rotation = list(calls) * max(1, _GRAPH_CALLS // len(calls))
    # Whatever compiles or allocates does so here, outside the capture.
    for call in rotation:
        result = call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in rotation:
            result = call()
    before = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    after = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    milliseconds = []
    for _ in range(replays):
        before.record()
        graph.replay()
        after.record()
        after.synchronize()
        milliseconds.append(before.elapsed_time(after))
    return 1000 * statistics.median(milliseconds) / len(rotation), result


def _on_host(calls: Sequence[Callable[[], _Result]], effort: float) -> tuple[float, _Result]:
    calls[-1]()
    seconds: list[float] = []
    while len(seconds) < 5 or sum(seconds) < effort * _HOST_SECONDS:
        for call in calls:
            start = time.perf_counter()
            result = call()
            seconds.append(time.perf_counter() - start)
    return 1e6 * statistics.median(seconds), result
