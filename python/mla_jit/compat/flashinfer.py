"""FlashInfer's wrapper for paged MLA attention."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import decode
from .._attention.problem import MAX_Q_LEN, MAX_WIDTH
from .._attention.records import PLAIN_TYPES
from .._runtime import checks
from . import _overlay
from ._options import integers, require, tensor
from ._target import target_for

__all__ = ["BatchMLAPagedAttentionWrapper", "install"]

_INDICES = ("qo_indptr", "kv_indptr", "kv_indices", "kv_len_arr")
_Q_TYPES = (torch.bfloat16, torch.float16)
_KV_TYPES = tuple(getattr(torch, name) for name in PLAIN_TYPES)


class _Planned(NamedTuple):
    indices: list[Tensor]
    max_q_len: int
    heads: int
    latent: int
    rope: int
    page_size: int
    causal: bool
    sm_scale: float
    q_dtype: torch.dtype
    kv_dtype: torch.dtype
    has_sinks: bool


class BatchMLAPagedAttentionWrapper:
    """The workspace only names the device, as scratch comes from PyTorch's allocator.

    With `use_cuda_graph`, `plan` copies its index arrays into the four that are given here.
    """

    def __init__(
        self,
        float_workspace_buffer: Tensor,
        use_cuda_graph: bool = False,
        qo_indptr: Tensor | None = None,
        kv_indptr: Tensor | None = None,
        kv_indices: Tensor | None = None,
        kv_len_arr: Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        # These compute the same thing from the same arguments; "cutlass" does not.
        require("backend", backend, "auto", "fa2", "fa3")
        self.device = tensor("float_workspace_buffer", float_workspace_buffer).device
        given = qo_indptr, kv_indptr, kv_indices, kv_len_arr
        self._buffers = _index_arrays(*given) if use_cuda_graph else None
        self._planned: _Planned | None = None

    def plan(
        self,
        qo_indptr: Tensor,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_len_arr: Tensor,
        num_heads: int,
        head_dim_ckv: int,
        head_dim_kpe: int,
        page_size: int,
        causal: bool,
        sm_scale: float,
        q_data_type: torch.dtype,
        kv_data_type: torch.dtype,
        use_profiler: bool = False,
        *,
        use_sinks: bool = False,
    ) -> None:
        """Reads `qo_indptr` on the host, so, like FlashInfer's, it cannot be captured."""
        latent = checks.integer("head_dim_ckv", head_dim_ckv, 1, MAX_WIDTH)
        rope = checks.integer("head_dim_kpe", head_dim_kpe, 0, MAX_WIDTH - latent)
        require("q_data_type", q_data_type, *_Q_TYPES)
        require("kv_data_type", kv_data_type, *_KV_TYPES)
        require("use_profiler", use_profiler, False)
        indices = _index_arrays(qo_indptr, kv_indptr, kv_indices, kv_len_arr)
        q_len = max([1, *qo_indptr.cpu().diff().tolist()])
        if q_len > MAX_Q_LEN:
            raise NotImplementedError(
                f"qo_indptr gives a sequence {q_len} query tokens; "
                f"mla-jit only decodes, and supports at most {MAX_Q_LEN}"
            )
        if self._buffers is None:
            # FlashInfer reads all but kv_indices now, so callers reuse those for their next plan.
            indices = [
                array.to(self.device, copy=name != "kv_indices")
                for name, array in zip(_INDICES, indices, strict=True)
            ]
        else:
            q_len = self._graph_q_len(q_len)
            indices = _copy_into(self._buffers, indices)
        self._planned = _Planned(
            *(indices, q_len, num_heads, latent, rope, page_size, causal, sm_scale),
            *(q_data_type, kv_data_type, bool(use_sinks)),
        )

    def run(
        self,
        q_nope: Tensor,
        q_pe: Tensor,
        ckv_cache: Tensor,
        kpe_cache: Tensor,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        profiler_buffer: Tensor | None = None,
        kv_len: Tensor | None = None,
        page_table: Tensor | None = None,
        return_lse_base_on_e: bool = False,
        o_scale: float | None = None,
        *,
        ckv_scale: float | None = None,
        ckv_scale_arr: Tensor | None = None,
        kpe_scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> Any:
        """Returns out, or (out, lse) with the lse in base 2 unless `return_lse_base_on_e`."""
        require("profiler_buffer", profiler_buffer, None)
        require("kv_len", kv_len, None)
        require("page_table", page_table, None)
        require("o_scale", o_scale, None)
        require("ckv_scale_arr", ckv_scale_arr, None)
        if ckv_scale is not None:
            checks.number("ckv_scale", ckv_scale)
        require("kpe_scale, which must equal ckv_scale,", kpe_scale, ckv_scale)
        planned = self._planned
        if planned is None:
            raise RuntimeError("run() was called before plan()")
        if (sinks is not None) != planned.has_sinks:
            expected = "a tensor" if planned.has_sinks else "None"
            raise ValueError(
                f"expected sinks to be {expected}, as use_sinks is {planned.has_sinks}"
            )
        if sinks is not None:
            # FlashInfer does not say whether its lse counts the sinks.
            require("return_lse with sinks", bool(return_lse), False)
            require("lse with sinks", lse, None)
        rows, slots = ("query tokens", planned.heads), ("pages", planned.page_size)
        tensor("q_nope", q_nope, *rows, planned.latent, dtype=planned.q_dtype)
        tensor("ckv_cache", ckv_cache, *slots, planned.latent, dtype=planned.kv_dtype)
        tensor("q_pe", q_pe, *rows, planned.rope)

        qo_indptr, kv_indptr, kv_indices, kv_lens = planned.indices
        results = decode(
            (q_nope, q_pe),
            (ckv_cache, kpe_cache),
            kv_indptr=kv_indptr,
            kv_indices=kv_indices,
            kv_lens=kv_lens,
            qo_indptr=qo_indptr,
            max_q_len=planned.max_q_len,
            kv_scale=ckv_scale,
            sm_scale=planned.sm_scale,
            causal=planned.causal,
            v_width=planned.latent,
            sinks=sinks,
            out=out,
            lse=lse,
            return_lse=return_lse,
            target=target_for(q_nope),
        )
        lse = results[1] if return_lse else lse
        if lse is not None and not return_lse_base_on_e:
            lse.mul_(math.log2(math.e))
        return results

    def _graph_q_len(self, q_len: int) -> int:
        """A graph holds kernels for the first plan's number of query tokens."""
        first = self._planned.max_q_len if self._planned else q_len
        if q_len > first:
            raise ValueError(
                f"qo_indptr gives a sequence {q_len} query tokens; "
                f"with use_cuda_graph, expected at most the first plan's {first}"
            )
        return first


def install() -> None:
    """Makes `import flashinfer` find this wrapper, over FlashInfer's if it is there."""
    for name in ("flashinfer", "flashinfer.mla"):
        _overlay.lay_over(name, BatchMLAPagedAttentionWrapper)


def _index_arrays(*arrays: Tensor | None) -> list[Tensor]:
    return [integers(name, array, "entries") for name, array in zip(_INDICES, arrays, strict=True)]


def _copy_into(buffers: list[Tensor], arrays: list[Tensor]) -> list[Tensor]:
    for name, buffer, array in zip(_INDICES, buffers, arrays, strict=True):
        is_list = name == "kv_indices"
        if len(array) > len(buffer) or (len(array) < len(buffer) and not is_list):
            raise ValueError(
                f"{name} has {len(array)} entries; "
                f"expected {'at most ' * is_list}{len(buffer)}, as the graph's buffer has"
            )
    for buffer, array in zip(buffers, arrays, strict=True):
        buffer[: len(array)].copy_(array)
    return buffers
