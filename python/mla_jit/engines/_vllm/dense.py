"""Dense decode. Prefill and the cache's writer are inherited."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from vllm.model_executor.layers.attention.mla_attention import (
    MLACommonBackend,
    MLACommonImpl,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, MultipleOf

from .._decoder import Decoder, Query
from .._workload import Rows
from .workloads import PAGE_SIZE, PLAIN_CACHES, decoder_for, dense_workload, sizes_of


class DenseBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.UNIFORM

    def __init__(
        self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        for name in layer_names:
            impl = vllm_config.compilation_config.static_forward_context[name].impl
            workload = dense_workload(vllm_config, page_size=self.page_size, **sizes_of(impl))
            impl.decoder = decoder_for(vllm_config, workload, name)
        # Only the whole lengths advance from draft to draft, and not a rank's share.
        self.supports_draft_decode_metadata_update = self.dcp_world_size == 1

    def update_draft_decode_metadata(self, metadata: Any) -> None:
        """Each draft layer plans for itself, from the lengths as they are then."""


class DenseImpl(MLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_pcp = False
    # The builder gives it, once the cache's page size is settled.
    decoder: Decoder

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        # Q stays as it is with an fp8 cache, which saves a launch and most of the error.
        self.supports_quant_query_input = False

    def forward_mqa(
        self, q: Query, kv_cache: Tensor, attn_metadata: Any, layer: Any
    ) -> tuple[Tensor, Tensor | None]:
        batch = attn_metadata.decode
        return self.decoder.run(
            attn_metadata,
            self,
            q,
            Rows(kv_cache, block_table=batch.block_table, kv_lens=batch.seq_lens),
            self.scale,
            kv_scale=layer._k_scale,
            return_lse=self.need_to_return_lse_for_decode,
        )


class DenseBackend(MLACommonBackend):
    supported_kv_cache_dtypes: ClassVar[list[str]] = PLAIN_CACHES

    @staticmethod
    def get_name() -> str:
        return "MLA_JIT"

    @staticmethod
    def get_builder_cls() -> type:
        return DenseBuilder

    @staticmethod
    def get_impl_cls() -> type:
        return DenseImpl

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[object]:
        return [MultipleOf(16)]

    @classmethod
    def get_preferred_block_size(cls, default_block_size: int) -> int:
        return PAGE_SIZE

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        """Query tokens are shared evenly among the sequences, whatever the device's counts say."""
        return False
