"""FlashInfer's two ways to list a batch's pages."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._options import integers

LISTS = ("qo_indptr", "kv_indptr", "kv_indices", "kv_len_arr")


@dataclass(frozen=True)
class MLAPlanMetadata:
    """Lists of pages, a table of them, or both."""

    qo_indptr: Tensor | None = None
    kv_indptr: Tensor | None = None
    kv_indices: Tensor | None = None
    kv_len_arr: Tensor | None = None
    cum_seq_lens_q: Tensor | None = None
    block_tables: Tensor | None = None
    seq_lens: Tensor | None = None
    max_q_len: int | None = None

    @classmethod
    def csr(
        cls, qo_indptr: Tensor, kv_indptr: Tensor, kv_indices: Tensor, kv_len_arr: Tensor
    ) -> "MLAPlanMetadata":
        return cls(qo_indptr, kv_indptr, kv_indices, kv_len_arr)

    @classmethod
    def dense(
        cls,
        cum_seq_lens_q: Tensor,
        block_tables: Tensor,
        seq_lens: Tensor,
        max_q_len: int | None = None,
    ) -> "MLAPlanMetadata":
        return cls(None, None, None, None, cum_seq_lens_q, block_tables, seq_lens, max_q_len)

    @classmethod
    def dual(cls, *lists: Any, **named: Any) -> "MLAPlanMetadata":
        return cls(*lists, **named)


def as_lists(metadata: MLAPlanMetadata) -> list[Tensor]:
    """The arrays that LISTS names, from FlashInfer's own class too."""
    if not hasattr(metadata, "block_tables"):
        raise TypeError(f"metadata is a {type(metadata).__name__}; expected an MLAPlanMetadata")
    if metadata.kv_indptr is None and metadata.block_tables is not None:
        qo_indptr = integers("cum_seq_lens_q", metadata.cum_seq_lens_q, "batch + 1")
        batch = len(qo_indptr) - 1
        table = integers("block_tables", metadata.block_tables, batch, "max pages")
        bounds = torch.arange(batch + 1, dtype=torch.int32) * table.shape[1]
        return [qo_indptr, bounds, table.flatten(), integers("seq_lens", metadata.seq_lens, batch)]
    qo_indptr, kv_indptr, kv_indices, kv_lens = (
        integers(name, getattr(metadata, name), "entries") for name in LISTS
    )
    # The batch is qo_indptr's, and the others may be buffers for a larger one.
    bounds = integers("kv_indptr", kv_indptr[: len(qo_indptr)], len(qo_indptr))
    batch = max(0, len(qo_indptr) - 1)
    return [qo_indptr, bounds, kv_indices, integers("kv_len_arr", kv_lens[:batch], batch)]
