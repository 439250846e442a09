"""FlashMLA's decode interface, dense and sparse."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import decode
from .._attention.formats import FORMATS
from .._runtime import checks
from . import _overlay
from ._options import require, tensor
from ._target import target_for

__all__ = ["FlashMLASchedMeta", "flash_mla_with_kvcache", "get_mla_metadata", "install"]

# FlashMLA takes the record of an fp8 cache from the width of q.
_FP8_RECORDS = {FORMATS[name].width: FORMATS[name] for name in ("packed", "v4")}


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
    """Returns out (batch, queries, heads, head_dim_v) and the natural lse (batch, heads, queries).

    A query that sees nothing gives 0 and the lse +inf.
    """
    batch, queries, heads, width = tensor("q", q, "batch", "queries", "heads", "width").shape
    checks.integer("head_dim_v", head_dim_v, 1, width)
    require("num_splits", num_splits, None)
    if not isinstance(tile_scheduler_metadata, FlashMLASchedMeta):
        raise TypeError(
            f"tile_scheduler_metadata is a {type(tile_scheduler_metadata).__name__}; "
            "expected what this module's get_mla_metadata returns"
        )
    cache = _cache("k_cache", k_cache, width, is_fp8_kvcache)
    has_extra = indices is not None and extra_k_cache is not None
    if not has_extra:
        require("extra_k_cache without indices", extra_k_cache, None)
        require("extra_indices_in_kvcache without extra_k_cache", extra_indices_in_kvcache, None)
        require("extra_topk_length without extra_k_cache", extra_topk_length, None)

    if indices is None:
        require("topk_length without indices", topk_length, None)
        cache["block_table"] = _whole_rows(tensor("block_table", block_table, batch, "max pages"))
        cache["kv_lens"] = tensor("cache_seqlens", cache_seqlens, batch)
    else:
        require("causal with indices", causal, False)
        cache |= _slots(q, ("indices", indices), ("topk_length", topk_length))
    extra = None
    if has_extra:
        extra = _cache("extra_k_cache", extra_k_cache, width, is_fp8_kvcache) | _slots(
            q,
            ("extra_indices_in_kvcache", extra_indices_in_kvcache),
            ("extra_topk_length", extra_topk_length),
        )
    if attn_sink is not None:
        tensor("attn_sink", attn_sink, heads, dtype=torch.float32)

    out, lse = decode(
        q.flatten(0, 1),
        **cache,
        v_width=head_dim_v,
        sm_scale=softmax_scale,
        causal=causal,
        sinks=attn_sink,
        extra=extra,
        return_lse=True,
        target=target_for(q),
    )
    lse.nan_to_num_(math.nan, math.inf, neginf=math.inf)
    return (
        out.view(batch, queries, heads, head_dim_v),
        lse.view(batch, queries, heads).transpose(1, 2).contiguous(),
    )


def install() -> None:
    """Makes `import flash_mla` find this module's functions, over FlashMLA's if it is there."""
    for name in ("flash_mla", "flash_mla.flash_mla_interface"):
        _overlay.lay_over(name, FlashMLASchedMeta, flash_mla_with_kvcache, get_mla_metadata)


def _cache(name: str, value: object, width: int, is_fp8: bool) -> dict[str, Any]:
    if is_fp8:
        require("the width of q with is_fp8_kvcache", width, *_FP8_RECORDS)
    form = _FP8_RECORDS[width] if is_fp8 else None
    cache = tensor(name, value, "pages", "page size", "KV heads", form.columns if form else width)
    if (cache.element_size() == 1) != bool(is_fp8):
        wanted = "bytes" if is_fp8 else "bfloat16 or float16"
        raise TypeError(
            f"{name} has dtype {cache.dtype}; expected {wanted}, as is_fp8_kvcache is {is_fp8}"
        )
    return {"kv": cache.view(torch.uint8) if is_fp8 else cache, "kv_format": form}


def _whole_rows(table: Tensor) -> Tensor:
    """FlashMLA ignores the width, so graphs get captured with the first columns of a wide table."""
    (batch, width), stride = table.shape, table.stride(0)
    if not batch or stride <= width or (width > 1 and table.stride(1) != 1):
        return table
    held = table.untyped_storage().nbytes() // table.element_size() - table.storage_offset()
    return table.as_strided((batch, min(stride, held - (batch - 1) * stride)), (stride, 1))


def _slots(q: Tensor, indices: tuple[str, object], lengths: tuple[str, object]) -> dict[str, Any]:
    """Each query token is a sequence, whose row of a table lists single slots."""
    batch, queries = q.shape[:2]
    table = tensor(*indices, batch, queries, "top k").flatten(0, 1)
    kv_lens = None
    if lengths[1] is not None:
        kv_lens = tensor(*lengths, batch)[:, None].repeat(1, queries).flatten()
    return {"block_table": table, "kv_lens": kv_lens, "indices_are_slots": True}
