"""The kernels' grids and arguments.

The launches are separate, and the partials are views like any other, so that a caller with
buffers of its own can run the decode and the reduce apart.
"""

from typing import NamedTuple

from .._runtime.binding import Argument, View
from .._runtime.cache import Variant
from .._runtime.launch import Launch
from .addresses import Addresses, Ints
from .arguments import Inputs, Keys, Outputs
from .arithmetic import ceil_div
from .problem import Problem
from .work import Work

# plan.mlir's `run` and `stretch`. Each of its programs sums all the lengths before its own.
_PLAN_RUN = 32
_CLEAR_RUN = 512
_MOST_PLAN_PROGRAMS = 256
# pages.mlir clamps lengths to this.
_LONGEST = 1 << 29


class Partials(NamedTuple):
    """Rows of (slots, tokens, heads, v_width), and their lse of (slots, tokens, lse_columns).

    Balanced work has q_len tokens in a slot, and other work all the batch's query tokens.
    """

    rows: View
    lse: View


class Buffers(NamedTuple):
    """What passes between a call's kernels."""

    partials: Partials | None = None
    starts: View | None = None
    # An int32 for each program of a fused decode, which finds them zero and leaves them so.
    counters: View | None = None


def clear_launch(variant: Variant, counters: View) -> Launch:
    return Launch(variant, ceil_div(counters.sizes[0], _CLEAR_RUN), {"counters": counters})


def plan_launch(variant: Variant, inputs: Inputs, starts: View) -> Launch:
    own, extra = inputs.keys.addresses, inputs.extra and inputs.extra.addresses
    each = _PLAN_RUN * ceil_div(own.batch + 1, _PLAN_RUN * _MOST_PLAN_PROGRAMS)
    arguments = _addresses("kv", own) | _addresses("extra", extra)
    arguments |= {
        "room": min(own.room, _LONGEST),
        "extra_room": min(extra.room, _LONGEST) if extra else 0,
        "starts": starts,
        "each": each,
    }
    return Launch(variant, ceil_div(own.batch + 1, each), arguments)


def decode_launch(
    variant: Variant, inputs: Inputs, outputs: Outputs, buffers: Buffers, work: Work
) -> Launch:
    keys, extra = inputs.keys, inputs.extra
    arguments = _results(outputs, inputs.qo_indptr, inputs.sinks, buffers, work)
    arguments |= _cache("kv", keys) | _cache("extra", extra)
    arguments |= {
        "q": inputs.queries.rows,
        "q_scale": inputs.queries.factor,
        "score_factor": keys.score_factor,
        "value_factor": keys.value_factor,
        "extra_score_factor": extra.score_factor if extra else 0,
        "extra_value_factor": extra.value_factor if extra else 0,
        "cap": inputs.cap,
    }
    # Workers past the last fill a round of the dies, and find no work.
    kv_heads, dies = inputs.problem.kv_heads, int(dict(variant.params).get("dies", 1))
    row_tiles = inputs.problem.row_tiles(_param(variant, "rows")) // kv_heads
    rounds = ceil_div(work.launched_workers * kv_heads, dies)
    return Launch(variant, rounds * dies * row_tiles, arguments)


def reduce_launch(
    variant: Variant,
    problem: Problem,
    outputs: Outputs,
    buffers: Buffers,
    work: Work,
    qo_indptr: Ints | None = None,
    sinks: View | None = None,
) -> Launch:
    runs = ceil_div(problem.v_width, _param(variant, "columns"))
    rows = int(dict(variant.params).get("merge_rows", 1))
    programs = work.teams * ceil_div(problem.q_len * problem.heads, rows) * runs
    return Launch(variant, programs, _results(outputs, qo_indptr, sinks, buffers, work))


def _results(
    outputs: Outputs, qo_indptr: Ints | None, sinks: View | None, buffers: Buffers, work: Work
) -> dict[str, Argument]:
    return {
        "qo_indptr": qo_indptr and qo_indptr.view,
        "sinks": sinks,
        "out": outputs.out,
        "lse": outputs.lse,
        "parts": buffers.partials and buffers.partials.rows,
        "part_lse": buffers.partials and buffers.partials.lse,
        "starts": buffers.starts,
        "counters": buffers.counters,
        # The kernels deal out the work by these two sizes, even if no array has them.
        "slots": work.slots,
        "bounds": work.batch + 1,
    }


def _cache(name: str, keys: Keys | None) -> dict[str, Argument]:
    views: dict[str, Argument] = {
        name: keys and keys.cache.rows,
        f"{name}_scale": keys and keys.cache.factor,
    }
    return views | _addresses(name, keys and keys.addresses)


def _addresses(name: str, found: Addresses | None) -> dict[str, Argument]:
    arrays = (found.indptr, found.lens, found.entries) if found else (None,) * 3
    return {
        f"{name}_{part}": ints and ints.view
        for part, ints in zip(("indptr", "lens", "list"), arrays, strict=True)
    }


def _param(variant: Variant, name: str) -> int:
    return int(dict(variant.params)[name])
