"""Random batches that are laid out like an engine's, and their results in float64."""

import torch
from torch import Tensor

from .. import quantize
from .._attention import formats
from .._attention.arithmetic import ceil_div
from .._tools.bench.dequantize import dequantize
from .._tools.bench.reference import Expected, attend, visible
from ._workload import Cache, Listing, Rows, Workload

# A batch repeats these. The first is cut between programs, and the last is a graph's padding.
_LENGTHS = (600, 67, 1, 0)


class _Pool:
    """A cache that holds a sequence for each of the lengths, in scattered pages."""

    def __init__(self, workload: Workload, cache: Cache, random: torch.Generator) -> None:
        self._cache, self._device = cache, workload.device
        self._lengths = [min(length, cache.tokens) for length in _LENGTHS]
        page, form = cache.page_size, formats.named(cache.kv_format, workload.width)
        pages = ceil_div(_LENGTHS[0], page) + 1
        values = torch.randn(pages, page, workload.width, generator=random, dtype=torch.float32)
        kv, scale = quantize.cache(values, form)
        self._values = dequantize(kv, scale, form)
        # Planar pages are padded apart, which `to` would undo.
        self._kv = torch.empty_strided(kv.shape, kv.stride(), dtype=kv.dtype, device=self._device)
        self._kv.copy_(kv)
        self.scale: Tensor | None = None if scale is None else scale.to(self._device)
        self._unit = page if cache.listing is Listing.PAGES else 1
        self._lists = [
            torch.randperm(pages * page // self._unit, generator=random)[: ceil_div(n, self._unit)]
            for n in self._lengths
        ]

    def keys(self, seq: int) -> Tensor:
        slots = self._lists[seq][:, None] * self._unit + torch.arange(self._unit)
        return self._values[slots.flatten()[: self._lengths[seq]], None]

    def rows(self, batch: int) -> Rows:
        """The arrays have all the room that the engine's may have, as that picks the kernels."""
        repeated = torch.arange(batch) % len(_LENGTHS)
        lengths = torch.tensor(self._lengths)[repeated]
        room = ceil_div(self._cache.tokens, self._unit)
        table = torch.zeros(batch, room, dtype=self._cache.list_dtype, device=self._device)
        if self._cache.listing is Listing.PACKED_SLOTS:
            listed = torch.cat([self._lists[seq] for seq in repeated])
            table.view(-1)[: len(listed)] = listed
            ends = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
            return Rows(
                self._kv, kv_indptr=ends.to(self._device, torch.int32), kv_indices=table.view(-1)
            )
        for seq, own in enumerate(self._lists):
            table[seq :: len(_LENGTHS), : len(own)] = own.to(table)
        return Rows(self._kv, block_table=table, kv_lens=lengths.to(self._device, torch.int32))


class Trial:
    """Draws from a generator of its own, so the engine's seed gives what it gave without us."""

    def __init__(self, workload: Workload, q_len: int) -> None:
        with torch.device("cpu"):
            random = torch.Generator().manual_seed(0)
            self._pools = [
                _Pool(workload, cache, random)
                for cache in (workload.cache, workload.extra)
                if cache
            ]
            shape = len(_LENGTHS), q_len, workload.heads, workload.width
            q = torch.randn(shape, generator=random, dtype=torch.float32).to(workload.dtype)
            sinks = None
            if workload.has_sinks:
                sinks = torch.randn(workload.heads, generator=random, dtype=torch.float32)
            self.sm_scale: float = 2 * workload.width**-0.5
            each = [self._attend(seq, own, workload.v_width, sinks) for seq, own in enumerate(q)]
        self._expected = [torch.stack(part).to(workload.device) for part in zip(*each, strict=True)]
        self._q = q.to(workload.device)
        self.sinks = None if sinks is None else sinks.to(workload.device)
        self.kv_scale = self._pools[0].scale

    def q(self, batch: int) -> Tensor:
        return _repeated(self._q, batch)

    def caches(self, batch: int) -> tuple[Rows, Rows | None]:
        with torch.device("cpu"):
            own, *extra = (pool.rows(batch) for pool in self._pools)
        return own, extra[0] if extra else None

    def expected(self, batch: int) -> Expected:
        return Expected(*(_repeated(part, batch) for part in self._expected))

    def _attend(self, seq: int, q: Tensor, v_width: int, sinks: Tensor | None) -> Expected:
        own, *extra = (pool.keys(seq) for pool in self._pools)
        keys = torch.cat([own, *extra])
        seen = torch.ones(len(q), len(keys), dtype=torch.bool)
        seen[:, : len(own)] = visible(torch.arange(len(own)), len(own), len(q), None)
        return attend(q, keys, seen, self.sm_scale, v_width, sinks)


def _repeated(sequences: Tensor, batch: int) -> Tensor:
    return sequences[torch.arange(batch, device=sequences.device) % len(sequences)].flatten(0, 1)
