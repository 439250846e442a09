"""Merges partial results by their log-sum-exp."""

from typing import Any

import numpy as np

from .. import _core
from .._runtime import checks, source
from .._runtime.arrays import Array, Framework, framework_of, is_tensor
from .._runtime.chips import chip_for
from .._runtime.memo import Memo
from .._runtime.operands import Signature
from .arguments import check_outputs
from .formats import LATENT
from .launches import Partials, prepare, reduce_launch, run
from .problem import MAX_BATCH, MAX_HEADS, MAX_Q_LEN, MAX_SPLITS
from .schedule import REDUCE_TILING
from .variants import Work, reduce_variant

_DTYPES = ("float32", "bfloat16", "float16")
_MAX_TOKENS = MAX_BATCH * MAX_Q_LEN


class _Merge:
    def __init__(self, outs: Array, lses: Array, target: str | None) -> None:
        self._call = call = Signature(("outs", "lses", "out", "lse"), (outs, lses, None, None))
        rows = call.describe("outs", _DTYPES)
        parts, tokens, heads, _ = checks.shape(
            "outs", rows, "parts", "query tokens", "heads", LATENT
        )
        if not (1 <= parts <= MAX_SPLITS and tokens <= _MAX_TOKENS and 1 <= heads <= MAX_HEADS):
            raise ValueError(
                f"outs has shape {rows.shape}; expected 1 to {MAX_SPLITS} parts, "
                f"at most {_MAX_TOKENS} query tokens and 1 to {MAX_HEADS} heads"
            )
        weights = call.describe("lses", ("float32",))
        checks.shape("lses", weights, parts, tokens, heads)
        self._partials = Partials(
            call.operand("outs", rows), call.operand("lses", weights, alignment=4), parts, tokens
        )
        self._target = chip_for(target, call.device).name
        self.framework: Framework = framework_of(outs, call.device)
        self.shape, self.dtype = (tokens, heads), rows.dtype

    def prepare(self, out: Array, lse: Array) -> _core.Prepared:
        call, (tokens, heads), parts = self._call, self.shape, self._partials.slots
        call["out"], call["lse"] = out, lse
        outputs = check_outputs(call, tokens, heads, _DTYPES)
        # Each query token is a sequence, and each part a split.
        work = Work(tokens, heads, 1, False, tokens * parts, parts, grain=0, start_tokens=0)
        variant = reduce_variant(
            source.builtin("reduce"),
            self._target,
            work,
            REDUCE_TILING,
            outputs.dtype,
            self.dtype,
        )
        return prepare([reduce_launch(variant, outputs, self._partials, None, None, work)], call)


_merges: Memo[tuple[_Merge, _core.Prepared]] = Memo()


def merge(
    outs: Array,
    lses: Array,
    *,
    out: Array | None = None,
    lse: Array | None = None,
    target: str | None = None,
) -> tuple[Any, Any]:
    """The (out, lse) of attention over several shards of a cache, from those of each shard.

    Args:
        outs: (parts, query tokens, heads, 512) of float32, bfloat16 or float16.
        lses: (parts, query tokens, heads) of float32, in natural logs. A part whose lse is -inf
            is left out, even if it holds NaN.
        out: (query tokens, heads, 512) of any of those types, to be filled in place. A new one
            has the type of `outs`.
        lse: (query tokens, heads) of float32, to be filled in place.
        target: As for `decode`.
    """
    try:
        return _merge(outs, lses, out, lse, target)
    except _core.OverlapError:
        if not all(is_tensor(part) or isinstance(part, np.ndarray) for part in (outs, lses)):
            raise
    # Several programs read each lse, so results in the place of a part need a copy of the parts.
    return _merge(_copy(outs), _copy(lses), out, lse, target)


def _copy(array: Array) -> Array:
    return array.clone() if is_tensor(array) else array.copy()


def _merge(
    outs: Array, lses: Array, out: Array | None, lse: Array | None, target: str | None
) -> tuple[Any, Any]:
    try:
        key = _core.layout_key(outs, lses, out, lse), type(outs), target
    except (TypeError, ValueError, BufferError):
        # _Merge says which argument is wrong.
        key = None
    known = _merges.get(key)
    call = known[0] if known else _Merge(outs, lses, target)
    framework = call.framework
    filled_out = (
        framework.result("out", (*call.shape, LATENT), call.dtype, None) if out is None else out
    )
    filled_lse = framework.result("lse", call.shape, "float32", None) if lse is None else lse
    if known is None:
        known = call, call.prepare(filled_out, filled_lse)
        _merges.put(key, known)
    run(known[1], (outs, lses, filled_out, filled_lse), framework)
    return (
        framework.finish(filled_out) if out is None else out,
        framework.finish(filled_lse) if lse is None else lse,
    )
