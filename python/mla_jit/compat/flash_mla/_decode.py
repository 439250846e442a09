"""FlashMLA's decode calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._attention.values import Options, layer_values
from ..._runtime import checks
from ..._runtime.memo import Memo, key_of
from .._decoder import Decoder, Reshaping, allocator
from .._options import integers, require, tensor
from .._target import host_target, target_for
from ._metadata import check_metadata, totals_of
from ._records import NAMED_RECORDS, record_of


class _Checked(NamedTuple):
    decoder: Decoder
    # What the scales are without `descale_q` and `descale_k`.
    q_scale: Any
    kv_scale: Any
    queries: int


_decoders: Memo[_Checked] = Memo()


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: Any,
    num_splits: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool | None = None,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    # The forks give these different positions.
    *,
    out: Tensor | None = None,
    enable_batch_invariant: bool = False,
    use_legacy: bool = False,
    kv_format: str | None = None,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns out (batch, queries, heads, head_dim_v) and the natural lse (batch, heads, queries).

    A query that sees nothing gives 0 and the lse +inf.
    """
    totals = None
    if indices is None:
        totals = totals_of(tile_scheduler_metadata, num_splits)
    else:
        block_table = cache_seqlens = None
    arrays = (
        q, k_cache, block_table, cache_seqlens, indices, attn_sink, extra_k_cache,
        extra_indices_in_kvcache, topk_length, extra_topk_length, out, descale_q, descale_k, totals,
    )  # fmt: skip
    options = head_dim_v, causal, is_fp8_kvcache, enable_batch_invariant, use_legacy, kv_format
    kinds = type(tile_scheduler_metadata), type(num_splits), host_target()
    key = key_of(arrays, options, *kinds)
    known = _decoders.get(key)
    if known is None and (whole := _whole_rows(block_table)) is not block_table:
        # How far its rows go on is no part of the key, so only the wide table's is ever kept.
        arrays, block_table = (q, k_cache, whole, *arrays[3:]), whole
        key = key_of(arrays, options, *kinds)
        known = _decoders.get(key)
    if known is None:
        known = _checked(*arrays, *options)
        check_metadata(tile_scheduler_metadata, num_splits)
        _decoders.put(key, known)
    decoder, q_scale, kv_scale, queries = known
    # As in FlashMLA, the first call with empty metadata plans for the others.
    plans = None
    if num_splits is None and tile_scheduler_metadata.tile_scheduler_metadata is None:
        plans = vars(tile_scheduler_metadata).setdefault("_mla_jit_plans", {})

    if indices is not None:
        if queries > 1:
            q, indices, extra_indices_in_kvcache = map(
                _evenly_spaced, (q, indices, extra_indices_in_kvcache)
            )
            topk_length = _repeated(topk_length, queries)
            extra_topk_length = _repeated(extra_topk_length, queries)
        block_table, cache_seqlens = indices, topk_length
    q_scale = q_scale if descale_q is None else descale_q
    kv_scale = kv_scale if descale_k is None else descale_k
    layer = layer_values(q, k_cache, q_scale, kv_scale, softmax_scale)
    factors = (None, None) if extra_k_cache is None else layer[-2:]
    added = attn_sink, extra_k_cache, None, None, *factors
    lists = (
        None, None, block_table, cache_seqlens, None,
        None, None, extra_indices_in_kvcache, extra_topk_length,
    )  # fmt: skip
    return decoder.run(layer, lists, out, None, True, added, totals, plans)


def flash_mla_with_kvcache_fp8(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor,
    cache_seqlens: Tensor,
    head_dim_v: int,
    tile_scheduler_metadata: Tensor,
    num_splits: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    descale_q: Tensor | None = None,
    descale_k: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Dense attention with one scale for all of Q and one for the whole cache."""
    return flash_mla_with_kvcache(
        *(q, k_cache, block_table, cache_seqlens, head_dim_v, tile_scheduler_metadata, num_splits),
        *(softmax_scale, causal, True),
        descale_q=descale_q,
        descale_k=descale_k,
    )


def _checked(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    indices: Tensor | None,
    attn_sink: Tensor | None,
    extra_k_cache: Tensor | None,
    extra_indices: Tensor | None,
    topk_length: Tensor | None,
    extra_topk_length: Tensor | None,
    out: Tensor | None,
    descale_q: Tensor | None,
    descale_k: Tensor | None,
    totals: Tensor | None,
    head_dim_v: int,
    causal: bool,
    is_fp8: bool | None,
    batch_invariant: bool,
    use_legacy: bool,
    kv_format: str | None,
) -> _Checked:
    batch, queries, heads, width = tensor("q", q, "batch", "queries", "heads", "width").shape
    checks.integer("head_dim_v", head_dim_v, 1, width)
    require("kv_format", kv_format, None, *NAMED_RECORDS)
    record = record_of("k_cache", k_cache, width, is_fp8, kv_format, use_legacy)
    extra_record = None
    if indices is not None and extra_k_cache is not None:
        # Only V4.1 has two records in a call, so any other name holds for both caches.
        named = None if kv_format == "V41" else kv_format
        extra_record = record_of("extra_k_cache", extra_k_cache, width, is_fp8, named, use_legacy)
        require("a plain fp8 cache with extra_k_cache", "fp8" in (record, extra_record), False)
        integers("extra_indices_in_kvcache", extra_indices, batch, queries, "top k")
    else:
        require("extra_k_cache without indices", extra_k_cache, None)
        require("extra_indices_in_kvcache without extra_k_cache", extra_indices, None)
        require("extra_topk_length without extra_k_cache", extra_topk_length, None)

    if indices is None:
        require("topk_length without indices", topk_length, None)
        integers("block_table", block_table, batch, "max pages")
        integers("cache_seqlens", cache_seqlens, batch)
    else:
        require("causal with indices", causal, False)
        integers("indices", indices, batch, queries, "top k")
    for name, lengths in (("topk_length", topk_length), ("extra_topk_length", extra_topk_length)):
        if lengths is not None:
            integers(name, lengths, batch)
    if totals is not None:
        tensor("num_splits", totals, batch + 1, dtype=torch.int32)
    if attn_sink is not None:
        tensor("attn_sink", attn_sink, heads, dtype=torch.float32)
    if out is not None:
        tensor("out", out, batch, queries, heads, head_dim_v)
        if indices is not None and 1 not in (batch, queries):
            require("out's first stride with indices", out.stride(0), queries * out.stride(1))
    if q.itemsize > 1:
        require(f"descale_q with q of {q.dtype}", descale_q, None)
    if record != "fp8":
        require("descale_k without a plain fp8 cache", descale_k, None)

    options = Options(
        causal=causal,
        indices_are_slots=indices is not None,
        deterministic=batch_invariant,
        target=target_for(q),
        kv_format=record,
        v_width=head_dim_v,
        extra_kv_format=extra_record,
        extra_indices_are_slots=True,
        has_totals=totals is not None,
        stale_starts=True,
        empty_lse_is_inf=True,
        fp16_products=q.dtype == k_cache.dtype == torch.float16,
    )
    reshaping = _reshaping(q, head_dim_v, is_sparse=indices is not None)
    decoder = Decoder(options, reshaping=reshaping)
    return _Checked(
        decoder, 1.0 if q.itemsize == 1 else None, 1.0 if record == "fp8" else None, queries
    )


def _reshaping(q: Tensor, head_dim_v: int, is_sparse: bool) -> Reshaping:
    views: dict[str, Callable[[Tensor], Tensor]] = {"lse": lambda lse: lse.mT}
    if is_sparse:
        # Each query token is a sequence, whose row of a table lists single slots.
        views = dict.fromkeys(("q", "out", "block_table", "extra_block_table"), _by_token)
        views["lse"] = lambda lse: _by_token(lse.mT)
    dtype = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
    out = q.new_empty((*q.shape[:3], head_dim_v), dtype=dtype)
    return Reshaping(
        views, allocator(out), allocator(q.new_empty(q.shape[:3], dtype=torch.float32).mT)
    )


def _whole_rows(table: Tensor | None) -> Tensor | None:
    """FlashMLA ignores the width, so graphs get captured with the first columns of a wide table."""
    if not isinstance(table, Tensor) or len(shape := table.shape) != 2:
        return table
    (batch, width), (stride, step) = shape, table.stride()
    if not batch or stride <= width or (width > 1 and step != 1):
        return table
    checks.computable("block_table", table)
    held = table.untyped_storage().nbytes() // table.itemsize - table.storage_offset()
    return table.as_strided((batch, min(stride, held - (batch - 1) * stride)), (stride, 1))


def _by_token(array: Tensor) -> Tensor:
    return array.view(array.shape[0] * array.shape[1], *array.shape[2:])


def _evenly_spaced(array: Any) -> Any:
    """Copies it only if `_by_token` could not view it."""
    if array is None or array.stride(0) == array.shape[1] * array.stride(1):
        return array
    return array.contiguous()


def _repeated(lengths: Tensor | None, queries: int) -> Tensor | None:
    return None if lengths is None else lengths[:, None].expand(-1, queries).contiguous().view(-1)
