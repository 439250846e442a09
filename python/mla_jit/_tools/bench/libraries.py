"""FlashMLA and AITER, called on the benchmark's data as an engine calls them."""

import functools
import importlib
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from ..._attention.formats import LATENT, WIDTH
from .data import Workload

Calls = list[Callable[[], Tensor]]

_DEVICES = ("cuda",)


class Library(Protocol):
    name: str
    module: str
    decode: Callable[..., Any]

    def calls(self, workload: Workload) -> Calls:
        """One for each copy, or none if the library lacks the kernel. Planning is not in them."""


def installed(device: torch.device) -> list[Library]:
    found: list[Library] = []
    for kind in (FlashMla, Aiter) if device.type in _DEVICES else ():
        try:
            if importlib.util.find_spec(kind.module) is None:
                continue
            library = kind()
        except Exception as error:  # A broken build may raise anything.
            print(f"{kind.name} is left out, as importing it raised {error!r}", flush=True)
            continue
        # After a layer's install(), the name finds our own kernels.
        if not library.decode.__module__.startswith("mla_jit."):
            found.append(library)
    return found


class FlashMla:
    name = "FlashMLA"
    module = "flash_mla"
    _PAGE = 64

    def __init__(self) -> None:
        self._library = importlib.import_module(self.module)
        self.decode = self._library.flash_mla_with_kvcache

    def calls(self, workload: Workload) -> Calls:
        geometry = workload.pool.geometry
        if workload.v_width != LATENT or geometry.kv_heads > 1 or geometry.window:
            return []
        return self._sparse(workload) if workload.shape.top_k else self._dense(workload)

    def _sparse(self, workload: Workload) -> Calls:
        shape, pool = workload.shape, workload.pool
        fits = shape.heads in (64, 128) and shape.listed.lengths[0] % self._PAGE == 0
        if not fits or pool.kv_format not in ("packed", "v4") or not pool.page_size:
            return []
        metadata = self._library.get_mla_metadata(
            workload.lengths(), shape.q_len * shape.heads, 1, shape.heads, True, shape.top_k
        )
        options = {
            "is_fp8_kvcache": True,
            "indices": workload.slots().view(shape.batch, shape.q_len, -1),
        }
        if "sinks" in workload.options:
            options["attn_sink"] = workload.options["sinks"]
        return [
            _first(
                self.decode,
                *(torch.unflatten(layer.q, 0, (shape.batch, -1)), layer.kv.unsqueeze(2)),
                *(None, None, LATENT, *metadata),
                **options,
            )
            for layer in workload.layers
        ]

    def _dense(self, workload: Workload) -> Calls:
        shape, table, lengths = workload.shape, self._table(workload), workload.lengths()
        if table is None or workload.width != WIDTH or "sinks" in workload.options:
            return []
        kv_format, rows = workload.pool.kv_format, shape.q_len * shape.heads
        options: dict[str, Any] = {"causal": True}
        if kv_format in ("bf16", "fp16"):
            decode, metadata = self.decode, self._library.get_mla_metadata(lengths, rows, 1)
        elif kv_format == "fp8" and hasattr(self._library, "flash_mla_with_kvcache_fp8"):
            # Only vLLM's fork has this kernel. It takes Q in fp8, whose making is not timed.
            decode = self._library.flash_mla_with_kvcache_fp8
            metadata = self._library.dense_fp8.get_mla_decoding_metadata_dense_fp8(lengths, rows, 1)
            scale = workload.layers[0].kv_scale
            options |= {"descale_q": torch.ones(1, device=table.device), "descale_k": scale}
        else:
            return []
        return [
            _first(
                decode,
                torch.unflatten(layer.q.to(layer.kv.dtype), 0, (shape.batch, -1)),
                layer.kv.view(-1, self._PAGE, 1, WIDTH),
                *(table, lengths, LATENT, *metadata),
                **options,
            )
            for layer in workload.layers
        ]

    def _table(self, workload: Workload) -> Tensor | None:
        """FlashMLA has one size of page, as which a contiguous cache can often be seen."""
        shape, page_size = workload.shape, workload.pool.page_size
        if page_size == self._PAGE:
            table: Tensor = workload.options["block_table"]
            return table
        if page_size or not shape.is_uniform or shape.lengths[0] % self._PAGE:
            return None
        return (workload.slots()[:: self._PAGE] // self._PAGE).view(shape.batch, -1)


class Aiter:
    name = "AITER"
    module = "aiter"
    # In the order of get_mla_metadata_info_v1's results.
    _BUFFERS = (
        "work_meta_data",
        "work_indptr",
        "work_info_set",
        "reduce_indptr",
        "reduce_final_map",
        "reduce_partial_map",
    )

    def __init__(self) -> None:
        self._library = importlib.import_module(self.module)
        self.decode = importlib.import_module("aiter.mla").mla_decode_fwd

    def calls(self, workload: Workload) -> Calls:
        """Its persistent kernels, given a list of single slots whatever the pages are."""
        if not self._takes(workload):
            return []
        shape, first, out = workload.shape.listed, workload.layers[0], workload.new_out()
        dtype, heads, q_len = first.kv.dtype, shape.heads, shape.q_len
        ints = functools.partial(torch.tensor, dtype=torch.int32, device=out.device)
        qo_indptr = ints(range(0, len(out) + 1, q_len))
        kv_indptr = ints([0, *itertools.accumulate(shape.lengths)])
        last_page_lens, slots = ints([1] * shape.batch), workload.slots()

        sizes = self._library.get_mla_metadata_info_v1(
            shape.batch, q_len, heads, dtype, dtype, is_sparse=False, fast_mode=True
        )
        buffers = [out.new_empty(size, dtype=kind) for size, kind in sizes]
        metadata, work_indptr, work_info, *reduce = buffers
        self._library.get_mla_metadata_v1(
            *(qo_indptr, kv_indptr, last_page_lens, heads, 1, True),
            *(metadata, work_info, work_indptr, *reduce),
            # Its fp8 kernel for 64 heads needs work in whole tiles of 32.
            kv_granularity=32 if heads == 64 and first.kv_scale is not None else 16,
            max_seqlen_qo=q_len,
            uni_seqlen_qo=q_len,
            fast_mode=True,
            dtype_q=dtype,
            dtype_kv=dtype,
        )
        options = dict(zip(self._BUFFERS, buffers, strict=True))
        if first.kv_scale is not None:
            options |= {"q_scale": torch.ones_like(first.kv_scale), "kv_scale": first.kv_scale}

        def call(q: Tensor, kv: Tensor) -> Tensor:
            self.decode(q, kv, out, qo_indptr, kv_indptr, slots, last_page_lens, q_len, **options)
            return out

        return [
            functools.partial(call, layer.q.to(dtype), layer.kv.view(-1, 1, 1, WIDTH))
            for layer in workload.layers
        ]

    def _takes(self, workload: Workload) -> bool:
        shape, geometry = workload.shape.listed, workload.pool.geometry
        return (
            workload.layers[0].kv.dtype in (torch.bfloat16, self._library.dtypes.fp8)
            and (workload.width, workload.v_width) == (WIDTH, LATENT)
            and (geometry.kv_heads, geometry.window, geometry.sinks) == (1, None, False)
            and shape.heads in (16, 32, 64, 128)
            and shape.q_len <= 4
        )


def _first(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Tensor]:
    return lambda: function(*arguments, **options)[0]
