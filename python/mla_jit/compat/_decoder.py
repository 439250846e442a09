"""Decode for callers that bring no plan, and have no time for more than its launches."""

import enum
import functools
import math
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


class Lse(enum.Enum):
    NATURAL = enum.auto()
    BASE_2 = enum.auto()
    # Natural, but +inf for a query that sees nothing.
    EMPTY_IS_INF = enum.auto()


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
        lse_form: Lse = Lse.NATURAL,
        validate: bool = True,
        reshaping: Reshaping | None = None,
    ) -> None:
        self._options, self._lse_form, self._validate = options, lse_form, validate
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
    ) -> tuple[Tensor, Any]:
        """Returns out and the lse, if any. The tuples hold LAYER, INDICES and ADDITIONS.

        `totals` goes with `Options.has_totals`, and spares the planning kernel.
        """
        call, launches, new_out, new_lse, new_scratch = self._ready or self._prepare(
            layer, indices, out, lse, return_lse, added, totals
        )
        if call.on_host and self._validate:
            check_indices(call.inputs, self._viewed(INDICES, indices))
        if out is None:
            out = new_out()
        if lse is None and return_lse:
            lse = new_lse()
        starts = _starts(call, totals)
        scratch = new_scratch and new_scratch()
        run(launches, (*layer, out, lse, *added, *indices, 0.0, starts, scratch), call.framework)
        if lse is not None and self._lse_form is Lse.BASE_2:
            lse.mul_(math.log2(math.e))
        elif lse is not None and self._lse_form is Lse.EMPTY_IS_INF:
            lse.nan_to_num_(math.nan, math.inf, neginf=math.inf)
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
        launches = call.launches(filled_out, filled_lse, _starts(call, totals), scratch)
        for name, value in zip(VALUES, (*layer, out, lse, *added, *indices), strict=False):
            if name in self._views and value is not None:
                call.signature.expect_base(name, value, written=name in RESULTS)
        self._ready = _Ready(
            call,
            prepare(launches, call.signature),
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


def _starts(call: Call, totals: Tensor | None) -> Tensor | None:
    starts: Tensor | None = call.new_starts() if call.work.needs_plan else totals
    return starts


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
