"""Top-k sparse decode. vLLM's indexer picks the tokens, and its own kernel finds their slots."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SparseMLACommonImpl,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.v1.attention.backend import AttentionBackend, AttentionCGSupport, MultipleOf
from vllm.v1.attention.backends.mla.sparse_utils import align_blocks_to_rows, flat_kv_row_view

from .._decoder import Decoder, Query
from .._workload import Rows
from .workloads import PAGE_SIZE, PLAIN_CACHES, RECORDS, decoder_for, sizes_of, sparse_workload


class SparseBuilder(SparseMLACommonMetadataBuilder):
    metadata_cls = SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)
        for name in layer_names:
            impl = vllm_config.compilation_config.static_forward_context[name].impl
            top_k = impl.topk_indices_buffer.shape[1]
            workload = sparse_workload(vllm_config, top_k, **sizes_of(impl))
            impl.decoder = decoder_for(vllm_config, workload, name)


class SparseImpl(SparseMLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_pcp = False
    # A second stream finds the slots only where several layers share them.
    group_conversion_decode_only = True
    # The builder gives it.
    decoder: Decoder

    def forward_mqa(self, q: Query, kv_cache: Tensor, attn_metadata: Any, layer: Any) -> Any:
        # A plain top-k picks as many tokens in every layer. A rank's share of them varies, and so
        # may the count of an indexer that picks pools of tokens.
        is_plain = self.topk_indices_buffer.shape[1] == attn_metadata.topk_tokens
        self._step = attn_metadata if is_plain and self.dcp_world_size == 1 else object()
        return super().forward_mqa(q, kv_cache, attn_metadata, layer)

    def _forward_mqa_kernel(
        self,
        q: Query,
        kv_cache: Tensor,
        topk_indices: Tensor,
        valid_counts: Tensor,
        *,
        layer: Any,
        block_size: int,
        is_decode: bool,
    ) -> tuple[Tensor, Tensor | None]:
        slots, _ = flat_kv_row_view(kv_cache, block_size)
        return self.decoder.run(
            self._step,
            self,
            q,
            Rows(slots, block_table=topk_indices, kv_lens=valid_counts),
            self.scale,
            kv_scale=layer._k_scale,
            return_lse=self.need_to_return_lse_for_decode,
        )


class SparseBackend(AttentionBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = [*PLAIN_CACHES, *RECORDS]

    @staticmethod
    def get_name() -> str:
        return "MLA_JIT_SPARSE"

    @staticmethod
    def get_builder_cls() -> type:
        return SparseBuilder

    @staticmethod
    def get_impl_cls() -> type:
        return SparseImpl

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[object]:
        return [MultipleOf(PAGE_SIZE)]

    @classmethod
    def customize_spec(cls, spec: Any) -> Any:
        return align_blocks_to_rows(spec)

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @classmethod
    def is_sparse(cls) -> bool:
        return True

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True
