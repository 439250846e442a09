"""Stand-ins for FlashMLA and AITER, which take the real ones' arguments and attend in PyTorch."""

import importlib.machinery
import importlib.util
from types import SimpleNamespace

import torch

from mla_jit import Format
from mla_jit._tools.bench.dequantize import dequantize

FP8 = torch.float8_e4m3fn


def modules():
    members = {
        "flash_mla": {
            "get_mla_metadata": lambda *arguments: ("plan", None),
            "flash_mla_with_kvcache": flash_mla_with_kvcache,
            "flash_mla_with_kvcache_fp8": flash_mla_with_kvcache_fp8,
            "dense_fp8": SimpleNamespace(get_mla_decoding_metadata_dense_fp8=dense_fp8_metadata),
        },
        "aiter": {
            "dtypes": SimpleNamespace(fp8=FP8),
            "get_mla_metadata_info_v1": get_mla_metadata_info_v1,
            "get_mla_metadata_v1": get_mla_metadata_v1,
        },
        "aiter.mla": {"mla_decode_fwd": mla_decode_fwd},
    }
    made = {}
    for name, own in members.items():
        made[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        vars(made[name]).update(own)
    return made


def attend(q, rows, seen, sinks=None):
    """q is (batch, queries, heads, D), rows (batch, 1 or queries, tokens, D)."""
    scores = q.float() @ rows.mT * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~seen[:, :, None], -torch.inf)
    out = scores.softmax(-1) @ rows[..., :512]
    if sinks is not None:
        out = out * (scores.logsumexp(-1) - sinks).sigmoid()[..., None]
    return out


def dense(q, rows, lengths):
    ends = lengths[:, None] - torch.arange(q.shape[1] - 1, -1, -1, device=q.device)
    return attend(q, rows[:, None], torch.arange(rows.shape[1], device=q.device) < ends[..., None])


def paged(q, cache, block_table, cache_seqlens, head_dim_v, causal):
    assert (cache.shape[1:], head_dim_v, causal) == ((64, 1, 576), 512, True)
    assert block_table.dtype == cache_seqlens.dtype == torch.int32
    assert block_table.stride(1) == 1
    return dense(q, cache[block_table].flatten(1, 3), cache_seqlens)


def flash_mla_with_kvcache(
    q, k_cache, block_table, cache_seqlens, head_dim_v, tile_scheduler_metadata, num_splits,
    *, causal=False, is_fp8_kvcache=False, indices=None, attn_sink=None,
):  # fmt: skip
    assert (tile_scheduler_metadata, num_splits) == ("plan", None)
    if indices is None:
        assert q.dtype == k_cache.dtype
        return paged(q, k_cache.float(), block_table, cache_seqlens, head_dim_v, causal), None
    form = Format.named({576: "packed", 512: "v4"}[q.shape[3]])
    assert (is_fp8_kvcache, causal, q.dtype) == (True, False, torch.bfloat16)
    assert (k_cache.shape[2:], k_cache.stride(1)) == ((1, form.columns), form.columns)
    assert (indices.dtype, indices.shape[:2]) == (torch.int32, q.shape[:2])
    return attend(
        q, dequantize(k_cache, None, form).float()[indices], indices >= 0, attn_sink
    ), None


def dense_fp8_metadata(cache_seqlens, rows, kv_heads):
    return rows // kv_heads, len(cache_seqlens) + 1


def flash_mla_with_kvcache_fp8(
    q, k_cache, block_table, cache_seqlens, head_dim_v, tile_scheduler_metadata, num_splits,
    *, causal, descale_q, descale_k,
):  # fmt: skip
    assert (tile_scheduler_metadata, num_splits) == (q.shape[1] * q.shape[2], len(q) + 1)
    assert q.dtype == k_cache.dtype == FP8
    assert descale_q.shape == descale_k.shape == (1,)
    q, cache = q.float() * descale_q, k_cache.float() * descale_k
    return paged(q, cache, block_table, cache_seqlens, head_dim_v, causal), None


def get_mla_metadata_info_v1(batch, max_seqlen_qo, heads, q_dtype, kv_dtype, is_sparse, fast_mode):
    """Each buffer has a size of its own, which tells them apart later."""
    return [(size, torch.int32) for size in range(1, 7)]


def get_mla_metadata_v1(
    qo_indptr, kv_indptr, kv_last_page_lens, heads, kv_heads, is_causal, *buffers,
    kv_granularity, max_seqlen_qo, uni_seqlen_qo, fast_mode, dtype_q, dtype_kv,
):  # fmt: skip
    assert [len(buffer) for buffer in buffers] == [1, 3, 2, 4, 5, 6]
    assert set(qo_indptr.diff().tolist()) == {max_seqlen_qo} == {uni_seqlen_qo}
    assert (kv_heads, is_causal, len(kv_last_page_lens)) == (1, True, len(kv_indptr) - 1)


def mla_decode_fwd(
    q, kv_buffer, o, qo_indptr, kv_indptr, kv_indices, kv_last_page_lens, max_seqlen_q,
    *, work_meta_data, work_indptr, work_info_set, reduce_indptr, reduce_final_map,
    reduce_partial_map, q_scale=1, kv_scale=1,
):  # fmt: skip
    buffers = work_meta_data, work_indptr, work_info_set, reduce_indptr, reduce_final_map
    assert [len(buffer) for buffer in (*buffers, reduce_partial_map)] == [1, 2, 3, 4, 5, 6]
    assert (q.dtype, kv_buffer.shape[1:]) == (kv_buffer.dtype, (1, 1, 576))
    # A graph cannot read the lengths on the host, so every sequence is padded to the whole list.
    places = kv_indptr[:-1, None] + torch.arange(len(kv_indices), device=q.device)
    slots = kv_indices[places.clamp(max=len(kv_indices) - 1)]
    rows = (kv_buffer.float() * kv_scale).flatten(1)[slots]
    queries = (q.float() * q_scale).unflatten(0, (-1, max_seqlen_q))
    o.copy_(dense(queries, rows, kv_indptr.diff()).flatten(0, 1))
