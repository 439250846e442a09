"""Checks the values in a call's index arrays, on the host."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .._runtime.arrays import Array, read_ints
from .arguments import Inputs, Keys
from .problem import MAX_KV_LEN
from .values import ADDRESSES, label_of

_Ints = NDArray[np.int64]


def check_indices(inputs: Inputs, indices: Sequence[Array]) -> list[_Ints]:
    """Takes the arrays that INDICES names, and returns the sequences' lengths in each cache."""
    problem, qo_indptr = inputs.problem, indices[len(ADDRESSES)]
    if qo_indptr is not None:
        queries = np.diff(_bounds("qo_indptr", qo_indptr, inputs.queries.tokens, "q's tokens"))
        _require(
            queries <= problem.q_len,
            lambda seq: (
                f"qo_indptr gives sequence {seq} {queries[seq]} query tokens; "
                f"expected at most max_q_len, {problem.q_len}"
            ),
        )
    lengths = [_check_cache(inputs.keys, indices[: len(ADDRESSES)], "")]
    if inputs.extra:
        lengths.append(_check_cache(inputs.extra, indices[-len(ADDRESSES) :], "extra_"))
    return lengths


def _check_cache(keys: Keys, arrays: Sequence[Array], prefix: str) -> _Ints:
    kv_indptr, kv_indices, table, kv_lens = arrays
    said = {name: label_of(prefix + name) for name in ("kv", *ADDRESSES)}
    found = keys.addresses
    if table is None:
        owner = f"{said['kv']}'s pages" if kv_indices is None else f"{said['kv_indices']}' length"
        bounds = _bounds(said["kv_indptr"], kv_indptr, found.listed, owner)
        room = np.diff(bounds) * found.entry_tokens
    else:
        room = np.full(found.batch, found.room)
    lengths = room if kv_lens is None else read_ints(kv_lens)
    _require(
        (lengths >= 0) & (lengths <= room),
        lambda seq: (
            f"{said['kv_lens']}[{seq}] is {lengths[seq]}; "
            f"expected 0 to {room[seq]}, which the sequence's pages hold"
        ),
    )
    _require(
        lengths <= MAX_KV_LEN,
        lambda seq: (
            f"{said['kv_indptr' if kv_lens is None else 'kv_lens']} gives sequence {seq} "
            f"{lengths[seq]} tokens; expected at most {MAX_KV_LEN}"
        ),
    )

    # Engines leave anything in the entries past a sequence's length.
    used = -(-lengths // found.entry_tokens)
    if table is not None:
        _check_entries(keys, said["block_table"], table, lambda seq, nth: nth < used[seq])
    elif kv_indices is not None and found.batch:

        def is_used(at: _Ints) -> NDArray[np.bool_]:
            seq = np.clip(np.searchsorted(bounds, at, side="right") - 1, 0, found.batch - 1)
            return np.asarray((at >= bounds[seq]) & (at < bounds[seq] + used[seq]))

        _check_entries(keys, said["kv_indices"], kv_indices, is_used)
    return lengths


def _bounds(name: str, array: Array, limit: int, limit_name: str) -> _Ints:
    bounds = read_ints(array)
    _require(
        (bounds >= 0) & (bounds <= limit),
        lambda at: f"{name}[{at}] is {bounds[at]}; expected 0 to {limit}, {limit_name}",
    )
    _require(
        bounds[1:] >= bounds[:-1],
        lambda at: (
            f"{name}[{at + 1}] is {bounds[at + 1]}; "
            f"expected at least {bounds[at]}, the entry before it"
        ),
    )
    return bounds


def _check_entries(
    keys: Keys, name: str, array: Array, is_used: Callable[..., NDArray[np.bool_]]
) -> None:
    entries, cache = read_ints(array), keys.cache
    names_pages = keys.addresses.entry_tokens == cache.page_size
    limit = cache.pages if names_pages else cache.pages * cache.page_size
    strays = np.argwhere((entries < -1) | (entries >= limit))
    if len(strays):
        _require(
            ~is_used(*strays.T),
            lambda nth: (
                f"{name}[{', '.join(map(str, strays[nth]))}] is "
                f"{entries[tuple(strays[nth])]}; "
                f"expected -1 or one of kv's {limit} {'pages' if names_pages else 'slots'}"
            ),
        )


def _require(good: NDArray[np.bool_], message: Callable[[int], str]) -> None:
    if not good.all():
        raise ValueError(message(int(good.argmin())))
