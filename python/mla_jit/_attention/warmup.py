"""Compiles ahead of time for a range of shapes."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from .._runtime import cache, checks
from .._runtime.arrays import Array
from .call import Call
from .problem import MAX_BATCH, MAX_KV_LEN, Problem
from .sources import sources_for
from .tuning import entries, tuned_schedule, with_origin
from .values import (
    ADDRESSES,
    Options,
    added_values,
    cap_value,
    extra_parts,
    layer_values,
    softmax_scale,
)
from .variants import variants_for


def warmup(
    q: Array,
    kv: Array,
    *,
    max_batch: int,
    max_kv_len: int,
    q_scale: Array | float | None = None,
    kv_scale: Array | float | None = None,
    logit_cap: float | None = None,
    kernel: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> int:
    """Compiles what `decode` and `plan` need for any batch and length up to the given ones.

    The other arguments are `plan`'s, for a batch of any size; no array is read. Returns the
    number of kernels, which are loaded too if the arrays are on a GPU.
    """
    checks.integer("max_batch", max_batch, 1, MAX_BATCH)
    checks.integer("max_kv_len", max_kv_len, 1, MAX_KV_LEN)
    sm_scale, extra = softmax_scale(q, options.pop("sm_scale", None)), options.pop("extra", None)
    layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
    added = added_values(options.pop("sinks", None), extra, q_scale, sm_scale)
    extra_indices, (extra_kv_format, extra_by_slot) = extra_parts(extra)
    indices = [options.pop(name, None) for name in (*ADDRESSES, "qo_indptr")]
    cap, sources = cap_value(logit_cap), sources_for(kernel)
    chosen = Options(
        capped=cap > 0,
        extra_kv_format=extra_kv_format,
        extra_indices_are_slots=extra_by_slot,
        **options,
    )
    call = Call((*layer, None, None, *added, *indices, *extra_indices, cap), chosen, sources)

    variants = dict.fromkeys(
        variant
        for problem in _problems(call.problem, max_batch, max_kv_len)
        for variant in with_origin(
            variants_for(
                sources, call.chip, problem, tuned_schedule(problem, call.chip, chosen.schedule)
            ),
            problem,
            call.chip,
            chosen.schedule,
        ).values()
    )
    compiled = cache.compile_all(variants)
    for variant in tqdm(compiled, "Compiling", len(variants), unit="kernel", disable=not progress):
        if not call.on_host:
            cache.function(variant, call.signature.device)
    return len(variants)


def _problems(example: Problem, max_batch: int, max_kv_len: int) -> Iterator[Problem]:
    sizes = list(itertools.product(_ladder(max_batch, 1.1), _ladder(max_kv_len, 1.4)))
    if not example.deterministic:
        tuned = (key for key in entries() if key.batch <= max_batch)
        sizes += [(key.batch, min(key.length, max_kv_len)) for key in tuned]
    means = [example.q_len, *_ladder(example.q_len, 2)] if example.ragged else [None]
    for (batch, kv_len), mean_q_len in itertools.product(sizes, dict.fromkeys(means)):
        extra = example.extra
        if extra:
            # Each sequence has as much room there as in the example.
            room = extra.capacity // max(1, example.batch)
            extra = replace(extra, capacity=batch * room)
        sized = replace(example, batch=batch, kv_len=kv_len, capacity=batch * kv_len, extra=extra)
        for planned in (False, True):
            yield replace(sized, mean_q_len=mean_q_len, planned=planned)


def _ladder(top: int, ratio: float) -> Iterator[int]:
    """Sizes from 1 to `top`, closer together than those at which a schedule changes."""
    size = 1
    while size < top:
        yield size
        size = max(size + 1, int(size * ratio))
    yield top
