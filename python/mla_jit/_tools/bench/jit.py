"""What the JIT costs on the host: compiling, loading from disk, and a warm planned call."""

import operator
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from ... import _core
from ..._attention import decode
from ..._attention import plan as _plan
from ..._attention.values import NO_ADDITIONS, layer_values
from ..._runtime import cache
from ..shapes import LEADERBOARD, Shape
from .data import Pool, Workload

# Few enough calls in a row that a GPU's queue never fills and holds the host up.
_CALLS = 50
# A launch's own time drifts by more than we add to it, so short rounds take turns.
_ROUNDS = 101


@dataclass(frozen=True)
class JitCosts:
    shape: str
    kernels: int
    cold_compile_s: float
    disk_load_ms: float
    bare_launches_us: float
    planned_call_us: float
    planned_call_above_bare_us: float
    plain_call_us: float


def measure(device: torch.device) -> JitCosts:
    # A launch on the CPU waits for its kernel, so there the shape is the smallest.
    shape = Shape("1x1", (1,)) if device.type == "cpu" else LEADERBOARD[0]
    workload = Workload(shape, Pool("bf16", sum(shape.lengths), 0, device), copies=1)
    q, kv, out = workload.layers[0].q, workload.layers[0].kv, workload.new_out()
    kv_indptr = workload.options["kv_indptr"]
    plan = _plan.plan(q, kv, kv_indptr=kv_indptr, validate=False)
    plan.run(q, kv, out=out)
    decode.decode(q, kv, kv_indptr=kv_indptr, validate=False)
    if plan._latest is None:
        raise RuntimeError("the plan has not run")
    prepared = plan._latest[1]
    values = (*layer_values(q, kv, None, None, None), out, None, *NO_ADDITIONS, *plan._fixed)

    def bare() -> float:
        return prepared.time_bare_launches(values, _CALLS)

    def planned() -> float:
        start = time.perf_counter()
        for _ in range(_CALLS):
            plan.run(q, kv, out=out)
        return (time.perf_counter() - start) / _CALLS

    def plain() -> float:
        start = time.perf_counter()
        for _ in range(_CALLS):
            decode.decode(q, kv, kv_indptr=kv_indptr, validate=False)
        return (time.perf_counter() - start) / _CALLS

    seconds: list[list[float]] = [[], [], []]
    for _ in range(_ROUNDS):
        for samples, timed in zip(seconds, (bare, planned, plain), strict=True):
            if device.type != "cpu":
                torch.cuda.synchronize()
            samples.append(timed())
    bare_us, planned_us, plain_us = (1e6 * statistics.median(samples) for samples in seconds)

    variants = list(plan._call.variants.values())
    compile_s, load_s = _compile_and_load(variants, _core.describe(q).device)
    return JitCosts(
        shape=shape.name,
        kernels=len(variants),
        cold_compile_s=compile_s,
        disk_load_ms=1000 * load_s,
        bare_launches_us=bare_us,
        planned_call_us=planned_us,
        planned_call_above_bare_us=1e6
        * statistics.median(map(operator.sub, seconds[1], seconds[0])),
        plain_call_us=plain_us,
    )


def _compile_and_load(
    variants: list[cache.Variant], device: tuple[str, int]
) -> tuple[float, float]:
    """Seconds to compile a call's kernels, and to take them from disk onto the device."""
    start = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        kernels = list(pool.map(cache.Variant.compile, variants))
    compile_s = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        for variant, kernel in zip(variants, kernels, strict=True):
            cache.store(variant, kernel, Path(folder))
        start = time.perf_counter()
        for variant in variants:
            stored = cache.read_stored(variant, Path(folder))
            if stored is None:
                raise RuntimeError(f"the kernel that was written to {folder} cannot be read")
            stored.load(device)
        return compile_s, time.perf_counter() - start
