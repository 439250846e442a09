"""FlashMLA's decode interface, dense and sparse."""

import math

import torch
from torch import Tensor

from .. import decode, merge
from .._attention.formats import LATENT, PACKED, WIDTH
from . import _overlay
from ._options import require, tensor
from ._target import target_for

__all__ = ["FlashMLASchedMeta", "flash_mla_with_kvcache", "get_mla_metadata", "install"]


class FlashMLASchedMeta:
    """Holds nothing: each call balances its batch on the device, so a plan cannot go stale."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """As in FlashMLA, the arguments of its earlier interface have no effect."""
    return FlashMLASchedMeta(), None


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta,
    num_splits: None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns out (batch, queries, heads, 512) and the natural lse (batch, heads, queries).

    A query that sees nothing gives 0 and the lse +inf.
    """
    batch, queries, heads, _ = tensor("q", q, "batch", "queries", "heads", WIDTH).shape
    require("head_dim_v", head_dim_v, LATENT)
    require("num_splits", num_splits, None)
    if not isinstance(tile_scheduler_metadata, FlashMLASchedMeta):
        raise TypeError(
            f"tile_scheduler_metadata is a {type(tile_scheduler_metadata).__name__}; "
            "expected what this module's get_mla_metadata returns"
        )
    cache = _cache("k_cache", k_cache, is_fp8_kvcache)
    has_extra = indices is not None and extra_k_cache is not None
    if not has_extra:
        require("extra_k_cache without indices", extra_k_cache, None)
        require("extra_indices_in_kvcache without extra_k_cache", extra_indices_in_kvcache, None)
        require("extra_topk_length without extra_k_cache", extra_topk_length, None)

    if indices is None:
        require("topk_length without indices", topk_length, None)
        out, lse = decode(
            q.flatten(0, 1),
            cache,
            block_table=_whole_rows(tensor("block_table", block_table, batch, "max pages")),
            kv_lens=tensor("cache_seqlens", cache_seqlens, batch),
            sm_scale=softmax_scale,
            causal=causal,
            return_lse=True,
            target=target_for(q),
        )
    else:
        require("causal with indices", causal, False)
        out, lse = _sparse(q, cache, indices, topk_length, softmax_scale)
    if has_extra:
        cache = _cache("extra_k_cache", extra_k_cache, is_fp8_kvcache)
        slots = tensor("extra_indices_in_kvcache", extra_indices_in_kvcache)
        extra_out, extra_lse = _sparse(q, cache, slots, extra_topk_length, softmax_scale)
        outs, lses = torch.stack([out, extra_out]), torch.stack([lse, extra_lse])
        out, lse = merge(outs, lses, target=target_for(q))

    if attn_sink is not None:
        sink = tensor("attn_sink", attn_sink, heads, dtype=torch.float32)
        # The difference is NaN for a query that sees nothing, under a sink of -inf.
        out.mul_(torch.sigmoid(lse - sink).nan_to_num_(0.0).unsqueeze(-1))
    lse.nan_to_num_(math.nan, math.inf, neginf=math.inf)
    return (
        out.view(batch, queries, heads, LATENT),
        lse.view(batch, queries, heads).transpose(1, 2).contiguous(),
    )


def install() -> None:
    """Makes `import flash_mla` find this module's functions, over FlashMLA's if it is there."""
    for name in ("flash_mla", "flash_mla.flash_mla_interface"):
        _overlay.lay_over(name, FlashMLASchedMeta, flash_mla_with_kvcache, get_mla_metadata)


def _cache(name: str, value: object, is_fp8: bool) -> Tensor:
    cache = tensor(name, value, "pages", "page size", 1, PACKED.columns if is_fp8 else WIDTH)
    if (cache.element_size() == 1) != bool(is_fp8):
        wanted = "bytes" if is_fp8 else "bfloat16 or float16"
        raise TypeError(
            f"{name} has dtype {cache.dtype}; expected {wanted}, as is_fp8_kvcache is {is_fp8}"
        )
    return cache.view(torch.uint8) if is_fp8 else cache


def _whole_rows(table: Tensor) -> Tensor:
    """FlashMLA ignores the width, so graphs get captured with the first columns of a wide table."""
    (batch, width), stride = table.shape, table.stride(0)
    if not batch or stride <= width or (width > 1 and table.stride(1) != 1):
        return table
    held = table.untyped_storage().nbytes() // table.element_size() - table.storage_offset()
    return table.as_strided((batch, min(stride, held - (batch - 1) * stride)), (stride, 1))


def _sparse(
    q: Tensor, cache: Tensor, indices: Tensor, lengths: Tensor | None, sm_scale: float | None
) -> tuple[Tensor, Tensor]:
    """Each query token is a sequence, whose row of a table lists single slots."""
    batch, queries = q.shape[:2]
    if lengths is not None:
        lengths = tensor("topk_length", lengths, batch)[:, None].repeat(1, queries).flatten()
    results: tuple[Tensor, Tensor] = decode(
        q.flatten(0, 1),
        cache,
        block_table=tensor("indices", indices, batch, queries, "top k").flatten(0, 1),
        kv_lens=lengths,
        indices_are_slots=True,
        sm_scale=sm_scale,
        return_lse=True,
        target=target_for(q),
    )
    return results
