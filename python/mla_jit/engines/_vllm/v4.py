"""DeepSeek V4's decode. Its layers choose no back end, so we replace one method of each."""

from typing import Any

from torch import Tensor
from vllm import envs
from vllm.models.deepseek_v4.common.ops import compute_global_topk_indices_and_lens
from vllm.v1.attention.backend import max_decode_query_len

from .._workload import Cache, Listing, Rows, Unserved, Workload
from .workloads import decoder_for, worker_device

# Layers of this ratio have an indexer. The others list all their compressed tokens.
_INDEXED_RATIO = 4


def take_over(config: Any, layers: dict[str, Any]) -> None:
    """Takes all the layers, which have their caches by now, or none."""
    decodes = [_Decode(config, name, layer) for name, layer in layers.items()]
    for layer, decode in zip(layers.values(), decodes, strict=True):
        layer._forward_decode, layer.decoder = decode, decode.decoder


class _Decode:
    def __init__(self, config: Any, name: str, layer: Any) -> None:
        # ROCm's layers fuse the inverse RoPE into their kernels. FlashInfer's have other caches.
        if layer.backend_cls.get_name() != "FLASHMLA_SPARSE_DSV4":
            raise Unserved(f"DeepSeek V4's layers are {type(layer).__name__}, and not FlashMLA's")
        self._layer = layer
        self.decoder = decoder_for(config, _workload(config, layer), name)

    def __call__(
        self,
        q: Tensor,
        kv_cache: Tensor | None,
        swa_metadata: Any,
        attn_metadata: Any,
        swa_only: bool,
        output: Tensor,
    ) -> None:
        layer, extra = self._layer, None
        window = Rows(
            layer.swa_cache_layer.kv_cache,
            block_table=swa_metadata.decode_swa_indices[:, 0],
            kv_lens=swa_metadata.decode_swa_lens,
        )
        if kv_cache is not None:
            slots, counts = self._compressed(len(q), kv_cache, swa_metadata, attn_metadata)
            extra = Rows(kv_cache, block_table=slots, kv_lens=counts)
        # vLLM pads the heads for its prefill, and reads none of the padding's results.
        own = slice(layer.n_local_heads)
        self.decoder.run(
            swa_metadata,
            self,
            q[:, own],
            window,
            layer.scale,
            sinks=layer.attn_sink[own],
            extra=extra,
            out=output[:, own],
        )

    def _compressed(
        self, tokens: int, cache: Tensor, window: Any, own: Any
    ) -> tuple[Tensor, Tensor]:
        if self._layer.compress_ratio != _INDEXED_RATIO:
            return own.c128a_global_decode_topk_indices[:, 0], own.c128a_decode_topk_lens
        slots, counts = compute_global_topk_indices_and_lens(
            self._layer.topk_indices_buffer[:tokens],
            window.token_to_req_indices,
            own.block_table[: window.num_decodes],
            cache.shape[1],
            window.is_valid_token[:tokens],
        )
        return slots, counts


def _workload(config: Any, layer: Any) -> Workload:
    drafts, extra = max_decode_query_len(config), None
    if layer.compress_ratio > 1:
        # vLLM rounds its list of all the compressed tokens up to 128.
        tokens = config.model_config.max_model_len // layer.compress_ratio + 128
        if layer.compress_ratio == _INDEXED_RATIO:
            tokens = layer.topk_indices_buffer.shape[1]
        extra = Cache("v4", layer.kv_cache.shape[1], Listing.SLOTS, tokens)
    # A block of drafts that see each other has a longer list.
    window = layer.window_size * (2 if drafts > 1 else 1)
    return Workload(
        kind=f"DeepSeek V4 {f'1:{layer.compress_ratio}' if extra else 'window'}",
        device=worker_device(),
        dtype=config.model_config.dtype,
        heads=layer.n_local_heads,
        width=layer.head_dim,
        v_width=layer.head_dim,
        cache=Cache("v4", layer.swa_cache_layer.kv_cache.shape[1], Listing.SLOTS, window),
        extra=extra,
        has_sinks=True,
        max_batch=config.scheduler_config.max_num_seqs * drafts,
        deterministic=envs.VLLM_BATCH_INVARIANT,
    )
