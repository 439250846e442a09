"""FlashInfer's wrapper for paged MLA attention."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._attention.arithmetic import ceil_power_of_two
from ..._attention.formats import PACKED_BLOCK, Format, Scales, Segment
from ..._attention.problem import MAX_BATCH, MAX_Q_LEN, MAX_WIDTH
from ..._attention.records import PLAIN_TYPES
from ..._attention.values import NO_ADDITIONS, NO_ADDRESSES, Options, layer_values, pair_of
from ..._runtime import checks
from ..._runtime.memo import Memo, key_of
from .._decoder import Decoder, running_total
from .._options import integers, require, tensor
from .._target import host_target, target_for
from ._metadata import LISTS, MLAPlanMetadata, as_lists

_Q_TYPES = (torch.bfloat16, torch.float16)
_KV_TYPES = tuple(getattr(torch, name) for name in PLAIN_TYPES)
# Each number of query tokens is a kernel. Past any draft's, powers of two serve for all.
_MOST_EXACT_Q_LEN = 16

_decoders: Memo[Decoder] = Memo()


class _Geometry(NamedTuple):
    max_q_len: int
    heads: int
    latent: int
    rope: int
    page_size: int
    causal: bool
    q_dtype: torch.dtype
    kv_dtype: torch.dtype
    has_sinks: bool


class _Planned(NamedTuple):
    geometry: _Geometry
    sm_scale: float
    # The values that INDICES names, and the running total of the lengths.
    indices: tuple[Tensor | None, ...]
    totals: Tensor
    # The query tokens, if each from the first on has a sequence.
    tokens: int | None
    # Whether each sequence has max_q_len of them, so that the kernel needs no qo_indptr.
    is_even: bool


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
        self._buffers: list[Tensor] | None = None
        if use_cuda_graph:
            given = zip(LISTS, (qo_indptr, kv_indptr, kv_indices, kv_len_arr), strict=True)
            self._buffers = [integers(name, array, "entries") for name, array in given]
            self._buffers.append(torch.empty_like(self._buffers[0], dtype=torch.int32))
        self._planned: _Planned | None = None

    def plan(
        self,
        qo_indptr: Tensor | None = None,
        kv_indptr: Tensor | None = None,
        kv_indices: Tensor | None = None,
        kv_len_arr: Tensor | None = None,
        num_heads: int | None = None,
        head_dim_ckv: int | None = None,
        head_dim_kpe: int | None = None,
        page_size: int | None = None,
        causal: bool | None = None,
        sm_scale: float | None = None,
        q_data_type: Any = None,
        kv_data_type: Any = None,
        use_profiler: bool = False,
        *,
        metadata: MLAPlanMetadata | None = None,
        cum_seq_lens_q: Tensor | None = None,
        block_tables: Tensor | None = None,
        seq_lens: Tensor | None = None,
        max_q_len: int | None = None,
        query_layout: str | None = None,
        kv_cache_layout: str | None = None,
        lse_mode: str = "none",
        output_dtype: torch.dtype | None = None,
        output_scale: str = "none",
        scale_mode: str = "default",
        skip_softmax: bool = False,
        enable_pdl: bool | None = None,
        use_sinks: bool = False,
    ) -> None:
        """Reads `qo_indptr` on the host, so, like FlashInfer's, it cannot be captured.

        The layouts and `lse_mode` only announce what `run` is given, and are not needed.
        """
        latent = checks.integer("head_dim_ckv", head_dim_ckv, 1, MAX_WIDTH)
        rope = checks.integer("head_dim_kpe", head_dim_kpe, 0, MAX_WIDTH - latent)
        heads = checks.integer("num_heads", num_heads, 1, checks.INT32_MAX)
        page = checks.integer("page_size", page_size, 1, checks.INT32_MAX)
        is_causal, scale = checks.flag("causal", causal), checks.number("sm_scale", sm_scale)
        require("q_data_type", q_data_type, *_Q_TYPES)
        require("kv_data_type", kv_data_type, *_KV_TYPES)
        require("use_profiler", use_profiler, False)
        require("output_dtype", output_dtype, None, q_data_type)
        require("output_scale", output_scale, "none")
        require("scale_mode", scale_mode, "default", "kv-per-tensor")
        require("skip_softmax", skip_softmax, False)
        flat = qo_indptr, kv_indptr, kv_indices, kv_len_arr, cum_seq_lens_q, block_tables, seq_lens
        if metadata is not None and any(array is not None for array in flat):
            raise ValueError("metadata and index arrays are both given; expected one or the other")
        lists = as_lists(MLAPlanMetadata(*flat) if metadata is None else metadata)
        checks.integer("the number of sequences in qo_indptr", len(lists[0]) - 1, 0, MAX_BATCH)

        bounds = lists[0].cpu()
        counts = set(bounds.diff().tolist())
        q_len = max([1, *counts])
        if q_len > MAX_Q_LEN:
            raise NotImplementedError(
                f"qo_indptr gives a sequence {q_len} query tokens; "
                f"mla-jit only decodes, and supports at most {MAX_Q_LEN}"
            )
        if q_len > _MOST_EXACT_Q_LEN:
            q_len = ceil_power_of_two(q_len)
        lists.append(running_total(lists[3]))
        if self._buffers is None:
            # FlashInfer reads all but kv_indices now, so callers reuse those for their next plan.
            lists = [array.to(self.device, copy=nth != 2) for nth, array in enumerate(lists)]
        else:
            q_len = self._graph_q_len(q_len)
            lists = _copy_into(self._buffers, lists)
        tokens = int(bounds[-1]) if bounds[0] == 0 else None
        geometry = q_len, heads, latent, rope, page, is_causal, q_data_type, kv_data_type
        self._planned = _Planned(
            geometry=_Geometry(*geometry, bool(use_sinks)),
            sm_scale=scale,
            indices=(lists[1], lists[2], None, lists[3], lists[0], *NO_ADDRESSES),
            totals=lists[4],
            tokens=tokens,
            # A graph's later plans may share out the query tokens in another way.
            is_even=self._buffers is None and counts == {q_len},
        )

    def run(
        self,
        q_nope: Any = None,
        q_pe: Any = None,
        ckv_cache: Any = None,
        kpe_cache: Any = None,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        profiler_buffer: Tensor | None = None,
        kv_len: Tensor | None = None,
        page_table: Tensor | None = None,
        return_lse_base_on_e: bool = False,
        o_scale: float | None = None,
        *,
        query: Any = None,
        kv_cache: Any = None,
        ckv_scale: float | None = None,
        ckv_scale_arr: Tensor | None = None,
        kpe_scale: float | None = None,
        sinks: Tensor | None = None,
    ) -> Any:
        """Returns out, or (out, lse) with the lse in base 2 unless `return_lse_base_on_e`.

        `query` and `kv_cache` are each a tensor of whole rows, or a pair (latent, rope).
        """
        planned = self._planned
        if planned is None:
            raise RuntimeError("run() was called before plan()")
        geometry, sm_scale, indices, totals, tokens, is_even = planned
        if query is not None:
            q_nope, q_pe = _parts("query", query, q_nope, q_pe)
        if kv_cache is not None:
            ckv_cache, kpe_cache = _parts("kv_cache", kv_cache, ckv_cache, kpe_cache)
        arrays = q_nope, q_pe, ckv_cache, kpe_cache, ckv_scale, ckv_scale_arr, kpe_scale, sinks
        unused = profiler_buffer, kv_len, page_table, o_scale
        has_lse, is_unequal = bool(return_lse) or lse is not None, kpe_scale != ckv_scale
        options = geometry, tokens, is_even, has_lse, return_lse_base_on_e, host_target()
        key = key_of((*arrays, *unused, out, lse, *indices[:5]), options, is_unequal)
        decoder = _decoders.get(key)
        if decoder is None:
            _refuse(*unused)
            decoder = _checked(planned, has_lse, return_lse_base_on_e, *arrays)
            _decoders.put(key, decoder)

        is_whole = q_nope.shape[0] == tokens
        if is_whole and is_even:
            indices = *indices[:4], None, *NO_ADDRESSES
        elif is_whole:
            # No row is left over for the decoder to fill.
            rows = q_nope.shape[0], geometry.heads
            out = q_nope.new_empty(*rows, geometry.latent) if out is None else out
            lse = totals.new_empty(rows, dtype=torch.float32) if lse is None and has_lse else lse
        if is_unequal and geometry.rope:
            q_nope, q_pe = _with_rope_scaled(geometry, q_nope, q_pe, ckv_scale, kpe_scale)
        kv_scale = ckv_scale if ckv_scale_arr is None else ckv_scale_arr
        layer = layer_values((q_nope, q_pe), (ckv_cache, kpe_cache), None, kv_scale, sm_scale)
        added = NO_ADDITIONS if sinks is None else (sinks, *NO_ADDITIONS[1:])
        results = decoder.run(layer, indices, out, lse, has_lse, added, totals)
        return results if return_lse else results[0]

    def _graph_q_len(self, q_len: int) -> int:
        """A graph holds kernels for the first plan's number of query tokens."""
        first = self._planned.geometry.max_q_len if self._planned else q_len
        if q_len > first:
            raise ValueError(
                f"qo_indptr gives a sequence {q_len} query tokens; "
                f"with use_cuda_graph, expected at most the first plan's {first}"
            )
        return first


def _parts(name: str, value: Any, latent: Any, rope: Any) -> tuple[Any, Any]:
    if latent is not None or rope is not None:
        raise ValueError(f"{name} and its two parts are both given; expected one or the other")
    return pair_of(name, value) if isinstance(value, tuple | list) else (value, None)


def _refuse(*unused: object) -> None:
    names = "profiler_buffer", "kv_len", "page_table", "o_scale"
    for name, value in zip(names, unused, strict=True):
        require(name, value, None)


def _checked(
    planned: _Planned,
    has_lse: bool,
    is_natural: bool,
    q_nope: Tensor,
    q_pe: Tensor | None,
    ckv_cache: Tensor,
    kpe_cache: Tensor | None,
    ckv_scale: float | None,
    ckv_scale_arr: Tensor | None,
    kpe_scale: float | None,
    sinks: Tensor | None,
) -> Decoder:
    found = planned.geometry
    if (sinks is not None) != found.has_sinks:
        expected = "a tensor" if found.has_sinks else "None"
        raise ValueError(f"expected sinks to be {expected}, as use_sinks is {found.has_sinks}")
    # FlashInfer does not say whether its lse counts the sinks.
    require("an lse with sinks", has_lse and found.has_sinks, False)
    rows, slots = ("query tokens", found.heads), ("pages", found.page_size)
    _check_pair(found, ("q_nope", "q_pe"), (q_nope, q_pe), rows, found.q_dtype)
    _check_pair(found, ("ckv_cache", "kpe_cache"), (ckv_cache, kpe_cache), slots, found.kv_dtype)
    for name, scale in (("ckv_scale", ckv_scale), ("kpe_scale", kpe_scale)):
        if scale is not None:
            checks.number(name, scale)

    kv_format = None
    if found.kv_dtype.itemsize > 1:
        require(f"ckv_scale_arr with a cache of {found.kv_dtype}", ckv_scale_arr, None)
        if ckv_scale is not None or kpe_scale is not None:
            raise ValueError(f"a scale is given; a cache of {found.kv_dtype} takes no scale")
    elif (ckv_scale is None) == (ckv_scale_arr is None):
        both = "None" if ckv_scale is None else "given"
        # FlashInfer's callers know this error and the next but one by their first words.
        raise ValueError(f"Exactly one of ckv_scale or ckv_scale_arr is expected; both are {both}")
    elif kpe_scale is None and found.rope:
        raise ValueError("kpe_scale is None; expected a number for an fp8 cache")
    elif ckv_scale_arr is not None:
        require("kv_data_type with ckv_scale_arr", found.kv_dtype, torch.float8_e4m3fn)
        blocks = *ckv_cache.shape[:2], found.latent // PACKED_BLOCK
        if (shape := tuple(tensor("ckv_scale_arr", ckv_scale_arr).shape)) != blocks:
            raise ValueError(f"Invalid shape of ckv_scale_arr, {shape}; expected {blocks}")
        tensor("ckv_scale_arr", ckv_scale_arr, *blocks, dtype=torch.float32)
        latent = Segment(found.latent, "float8_e4m3fn", Scales("float32", PACKED_BLOCK, "array"))
        rope = [Segment(found.rope, "float8_e4m3fn")] if found.rope else []
        kv_format = Format("fp8 with ckv_scale_arr", [latent, *rope])

    options = Options(
        max_q_len=found.max_q_len,
        causal=found.causal,
        target=target_for(q_nope),
        kv_format=kv_format,
        v_width=found.latent,
        has_totals=True,
        # The caller owns a graph's kv_len_arr.
        stale_starts=True,
        lse_in_base2=not is_natural,
        fp16_products=found.q_dtype == found.kv_dtype == torch.float16,
    )
    return Decoder(options)


def _check_pair(
    geometry: _Geometry,
    names: tuple[str, str],
    parts: tuple[Tensor, Tensor | None],
    outer: tuple[str, int],
    dtype: torch.dtype,
) -> None:
    """Without a rope part, the first has whole rows."""
    widths = [geometry.latent, geometry.rope]
    for name, part, width in zip(
        names, parts, [sum(widths)] if parts[1] is None else widths, strict=False
    ):
        if (own := tensor(name, part, *outer, width).dtype) != dtype:
            raise ValueError(f"{name}.dtype is {own}; expected the plan's {dtype}")


def _with_rope_scaled(
    geometry: _Geometry, q: Tensor, q_pe: Tensor | None, ckv_scale: Any, kpe_scale: Any
) -> tuple[Tensor, Tensor]:
    """The kernel has one scale for a row, so Q's rope part takes the other's ratio to it."""
    # In float16 the product could overflow.
    require("q_data_type with unequal scales", q.dtype, torch.bfloat16)
    if ckv_scale == 0:
        raise ValueError("ckv_scale is 0; expected another number, as kpe_scale differs from it")
    ratio = checks.number("kpe_scale / ckv_scale", kpe_scale / (ckv_scale or 1))
    if q_pe is None:
        q, q_pe = q[..., : geometry.latent], q[..., geometry.latent :]
    return q, q_pe * ratio


def _copy_into(buffers: list[Tensor], arrays: list[Tensor]) -> list[Tensor]:
    for name, buffer, array in zip(LISTS, buffers, arrays, strict=False):
        may_be_longer = name != "qo_indptr"
        if len(array) > len(buffer) or (len(array) < len(buffer) and not may_be_longer):
            raise ValueError(
                f"{name} has {len(array)} entries; "
                f"expected {'at most ' * may_be_longer}{len(buffer)}, as the graph's buffer has"
            )
    used = [
        buffer[: len(array)].copy_(array) for buffer, array in zip(buffers, arrays, strict=True)
    ]
    # A graph holds the size of kv_indices, which later plans may fill.
    used[2] = buffers[2]
    return used
