"""Sorts a decode call's arguments into values, which each launch reads anew, and options."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._runtime import checks
from .._runtime.arrays import Array, can_move
from .._runtime.checks import FLOAT32_MAX, NUMBERS
from .formats import Format

# A call's values, in order. They are plain tuples, as a warm call has no time to build more.
LAYER = ("q", "q_rope", "kv", "kv_rope", "q_scale", "kv_scale", "score_factor", "value_factor")
RESULTS = ("out", "lse")
ADDITIONS = (
    "sinks",
    "extra_kv",
    "extra_kv_rope",
    "extra_kv_scale",
    "extra_score_factor",
    "extra_value_factor",
)
ADDRESSES = ("kv_indptr", "kv_indices", "block_table", "kv_lens")
INDICES = (*ADDRESSES, "qo_indptr", *(f"extra_{name}" for name in ADDRESSES))
VALUES = (*LAYER, *RESULTS, *ADDITIONS, *INDICES, "cap", "starts", "scratch")

NO_ADDITIONS = (None,) * len(ADDITIONS)
NO_ADDRESSES = (None,) * len(ADDRESSES)

# Whatever the schedule, a row of `out` is written after the last read of that row of Q.
OUT_OVER_Q = {"out": ("q", "q_rope")}

_EXTRA_KEYS = ("kv", "kv_scale", *ADDRESSES, "kv_format", "indices_are_slots")
_PAIRS = (tuple, list)
# Beyond these, a cap leaves every score as it is or as good as 0, and its reciprocal may overflow.
_LEAST_CAP, _MOST_CAP = 2.0**-100, 2.0**100
# The kernel's softmax is in base 2.
_MOST_SCORE_FACTOR = FLOAT32_MAX / 2


class Options(NamedTuple):
    """The arguments that shape a call's launches, as the caller gave them."""

    max_q_len: int | None = None
    max_kv_len: int | None = None
    causal: bool = True
    capped: bool = False
    indices_are_slots: bool = False
    splits: int | None = None
    deterministic: bool = False
    target: str | None = None
    kv_format: str | Format | None = None
    v_width: int | None = None
    window: int | None = None
    extra_kv_format: str | Format | None = None
    extra_indices_are_slots: bool = False
    schedule: Mapping[str, int] | None = None
    # Only the compatibility layers set the rest, which are a Problem's fields.
    has_totals: bool = False
    stale_starts: bool = False
    lse_in_base2: bool = False
    empty_lse_is_inf: bool = False
    fp16_products: bool = False


def label_of(name: str) -> str:
    """What the caller knows a value as."""
    own = name.removeprefix("extra_")
    return name if own == name else f"extra[{own!r}]"


def layer_values(
    q: Array, kv: Array, q_scale: Any, kv_scale: Any, sm_scale: Any
) -> tuple[Any, ...]:
    """The values that LAYER names. Scales that are numbers fold into the two factors."""
    if type(sm_scale) is not float:
        sm_scale = softmax_scale(q, sm_scale)
    q_rope = kv_rope = None
    if isinstance(q, _PAIRS):
        q, q_rope = pair_of("q", q)
    if isinstance(kv, _PAIRS):
        kv, kv_rope = pair_of("kv", kv)
    score_factor, value_factor = sm_scale, 1.0
    if q_scale is not None and isinstance(q_scale, NUMBERS):
        q_scale = checks.number("q_scale", q_scale)
        score_factor *= q_scale
    if kv_scale is not None and isinstance(kv_scale, NUMBERS):
        kv_scale = value_factor = checks.number("kv_scale", kv_scale)
        score_factor *= kv_scale
    if not -_MOST_SCORE_FACTOR <= score_factor <= _MOST_SCORE_FACTOR:
        checks.number("sm_scale", sm_scale)
        raise ValueError(
            f"the product of sm_scale, q_scale and kv_scale is {score_factor}; "
            f"expected at most {_MOST_SCORE_FACTOR:.3g} in magnitude"
        )
    return q, q_rope, kv, kv_rope, q_scale, kv_scale, score_factor, value_factor


def softmax_scale(q: Array, sm_scale: object) -> float:
    if sm_scale is not None:
        return checks.number("sm_scale", sm_scale)
    if isinstance(q, _PAIRS):
        latent, rope = pair_of("q", q)
        width = _width("q[0]", latent) + (0 if rope is None else _width("q[1]", rope))
    else:
        width = _width("q", q)
    return 1 / math.sqrt(width or 1)


def _width(label: str, array: Array) -> int:
    # Describing an array takes several times as long as asking for its shape.
    shape = array.shape if can_move(array) else checks.array(label, array).shape
    return int(shape[-1]) if shape else 0


def added_values(sinks: Array, extra: Any, q_scale: Any, sm_scale: float) -> tuple[Any, ...]:
    """The values that ADDITIONS names."""
    if extra is None:
        return sinks, *NO_ADDITIONS[1:]
    check_extra(extra)
    kv, scale = extra["kv"], extra.get("kv_scale")
    pair = pair_of("extra['kv']", kv) if isinstance(kv, _PAIRS) else (kv, None)
    if isinstance(scale, NUMBERS):
        checks.number("extra['kv_scale']", scale)
    return sinks, *pair, *layer_values(None, None, q_scale, scale, sm_scale)[-3:]


def check_extra(extra: object) -> None:
    expected = f"expected a mapping with 'kv' and some of {', '.join(_EXTRA_KEYS[1:])}"
    if not isinstance(extra, Mapping):
        raise TypeError(f"extra is a {type(extra).__name__}; {expected}")
    for key in extra:
        if key not in _EXTRA_KEYS:
            raise ValueError(f"extra has the key {key!r}; {expected}")
    if extra.get("kv") is None:
        raise ValueError(f"extra has no 'kv'; {expected}")


def extra_parts(extra: Mapping[str, Any] | None) -> tuple[tuple[Array, ...], tuple[Any, Any]]:
    """The second cache's arrays that ADDRESSES names, and its two options."""
    if extra is None:
        return NO_ADDRESSES, (None, False)
    options = extra.get("kv_format"), extra.get("indices_are_slots", False)
    return tuple(map(extra.get, ADDRESSES)), options


def cap_value(logit_cap: object) -> float:
    cap = 0.0 if logit_cap is None else checks.number("logit_cap", logit_cap)
    if cap < 0:
        raise ValueError(f"logit_cap is {logit_cap}; expected a positive number, or 0 for no cap")
    return cap and min(max(cap, _LEAST_CAP), _MOST_CAP)


def pair_of(name: str, parts: Any) -> tuple[Array, Array]:
    if len(parts) != 2:
        found = ", ".join(type(part).__name__ for part in parts[:3])
        raise ValueError(
            f"{name} is a sequence of {len(parts)} ({found}); "
            "expected an array or a pair (latent, rope)"
        )
    return parts[0], parts[1]
