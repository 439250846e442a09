"""The planner of AITER's persistent mode.

Our kernels deal the batch out themselves, on the device, from the index arrays that stage 1 is
given. So there is no list of work to write, and the six buffers only identify the plan.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._attention import formats
from ..._attention.formats import WIDTH
from ..._attention.problem import (
    MAX_BATCH,
    MAX_HEADS,
    MAX_KV_LEN,
    MAX_Q_LEN,
    MAX_WIDTH,
    WIDTH_STEP,
    Problem,
)
from ..._attention.records import PLAIN_TYPES
from ..._attention.schedule import choose
from ..._runtime import checks
from ..._runtime.checks import INT32_MAX
from .. import _overlay
from .._options import integers, require, tensor
from .._target import default_chip
from ._notes import Notes
from ._stages import Staged


@dataclass
class Plan:
    # The entries that kv_indices has for each query token, or -1 for dense attention.
    topk: int
    # The query tokens that every sequence has, or else -1.
    q_len: int
    # The last stage 1 that ran with this plan.
    latest: Staged | None = None

    def is_even(self, tokens: int, batch: int, max_q_len: int) -> bool:
        """If so, neither AITER's kernels nor ours read qo_indptr."""
        return self.q_len == max_q_len and tokens == batch * max_q_len


class ShapeSupport(NamedTuple):
    # Whether the heads need no padding.
    native: bool
    supported: bool


_plans: Notes[Plan] = Notes()
plan_of = _plans.get


def required_plan(name: str, buffer: object) -> Plan:
    plan = plan_of(buffer)
    if plan is None:
        raise ValueError(
            f"{name} holds no plan; expected the buffer that this layer's get_mla_metadata_v1 "
            "was given, and not a copy"
        )
    return plan


def get_mla_metadata_info_v1(
    batch_size: int,
    max_seqlen_qo: int,
    num_head_qo: int,
    q_dtype: torch.dtype,
    kv_dtype: torch.dtype,
    is_sparse: bool,
    fast_mode: bool = True,
    num_kv_splits: int = 32,
    intra_batch_mode: bool = False,
    max_split_per_batch: int = -1,
) -> tuple[tuple[int | tuple[int, int], torch.dtype], ...]:
    """The (shape, dtype) of each of the six buffers. The last four arguments are hints.

    The order is work_meta_data, work_indptr, work_info_set, reduce_indptr, reduce_final_map and
    reduce_partial_map, whose size is the number of slots that the caller's partials should have.
    """
    batch = checks.integer("batch_size", batch_size, 0, MAX_BATCH)
    q_len = checks.integer("max_seqlen_qo", max_seqlen_qo, 1, MAX_Q_LEN)
    if is_sparse:
        batch, q_len = batch * q_len, 1
    # The most workers go to one long sequence, or to so many that two programs share a unit.
    longest = Problem(
        batch=1,
        kv_len=MAX_KV_LEN,
        capacity=MAX_KV_LEN,
        heads=checks.integer("num_head_qo", num_head_qo, 1, MAX_HEADS),
        q_len=q_len,
        q_dtype=_name(q_dtype),
        kv_format=formats.plain(_name(kv_dtype), WIDTH),
    )
    workers = max(
        choose(replace(longest, batch=each), default_chip()).workers for each in (1, batch)
    )
    shapes = workers + 1, (workers, 8), batch + 1, (batch, 2), 2 * workers
    return (2, torch.uint64), *((shape, torch.int32) for shape in shapes)


def get_mla_metadata_v1(
    seqlens_qo_indptr: Tensor,
    seqlens_kv_indptr: Tensor,
    kv_last_page_lens: Tensor,
    num_heads_per_head_k: int,
    num_heads_k: int,
    is_causal: bool,
    work_metadata_ptrs: Tensor,
    work_info_set: Tensor,
    work_indptr: Tensor,
    reduce_indptr: Tensor,
    reduce_final_map: Tensor,
    reduce_partial_map: Tensor,
    page_size: int = 1,
    kv_granularity: int = 16,
    max_seqlen_qo: int = -1,
    uni_seqlen_qo: int = -1,
    fast_mode: bool = True,
    topk: int = -1,
    max_split_per_batch: int = -1,
    intra_batch_mode: bool = False,
    *rest: Any,
    **named: Any,
) -> None:
    """Marks the buffers as a plan. It stays right when the lengths change.

    `rest` is (dtype_q, dtype_kv), or in later AITER (is_cp_round_robin, mla_version, dtype_q_nope,
    dtype_q_rope, dtype_kv_nope, dtype_kv_rope, dtype_q, dtype_kv). Only `topk` and `uni_seqlen_qo`
    bear on the result. As in AITER, `topk` is ignored with `intra_batch_mode` but no `fast_mode`,
    and `is_causal` does not switch the mask.
    """
    if rest and not isinstance(rest[0], int):
        _check_later_options(False, 0, None, None, None, None, *rest, **named)
    else:
        _check_later_options(*rest, **named)
    checks.integer("num_heads_k", num_heads_k, 1, MAX_HEADS)
    checks.integer("num_heads_per_head_k", num_heads_per_head_k, 1, MAX_HEADS)
    checks.integer("max_seqlen_qo", max_seqlen_qo, -1, MAX_Q_LEN)
    integers("seqlens_qo_indptr", seqlens_qo_indptr, "batch + 1")
    integers("seqlens_kv_indptr", seqlens_kv_indptr, "batch + 1")
    checks.integer("topk", topk, -1, INT32_MAX)
    q_len = checks.integer("uni_seqlen_qo", uni_seqlen_qo, -1, MAX_Q_LEN)
    plan = Plan(-1 if intra_batch_mode and not fast_mode else int(topk), q_len)
    _plans.put(tensor("work_metadata_ptrs", work_metadata_ptrs), plan)
    _plans.put(tensor("work_indptr", work_indptr), plan)
    _plans.put(tensor("reduce_indptr", reduce_indptr), plan)


def decode_update_mla_metadata_v1(
    seqlens_qo_indptr: Tensor,
    seqlens_kv_indptr: Tensor,
    kv_last_page_lens: Tensor,
    num_heads_per_head_k: int,
    num_heads_k: int,
    is_causal: bool,
    work_metadata_ptrs: Tensor,
    *rest: Any,
    **named: Any,
) -> None:
    """From now on each sequence has one query token. A plan follows the lengths by itself."""
    required_plan("work_metadata_ptrs", work_metadata_ptrs).q_len = 1


def get_mla_decode_shape_support(
    num_heads: int,
    max_seqlen_q: int,
    q_dtype: torch.dtype,
    kv_dtype: torch.dtype,
    *,
    v_head_dim: int = formats.LATENT,
    return_lse: bool = False,
    causal: bool = True,
) -> ShapeSupport:
    """Any number of heads that `mla_decode_fwd` takes runs as it is."""
    fits = 1 <= num_heads <= MAX_HEADS and 1 <= max_seqlen_q <= MAX_Q_LEN
    fits = fits and v_head_dim in range(WIDTH_STEP, MAX_WIDTH + 1, WIDTH_STEP)
    fits = fits and _name(q_dtype) in PLAIN_TYPES and _name(kv_dtype) in PLAIN_TYPES
    return ShapeSupport(fits, fits)


def after_theirs(ours: Callable[..., None], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """AITER's planner fills the buffers for its own kernels, and ours only takes note of them."""

    def plan(*arguments: Any, **named: Any) -> Any:
        result = theirs(*arguments, **named)
        try:
            ours(*arguments, **named)
        except _overlay.REFUSALS:
            # An earlier plan's note would have us serve this one, wrongly.
            for argument in (*arguments, *named.values()):
                if isinstance(argument, Tensor):
                    _plans.forget(argument)
        return result

    wrapped: Callable[..., Any] = _overlay.in_place_of(theirs)(plan)
    return wrapped


def _check_later_options(
    is_cp_round_robin: bool = False,
    mla_version: int = 0,
    dtype_q_nope: torch.dtype | None = None,
    dtype_q_rope: torch.dtype | None = None,
    dtype_kv_nope: torch.dtype | None = None,
    dtype_kv_rope: torch.dtype | None = None,
    dtype_q: torch.dtype | None = None,
    dtype_kv: torch.dtype | None = None,
) -> None:
    # 0 is DeepSeek V3.2 and before. AITER also takes a member of its enumeration.
    require("mla_version", getattr(mla_version, "value", mla_version), 0)
    if latent := dtype_q_nope or dtype_q:
        require("dtype_q_rope", dtype_q_rope or latent, latent)
    if latent := dtype_kv_nope or dtype_kv:
        require("dtype_kv_rope", dtype_kv_rope or latent, latent)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
