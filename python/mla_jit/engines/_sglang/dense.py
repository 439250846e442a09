"""Dense decode, over each of the back ends that SGLang takes for it by default."""

from typing import Any

import torch
from sglang.srt.mem_cache.memory_pool import KVWriteLoc
from sglang.srt.runtime_context import get_parallel
from torch import Tensor

from .._decoder import Decoder, Query
from .._workload import Cache, Listing, Rows, Unserved
from .overlay import (
    Overlay,
    attention_modules,
    draft_tokens,
    for_batch,
    plain_cache_format,
    refuse_context_parallelism,
    refuse_fused_fp8,
    start_all,
    workload_of,
)


class _Dense(Overlay):
    listing: Listing
    list_dtype = torch.int32

    @classmethod
    def decoders_for(cls, backend: Any, runner: Any) -> dict[Any, Decoder]:
        refuse_context_parallelism(backend)
        return cls._start(runner, (1,))

    @classmethod
    def _start(cls, runner: Any, q_lens: tuple[int, ...]) -> dict[Any, Decoder]:
        # With context parallelism, the model decodes through a layer that has all ranks' heads.
        layers = [
            getattr(module, "attn_mqa_for_dcp_decode", module.attn_mqa)
            for module in attention_modules(runner)
        ]
        pool = runner.req_to_token_pool
        page_size = runner.page_size if cls.listing is Listing.PAGES else 1
        tokens = pool.req_to_token.shape[1]
        cache = Cache(plain_cache_format(runner), page_size, cls.listing, tokens, cls.list_dtype)
        sizes = {"max_batch": pool.size, "q_lens": q_lens}
        return start_all(
            (each, workload_of(runner, each, "dense", cache, **sizes)) for each in layers
        )

    def listed_rows(self, kv: Tensor) -> Rows:
        """For a layer's cache of (slots, 1, D), from the metadata of the back end underneath."""
        raise NotImplementedError

    def forward_decode(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **rest: Any,
    ) -> Any:
        given = q, k, v, layer, forward_batch, save_kv_cache
        if not self._serves(layer, rest):
            return super().forward_decode(*given, **rest)
        return self._attend(1, *given, **rest)

    def _serves(self, layer: Any, rest: dict[str, Any]) -> bool:
        """Any other argument, such as a bias, changes the attention."""
        return layer in self.decoders and rest.keys() <= {"q_rope", "k_rope"}

    def _attend(
        self,
        q_len: int,
        q: Tensor,
        k: Tensor | None,
        v: Tensor,
        layer: Any,
        batch: Any,
        save_kv_cache: bool,
        q_rope: Tensor | None = None,
        k_rope: Tensor | None = None,
    ) -> Any:
        if save_kv_cache and k is not None:
            self._store(layer, batch, k, v, k_rope)
        shape = len(q), layer.tp_q_head_num, -1
        query: Query = q.view(shape)
        if q_rope is not None and q_rope.numel():
            query = q.view(shape), q_rope.view(shape)
        rows = self.listed_rows(self.kv_layers.read(layer.layer_id).key())
        out, lse = self.decoders[layer].run(
            batch,
            layer,
            query,
            for_batch(rows, len(q) // q_len),
            layer.scaling,
            return_lse=get_parallel().dcp_enabled,
        )
        return out.flatten(1) if lse is None else (out.flatten(1), lse)

    def _store(self, layer: Any, batch: Any, k: Tensor, v: Tensor, k_rope: Tensor | None) -> None:
        self.kv_layers.layer(layer.layer_id).store(layer, KVWriteLoc.for_batch(batch), k, v)


class OverFlashAttention(_Dense):
    """Hopper's default. Its metadata suits the check of drafts and context parallelism too."""

    listing = Listing.PAGES

    @classmethod
    def decoders_for(cls, backend: Any, runner: Any) -> dict[Any, Decoder]:
        if not backend._use_mla_dcp():
            refuse_context_parallelism(backend)
        return cls._start(runner, (1,) if runner.is_draft_worker else tuple({1, draft_tokens()}))

    def listed_rows(self, kv: Tensor) -> Rows:
        metadata = self.forward_metadata
        return Rows(
            torch.unflatten(kv, 0, (-1, self.page_size)),
            block_table=metadata.page_table,
            kv_lens=metadata.cache_seqlens_int32,
        )

    def forward_extend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        layer: Any,
        forward_batch: Any,
        save_kv_cache: bool = True,
        **rest: Any,
    ) -> Any:
        given = q, k, v, layer, forward_batch, save_kv_cache
        if (
            forward_batch.forward_mode.is_target_verify()
            and forward_batch.ragged_verify_layout is None
            and self._serves(layer, rest)
        ):
            q_len = self.forward_metadata.max_seq_len_q
            if q_len in self.decoders[layer].workload.q_lens and len(q) % q_len == 0:
                return self._attend(q_len, *given, **rest)
        return super().forward_extend(*given, **rest)

    def _store(self, layer: Any, batch: Any, k: Tensor, v: Tensor, k_rope: Tensor | None) -> None:
        place = KVWriteLoc.for_layer(batch, layer)
        self.kv_layers.layer(layer.layer_id).store_mla(layer, place, k, k_rope)


class OverTriton(_Dense):
    listing = Listing.PACKED_SLOTS
    list_dtype = torch.int64

    def listed_rows(self, kv: Tensor) -> Rows:
        metadata = self.forward_metadata
        return Rows(kv[:, 0], kv_indptr=metadata.kv_indptr, kv_indices=metadata.kv_indices)


class OverAiter(OverTriton):
    list_dtype = torch.int32

    @classmethod
    def decoders_for(cls, backend: Any, runner: Any) -> dict[Any, Decoder]:
        refuse_fused_fp8(runner)
        if backend.decode_uses_page_table:
            raise Unserved("AITER is set to decode from a page table")
        return super().decoders_for(backend, runner)


class OverTorch(_Dense):
    """For the CPU. This back end has no metadata, so each step gathers a table."""

    listing = Listing.SLOTS

    def init_forward_metadata(self, forward_batch: Any) -> None:
        super().init_forward_metadata(forward_batch)
        self._table = self.req_to_token_pool.req_to_token[forward_batch.req_pool_indices]
        self._lengths = forward_batch.seq_lens.int()

    def listed_rows(self, kv: Tensor) -> Rows:
        return Rows(kv[:, 0], block_table=self._table, kv_lens=self._lengths)
