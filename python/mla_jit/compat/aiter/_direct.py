"""The two stages of AITER's decode, with the signatures that they have had."""

from typing import Any, NamedTuple

from torch import Tensor

from ..._attention.values import layer_values
from ..._runtime.memo import Memo, key_of
from .._options import require, tensor
from . import _batch, _stages
from ._metadata import plan_of, required_plan
from ._notes import Notes
from ._stages import Staged

_staged: Notes[Staged] = Notes()
# For arrays that have been checked: the query tokens, the bounds, and if kv_indptr has more.
_sizes: Memo[tuple[int, int, bool]] = Memo()


class StageOptions(NamedTuple):
    """What follows `output` in later AITER. Earlier, only q_scale and kv_scale did."""

    lse: Tensor | None = None
    q_scale: Tensor | None = None
    kv_scale: Tensor | None = None
    g_kv_indptr: Tensor | None = None
    cp_world_size: int = 1
    cp_rank: int = 0
    valid_split_count: Tensor | None = None
    use_valid_split_count_reduce: int = 0
    causal: bool = True


def mla_decode_stage1_asm_fwd(
    Q: Tensor,
    KV: Tensor,
    qo_indptr: Tensor,
    kv_indptr: Tensor,
    kv_page_indices: Tensor,
    kv_last_page_lens: Tensor,
    num_kv_splits_indptr: Tensor | None,
    work_meta_data: Tensor | None,
    work_indptr: Tensor | None,
    work_info_set: Tensor | None,
    max_seqlen_q: int,
    page_size: int,
    nhead_kv: int,
    softmax_scale: float | None,
    splitData: Tensor,
    splitLse: Tensor,
    output: Tensor,
    *rest: Any,
    **named: Any,
) -> None:
    """Leaves normalised partial rows in `splitData`, and their natural lse in `splitLse`.

    `rest` is (q_scale, kv_scale), or in later AITER (lse, q_scale, kv_scale, g_kv_indptr,
    cp_world_size, cp_rank, valid_split_count, use_valid_split_count_reduce, causal).

    With `work_meta_data`, sequences that are not cut go straight to `output`. Without it, each has
    exactly splitData.shape[1] splits, and an empty split holds 0 with the lse -inf.
    """
    key = key_of((Q, KV, qo_indptr, kv_indptr, output), page_size, nhead_kv)
    sizes = _sizes.get(key)
    if sizes is None:
        tensor("output", output, "query tokens", "heads", "width")
        tokens, _, width = tensor("Q", Q, "query tokens", "heads", "width").shape
        check_cache(KV, page_size, nhead_kv, width)
        bounds = tensor("qo_indptr", qo_indptr).numel()
        sizes = tokens, bounds, tensor("kv_indptr", kv_indptr).numel() > bounds
        _sizes.put(key, sizes)
    tokens, bounds, has_more_bounds = sizes
    options = _stage_options(rest, named, output)
    layer = scaled_layer(Q, KV, options.q_scale, options.kv_scale, softmax_scale)

    plan = None
    if work_meta_data is not None:
        plan = required_plan("work_meta_data", work_meta_data)
    elif work_indptr is not None:
        plan = required_plan("work_indptr", work_indptr)
    elif num_kv_splits_indptr is not None:
        _check_even(num_kv_splits_indptr, tensor("splitData", splitData))
    # AITER takes the batch from qo_indptr, so this may be a buffer for a larger one.
    kv_indptr = kv_indptr[:bounds] if has_more_bounds else kv_indptr
    batch = _batch.Batch(kv_indptr, kv_page_indices, None, qo_indptr, max_seqlen_q, options.causal)
    if plan is not None and plan.topk >= 0:
        require("page_size with topk", page_size, 1)
        batch = _batch.sparse(batch, tokens, plan.topk)
    else:
        batch = _batch.paged(batch, kv_last_page_lens, page_size)
    batch = _batch.sharded(
        batch, tokens, options.g_kv_indptr, options.cp_world_size, options.cp_rank
    )
    if plan is not None and batch.sharing == 1 and plan.is_even(tokens, bounds - 1, max_seqlen_q):
        batch = batch._replace(qo_indptr=None)

    staged = _stages.first_stage(
        layer, batch, plan is not None, splitData, splitLse, output, options.lse
    )
    _staged.put(splitLse, staged)
    if plan is not None:
        plan.latest = staged
    elif options.use_valid_split_count_reduce:
        # Every split is written, so all are valid.
        tensor("valid_split_count", options.valid_split_count).fill_(splitData.shape[1])


def mla_reduce_v1(
    partial_output: Tensor,
    partial_lse: Tensor,
    reduce_indptr: Tensor | None,
    reduce_final_map: Tensor | None,
    reduce_partial_map: Tensor | None,
    max_seqlen_q: int,
    *rest: Any,
    **named: Any,
) -> None:
    """Merges stage 1's partials into `final_output`, and writes every row's `final_lse`.

    `rest` is (final_output, final_lse), and in later AITER starts with the hint num_kv_splits.
    """
    if staged := _staged.get(partial_lse) or ((plan := plan_of(reduce_indptr)) and plan.latest):
        has_hint = rest and not isinstance(rest[0], Tensor)
        _reduce(staged, partial_output, partial_lse, *rest[1 if has_hint else 0 :], **named)
    else:
        raise ValueError(
            "partial_lse holds no partials; expected a call of this layer's "
            "mla_decode_stage1_asm_fwd with it first"
        )


def check_cache(kv: Tensor, page_size: int, kv_heads: int, width: int) -> None:
    if tensor("KV", kv).shape[1:] != (page_size, kv_heads, width) or not kv.is_floating_point():
        raise ValueError(
            f"the KV buffer is {kv.dtype} of shape {tuple(kv.shape)}; expected bf16, fp16 or fp8 "
            f"of shape (pages, {page_size}, {kv_heads}, {width}), "
            f"as page_size is {page_size} and nhead_kv is {kv_heads}"
        )


def scaled_layer(
    q: Tensor, kv: Tensor, q_scale: Tensor | None, kv_scale: Tensor | None, sm_scale: float | None
) -> tuple[Any, ...]:
    """Engines pass scales whatever the types are."""
    return layer_values(
        q,
        kv,
        q_scale if q.itemsize == 1 else None,
        kv_scale if kv.itemsize == 1 else None,
        sm_scale,
    )


def _reduce(
    staged: Staged,
    rows: Tensor,
    rows_lse: Tensor,
    final_output: Tensor,
    final_lse: Tensor | None = None,
    *,
    num_kv_splits: int = 0,
) -> None:
    _stages.reduce(staged, rows, rows_lse, final_output, final_lse)


def _stage_options(rest: tuple[Any, ...], named: dict[str, Any], output: Tensor) -> StageOptions:
    """One or two arguments are the earlier form, unless they cannot be."""
    earlier = ("q_scale", "kv_scale")[: len(rest)]
    if (
        len(rest) > len(earlier)
        or any(name in named for name in earlier)
        or (rest and isinstance(rest[0], Tensor) and rest[0].shape[:2] == output.shape[:2])
    ):
        return StageOptions(*rest, **named)
    return StageOptions(**dict(zip(earlier, rest, strict=True)), **named)


def _check_even(bounds: Tensor, rows: Tensor) -> None:
    """Like other index arrays, it is only read if it is on the host."""
    if tensor("num_kv_splits_indptr", bounds).is_cpu and rows.dim() > 1:
        counts = bounds.diff()
        if (counts != rows.shape[1]).any():
            raise NotImplementedError(
                f"num_kv_splits_indptr gives sequences {sorted(set(counts.tolist()))} splits; "
                f"mla-jit supports only splitData's {rows.shape[1]} for each"
            )
