"""DeepSeek V4's decode, in place of the call that SGLang's back end makes to FlashMLA."""

from collections.abc import Callable
from typing import Any

from sglang.kernels.ops.attention.dsv4.kv_layout import KVLayout
from sglang.srt.runtime_context import get_platform
from torch import Tensor

from .._decoder import Decoder
from .._workload import Cache, Listing, Rows, Unserved, Workload
from .overlay import (
    Overlay,
    attention_modules,
    draft_tokens,
    is_decoding,
    refuse_context_parallelism,
    start_all,
    workload_of,
)

_WINDOW = 128
# Layers of this ratio have an indexer. The others list all their compressed tokens.
_INDEXED_RATIO = 4


class OverV4(Overlay):
    _flash_mla_with_kvcache: Callable[..., Any]

    @staticmethod
    def decoders_for(backend: Any, runner: Any) -> dict[Any, Decoder]:
        refuse_context_parallelism(backend)
        if backend.is_dsv41 or backend.token_to_kv_pool.get_swa_key_layout() is not KVLayout.V4:
            raise Unserved("DeepSeek V4.1 and its caches are not supported")
        if get_platform().is_sm120:
            raise Unserved("on this GPU, DeepSeek V4 does not decode through FlashMLA")
        modules = attention_modules(runner)
        return start_all((each.attn_mqa, _workload(backend, runner, each)) for each in modules)

    def adopt(self, decoders: dict[Any, Decoder]) -> None:
        super().adopt(decoders)
        self._prefill, self._flash_mla_with_kvcache = self._flash_mla_with_kvcache, self._attend

    def _forward_attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        layer: Any,
        forward_batch: Any,
        *more: Any,
        **rest: Any,
    ) -> Any:
        self._serving = forward_batch, layer
        return super()._forward_attention(q, k, v, layer, forward_batch, *more, **rest)

    def _attend(self, **given: Any) -> Any:
        batch, layer = self._serving
        if not is_decoding(batch):
            return self._prefill(**given)

        def rows(cache: str, slots: str, counts: str) -> Rows:
            return Rows(given[cache], block_table=given[slots][:, 0], kv_lens=given[counts])

        extra = None
        if given["extra_k_cache"] is not None:
            extra = rows("extra_k_cache", "extra_indices_in_kvcache", "extra_topk_length")
        # The model pads the heads for FlashMLA, and reads none of the padding's results.
        own = slice(layer.tp_q_head_num)
        out, _ = self.decoders[layer].run(
            batch,
            layer,
            given["q"][:, 0, own],
            rows("k_cache", "indices", "topk_length"),
            given["softmax_scale"],
            sinks=given["attn_sink"][own],
            extra=extra,
        )
        return out[:, None], None


def _workload(backend: Any, runner: Any, module: Any) -> Workload:
    layer, ratio, pool = module.attn_mqa, module.compress_ratio, backend.token_to_kv_pool
    requests, extra = runner.req_to_token_pool, None
    if ratio:
        # SGLang rounds its list of all the compressed tokens up.
        tokens = requests.req_to_token.shape[1] // ratio + _WINDOW
        if ratio == _INDEXED_RATIO:
            tokens = runner.model_config.hf_text_config.index_topk
        extra = Cache("v4", pool.get_extra_key_page_size(layer.layer_id), Listing.SLOTS, tokens)
    # A block of drafts that see each other has a longer list.
    window = _WINDOW * (2 if draft_tokens() > 1 else 1)
    return workload_of(
        runner,
        layer,
        f"DeepSeek V4 {f'1:{ratio}' if ratio else 'window'}",
        Cache("v4", pool.get_swa_key_page_size(), Listing.SLOTS, window),
        extra=extra,
        has_sinks=True,
        max_batch=requests.size * draft_tokens(),
    )
