"""Decode for callers that bring no plan, and have no time for more than its launches."""

import enum
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._attention.call import Call
from .._attention.indices import check_indices
from .._attention.sources import sources_for
from .._attention.values import NO_ADDITIONS, Options
from .._runtime.launch import prepare, run


class Lse(enum.Enum):
    NATURAL = enum.auto()
    BASE_2 = enum.auto()
    # Natural, but +inf for a query that sees nothing.
    EMPTY_IS_INF = enum.auto()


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
        self, options: Options, lse_form: Lse = Lse.NATURAL, validate: bool = True
    ) -> None:
        self._options, self._lse_form, self._validate = options, lse_form, validate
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
            check_indices(call.inputs, indices)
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
        call = Call((*layer, out, lse, *added, *indices, 0.0), self._options, sources_for(None))
        out = call.new_out() if out is None else out
        lse = call.new_lse() if lse is None and return_lse else lse
        scratch = call.new_scratch()
        launches = prepare(call.launches(out, lse, _starts(call, totals), scratch), call.signature)
        like = out.new_empty(0, dtype=torch.float32)
        self._ready = _Ready(
            call,
            launches,
            call.new_out if call.problem.ragged else _allocator(out, out.shape),
            call.new_lse if call.problem.ragged else _allocator(like, out.shape[:-1]),
            None if scratch is None else _allocator(scratch, scratch.shape),
        )
        return self._ready


def running_total(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))


def _starts(call: Call, totals: Tensor | None) -> Tensor | None:
    starts: Tensor | None = call.new_starts() if call.work.needs_plan else totals
    return starts


def _allocator(like: Tensor, shape: tuple[int, ...]) -> Callable[[], Tensor]:
    """The quickest of PyTorch's ways, which does not keep `like`'s memory."""
    return functools.partial(like.new_empty(0).new_empty, *shape)
