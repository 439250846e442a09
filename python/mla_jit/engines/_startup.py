"""Compiles a workload's kernels and checks them on its device, before the engine relies on them."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from .. import __version__
from .._attention.warmup import warmup
from ._decoder import Decoder
from ._trial import Trial
from ._workload import Unserved, Workload

# The accuracy that docs/api.md promises.
_BOUND, _LSE_BOUND = 8e-3, 1e-3
# Bounds the check's memory.
_MOST_QUERIES = 512


def start(workload: Workload) -> str:
    """Says what is ready to run, or raises `Unserved`. Only a workload's first call costs time."""
    outcome = _outcome(workload)
    if isinstance(outcome, Unserved):
        raise outcome
    return outcome


def running_line(layers: Mapping[Workload, Iterable[int]]) -> str:
    parts = (f"{start(each)} for layers {_ranges(own)}" for each, own in layers.items())
    return f"mla-jit {__version__} runs {'; '.join(parts)}"


def leaving_line(reason: object) -> str:
    return f"mla-jit leaves attention to the engine's own back end: {reason}"


@functools.cache
def _outcome(workload: Workload) -> str | Unserved:
    kernels, error = 0, 0.0
    try:
        decoder = Decoder(workload)
        for q_len in workload.q_lens:
            trial = Trial(workload, q_len)
            most = min(workload.max_batch, max(1, _MOST_QUERIES // q_len))
            kernels += _compile(decoder, trial, most)
            sizes = {min(1 << power, most) for power in range(most.bit_length() + 1)}
            error = max(error, *(_check(decoder, trial, batch) for batch in sorted(sizes)))
    except (Unserved, ValueError, TypeError, RuntimeError) as refusal:
        return Unserved(str(refusal))
    caches = " + ".join(each.kv_format for each in (workload.cache, workload.extra) if each)
    mode = ", batch-invariant" if workload.deterministic else ""
    return (
        f"{workload.kind} decode on {decoder.target} ({workload.heads} heads, "
        f"{caches} cache{mode}, {kernels} kernels, error {error:.1e} against float64)"
    )


def _compile(decoder: Decoder, trial: Trial, batch: int) -> int:
    workload, (rows, extra) = decoder.workload, trial.caches(batch)
    options = workload.options
    second: dict[str, Any] | None = None
    if extra:
        second = extra._asdict() | {
            "kv_format": options.extra_kv_format,
            "indices_are_slots": options.extra_indices_are_slots,
        }
    return warmup(
        decoder.parts_of(trial.q(batch)),
        **rows._asdict(),
        extra=second,
        sinks=trial.sinks,
        kv_scale=decoder.scale_of(trial.kv_scale),
        kv_format=options.kv_format,
        v_width=options.v_width,
        indices_are_slots=options.indices_are_slots,
        deterministic=options.deterministic,
        target=options.target,
        max_batch=workload.max_batch,
        max_kv_len=workload.cache.tokens,
        progress=False,
    )


def _check(decoder: Decoder, trial: Trial, batch: int) -> float:
    rows, extra = trial.caches(batch)
    out, lse = decoder.run(
        rows,
        None,
        trial.q(batch),
        rows,
        trial.sm_scale,
        kv_scale=trial.kv_scale,
        sinks=trial.sinks,
        extra=extra,
        return_lse=True,
    )
    assert lse is not None
    expected = trial.expected(batch)
    error, lse_error = expected.error(out), expected.lse_error(lse)
    if error > _BOUND or lse_error > _LSE_BOUND:
        raise Unserved(
            f"the kernels for {decoder.target} fail their check: in a batch of {batch} they err by "
            f"{error:.1e} and their lse by {lse_error:.1e}, where {_BOUND} and {_LSE_BOUND} are "
            "allowed; `mla-jit check` finds the cause"
        )
    return error


def _ranges(numbers: Iterable[int]) -> str:
    """Such as "0-2, 5"."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0])
    lists = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in lists)
