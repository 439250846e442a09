"""The kernels' grids and argument lists.

The launches are separate, and the partials are operands like any other, so that a caller
with buffers of its own can run the decode and the reduce apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .. import _core
from .._runtime import cache as _cache
from .._runtime.arrays import Framework
from .._runtime.cache import Variant
from .._runtime.operands import Operand, Signature
from .arguments import Inputs, Outputs
from .formats import LATENT
from .schedule import ceil_div
from .variants import Work

Argument = Operand | int | None

# The entries of `starts` that a program of plan.mlir writes.
_PLAN_RUN = 32
# The counters that one zeroes.
_CLEAR_RUN = 512
# pages.mlir clamps lengths to this.
_LONGEST = 1 << 30


class Launch(NamedTuple):
    variant: Variant
    programs: int
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Partials:
    """Rows of (slots, tokens, heads, 512) and their lse of (slots, tokens, heads).

    Balanced work needs 2 x workers slots of q_len tokens; otherwise there is a slot for each
    split, of all the batch's query tokens.
    """

    rows: Operand
    lse: Operand
    slots: int
    tokens: int


class Counters(NamedTuple):
    """An int32 for each program of a fused decode, which finds them zero and leaves them so."""

    first: Operand | None = None
    size: int = 0


_NO_COUNTERS = Counters()


def clear_launch(variant: Variant, counters: Counters) -> Launch:
    return Launch(variant, ceil_div(counters.size, _CLEAR_RUN), counters)


def plan_launch(
    variant: Variant, kv_lens: Operand | None, starts: Operand | None, longest: int, work: Work
) -> Launch:
    arguments = kv_lens, starts, work.batch, min(longest, _LONGEST), work.grain
    return Launch(variant, ceil_div(work.batch + 1, _PLAN_RUN), arguments)


def decode_launch(
    variant: Variant,
    inputs: Inputs,
    outputs: Outputs,
    partials: Partials | None,
    starts: Operand | None,
    work: Work,
    counters: Counters = _NO_COUNTERS,
) -> Launch:
    queries, cache, sequences = inputs.queries, inputs.cache, inputs.sequences
    arguments = (
        *queries.latent.arguments(),
        *queries.rope.arguments(),
        *cache.latent.arguments(),
        *cache.rope.arguments(),
        *(cache.scales.arguments() if cache.scales else (None, 0, 0)),
        *_results(outputs, partials),
        queries.factor,
        cache.factor,
        inputs.score_factor,
        inputs.value_factor,
        inputs.cap,
        sequences.qo_indptr,
        sequences.kv_indptr,
        sequences.kv_lens,
        sequences.entries,
        sequences.listed,
        sequences.table_stride,
        sequences.table_width,
        *_dealing(starts, work, outputs),
        cache.pages,
        *counters,
    )
    row_tiles = ceil_div(work.q_len * work.heads, _param(variant, "rows"))
    return Launch(variant, work.workers * row_tiles, arguments)


def reduce_launch(
    variant: Variant,
    outputs: Outputs,
    partials: Partials | None,
    qo_indptr: Operand | None,
    starts: Operand | None,
    work: Work,
) -> Launch:
    arguments = (*_results(outputs, partials), qo_indptr, *_dealing(starts, work, outputs))
    if work.unmarked:
        rows = min(work.batch, work.workers) * work.q_len * work.heads
        return Launch(variant, rows * LATENT // _param(variant, "columns"), arguments)
    # Nothing goes on past the last share.
    cuts = work.workers - work.balanced
    row_tiles = ceil_div(work.q_len * work.heads, _param(variant, "merge_rows"))
    return Launch(variant, max(1, cuts) * row_tiles, arguments)


def prepare(launches: Sequence[Launch], call: Signature) -> _core.Prepared:
    """Compiles and loads the kernels. The result runs any values that are like `call`'s."""
    variants = _cache.compile_all(launch.variant for launch in launches)
    functions = {variant: _cache.function(variant, call.device) for variant in variants}
    bound = [
        (functions[variant], (programs,), [_slot(argument) for argument in arguments])
        for variant, programs, arguments in launches
    ]
    call.forget_values()
    return _core.Prepared(bound, call.expected)


def run(prepared: _core.Prepared, values: tuple[object, ...], framework: Framework) -> None:
    """Launches with values that have been checked."""
    if not prepared.run(values, framework.stream):
        raise RuntimeError("an array changed its layout during the call")


def _results(outputs: Outputs, partials: Partials | None) -> tuple[Argument, ...]:
    lse = (*outputs.lse.arguments(), outputs.tokens) if outputs.lse else (None, 0, 0)
    parts: tuple[Argument, ...] = (None, 0, 0, 0, None, 0, 0, 0, 0)
    if partials:
        rows = partials.rows.arguments()
        parts = (*rows, *partials.lse.arguments(), partials.slots, partials.tokens)
    return (*outputs.out.arguments(), *lse, *parts)


def _dealing(starts: Operand | None, work: Work, outputs: Outputs) -> tuple[Argument, ...]:
    return starts, work.workers, max(1, work.splits), work.grain, work.batch, outputs.tokens


def _param(variant: Variant, name: str) -> int:
    return int(dict(variant.params)[name])


def _slot(argument: Argument) -> object:
    return (
        _core.Slot(argument.value, argument.offset) if isinstance(argument, Operand) else argument
    )
