"""A small decode call: its arrays on the host, and its result in float64."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ..._attention import problem
from ..._attention.arguments import value_width
from ..._attention.arithmetic import ceil_div
from ..._attention.formats import FP8_TYPES
from ..bench.data import Pool, Workload
from ..bench.reference import Expected, attend, visible
from ..geometry import USUAL, Geometry
from ..shapes import Shape

# Long enough to go round any ring of tiles, with an empty sequence and ends inside a tile.
_LENGTHS = (900, 0, 1, 131, 1100)
_EXTRA_LENGTHS = (70, 200, 0, 64, 333)
_RAGGED_QUERIES = (2, 1, 2, 0, 1)
_TOP_K = 640
_PAGE_SIZES = {"contiguous": 0, "kv_indices": 1, "block table": 64, "slots with holes": 64}
_Q_SCALE = 0.75


@dataclass(frozen=True)
class Batch:
    kv_format: str = "bf16"
    heads: int = 16
    q_len: int = 1
    q_dtype: str = "bfloat16"
    addressing: Literal["contiguous", "kv_indices", "block table", "slots with holes"] = (
        "block table"
    )
    geometry: Geometry = USUAL
    # The format of a second cache.
    extra: str | None = None
    ragged: bool = False
    deterministic: bool = False

    @property
    def is_sparse(self) -> bool:
        return self.addressing == "slots with holes"

    def served(self, sequences: int, length: int) -> problem.Problem:
        """The same call at another size, with as much as a schedule is chosen by."""
        geometry, page_size = self.geometry, _PAGE_SIZES[self.addressing]
        pool: dict[str, Any] = {
            "kv_len": length,
            "capacity": sequences * length,
            "page_size": page_size or 1,
            "entry_tokens": 1 if self.is_sparse else page_size or 1,
            "indexed": page_size > 0,
            "tabled": page_size > 1,
            "has_lengths": page_size > 1 and not self.is_sparse,
        }
        form, extra = geometry.format(self.kv_format), None
        if self.extra:
            extra = problem.Pool(**pool, kv_format=geometry.format(self.extra))
        return problem.Problem(
            **pool,
            kv_format=form,
            batch=sequences,
            extra=extra,
            q_dtype=self.q_dtype,
            deterministic=self.deterministic,
            heads=self.heads,
            kv_heads=geometry.kv_heads,
            q_len=self.q_len,
            v_width=value_width(form.width, geometry.v_width),
            ragged=self.ragged,
        )

    def make(self) -> tuple[dict[str, Any], Expected]:
        """The arguments of `plan`, and what it should give."""
        geometry, generator = self.geometry, torch.Generator().manual_seed(2)
        arguments, keys, present = self._cache(self.kv_format, _LENGTHS)
        form = geometry.format(self.kv_format)
        counts = _RAGGED_QUERIES if self.ragged else (self.q_len,) * len(keys)
        # Flat scores show a token that is missed, and steep ones make the running maximum rise.
        steepness = torch.logspace(-2, 2, self.heads, base=2)[:, None]
        q = torch.randn(sum(counts), self.heads, form.width, generator=generator) * steepness
        q = q.to(getattr(torch, self.q_dtype))
        sinks = 4 + torch.randn(self.heads, generator=generator) if geometry.sinks else None
        q_scale = _Q_SCALE if self.q_dtype in FP8_TYPES else None
        v_width = value_width(form.width, geometry.v_width)
        arguments |= {"q": q, "q_scale": q_scale, "sinks": sinks, "v_width": v_width}
        arguments |= {"window": geometry.window, "deterministic": self.deterministic}
        if self.ragged:
            bounds = torch.tensor([0, *itertools.accumulate(counts)], dtype=torch.int32)
            arguments |= {"qo_indptr": bounds, "max_q_len": self.q_len}

        seen = [
            visible(torch.arange(len(flags)), len(flags), count, geometry.window) & flags
            for flags, count in zip(present, counts, strict=True)
        ]
        if self.extra:
            arguments["extra"], *more = self._cache(self.extra, _EXTRA_LENGTHS)
            for seq, (rows, flags) in enumerate(zip(*more, strict=True)):
                keys[seq] = torch.cat([keys[seq], rows])
                seen[seq] = torch.cat([seen[seq], flags.expand(counts[seq], -1)], dim=1)
        sm_scale = (q_scale or 1) * form.width**-0.5
        sequences = zip(torch.split(q.float(), list(counts)), keys, seen, strict=True)
        return arguments, Expected.joined(attend(*s, sm_scale, v_width, sinks) for s in sequences)

    def _cache(
        self, kv_format: str, lengths: tuple[int, ...]
    ) -> tuple[dict[str, Any], list[Tensor], list[Tensor]]:
        """A cache's arguments, each sequence's rows, and which of those are not holes."""
        shape = Shape("", lengths)
        if self.is_sparse:
            shape = Shape("", (_TOP_K + 100,) * 3, top_k=_TOP_K)
        page_size = _PAGE_SIZES[self.addressing]
        pages = sum(ceil_div(length, page_size or 1) for length in shape.lengths)
        geometry = Geometry(self.geometry.width, kv_heads=self.geometry.kv_heads)
        pool = Pool(kv_format, pages, page_size, torch.device("cpu"), geometry)
        workload = Workload(shape, pool, copies=1)
        (layer,), options, slots = workload.layers, workload.options, workload.slots()
        arguments = {name: value for name, value in options.items() if value is not None}
        arguments |= {"kv": layer.kv, "kv_scale": layer.kv_scale}
        present = torch.ones(len(slots), dtype=torch.bool)
        if self.is_sparse:
            table = arguments["block_table"]
            # Scattered holes, whole tiles of them, and a sequence with nothing else.
            table[:, 3::7], table[0, :260], table[1] = -1, -1, -1
            present = table.flatten() >= 0
        rows = pool.period_values[slots.long() % len(pool.period_values)]
        sizes = list(shape.listed.lengths)
        return arguments, list(torch.split(rows, sizes)), list(torch.split(present, sizes))
