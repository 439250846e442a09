"""Decode for callers that bring no plan, and have no time for more than its launches."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._attention.call import Call
from .._attention.indices import check_indices
from .._attention.sources import sources_for
from .._attention.values import INDICES, NO_ADDITIONS, RESULTS, VALUES, Options
from .._runtime.launch import prepare, run


class Reshaping(NamedTuple):
    """For tensors that the caller has in other shapes than `decode` takes.

    Making a view costs a twentieth of a call, so the launches take the caller's tensors.
    """

    # By a value's name: its view for `decode`, which starts at the same address.
    views: Mapping[str, Callable[[Tensor], Tensor]]
    new_out: Callable[[], Tensor]
    new_lse: Callable[[], Tensor]


class _Ready(NamedTuple):
    call: Call
    launches: _core.Prepared
    # Without the planning kernel, if there is one.
    planned_launches: _core.Prepared | None
    new_out: Callable[[], Tensor]
    new_lse: Callable[[], Tensor]
    new_scratch: Callable[[], Tensor] | None


class Decoder:
    """Serves arguments of one layout. The layer finds it by a key, and so checks them only once.

    Scratch comes from PyTorch's allocator at each call, so streams and graphs share none.
    """

    def __init__(
        self,
        options: Options,
        validate: bool = True,
        reshaping: Reshaping | None = None,
    ) -> None:
        self._options, self._validate = options, validate
        self._reshaping = reshaping
        self._views = reshaping.views if reshaping else {}
        self._ready: _Ready | None = None

    def run(
        self,
        layer: tuple[object, ...],
        indices: tuple[object, ...],
        out: Tensor | None,
        lse: Tensor | None,
        return_lse: bool,
        added: tuple[object, ...] = NO_ADDITIONS,
        totals: Tensor | None = None,
        plans: "dict[Decoder, Tensor] | None" = None,
    ) -> tuple[Tensor, Any]:
        """Returns out and the lse, if any. The tuples hold LAYER, INDICES and ADDITIONS.

        `totals` goes with `Options.has_totals`, and spares the planning kernel. So does
        `plans`, with `Options.stale_starts`, once a first call has left its planning there.
        """
        call, launches, planned_launches, new_out, new_lse, new_scratch = (
            self._ready or self._prepare(layer, indices, out, lse, return_lse, added, totals)
        )
        if call.on_host and self._validate:
            check_indices(call.inputs, self._viewed(INDICES, indices))
        if out is None:
            out = new_out()
        if lse is None and return_lse:
            lse = new_lse()
        starts = totals
        if planned_launches is not None:
            starts = plans.get(self) if plans else None
            if starts is None:
                starts = call.new_starts()
            else:
                launches = planned_launches
        scratch = new_scratch and new_scratch()
        run(launches, (*layer, out, lse, *added, *indices, 0.0, starts, scratch), call.framework)
        if plans is not None and planned_launches is not None and starts is not None:
            plans[self] = starts
        return out, lse

    def _prepare(
        self,
        layer: tuple[object, ...],
        indices: tuple[object, ...],
        out: Tensor | None,
        lse: Tensor | None,
        return_lse: bool,
        added: tuple[object, ...],
        totals: Tensor | None,
    ) -> _Ready:
        given = self._viewed(VALUES, (*layer, None, None, *added, *indices, 0.0))
        call = Call(given, self._options, sources_for(None))
        new_out, new_lse = self._reshaping[1:] if self._reshaping else _allocators(call)
        out = new_out() if out is None else out
        lse = new_lse() if lse is None and return_lse else lse
        scratch = call.new_scratch()
        filled_out, filled_lse = self._viewed(RESULTS, (out, lse))
        starts = call.new_starts() if call.work.needs_plan else totals
        launches = call.launches(filled_out, filled_lse, starts, scratch)
        for name, value in zip(VALUES, (*layer, out, lse, *added, *indices), strict=False):
            if name in self._views and value is not None:
                call.signature.expect_base(name, value, written=name in RESULTS)
        self._ready = _Ready(
            call,
            prepare(launches, call.signature),
            prepare(launches[1:], call.signature) if call.work.needs_plan else None,
            new_out,
            new_lse,
            None if scratch is None else allocator(scratch),
        )
        return self._ready

    def _viewed(self, names: Sequence[str], values: Sequence[Any]) -> list[Any]:
        return [
            self._views[name](value) if name in self._views and value is not None else value
            for name, value in zip(names, values, strict=False)
        ]


def running_total(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))


def _allocators(call: Call) -> tuple[Callable[[], Tensor], Callable[[], Tensor]]:
    """With qo_indptr, rows of no sequence have to be filled."""
    if call.problem.ragged:
        return call.new_out, call.new_lse
    return allocator(call.new_out()), allocator(call.new_lse())


def allocator(like: Tensor) -> Callable[[], Tensor]:
    """The quickest of PyTorch's ways to make more of a tensor. It does not keep `like`'s memory."""
    empty = like.new_empty(0)
    if like.is_contiguous():
        return functools.partial(empty.new_empty, *like.shape)
    return functools.partial(empty.new_empty_strided, tuple(like.shape), like.stride())
