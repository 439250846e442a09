"""Compiles ahead of time for a range of shapes."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from .._runtime import cache, checks
from .._runtime.arrays import Array
from .._runtime.cache import Variant
from .arithmetic import ceil_div
from .call import Call
from .fitting import fitting_schedule, is_usable
from .problem import MAX_BATCH, MAX_KV_LEN, Pool, Problem
from .schedule import Schedule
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

# Below this many tokens, the room in a call's arrays has no bearing on its unit of work.
_ROOMY = 1 << 20
_SMALL_BATCH = 34


def warmup(
    q: Array,
    kv: Array,
    *,
    max_batch: int,
    max_kv_len: int | None = None,
    q_scale: Array | float | None = None,
    kv_scale: Array | float | None = None,
    logit_cap: float | None = None,
    kernel: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> int:
    """Compiles what `decode` and `plan` need for any batch and length up to the given ones.

    The other arguments are `plan`'s, for a batch of any size; no array is read. Lengths that their
    shapes allow are covered too, so the calls need no `max_kv_len`. Returns the number of kernels,
    which are loaded too if the arrays are on a GPU.
    """
    checks.integer("max_batch", max_batch, 1, MAX_BATCH)
    longest = 1 if max_kv_len is None else checks.integer("max_kv_len", max_kv_len, 1, MAX_KV_LEN)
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

    chip, overrides = call.chip, chosen.schedule

    def kernels(problem: Problem, schedule: Schedule) -> dict[str, Variant]:
        return with_origin(variants_for(sources, chip, problem, schedule), problem, chip, overrides)

    firsts: dict[tuple[Variant, ...], list[Problem]] = {}
    for problem in _problems(call.problem, max_batch, longest):
        first = kernels(problem, tuned_schedule(problem, chip, overrides))
        firsts.setdefault(tuple(first.values()), []).append(problem)
    wanted = set(itertools.chain(*firsts))
    compiled = cache.compile_all(wanted, strict=False)
    list(tqdm(compiled, "Compiling", len(wanted), unit="kernel", disable=not progress))
    usable = {variant for variant in wanted if cache.has(variant) and is_usable(variant, chip)}
    variants = dict.fromkeys(
        variant
        for first, problems in firsts.items()
        for problem in (problems[:1] if usable.issuperset(first) else problems)
        for variant in kernels(
            problem, fitting_schedule(sources, chip, problem, overrides)
        ).values()
    )
    for variant in cache.compile_all(variants):
        if not call.on_host:
            cache.function(variant, call.signature.device)
    return len(variants)


def _problems(example: Problem, max_batch: int, longest: int) -> Iterator[Problem]:
    means = list(_ladder(example.q_len, 2)) if example.ragged else [None]
    # In a small batch, one more sequence can change how each is cut.
    batches = {*range(1, min(max_batch, _SMALL_BATCH)), *_ladder(max_batch, 1.15)}
    for batch, mean_q_len in itertools.product(sorted(batches), means):
        sized = replace(example, batch=batch, mean_q_len=mean_q_len)
        own, *extra = (_capacity(pool, batch, longest) for pool in example.pools)
        read = min(own, batch * example.windowed_tokens)
        # A schedule sees the two caches' lengths only as a sum.
        for tokens in _ladder(read + sum(extra), 1.4):
            rest = max(0, tokens - read)
            lopsided, even = _with_tokens(sized, tokens - rest, rest)
            yield from {lopsided, even}
            # A window or max_kv_len may leave most of the room unread.
            room = own + sum(extra)
            while room > max(tokens, _ROOMY):
                yield replace(even, capacity=room - rest)
                room //= 2
    for key, mean_q_len, planned in itertools.product(entries(), means, (False, True)):
        if key.batch <= max_batch:
            sized = replace(example, batch=key.batch, mean_q_len=mean_q_len, planned=planned)
            room = _capacity(example, key.batch, longest)
            lopsided, even = _with_tokens(sized, min(room, key.batch * key.length), 0)
            yield from (lopsided, even, replace(even, capacity=room))


def _capacity(pool: Pool, batch: int, longest: int) -> int:
    """The most tokens that a batch's arrays allow: those for `longest`, or the example's own."""
    room = ceil_div(longest, pool.entry_tokens) * pool.entry_tokens
    return max(batch * room, batch * pool.kv_len if pool.tabled else pool.capacity)


def _with_tokens(problem: Problem, own: int, extra: int) -> list[Problem]:
    """With one sequence free to own all the tokens, unless they are tabled, and then evenly."""

    def sizes(pool: Pool, tokens: int, is_even: bool) -> dict[str, Any]:
        sharing = problem.batch if is_even or pool.tabled else 1
        return {"capacity": tokens, "kv_len": min(ceil_div(tokens, sharing), MAX_KV_LEN)}

    second = problem.extra
    return [
        replace(
            problem,
            **sizes(problem, own, is_even),
            extra=second and replace(second, **sizes(second, extra, is_even)),
        )
        for is_even in (False, True)
    ]


def _ladder(top: int, ratio: float) -> Iterator[int]:
    """Sizes from 1 to `top`, closer together than those at which a schedule changes."""
    size = 1
    while size < top:
        yield size
        size = max(size + 1, int(size * ratio))
    yield top
