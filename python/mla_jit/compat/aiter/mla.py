"""AITER's whole decode call."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._attention.arithmetic import ceil_div
from ..._attention.problem import MAX_BATCH, MAX_Q_LEN, MAX_SPLITS
from ..._attention.values import NO_ADDRESSES, Options
from ..._runtime import checks
from ..._runtime.checks import INT32_MAX
from ..._runtime.chips import chip_for
from ..._runtime.memo import Memo, key_of
from .._decoder import Decoder
from .._options import integers, require, tensor
from .._target import default_chip, default_device, host_target, target_for
from ._direct import check_cache, mla_decode_stage1_asm_fwd, mla_reduce_v1, scaled_layer
from ._metadata import Plan, required_plan

__all__ = ["get_meta_param", "mla_decode_fwd"]

# AITER's rule for splits: at most this many, each of which costs as much as that many tokens.
_MOST_SPLITS = 16
_SPLIT_COST = 84.1


class _Whole(NamedTuple):
    """How a call runs with partials of our own, which are half the size of AITER's."""

    # None if it needs the two stages.
    decoder: Decoder | None
    is_even: bool
    # The entries of kv_indptr that are the batch's, if it has more.
    bounds: int | None


_wholes: Memo[_Whole] = Memo()


def mla_decode_fwd(
    q: Tensor,
    kv_buffer: Tensor,
    o: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    kv_indices: Tensor,
    kv_last_page_lens: Tensor,
    max_seqlen_q: int,
    page_size: int = 1,
    nhead_kv: int = 1,
    sm_scale: float | None = None,
    logit_cap: float = 0.0,
    num_kv_splits: int | None = None,
    num_kv_splits_indptr: Tensor | None = None,
    work_meta_data: Tensor | None = None,
    work_indptr: Tensor | None = None,
    work_info_set: Tensor | None = None,
    reduce_indptr: Tensor | None = None,
    reduce_final_map: Tensor | None = None,
    reduce_partial_map: Tensor | None = None,
    q_scale: Tensor | None = None,
    kv_scale: Tensor | None = None,
    intra_batch_mode: bool = False,
    return_logits: bool = False,
    return_lse: bool = False,
    g_kv_indptr: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    causal: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Fills `o`, and returns the partials and, if asked, the natural lse (query tokens, heads).

    With `work_meta_data` the batch is balanced and `num_kv_splits` is a hint; without it, that
    count is exact. One split returns `o` itself, with the split's lse unless `return_lse`. If
    neither `return_logits` nor an exact count asks for partials, `o` may stand for them.
    """
    plan = None if work_meta_data is None else required_plan("work_meta_data", work_meta_data)
    if not return_logits and (num_kv_splits is None if plan is None else plan.topk < 0):
        arrays = q, kv_buffer, o, qo_indptr, kv_indptr, kv_indices, q_scale, kv_scale
        options = max_seqlen_q, page_size, nhead_kv, logit_cap, cp_world_size, cp_rank, causal
        key = key_of(arrays, options, plan and plan.q_len, bool(return_lse), host_target())
        whole = _wholes.get(key)
        if whole is None:
            whole = _whole(plan, q, kv_buffer, o, qo_indptr, kv_indptr, *options)
            _wholes.put(key, whole)
        decoder, is_even, bounds = whole
        if decoder is not None:
            starts = kv_indptr if bounds is None else kv_indptr[:bounds]
            indices = starts, kv_indices, None, None, None if is_even else qo_indptr, *NO_ADDRESSES
            layer = scaled_layer(q, kv_buffer, q_scale, kv_scale, sm_scale)
            return decoder.run(layer, indices, o, None, return_lse)

    _refuse_cap(logit_cap)
    tokens, heads, width = tensor("o", o, "query tokens", "heads", "width").shape
    q_len = checks.integer("max_seqlen_q", max_seqlen_q, 1, MAX_Q_LEN)
    if work_meta_data is not None:
        outer = tensor("reduce_partial_map", reduce_partial_map).numel() * q_len, 1
    elif num_kv_splits is not None:
        outer = tokens, checks.integer("num_kv_splits", num_kv_splits, 1, MAX_SPLITS)
    else:
        batch = len(tensor("qo_indptr", qo_indptr)) - 1
        length = tensor("kv_indices", kv_indices).numel() * page_size / max(1, batch)
        chip = chip_for(target_for(o), checks.array("o", o).device)
        outer = tokens, _best_splits(batch, length, chip.units)
        # As in AITER, the list only counts together with the number.
        num_kv_splits_indptr = None

    in_place = work_meta_data is None and outer[1] == 1
    rows = o.unsqueeze(1) if in_place else o.new_empty((*outer, heads, width), dtype=torch.float32)
    rows_lse = o.new_empty((*outer, heads, 1), dtype=torch.float32)
    lse = rows_lse.new_full((tokens, heads), -math.inf) if return_lse else None
    if in_place and lse is not None:
        rows_lse = lse.view(rows_lse.shape)

    mla_decode_stage1_asm_fwd(
        *(q, kv_buffer, qo_indptr, kv_indptr, kv_indices, kv_last_page_lens, num_kv_splits_indptr),
        *(work_meta_data, work_indptr, work_info_set, q_len, page_size, nhead_kv, sm_scale),
        *(rows, rows_lse, o),
        lse=None if in_place else lse,
        q_scale=q_scale,
        kv_scale=kv_scale,
        g_kv_indptr=g_kv_indptr,
        cp_world_size=cp_world_size,
        cp_rank=cp_rank,
        causal=causal,
    )
    if in_place:
        return o, lse if return_lse else rows_lse
    mla_reduce_v1(rows, rows_lse, None, None, None, q_len, o, lse)
    return rows, lse


def get_meta_param(
    num_kv_splits: int | None,
    bs: int,
    total_kv: int,
    nhead: int,
    max_seqlen_q: int,
    dtype: torch.dtype,
    tg_factor: int = 1,
    ignore_total_kv: int = 0,
) -> tuple[int, Tensor]:
    """The number of splits that AITER would use, and the tensor 0, splits, ..., bs x splits."""
    length = total_kv / checks.integer("bs", bs, 1, MAX_BATCH)
    if num_kv_splits is None:
        weighed = math.inf if ignore_total_kv else length
        splits = _best_splits(bs * max(1, tg_factor), weighed, default_chip().units)
    else:
        splits = checks.integer("num_kv_splits", num_kv_splits, 1, MAX_SPLITS)
    if dtype in (torch.float8_e4m3fn, torch.float8_e4m3fnuz) and not ignore_total_kv:
        # No more splits than there are tiles that every query sees some of.
        rows = nhead * max_seqlen_q
        tile = 128 if 8 < rows <= 32 else 64 if rows <= 64 else 32
        splits = min(splits, int(max(0, length - max_seqlen_q) // tile) + 1)
    return splits, _split_bounds(bs, splits, default_device())


def _whole(
    plan: Plan | None,
    q: Tensor,
    kv: Tensor,
    o: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    q_len: int,
    page_size: int,
    kv_heads: int,
    logit_cap: float,
    ranks: int,
    rank: int,
    causal: bool,
) -> _Whole:
    _refuse_cap(logit_cap)
    tokens, heads, width = tensor("q", q, "query tokens", "heads", "width").shape
    check_cache(kv, page_size, kv_heads, width)
    tensor("o", o, tokens, heads, "width")
    checks.integer("max_seqlen_q", q_len, 1, MAX_Q_LEN)
    checks.integer("cp_rank", rank, 0, checks.integer("cp_world_size", ranks, 1, INT32_MAX) - 1)
    bounds = len(integers("qo_indptr", qo_indptr, "batch + 1"))
    is_longer = len(integers("kv_indptr", kv_indptr, "batch + 1")) > bounds
    own_dtype = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
    if page_size > 1 or (ranks > 1 and q_len > 1 and causal) or o.dtype != own_dtype:
        return _Whole(None, False, None)
    options = Options(max_q_len=q_len, causal=causal, target=target_for(q), v_width=o.shape[-1])
    is_even = plan is not None and plan.is_even(tokens, bounds - 1, q_len)
    return _Whole(Decoder(options), is_even, bounds if is_longer else None)


def _refuse_cap(logit_cap: float) -> None:
    require("logit_cap", max(checks.number("logit_cap", logit_cap), 0), 0)


@functools.lru_cache(1024)
def _best_splits(groups: int, length: float, units: int) -> int:
    def efficiency(splits: int) -> float:
        programs = max(1, groups) * splits
        busy = programs / (ceil_div(programs, units) * units)
        return busy / (1 + _SPLIT_COST * splits / max(1, length))

    return max(range(1, _MOST_SPLITS + 1), key=efficiency)


@functools.cache
def _split_bounds(batch: int, splits: int, device: str) -> Tensor:
    """Never evicted, as a captured graph may hold it."""
    return torch.arange(0, (batch + 1) * splits, splits, dtype=torch.int32, device=device)
