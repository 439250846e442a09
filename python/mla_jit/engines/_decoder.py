"""Runs an engine's decode steps, with one plan for all of a step's layers.

A `Plan` keeps its index arrays and its scratch. An engine brings new tensors at each step and has
hundreds of batch sizes, so here only the launches are kept. A step's first layer takes scratch from
PyTorch's allocator and launches the planning, and a graph captures both with the layers.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._attention import formats
from .._attention.call import Call
from .._attention.indices import check_indices
from .._attention.sources import sources_for
from .._attention.values import (
    INDICES,
    NO_ADDITIONS,
    NO_ADDRESSES,
    VALUES,
    added_values,
    layer_values,
)
from .._runtime.chips import chip_for
from .._runtime.launch import prepare, run
from .._runtime.memo import Memo, key_of
from ._workload import Rows, Workload

Query = Tensor | tuple[Tensor, Tensor]

# The planning reads none of the values before the indices.
_UNREAD = VALUES.index(INDICES[0])


class _Launches(NamedTuple):
    call: Call
    planning: _core.Prepared | None
    layer: _core.Prepared


@dataclass
class _Planned:
    step: object
    call: Call
    starts: Tensor | None
    scratch: Tensor | None
    layers: set[Hashable] = field(default_factory=set)


class Decoder:
    """Serves layers whose sequences have the same lengths within a step."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._options = workload.options
        self._takes_scale = formats.named(workload.cache.kv_format, workload.width).takes_factor
        self._one = torch.ones(1, dtype=torch.float32, device=workload.device)
        self.target = chip_for(self._options.target, _core.describe(self._one).device).name
        self._launches: Memo[_Launches] = Memo()
        self._planned: _Planned | None = None

    def run(
        self,
        step: object,
        layer: Hashable,
        q: Query,
        rows: Rows,
        sm_scale: float,
        *,
        kv_scale: Tensor | None = None,
        sinks: Tensor | None = None,
        extra: Rows | None = None,
        out: Tensor | None = None,
        return_lse: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns (out, lse). `q` is (tokens, heads, D), whole or as (latent, rope).

        It plans again if `step` is another object, or if `layer` has run since the last time: an
        engine may keep its metadata from a rehearsal for the capture, or from draft to draft.
        `kv_scale` counts only for a plain fp8 cache, and is 1 by default.
        """
        inputs = layer_values(self.parts_of(q), rows.kv, None, self.scale_of(kv_scale), sm_scale)
        added: tuple[Any, ...] = NO_ADDITIONS
        if sinks is not None or extra is not None:
            added = added_values(sinks, extra and {"kv": extra.kv}, None, sm_scale)
        indices = *rows[1:], None, *(extra[1:] if extra else NO_ADDRESSES)
        rest = *added, *indices, 0.0
        values = *inputs, out, None, *rest
        key = key_of(values, return_lse)
        known = self._launches.get(key)
        if known is None:
            known = self._prepare(values, out, return_lse)
            self._launches.put(key, known)
        call = known.call
        if call.on_host:
            check_indices(call.inputs, indices)

        planned = self._planned
        if (
            planned is None
            or planned.step is not step
            or planned.call is not call
            or layer in planned.layers
        ):
            planned = self._planned = _Planned(step, call, call.new_starts(), call.new_scratch())
            if known.planning is not None:
                listed = *(None,) * _UNREAD, *indices, 0.0, planned.starts, planned.scratch
                run(known.planning, listed, call.framework)
        planned.layers.add(layer)

        out = call.new_out() if out is None else out
        lse = call.new_lse() if return_lse else None
        filled = *inputs, out, lse, *rest, planned.starts, planned.scratch
        run(known.layer, filled, call.framework)
        return out, lse

    def parts_of(self, q: Query) -> Query:
        """Q's form is compiled in, so every form that engines have is viewed as one."""
        latent, rope = self.workload.v_width, self.workload.width - self.workload.v_width
        if isinstance(q, Tensor):
            return (q[..., :latent], q[..., latent:]) if rope else q
        return q if rope else q[0]

    def scale_of(self, kv_scale: Tensor | None) -> Tensor | None:
        if not self._takes_scale:
            return None
        return self._one if kv_scale is None else kv_scale

    def _prepare(self, values: tuple[Any, ...], out: Tensor | None, return_lse: bool) -> _Launches:
        call = Call(values, self._options, sources_for(None), planned=True)
        starts, scratch = call.new_starts(), call.new_scratch()
        out = call.new_out() if out is None else out
        layer = call.launches(out, call.new_lse() if return_lse else None, starts, scratch)
        planning = call.planning(starts, scratch)
        return _Launches(
            call,
            prepare(planning, call.signature, _UNREAD) if planning else None,
            prepare(layer, call.signature),
        )
