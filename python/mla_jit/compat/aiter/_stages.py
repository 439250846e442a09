"""Runs the decode kernel and the reduce kernel apart, with the caller's buffers for partials.

Balanced work takes splitData as (slots x max_seqlen_q, 1, heads, V), and sends the rows of
sequences that it does not cut straight to the output. Otherwise splitData is (query tokens,
splits, heads, V).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._attention.addresses import check_ints
from ..._attention.arguments import Inputs, Outputs, check_inputs, check_outputs
from ..._attention.fitting import fitting_schedule
from ..._attention.indices import check_indices
from ..._attention.launches import Buffers, Partials, decode_launch, reduce_launch
from ..._attention.problem import MAX_SPLITS, Problem
from ..._attention.schedule import ReduceTiling
from ..._attention.sources import sources_for
from ..._attention.values import (
    ADDITIONS,
    INDICES,
    LAYER,
    NO_ADDITIONS,
    NO_ADDRESSES,
    OUT_OVER_Q,
    Options,
)
from ..._attention.variants import decode_variant, reduce_variant
from ..._attention.work import Work, work_for
from ..._runtime import checks
from ..._runtime import source as _source
from ..._runtime.binding import View
from ..._runtime.chips import Chip, chip_for
from ..._runtime.launch import prepare
from ..._runtime.memo import Memo, key_of
from ..._runtime.operands import Operand, Signature
from .._target import host_target, target_for
from ._batch import Batch

_FLOATS = ("float32", "bfloat16", "float16")
_BUFFERS = ("out", "lse", "splitData", "splitLse", "starts")
# AITER's own second stage takes a sequence to use at most one split for each 64 tokens.
_SPLIT_GRAIN = 6


# It is part of a key, and hashing its fields would take longer than a launch.
@dataclass(frozen=True, eq=False)
class Deal:
    """All that the reduce must share with stage 1."""

    problem: Problem
    work: Work
    tiling: ReduceTiling
    chip: Chip
    tokens: int
    partials_shape: tuple[int, ...]


class Staged(NamedTuple):
    """A stage 1 that has been launched."""

    deal: Deal
    starts: Tensor | None
    qo_indptr: Tensor | None
    # With balanced work, the lse of the rows that were not cut.
    lse: Tensor | None


_first_stages: Memo[tuple[Inputs, Deal, _core.Prepared]] = Memo()
_reduces: Memo[_core.Prepared] = Memo()


def first_stage(
    layer: tuple[object, ...],
    batch: Batch,
    balanced: bool,
    rows: Tensor,
    rows_lse: Tensor,
    out: Tensor,
    lse: Tensor | None,
) -> Staged:
    """`layer` is what `layer_values` gives."""
    starts = None
    if balanced:
        starts = batch.kv_indptr if batch.totals is None else batch.totals
        lse = out.new_empty(out.shape[:2], dtype=torch.float32) if lse is None else lse
    indices = batch.kv_indptr, batch.kv_indices, None, batch.kv_lens, batch.qo_indptr, *NO_ADDRESSES
    values = (*layer, *NO_ADDITIONS, *indices, 0.0, out, lse, rows, rows_lse, starts)
    key = key_of(
        values, batch.max_q_len, batch.causal, host_target(), batch.totals is None, batch.sharing
    )
    known = _first_stages.get(key)
    if known is None:
        options = Options(
            max_q_len=batch.max_q_len,
            causal=batch.causal,
            v_width=out.shape[-1],
            target=target_for(out),
        )
        known = _prepare_first_stage(values, options, batch)
        _first_stages.put(key, known)
    inputs, deal, prepared = known
    if out.is_cpu and batch.sharing == 1:
        check_indices(inputs, indices)
    _run(prepared, values)
    if lse is not None and deal.work.splits == 1:
        lse.copy_(rows_lse[:, 0, :, 0])
    return Staged(deal, starts, batch.qo_indptr, lse if balanced else None)


def reduce(staged: Staged, rows: Tensor, rows_lse: Tensor, out: Tensor, lse: Tensor | None) -> None:
    values = out, lse, rows, rows_lse, staged.starts, staged.qo_indptr
    key = key_of(values, staged.deal)
    prepared = _reduces.get(key)
    if prepared is None:
        prepared = _prepare_reduce(values, staged.deal)
        _reduces.put(key, prepared)
    if lse is not None and staged.lse is not None and lse is not staged.lse:
        lse.copy_(staged.lse)
    _run(prepared, values)


def _prepare_first_stage(
    values: tuple[object, ...], options: Options, batch: Batch
) -> tuple[Inputs, Deal, _core.Prepared]:
    call = Signature((*LAYER, *ADDITIONS, *INDICES, "cap", *_BUFFERS), values, OUT_OVER_Q)
    inputs = check_inputs(call, options)
    tokens, chip = inputs.queries.tokens, chip_for(options.target, call.device)
    problem = replace(inputs.problem, capacity=inputs.problem.capacity * batch.sharing)
    outputs = check_outputs(call, (tokens, problem.heads), problem.v_width, _FLOATS)
    starts = check_ints(call, "starts", problem.batch + 1)
    partials, described = _partials(call, problem, tokens, starts is not None, True)

    slots, sources = partials.rows.sizes[0], sources_for(None)
    if starts:
        schedule = fitting_schedule(sources, chip, problem, {"fused": False})
        # A lone worker cuts nothing, and so needs no slot.
        schedule = replace(schedule, splits=0, workers=max(1, min(schedule.workers, slots // 2)))
        step = problem.entry_tokens if batch.totals is None else 1
        work = replace(work_for(problem, schedule), start_tokens=step, starts_type=starts.type)
    else:
        problem = replace(problem, splits=slots)
        schedule = fitting_schedule(sources, chip, problem, {"fused": False})
        work = work_for(problem, schedule)
        work = replace(work, grain=max(work.grain, _SPLIT_GRAIN))
    work = replace(work, partial_dtype=described.dtype)
    if work.splits == 1:
        # The kernel takes a lone split for the result.
        outputs = Outputs(partials.rows, partials.lse, described.dtype)

    variant = decode_variant(sources.decode, chip, problem, schedule, work, outputs.dtype)
    launch = decode_launch(variant, inputs, outputs, _buffers(call, partials, work), work)
    deal = Deal(problem, work, schedule.reduce_tiling, chip, tokens, described.shape)
    return inputs, deal, prepare([launch], call)


def _prepare_reduce(values: tuple[object, ...], deal: Deal) -> _core.Prepared:
    problem, work = deal.problem, deal.work
    # A lone split is the result, so its buffers may be views of the result's.
    in_place = {"out": ("splitData",), "lse": ("splitLse",)} if work.splits == 1 else None
    call = Signature((*_BUFFERS, "qo_indptr"), values, in_place)
    outputs = check_outputs(call, (deal.tokens, problem.heads), problem.v_width, _FLOATS)
    partials, described = _partials(call, problem, deal.tokens, work.balanced, False)
    checks.shape("partial_output", described, *deal.partials_shape)
    work, source = replace(work, partial_dtype=described.dtype), _source.builtin("reduce")
    variant = reduce_variant(source, deal.chip, problem, deal.tiling, work, outputs.dtype)
    buffers = _buffers(call, partials, work)
    qo_indptr = check_ints(call, "qo_indptr", work.batch + 1)
    return prepare([reduce_launch(variant, problem, outputs, buffers, work, qo_indptr)], call)


def _buffers(call: Signature, partials: Partials, work: Work) -> Buffers:
    starts = check_ints(call, "starts", work.batch + 1)
    used = Partials(partials.rows.first(work.slots), partials.lse.first(work.slots))
    return Buffers(used if work.slots <= partials.rows.sizes[0] else None, starts and starts.view)


def _partials(
    call: Signature, problem: Problem, tokens: int, balanced: bool, written: bool
) -> tuple[Partials, _core.Array]:
    heads, q_len = problem.heads, problem.q_len
    rows, lse = call.describe("splitData", _FLOATS), call.describe("splitLse", ("float32",))
    outer = ("slots x max_seqlen_q", 1) if balanced else (tokens, "splits")
    count, splits, _, _ = checks.shape("splitData", rows, *outer, heads, problem.v_width)
    checks.shape("splitLse", lse, count, splits, heads, 1)
    checks.integer("the number of splits in splitData", splits, 1, MAX_SPLITS)
    if heads > 1 and count and lse.strides[2] != 1:
        raise ValueError(f"splitLse has strides {lse.strides}; expected 1 between heads")

    def by_slot(operand: Operand, *width: int) -> View:
        token, split, head = operand.strides
        slot = checks.stride_fits("a slot of splitData", token * q_len) if balanced else split
        sizes = (count // q_len, q_len) if balanced else (splits, count)
        strides = (slot, token, head)[: 2 + len(width)]
        return View.of(operand._replace(strides=strides), *sizes, heads, *width)

    partials = Partials(
        by_slot(call.operand("splitData", rows, written=written), problem.v_width),
        by_slot(call.operand("splitLse", lse, alignment=4, written=written)),
    )
    return partials, rows


def _run(prepared: _core.Prepared, values: tuple[object, ...]) -> None:
    if not prepared.run(values):
        raise RuntimeError("a tensor changed its layout during the call")
