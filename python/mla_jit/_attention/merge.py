"""Merges partial results by their log-sum-exp."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._runtime import checks, source
from .._runtime.arrays import Array, Framework, framework_of, is_tensor
from .._runtime.binding import View
from .._runtime.chips import chip_for
from .._runtime.launch import prepare, run
from .._runtime.memo import Memo, key_of
from .._runtime.operands import Operand, Signature
from .arguments import check_outputs, check_sinks
from .launches import Buffers, Partials, reduce_launch
from .problem import MAX_BATCH, MAX_HEADS, MAX_SPLITS, MAX_WIDTH, WIDTH_STEP, Problem
from .schedule import choose_reduce
from .variants import reduce_variant
from .work import Work

_DTYPES = ("float32", "bfloat16", "float16")
_VALUES = ("outs", "lses", "sinks", "out", "lse")


class _Merge:
    def __init__(self, outs: Array, lses: Array, sinks: Array, target: str | None) -> None:
        self._call = call = Signature(_VALUES, (outs, lses, sinks, None, None))
        rows = call.describe("outs", _DTYPES)
        outer = ("batch", "queries") if len(rows.shape) == 5 else ("query tokens",)
        parts, *shape, width = checks.shape("outs", rows, "parts", *outer, "heads", "v_width")
        tokens, heads = math.prod(shape[:-1]), shape[-1]
        if not (1 <= parts <= MAX_SPLITS and tokens <= MAX_BATCH and 1 <= heads <= MAX_HEADS):
            raise ValueError(
                f"outs has shape {rows.shape}; expected 1 to {MAX_SPLITS} parts, "
                f"at most {MAX_BATCH} query tokens and 1 to {MAX_HEADS} heads"
            )
        if width % WIDTH_STEP or not 0 < width <= MAX_WIDTH:
            raise ValueError(
                f"outs has shape {rows.shape}; expected the last size to be "
                f"a multiple of {WIDTH_STEP} up to {MAX_WIDTH}"
            )
        weights = call.describe("lses", ("float32",))
        checks.shape("lses", weights, parts, *shape)
        of_rows = _by_token("outs", call.operand("outs", rows), shape)
        of_weights = _by_token("lses", call.operand("lses", weights, alignment=4), shape)
        self._partials = Partials(
            View.of(of_rows, parts, tokens, heads, width), View.of(of_weights, parts, tokens, heads)
        )
        self._sinks = check_sinks(call, heads)
        self._chip = chip_for(target, call.device)
        self.framework: Framework = framework_of(outs, call.device)
        self.shape, self.width, self.dtype = tuple(shape), width, rows.dtype

    def prepare(self, out: Array, lse: Array) -> _core.Prepared:
        call, (batch, *queries, heads) = self._call, self.shape
        call["out"], call["lse"] = out, lse
        outputs = check_outputs(call, self.shape, self.width, _DTYPES)
        problem = Problem(
            batch=batch,
            kv_len=0,
            capacity=0,
            heads=heads,
            q_len=math.prod(queries),
            batched=bool(queries),
            v_width=self.width,
            has_sinks=self._sinks is not None,
        )
        # Each part is a split.
        parts = self._partials.rows.sizes[0]
        work = Work(batch, batch * parts, parts, partial_dtype=self.dtype)
        variant = reduce_variant(
            source.builtin("reduce"), self._chip, problem, choose_reduce(parts), work, outputs.dtype
        )
        buffers = Buffers(self._partials)
        launch = reduce_launch(variant, problem, outputs, buffers, work, sinks=self._sinks)
        return prepare([launch] if launch.programs else [], call)


def _by_token(name: str, operand: Operand, shape: list[int]) -> Operand:
    """Makes one dimension of a part's sequences and their queries."""
    if len(shape) == 2:
        return operand
    part, sequence, query, *rest = operand.strides
    if min(shape[:2]) > 1 and sequence != shape[1] * query:
        raise ValueError(
            f"{name} has {sequence} bytes between sequences and {query} between their "
            f"{shape[1]} queries; expected all query tokens to be evenly spaced"
        )
    return operand._replace(strides=(part, query if shape[1] > 1 else sequence, *rest))


_merges: Memo[tuple[_Merge, _core.Prepared]] = Memo()


def merge(
    outs: Array,
    lses: Array,
    *,
    out: Array | None = None,
    lse: Array | None = None,
    target: str | None = None,
    sinks: Array | None = None,
) -> tuple[Any, Any]:
    """The (out, lse) of attention over several shards of a cache, from those of each shard.

    Args:
        outs: (parts, query tokens, heads, v_width) or (parts, batch, queries, heads, v_width), of
            float32, bfloat16 or float16.
        lses: The same without v_width, of float32, in natural logs. A part whose lse is -inf is
            left out, even if it holds NaN.
        out: One part's shape in any of those types, to be filled in place. A new one has the type
            of `outs`.
        lse: One part's shape of `lses`, to be filled in place.
        target: As for `decode`.
        sinks: As for `decode`. The shards must have been decoded without them.
    """
    try:
        return _merge(outs, lses, sinks, out, lse, target)
    except _core.OverlapError:
        if not all(is_tensor(part) or isinstance(part, np.ndarray) for part in (outs, lses)):
            raise
    # Several programs read each lse, so results in the place of a part need a copy of the parts.
    return _merge(_copy(outs), _copy(lses), sinks, out, lse, target)


def _copy(array: Array) -> Array:
    return array.clone() if is_tensor(array) else array.copy()


def _merge(
    outs: Array, lses: Array, sinks: Array, out: Array, lse: Array, target: str | None
) -> tuple[Any, Any]:
    key = key_of((outs, lses, sinks, out, lse), type(outs), target)
    known = _merges.get(key)
    call = known[0] if known else _Merge(outs, lses, sinks, target)
    framework = call.framework
    filled_out = (
        framework.result("out", (*call.shape, call.width), call.dtype, None) if out is None else out
    )
    filled_lse = framework.result("lse", call.shape, "float32", None) if lse is None else lse
    if known is None:
        known = call, call.prepare(filled_out, filled_lse)
        _merges.put(key, known)
    run(known[1], (outs, lses, sinks, filled_out, filled_lse), framework)
    return (
        framework.finish(filled_out) if out is None else out,
        framework.finish(filled_lse) if lse is None else lse,
    )
