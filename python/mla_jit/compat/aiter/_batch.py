"""Turns AITER's description of a batch into `decode`'s, without reading the device."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._runtime import checks
from ..._runtime.checks import INT32_MAX
from .._decoder import running_total
from .._options import integers, tensor


class Batch(NamedTuple):
    kv_indptr: Tensor
    kv_indices: Tensor
    kv_lens: Tensor | None
    qo_indptr: Tensor | None
    max_q_len: int
    causal: bool
    # If kv_indptr is no measure of the work: the running total of kv_lens.
    totals: Tensor | None = None
    # The most sequences that list any one entry.
    sharing: int = 1


def paged(batch: Batch, last_page_lens: Tensor, page_size: int) -> Batch:
    """With pages of one token, callers fill `last_page_lens` with anything."""
    if page_size == 1:
        return batch
    pages = _counts("kv_indptr", batch.kv_indptr)
    # It may be a buffer for a larger batch.
    last = tensor("kv_last_page_lens", last_page_lens)[: len(pages)]
    integers("kv_last_page_lens", last, len(pages))
    return batch._replace(kv_lens=torch.add(last, pages - 1, alpha=page_size).clamp_min_(0))


def sparse(batch: Batch, tokens: int, topk: int) -> Batch:
    """Each query token has `topk` entries, and uses no more of them than its sequence is long."""
    if tensor("kv_indices", batch.kv_indices).numel() < tokens * topk:
        raise ValueError(
            f"kv_indices has {batch.kv_indices.numel()} entries; "
            f"expected the plan's topk of {topk} for each of {tokens} query tokens"
        )
    owner, later = _owners(batch, tokens)
    lengths = _counts("kv_indptr", batch.kv_indptr)[owner].clamp_max_(topk) * (later >= 0)
    bounds = _count_to(tokens + 1, lengths) * topk
    return Batch(bounds, batch.kv_indices, lengths, None, 1, False, running_total(lengths))


def sharded(batch: Batch, tokens: int, g_kv_indptr: Tensor | None, ranks: int, rank: int) -> Batch:
    """Context parallelism: local row j is row j * ranks + rank of the whole sequence.

    The causal mask then lets each query see a prefix of the shard, but not one more row than the
    query before it does. So each query becomes a sequence. They share entries, which kv_indptr
    can only say by stepping back between them, over sequences that have no query and no length.
    """
    checks.integer("cp_rank", rank, 0, checks.integer("cp_world_size", ranks, 1, INT32_MAX) - 1)
    if ranks == 1 or batch.max_q_len == 1 or not batch.causal:
        return batch
    if batch.kv_lens is not None:
        raise NotImplementedError(
            f"cp_world_size is {ranks}; with several query tokens, mla-jit supports that only "
            "for page_size 1"
        )
    owner, later = _owners(batch, tokens)
    first, end = batch.kv_indptr[owner], batch.kv_indptr[owner + 1]
    whole = integers("g_kv_indptr", g_kv_indptr, len(batch.kv_indptr)).diff()
    seen = (whole[owner] - later + (ranks - 1 - rank)) // ranks
    lengths = torch.minimum(seen, end - first).clamp_min_(0) * (later >= 0)
    kv_lens = torch.stack([lengths, torch.zeros_like(lengths)], 1).flatten()[:-1]
    return Batch(
        kv_indptr=torch.stack([first, end], 1).flatten(),
        kv_indices=batch.kv_indices,
        kv_lens=kv_lens,
        qo_indptr=(_count_to(2 * tokens, lengths) + 1) // 2,
        max_q_len=1,
        causal=False,
        totals=running_total(kv_lens),
        sharing=batch.max_q_len,
    )


def _owners(batch: Batch, tokens: int) -> tuple[Tensor, Tensor]:
    """Each query token's sequence, and how many of its tokens follow; negative for padding."""
    bounds = integers("qo_indptr", batch.qo_indptr, len(batch.kv_indptr))
    token = _count_to(tokens, bounds)
    owner = torch.searchsorted(bounds[1:], token, right=True).clamp_max_(len(bounds) - 2)
    return owner, bounds[owner + 1] - 1 - token


def _counts(name: str, bounds: Tensor) -> Tensor:
    return integers(name, bounds, "batch + 1").diff()


def _count_to(end: int, like: Tensor) -> Tensor:
    return torch.arange(end, dtype=torch.int32, device=like.device)
