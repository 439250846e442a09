"""Reads workloads from vLLM's configuration, and hands out their decoders."""

import functools
from dataclasses import replace
from typing import Any

import torch
from vllm import envs
from vllm.platforms import current_platform
from vllm.v1.attention.backend import max_decode_query_len

from .._decoder import Decoder
from .._startup import start
from .._workload import Cache, Listing, Unserved, Workload, plain_format

PAGE_SIZE = 64
_FP8 = ("fp8", "fp8_e4m3")
# What vLLM's prefill can write and read back.
PLAIN_CACHES = ["auto", "float16", "bfloat16", *_FP8]
RECORDS = {"fp8_ds_mla": "packed", "nvfp4_ds_mla": "nvfp4"}


def worker_device() -> torch.device:
    if current_platform.is_cpu():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def dense_workload(
    config: Any, *, heads: int, width: int, v_width: int, cache_dtype: str, page_size: int
) -> Workload:
    """For layers with `heads` on this rank."""
    ranks = config.parallel_config.decode_context_parallel_size
    # vLLM rounds the table's width up, to whole pages and to 128 tokens.
    tokens = config.model_config.max_model_len + max(128, page_size)
    # With context parallelism, vLLM sends drafts through prefill.
    most_queries = max_decode_query_len(config) if ranks == 1 else 1
    dtype = config.model_config.dtype
    return Workload(
        kind="dense",
        device=worker_device(),
        dtype=dtype,
        heads=heads * ranks,
        width=width,
        v_width=v_width,
        cache=Cache(_format(cache_dtype, dtype), page_size, Listing.PAGES, tokens),
        max_batch=config.scheduler_config.max_num_seqs,
        q_lens=tuple(range(1, most_queries + 1)),
        deterministic=envs.VLLM_BATCH_INVARIANT,
    )


def sparse_workload(config: Any, top_k: int, **layer: Any) -> Workload:
    """Each token is a sequence, a long prompt's too. vLLM numbers the slots of a flat view."""
    dense = dense_workload(config, page_size=1, **layer)
    return replace(
        dense,
        kind="sparse",
        cache=replace(dense.cache, listing=Listing.SLOTS, tokens=top_k),
        max_batch=config.scheduler_config.max_num_batched_tokens,
        q_lens=(1,),
    )


def sizes_of(impl: Any) -> dict[str, Any]:
    """A layer's arguments for the functions above."""
    return {
        "heads": impl.num_heads,
        "width": impl.head_size,
        "v_width": impl.kv_lora_rank,
        "cache_dtype": impl.kv_cache_dtype,
    }


def decoder_for(config: Any, workload: Workload, layer_name: str) -> Decoder:
    """A draft layer has its own, as vLLM changes the lengths between two of them in place."""
    start(workload)
    is_draft = layer_number(layer_name) >= config.model_config.get_total_num_hidden_layers()
    return _decoder(workload, layer_name if is_draft else None)


def layer_number(name: str) -> int:
    return next((int(part) for part in name.split(".") if part.isdigit()), 0)


@functools.cache
def _decoder(workload: Workload, owner: str | None) -> Decoder:
    return Decoder(workload)


def _format(cache_dtype: str, model_dtype: torch.dtype) -> str:
    if cache_dtype in RECORDS:
        if current_platform.is_fp8_fnuz():
            raise Unserved(f"{cache_dtype} may hold either kind of fp8 on this GPU")
        return RECORDS[cache_dtype]
    if cache_dtype in _FP8:
        return plain_format(current_platform.fp8_dtype())
    return plain_format(model_dtype if cache_dtype == "auto" else getattr(torch, cache_dtype))
