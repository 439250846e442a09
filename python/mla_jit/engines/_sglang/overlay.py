"""What the classes that are laid over SGLang's back ends share."""

from collections.abc import Iterable
from typing import Any

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.radix_attention import AttentionType
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec
from torch import Tensor

from .._decoder import Decoder
from .._startup import start
from .._workload import Cache, Rows, Unserved, Workload, plain_format


class Overlay(AttentionBackend):
    def adopt(self, decoders: dict[Any, Decoder]) -> None:
        """Stands in for `__init__`. The keys are SGLang's `RadixAttention` layers."""
        self.decoders = decoders


def attention_modules(runner: Any) -> list[Any]:
    """The model's MLA modules. Each has the layer for its latent attention in `attn_mqa`."""
    modules = [each for each in runner.model.modules() if hasattr(each, "attn_mqa")]
    if not modules:
        raise Unserved("the model has no MLA layers")
    if (get_spec().speculative_eagle_topk or 1) > 1:
        raise Unserved("drafts form a tree, as --speculative-eagle-topk is over 1")
    if get_exec().graph.enable_torch_compile:
        raise Unserved("--enable-torch-compile would trace our launches")
    for module in modules:
        layer = module.attn_mqa
        features = {
            "a sliding window": layer.sliding_window_size > -1,
            "a logit cap": layer.logit_cap,
            "attention that is not causal": layer.attn_type is not AttentionType.DECODER,
            "a scale for its cache": layer.k_scale_float not in (None, 1.0),
            "sinks": getattr(module, "learnable_sink_param", None) is not None,
        }
        for feature, is_present in features.items():
            if is_present:
                raise Unserved(f"layer {layer.layer_id} has {feature}")
    return modules


def refuse_context_parallelism(backend: Any) -> None:
    if get_parallel().dcp_enabled:
        raise Unserved(f"{type(backend).__name__} runs context parallelism in its own kernels")


def plain_cache_format(runner: Any) -> str:
    kv_format = plain_format(runner.kv_cache_dtype)
    if runner.kv_cache_dtype_str == "mxfp8":
        raise Unserved("the cache is of mxfp8")
    return kv_format


def refuse_fused_fp8(runner: Any) -> None:
    if torch.version.hip and runner.kv_cache_dtype.itemsize == 1:
        raise Unserved("with this back end and an fp8 cache, the model quantises Q itself")


def draft_tokens() -> int:
    return get_spec().speculative_num_draft_tokens or 1


def is_decoding(batch: Any) -> bool:
    """Whether each sequence has one query token, or a few drafts."""
    mode = batch.forward_mode
    return bool(mode.is_decode() or mode.is_target_verify() or mode.is_draft_extend_v2())


def workload_of(runner: Any, layer: Any, kind: str, cache: Cache, **rest: Any) -> Workload:
    return Workload(
        kind=kind,
        device=runner.req_to_token_pool.req_to_token.device,
        dtype=runner.dtype,
        heads=layer.tp_q_head_num,
        width=layer.head_dim,
        v_width=layer.v_head_dim,
        cache=cache,
        deterministic=get_exec().deterministic.enable_deterministic_inference,
        **rest,
    )


def start_all(workloads: Iterable[tuple[Any, Workload]]) -> dict[Any, Decoder]:
    """Layers of one workload share a decoder, and so a plan."""
    of_layer = dict(workloads)
    for workload in of_layer.values():
        start(workload)
    decoders = {workload: Decoder(workload) for workload in set(of_layer.values())}
    return {layer: decoders[workload] for layer, workload in of_layer.items()}


def for_batch(rows: Rows, batch: int) -> Rows:
    """Data-parallel attention pads Q and the metadata at different times. Padding sees nothing."""
    if (ends := rows.kv_indptr) is not None:
        if (missing := batch + 1 - len(ends)) > 0:
            ends = torch.cat([ends, ends[-1:].expand(missing)])
        return rows._replace(kv_indptr=ends[: batch + 1])
    assert rows.block_table is not None and rows.kv_lens is not None
    return Rows(
        rows.kv, block_table=_first(rows.block_table, batch), kv_lens=_first(rows.kv_lens, batch)
    )


def _first(array: Tensor, count: int) -> Tensor:
    if len(array) < count:
        return torch.cat([array, array.new_zeros(count - len(array), *array.shape[1:])])
    return array if len(array) == count else array[:count]
