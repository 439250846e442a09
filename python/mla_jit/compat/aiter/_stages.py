"""Runs the decode kernel and the reduce kernel apart, with the caller's buffers for partials.

Balanced work takes splitData as (slots x max_seqlen_q, 1, heads, 512), and sends the rows of
sequences that it does not cut straight to the output. Otherwise splitData is (query tokens,
splits, heads, 512).
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._attention.arguments import (
    INDICES,
    LAYER,
    Inputs,
    Options,
    Outputs,
    check_inputs,
    check_outputs,
)
from ..._attention.formats import LATENT, MLIR_TYPES
from ..._attention.indices import check_indices
from ..._attention.launches import Partials, decode_launch, prepare, reduce_launch
from ..._attention.problem import MAX_SPLITS
from ..._attention.schedule import schedule_for
from ..._attention.variants import Work, decode_variant, reduce_variant, work_for
from ..._runtime import checks
from ..._runtime import source as _source
from ..._runtime.cache import Variant
from ..._runtime.chips import chip_for
from ..._runtime.memo import Memo
from ..._runtime.operands import OUT_OVER_Q, Operand, Signature
from .._target import target_for
from ._batch import Batch

_FLOATS = ("float32", "bfloat16", "float16")
_BUFFERS = ("out", "lse", "splitData", "splitLse", "starts")
# AITER's own second stage takes a sequence to use at most one split for each 64 tokens.
_SPLIT_GRAIN = 6


@dataclass(frozen=True)
class Deal:
    """All that the reduce must share with stage 1."""

    work: Work
    tiling: tuple[int, int, int]
    target: str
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
    indices = batch.kv_indptr, batch.kv_indices, None, batch.kv_lens, batch.qo_indptr
    values = (*layer, *indices, 0.0, out, lse, rows, rows_lse, starts)
    options = Options(max_q_len=batch.max_q_len, causal=batch.causal, target=target_for(out))
    key = _key(values, options, batch.totals is None, batch.sharing)
    known = _first_stages.get(key)
    if known is None:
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
    key = _key(values, staged.deal)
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
    call = Signature((*LAYER, *INDICES, "cap", *_BUFFERS), values, OUT_OVER_Q)
    inputs = check_inputs(call, options)
    tokens, chip = inputs.queries.tokens, chip_for(options.target, call.device)
    problem = replace(inputs.problem, capacity=inputs.problem.capacity * batch.sharing)
    outputs = check_outputs(call, tokens, problem.heads, _FLOATS)
    balanced = call["starts"] is not None
    partials, described = _partials(call, problem.heads, problem.q_len, tokens, balanced, True)

    if balanced:
        schedule = schedule_for(problem, chip, {"fused": False})
        # A lone worker cuts nothing, and so needs no slot.
        workers = max(1, min(schedule.workers, partials.slots // 2))
        schedule = replace(schedule, splits=0, workers=workers)
        step = problem.entry_tokens if batch.totals is None else 1
        work = replace(work_for(problem, schedule), start_tokens=step)
    else:
        problem = replace(problem, splits=partials.slots)
        schedule = schedule_for(problem, chip, {"fused": False})
        work = work_for(problem, schedule)
        work = replace(work, grain=max(work.grain, _SPLIT_GRAIN))
    if work.splits == 1:
        # The kernel takes a lone split for the result.
        rows, lse = (
            part._replace(strides=part.strides[1:]) for part in (partials.rows, partials.lse)
        )
        outputs = Outputs(rows, lse, described.dtype, tokens)

    source = _source.builtin("decode")
    usual = decode_variant(source, chip.name, problem, schedule, work, described.dtype)
    params = dict(usual.params) | {"out_type": MLIR_TYPES[outputs.dtype]}
    variant = Variant.of(source, chip.name, usual.entry, params)
    launch = decode_launch(variant, inputs, outputs, partials, _ints(call, "starts"), work)
    tiling = schedule.parts, schedule.columns, schedule.reduce_warps
    deal = Deal(work, tiling, chip.name, tokens, described.shape)
    return inputs, deal, prepare([launch], call)


def _prepare_reduce(values: tuple[object, ...], deal: Deal) -> _core.Prepared:
    work = deal.work
    # A lone split is the result, so its buffers may be views of the result's.
    in_place = {"out": ("splitData",), "lse": ("splitLse",)} if work.splits == 1 else None
    call = Signature((*_BUFFERS, "qo_indptr"), values, in_place)
    outputs = check_outputs(call, deal.tokens, work.heads, _FLOATS)
    partials, described = _partials(call, work.heads, work.q_len, deal.tokens, work.balanced, False)
    checks.shape("partial_output", described, *deal.partials_shape)
    variant = reduce_variant(
        _source.builtin("reduce"), deal.target, work, deal.tiling, outputs.dtype, described.dtype
    )
    qo_indptr, starts = _ints(call, "qo_indptr"), _ints(call, "starts")
    return prepare([reduce_launch(variant, outputs, partials, qo_indptr, starts, work)], call)


def _partials(
    call: Signature, heads: int, q_len: int, tokens: int, balanced: bool, written: bool
) -> tuple[Partials, _core.Array]:
    rows, lse = call.describe("splitData", _FLOATS), call.describe("splitLse", ("float32",))
    outer = ("slots x max_seqlen_q", 1) if balanced else (tokens, "splits")
    count, splits, _, _ = checks.shape("splitData", rows, *outer, heads, LATENT)
    checks.shape("splitLse", lse, count, splits, heads, 1)
    checks.integer("the number of splits in splitData", splits, 1, MAX_SPLITS)
    if heads > 1 and count and lse.strides[2] != 1:
        raise ValueError(f"splitLse has strides {lse.strides}; expected 1 between heads")

    def by_slot(operand: Operand, rank: int) -> Operand:
        token, split, head = operand.strides
        slot = checks.stride_fits("a slot of splitData", token * q_len) if balanced else split
        return operand._replace(strides=(slot, token, head)[:rank])

    partials = Partials(
        by_slot(call.operand("splitData", rows, written=written), 3),
        by_slot(call.operand("splitLse", lse, alignment=4, written=written), 2),
        slots=count // q_len if balanced else splits,
        tokens=q_len if balanced else count,
    )
    return partials, rows


def _ints(call: Signature, name: str) -> Operand | None:
    return None if call[name] is None else call.operand(name, call.describe(name), alignment=4)


def _key(values: tuple[object, ...], *options: object) -> object:
    try:
        return _core.layout_key(*values), options
    except (TypeError, ValueError, BufferError):
        # The checks say which argument is wrong.
        return None


def _run(prepared: _core.Prepared, values: tuple[object, ...]) -> None:
    if not prepared.run(values):
        raise RuntimeError("a tensor changed its layout during the call")
