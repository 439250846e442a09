"""Compiles ahead of time for a range of shapes."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from .._runtime import cache, checks
from .._runtime.arrays import Array
from .._runtime.source import sources_for
from .arguments import INDICES, Options, cap_value, layer_values
from .call import Call
from .problem import MAX_BATCH, MAX_KV_LEN, Problem
from .tuning import entries, tuned_schedule, with_origin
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
    layer = layer_values(q, kv, q_scale, kv_scale, options.pop("sm_scale", None))
    indices = [options.pop(name, None) for name in INDICES]
    cap, sources = cap_value(logit_cap), sources_for(kernel)
    chosen = Options(capped=cap > 0, **options)
    call = Call((*layer, None, None, *indices, cap), chosen, sources)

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
    for batch, kv_len in sizes:
        for planned in (False, True):
            yield replace(
                example, batch=batch, kv_len=kv_len, capacity=batch * kv_len, planned=planned
            )


def _ladder(top: int, ratio: float) -> Iterator[int]:
    """Sizes from 1 to `top`, closer together than those at which a schedule changes."""
    size = 1
    while size < top:
        yield size
        size = max(size + 1, int(size * ratio))
    yield top
