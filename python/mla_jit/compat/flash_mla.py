"""FlashMLA's decode interface, dense and sparse, with what vLLM's and SGLang's forks add."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._attention.formats import FORMATS, LATENT, WIDTH
from .._attention.values import NO_ADDITIONS, NO_ADDRESSES, Options, layer_values
from .._runtime import checks
from .._runtime.memo import Memo, key_of
from . import _overlay
from ._decoder import Decoder, Lse, Reshaping, allocator, running_total
from ._options import integers, require, tensor
from ._target import host_target, target_for

__all__ = [
    "FlashMLASchedMeta",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_fp8",
    "get_mla_decoding_metadata",
    "get_mla_metadata",
    "get_mla_metadata_dense_fp8",
    "install",
]

# FlashMLA takes a cache's record from the width of q and the bytes of a token.
_RECORDS = {WIDTH: ("packed", "nvfp4"), LATENT: ("v4", "v41", "v41_fp4")}
_LEGACY_RECORDS = {"v41": "v41_planar", "v41_fp4": "v41_fp4_planar"}
_NAMED_RECORDS = {
    "V32": "packed",
    "V32_NO_ROPE": "packed_no_rope",
    "V4": "v4",
    "V41": "v41",
    "V41_FP4": "v41_fp4",
}
# No schedule of FlashMLA's is empty, so this shape marks ours, in any copy or slice.
_OWN_SCHEDULE = (0, 8)


class _Checked(NamedTuple):
    decoder: Decoder
    # What the scales are without `descale_q` and `descale_k`.
    q_scale: Any
    kv_scale: Any
    queries: int


_decoders: Memo[_Checked] = Memo()
_sparse_prefills: Memo[Decoder] = Memo()


@dataclass
class FlashMLASchedMeta:
    """Empty, or holding the tensors of `get_mla_decoding_metadata`."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: Tensor | None = None
    num_splits: Tensor | None = None


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """As in FlashMLA, the arguments of its earlier interface have no effect."""
    return FlashMLASchedMeta(), None


def get_mla_decoding_metadata(
    seqlens_k: Tensor,
    num_q_tokens_per_head_k: int,
    h_k: int,
    h_q: int | None = None,
    is_fp8_kvcache: bool = False,
    topk: int | None = None,
    use_legacy: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns (tile_scheduler_metadata, num_splits) for these lengths. The rest are hints.

    The first is empty, and the second is the running total of the lengths.
    """
    totals = running_total(integers("seqlens_k", seqlens_k, "batch"))
    return totals.new_empty(_OWN_SCHEDULE), totals


def get_mla_metadata_dense_fp8(
    cache_seqlens: Tensor, num_q_tokens_per_head_k: int, num_heads_k: int
) -> tuple[Tensor, Tensor]:
    return get_mla_decoding_metadata(cache_seqlens, num_q_tokens_per_head_k, num_heads_k)


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta | Tensor,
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
        block_table = _whole_rows(block_table)
        totals = _totals(tile_scheduler_metadata, num_splits)
    else:
        block_table = cache_seqlens = None
    arrays = (
        q, k_cache, block_table, cache_seqlens, indices, attn_sink, extra_k_cache,
        extra_indices_in_kvcache, topk_length, extra_topk_length, out, descale_q, descale_k, totals,
    )  # fmt: skip
    options = head_dim_v, causal, is_fp8_kvcache, enable_batch_invariant, use_legacy, kv_format
    key = key_of(arrays, options, type(tile_scheduler_metadata), type(num_splits), host_target())
    known = _decoders.get(key)
    if known is None:
        known = _checked(*arrays, *options)
        _check_metadata(tile_scheduler_metadata, num_splits)
        _decoders.put(key, known)
    decoder, q_scale, kv_scale, queries = known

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
    return decoder.run(layer, lists, out, None, True, added, totals)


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


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = LATENT,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    *,
    out: Tensor | None = None,
    use_legacy: bool = False,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, None, Tensor | None]:
    """Returns (out, None, lse): the kernels do not keep the largest logits.

    An index outside `kv` is skipped. With `return_log2_lse=False` the lse is None too.
    """
    arrays = q, kv, indices, attn_sink, topk_length, out
    key = key_of(arrays, d_v, return_log2_lse, host_target())
    decoder = _sparse_prefills.get(key)
    if decoder is None:
        tokens, _, width = tensor("q", q, "query tokens", "heads", "width").shape
        tensor("kv", kv, "slots", 1, width)
        integers("indices", indices, tokens, 1, "top k")
        options = Options(causal=False, indices_are_slots=True, v_width=d_v, target=target_for(q))
        decoder = Decoder(options, Lse.EMPTY_IS_INF, validate=False)
        _sparse_prefills.put(key, decoder)
    out, lse = decoder.run(
        layer_values(q, kv, None, None, sm_scale),
        (None, None, indices[:, 0], topk_length, None, *NO_ADDRESSES),
        *(out, None, return_log2_lse is not False, (attn_sink, *NO_ADDITIONS[1:])),
    )
    return out, None, lse.mul_(math.log2(math.e)) if return_log2_lse else lse


def install() -> None:
    """Makes `import flash_mla` find this module's decode calls, over FlashMLA's if it is there.

    FlashMLA keeps its own metadata and prefill, and gets the calls that are refused here.
    """
    is_there = _overlay.has("flash_mla", flash_mla_with_kvcache)
    for name in ("flash_mla", "flash_mla.flash_mla_interface"):
        if is_there:
            _overlay.lay_over(name, flash_mla_with_kvcache, _in_their_layout)
            _overlay.lay_over(name, flash_mla_with_kvcache_fp8, _overlay.handing_on)
        else:
            _overlay.fill(name, *(globals()[each] for each in __all__ if each != "install"))


def _in_their_layout(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """The release that added `enable_batch_invariant` also moved V4.1's scales into the rows."""
    if "enable_batch_invariant" not in inspect.signature(theirs).parameters:
        ours = functools.partial(ours, use_legacy=True)
    return _overlay.handing_on(ours, theirs)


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
    require("kv_format", kv_format, None, *_NAMED_RECORDS)
    record = _record("k_cache", k_cache, width, is_fp8, kv_format, use_legacy)
    extra_record = None
    if indices is not None and extra_k_cache is not None:
        # Only V4.1 has two records in a call, so any other name holds for both caches.
        named = None if kv_format == "V41" else kv_format
        extra_record = _record("extra_k_cache", extra_k_cache, width, is_fp8, named, use_legacy)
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
    )
    reshaping = _reshaping(q, head_dim_v, is_sparse=indices is not None)
    decoder = Decoder(options, Lse.EMPTY_IS_INF, reshaping=reshaping)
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


def _record(
    name: str, value: object, width: int, is_fp8: bool | None, named: str | None, legacy: bool
) -> str | None:
    """The name of a cache's format, or None if it has 16-bit values."""
    cache = tensor(name, value, "pages", "page size", "KV heads", "width")
    has_bytes, columns = cache.itemsize == 1, cache.shape[-1]
    if is_fp8 is not None and has_bytes != bool(is_fp8):
        wanted = "bytes" if is_fp8 else "bfloat16 or float16"
        raise TypeError(
            f"{name} has dtype {cache.dtype}; expected {wanted}, as is_fp8_kvcache is {is_fp8}"
        )
    if not has_bytes:
        require(f"kv_format with {name} of {cache.dtype}", named, None)
        tensor(name, cache, "pages", "page size", "KV heads", width)
        return None
    choices = (_NAMED_RECORDS[named],) if named else _RECORDS.get(width, ())
    records = {FORMATS[each].columns: each for each in choices} | ({} if named else {width: "fp8"})
    require(f"the bytes of a token in {name}, for q of width {width},", columns, *records)
    record = records[columns]
    return _LEGACY_RECORDS.get(record, record) if legacy else record


def _check_metadata(metadata: object, num_splits: object) -> None:
    """FlashMLA's own class is as good as ours."""
    if isinstance(metadata, Tensor):
        tensor("num_splits", num_splits)
    elif hasattr(metadata, "tile_scheduler_metadata"):
        require("num_splits", num_splits, None)
    else:
        raise TypeError(
            f"tile_scheduler_metadata is a {type(metadata).__name__}; "
            "expected what get_mla_metadata or get_mla_decoding_metadata returns"
        )


def _totals(metadata: object, num_splits: Tensor | None) -> Tensor | None:
    """Tensors that FlashMLA made are never read."""
    if num_splits is None:
        num_splits = getattr(metadata, "num_splits", None)
        metadata = getattr(metadata, "tile_scheduler_metadata", None)
    is_ours = metadata is not None and getattr(metadata, "shape", None) == _OWN_SCHEDULE
    return num_splits if is_ours else None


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
