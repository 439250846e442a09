"""FlashInfer's one-call decode, which has no plan."""

from typing import Any

import torch
from torch import Tensor

from ..._attention.problem import MAX_WIDTH
from ..._attention.values import NO_ADDITIONS, NO_ADDRESSES, Options
from ..._runtime import checks
from ..._runtime.memo import Memo, key_of
from .._decoder import Decoder
from .._options import integers, require, tensor
from .._target import host_target, target_for

# The lse's base without `return_lse_base`. With "auto" and cum_seq_lens_q, FlashInfer's varies.
_BASES = {"auto": "base2", "trtllm-gen": "base2", "cute-dsl": "basee"}

_decoders: Memo[Decoder] = Memo()


def trtllm_batch_decode_with_kv_cache_mla(
    query: Tensor,
    kv_cache: Tensor,
    workspace_buffer: Tensor,
    qk_nope_head_dim: int,
    kv_lora_rank: int,
    qk_rope_head_dim: int,
    block_tables: Tensor,
    seq_lens: Tensor,
    max_seq_len: int,
    sparse_mla_top_k: int = 0,
    out: Tensor | None = None,
    bmm1_scale: float = 1.0,
    bmm2_scale: float = 1.0,
    sinks: Any = None,
    skip_softmax_threshold_scale_factor: float | None = None,
    enable_pdl: bool | None = None,
    backend: str = "auto",
    is_var_seq: bool = True,
    uses_shared_paged_kv_idx: bool = True,
    lse: Tensor | None = None,
    return_lse: bool = False,
    cute_dsl_impl: str = "auto",
    kv_scale_format: str = "auto",
    cum_seq_lens_q: Tensor | None = None,
    max_q_len: int | None = None,
    multi_ctas_kv_counter_buffer: Tensor | None = None,
    sparse_mla_top_k_lens: Tensor | None = None,
    enable_dcp: bool = False,
    cp_world: int = 1,
    cp_rank: int = 0,
    causal_seqlens_kv_global: Tensor | None = None,
    use_fp16_softmax: bool | None = None,
    return_lse_base: str | None = None,
    batch_invariant: bool = False,
) -> Any:
    """Returns out, or (out, lse) with the lse as (query tokens, heads).

    `bmm1_scale` multiplies the products of the stored Q and K, and `bmm2_scale` the result. The
    buffers, and whatever only chooses among FlashInfer's kernels, have no effect.
    """
    if isinstance(sinks, list | tuple) and len(sinks) == 1:
        (sinks,) = sinks
    top_k, top_k_lens = sparse_mla_top_k, sparse_mla_top_k_lens
    has_lse = bool(return_lse) or lse is not None
    arrays = query, kv_cache, block_tables, seq_lens, cum_seq_lens_q, top_k_lens, sinks, out, lse
    options = (
        kv_lora_rank, qk_rope_head_dim, top_k, max_q_len, has_lse, backend, return_lse_base,
        batch_invariant,
    )  # fmt: skip
    refused = skip_softmax_threshold_scale_factor, uses_shared_paged_kv_idx, enable_dcp
    key = key_of(arrays, options, refused, host_target())
    decoder = _decoders.get(key)
    if decoder is None:
        require("skip_softmax_threshold_scale_factor", refused[0], None)
        require("uses_shared_paged_kv_idx", uses_shared_paged_kv_idx, True)
        require("enable_dcp", enable_dcp, False)
        decoder = _checked(*arrays, *options)
        _decoders.put(key, decoder)

    factors = checks.number("bmm1_scale", bmm1_scale), checks.number("bmm2_scale", bmm2_scale)
    q = query.flatten(0, -3)
    kv = kv_cache[:, 0] if kv_cache.dim() == 4 else kv_cache
    # The factors hold the scales of fp8 values.
    scales = (1.0 if each.itemsize == 1 else None for each in (q, kv))
    lists = None, None, block_tables, seq_lens, cum_seq_lens_q
    if top_k:
        lengths = _seen_lengths(seq_lens, query.shape[1]) if top_k_lens is None else top_k_lens
        lists = None, None, block_tables.flatten(0, -2), lengths, None
    rows, rows_lse = decoder.run(
        (q, None, kv, None, *scales, *factors),
        (*lists, *NO_ADDRESSES),
        None if out is None else out.flatten(0, -3),
        None if lse is None else lse.flatten(0, -2),
        has_lse,
        (sinks, *NO_ADDITIONS[1:]),
    )
    out = rows.view(*query.shape[:-1], kv_lora_rank) if out is None else out
    return (out, rows_lse if lse is None else lse) if return_lse else out


def _checked(
    query: Tensor,
    kv_cache: Tensor,
    block_tables: Tensor,
    seq_lens: Tensor,
    cum_seq_lens_q: Tensor | None,
    top_k_lens: Tensor | None,
    sinks: Tensor | None,
    out: Tensor | None,
    lse: Tensor | None,
    latent: int,
    rope: int,
    top_k: int,
    max_q_len: int | None,
    has_lse: bool,
    backend: str,
    base: str | None,
    batch_invariant: bool,
) -> Decoder:
    width = checks.integer("kv_lora_rank", latent, 1, MAX_WIDTH)
    width += checks.integer("qk_rope_head_dim", rope, 0, MAX_WIDTH - latent)
    outer = ("batch", "queries") if cum_seq_lens_q is None else ("query tokens",)
    *tokens, heads, _ = tensor("query", query, *outer, "heads", width).shape
    pages = ("pages", 1) if tensor("kv_cache", kv_cache).dim() == 4 else ("pages",)
    tensor("kv_cache", kv_cache, *pages, "page size", width)
    if not checks.integer("sparse_mla_top_k", top_k, 0, checks.INT32_MAX):
        batch = tokens[0] if cum_seq_lens_q is None else "batch"
        integers("seq_lens", seq_lens, len(integers("block_tables", block_tables, batch, "pages")))
    else:
        integers("block_tables", block_tables, *tokens, top_k)
        if top_k_lens is None:
            require("cum_seq_lens_q without sparse_mla_top_k_lens", cum_seq_lens_q, None)
            integers("seq_lens", seq_lens, tokens[0])
    if out is not None:
        tensor("out", out, *tokens, heads, latent)
    for name, result in (("out", out), ("lse", lse)):
        if result is not None and not tensor(name, result).is_contiguous():
            raise ValueError(f"{name} has strides {result.stride()}; expected it to be contiguous")
    if has_lse:
        require("sinks with an lse", sinks, None)
        is_known = backend != "auto" or (cum_seq_lens_q is None and not batch_invariant)
        base = base or (_BASES.get(backend) if is_known else None)
        require(f"return_lse_base, with backend {backend!r},", base, "base2", "basee")

    options = Options(
        max_q_len=None if top_k or cum_seq_lens_q is None else max_q_len,
        causal=not top_k,
        indices_are_slots=top_k > 0,
        deterministic=batch_invariant,
        target=target_for(query),
        v_width=latent,
        lse_in_base2=base == "base2",
    )
    # A sequence may be longer than its list, and the kernel then takes the whole list.
    return Decoder(options, validate=not top_k)


def _seen_lengths(seq_lens: Tensor, queries: int) -> Tensor:
    """The rows that each query token could see under the causal mask."""
    if queries == 1:
        return seq_lens
    later = torch.arange(queries - 1, -1, -1, dtype=seq_lens.dtype, device=seq_lens.device)
    return (seq_lens[:, None] - later).clamp_min_(0).flatten()
