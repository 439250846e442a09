"""Top-k sparse decode.

Of the kernels that SGLang's sparse back end can call, FlashAttention's is handed Q in two parts and
unpadded, and the cache as it lies. So decode is set to that one, and we answer in its place.
"""

from typing import Any

from sglang.srt.layers.attention.dsa_backend import uses_raw_fp8_dsa_kv_layout
from torch import Tensor

from .._decoder import Decoder
from .._workload import Cache, Listing, Rows, Unserved
from .overlay import (
    Overlay,
    attention_modules,
    draft_tokens,
    for_batch,
    is_decoding,
    plain_cache_format,
    refuse_context_parallelism,
    refuse_fused_fp8,
    start_all,
    workload_of,
)


class OverSparse(Overlay):
    @staticmethod
    def decoders_for(backend: Any, runner: Any) -> dict[Any, Decoder]:
        refuse_context_parallelism(backend)
        refuse_fused_fp8(runner)
        if backend.dsa_index_kpool > 1:
            raise Unserved("the indexer picks pools of tokens")
        if uses_raw_fp8_dsa_kv_layout(backend.dsa_decode_impl):
            raise Unserved(f"the model leaves RoPE to {backend.dsa_decode_impl}")
        kv_format = plain_cache_format(runner)
        if backend.dsa_kv_cache_store_fp8:
            kv_format = "packed" if backend.qk_rope_head_dim else "packed_no_rope"
        cache = Cache(kv_format, 1, Listing.SLOTS, backend.dsa_index_topk)
        # Each token is a sequence.
        batch = runner.req_to_token_pool.size * draft_tokens()
        layers = [module.attn_mqa for module in attention_modules(runner)]
        return start_all(
            (each, workload_of(runner, each, "sparse", cache, max_batch=batch)) for each in layers
        )

    def adopt(self, decoders: dict[Any, Decoder]) -> None:
        super().adopt(decoders)
        self.dsa_decode_impl = "fa3"

    def forward_decode(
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
        return super().forward_decode(q, k, v, layer, forward_batch, *more, **rest)

    def forward_extend(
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
        return super().forward_extend(q, k, v, layer, forward_batch, *more, **rest)

    def _forward_fa3(self, **given: Any) -> Any:
        batch, layer = self._serving
        if not is_decoding(batch):
            return super()._forward_fa3(**given)
        q = given["q_nope"], given["q_rope"]
        rows = Rows(
            given["kv_cache"][:, 0], block_table=given["page_table"], kv_lens=given["cache_seqlens"]
        )
        decoder = self.decoders[layer]
        return decoder.run(batch, layer, q, for_batch(rows, len(q[0])), given["sm_scale"])[0]
