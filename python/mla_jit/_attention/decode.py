"""The plain decode call."""

import os
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._runtime.arrays import Array
from .._runtime.launch import prepare, run
from .._runtime.memo import Memo, key_of
from .call import Call
from .formats import Format
from .indices import check_indices
from .sources import sources_for
from .values import (
    NO_ADDITIONS,
    Options,
    added_values,
    cap_value,
    extra_parts,
    layer_values,
    softmax_scale,
)

_calls: Memo[tuple[Call, _core.Prepared]] = Memo()


def decode(
    q: Array,
    kv: Array,
    *,
    kv_indptr: Array | None = None,
    kv_indices: Array | None = None,
    block_table: Array | None = None,
    kv_lens: Array | None = None,
    qo_indptr: Array | None = None,
    max_q_len: int | None = None,
    max_kv_len: int | None = None,
    q_scale: Array | float | None = None,
    kv_scale: Array | float | None = None,
    sm_scale: float | None = None,
    causal: bool = True,
    logit_cap: float | None = None,
    out: Array | None = None,
    return_lse: bool = False,
    indices_are_slots: bool = False,
    splits: int | None = None,
    deterministic: bool = False,
    target: str | None = None,
    lse: Array | None = None,
    validate: bool | None = None,
    schedule: Mapping[str, int] | None = None,
    kernel: str | os.PathLike[str] | None = None,
    kv_format: str | Format | None = None,
    v_width: int | None = None,
    window: int | None = None,
    sinks: Array | None = None,
    extra: Mapping[str, Any] | None = None,
) -> Any:
    """MLA decode: softmax(sm_scale * Q K^T) V, where V is the first `v_width` of a row's D values.

    Args:
        q: (query tokens, heads, D) or (batch, queries, heads, D), or a pair (latent, rope).
        kv: (slots, W), (pages, page size, W) or (pages, page size, KV heads, W), or a pair
            (latent, rope).
        kv_indptr: (batch + 1,); each sequence's range of pages, or of `kv_indices`.
        kv_indices: The sequences' pages. A page of -1 is never seen.
        block_table: (batch, max pages), in place of `kv_indptr` and `kv_indices`.
        kv_lens: (batch,), in tokens. Without it every listed page is full.
        qo_indptr: (batch + 1,); each sequence's query tokens. Without it they are shared evenly.
        max_q_len: The most query tokens that a sequence has; needed with `qo_indptr`.
        max_kv_len: Guides the schedule, and never changes the result beyond rounding.
        q_scale: For fp8 `q`: a float or a one-element float32 array.
        kv_scale: The same for fp8 `kv`; for mxfp4, the block scales.
        sm_scale: 1 / sqrt(D) by default.
        causal: Query i of n sees the first L - n + i + 1 of its sequence's L rows.
        logit_cap: Turns a scaled score s into logit_cap * tanh(s / logit_cap).
        out: The shape of `q` with `v_width` for D, to be filled in place.
        return_lse: Whether to return (out, lse), with the natural log-sum-exp of the scores.
        indices_are_slots: The list names single slots, whatever the page size.
        splits: Cuts each sequence into that many parts, instead of balancing the batch.
        deterministic: A sequence's result has the same bits in any batch.
        target: "gfx950", "gfx942", "sm_90", "sm_80" or "cpu"; by default the arrays' device.
            Host arrays with a GPU target run in the simulator.
        lse: The shape of `q` without D, of float32, to be filled in place.
        validate: Whether to check the values in the index arrays, which on a GPU means waiting
            for it. By default only host arrays are checked.
        schedule: Fields that replace those of the chosen schedule, such as {"tile": 64}.
        kernel: The path of an edited decode.mlir, from `copy_kernels`.
        kv_format: A format's name, or a `Format`. Floats, "mxfp4" and "packed" need none.
        v_width: By default the largest power of two that is at most D.
        window: A query sees only the last `window` of the rows of `kv` that it would see.
        sinks: (heads,) of float32; the logit of one more row, whose value is 0. `lse` leaves it
            out.
        extra: A second cache in the same softmax, all of whose rows each query sees. It maps some
            of the names kv, kv_format, kv_scale, kv_indptr, kv_indices, block_table, kv_lens and
            indices_are_slots to that cache's arguments.
    """
    if type(sm_scale) is not float:
        sm_scale = softmax_scale(q, sm_scale)
    layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
    is_plain = sinks is None and extra is None
    added = NO_ADDITIONS if is_plain else added_values(sinks, extra, q_scale, sm_scale)
    extra_indices, extra_options = extra_parts(extra)
    indices = kv_indptr, kv_indices, block_table, kv_lens, qo_indptr, *extra_indices
    cap = cap_value(logit_cap)
    rest = *added, *indices, cap
    values = *layer, out, lse, *rest
    options = (
        max_q_len, max_kv_len, causal, cap > 0, indices_are_slots, splits, deterministic, target,
        kv_format, v_width, window, *extra_options,
    )  # fmt: skip
    # A file of the caller's is read each time, so that an edit takes effect.
    sources = None if kernel is None else sources_for(kernel)
    overrides: object = schedule
    if schedule is not None and isinstance(schedule, Mapping):
        overrides = Mapping, *schedule.items()
    key = key_of(values, type(layer[0]), bool(return_lse), options, overrides, sources)

    known = _calls.get(key)
    call = (
        known[0]
        if known
        else Call(values, Options(*options, schedule), sources or sources_for(None))
    )
    if validate or (validate is None and call.on_host):
        check_indices(call.inputs, indices)
    filled_out = call.new_out() if out is None else out
    filled_lse = call.new_lse() if lse is None and return_lse else lse
    starts, scratch = call.new_starts(), call.new_scratch()
    if known is None:
        launches = call.launches(filled_out, filled_lse, starts, scratch)
        known = call, prepare(launches, call.signature)
        call.warn_of_idle_fields()
        _calls.put(key, known)
    run(known[1], (*layer, filled_out, filled_lse, *rest, starts, scratch), call.framework)

    if out is None:
        out = call.framework.finish(filled_out)
    if not return_lse:
        return out
    return out, call.framework.finish(filled_lse) if lse is None else lse
