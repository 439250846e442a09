"""FlashMLA's scheduling metadata, as an object and as two tensors."""

from dataclasses import dataclass

from torch import Tensor

from .._decoder import running_total
from .._options import integers, require, tensor

# No schedule of FlashMLA's is empty, so this shape marks ours, in any copy or slice.
_OWN_SCHEDULE = (0, 8)


@dataclass
class FlashMLASchedMeta:
    """Empty, or holding the tensors of `get_mla_decoding_metadata`."""

    have_initialized: bool = False
    config: object = None
    tile_scheduler_metadata: Tensor | None = None
    num_splits: Tensor | None = None


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """As in FlashMLA, the arguments of its earlier interface have no effect."""
    return FlashMLASchedMeta(), None


def get_mla_decoding_metadata(
    seqlens_k: Tensor,
    num_q_tokens_per_head_k: int,
    h_k: int,
    h_q: int | None = None,
    is_fp8_kvcache: bool = False,
    topk: int | None = None,
    use_legacy: bool = False,
) -> tuple[Tensor, Tensor]:
    """Returns (tile_scheduler_metadata, num_splits) for these lengths. The rest are hints.

    The first is empty, and the second is the running total of the lengths.
    """
    totals = running_total(integers("seqlens_k", seqlens_k, "batch"))
    return totals.new_empty(_OWN_SCHEDULE), totals


def get_mla_metadata_dense_fp8(
    cache_seqlens: Tensor, num_q_tokens_per_head_k: int, num_heads_k: int
) -> tuple[Tensor, Tensor]:
    return get_mla_decoding_metadata(cache_seqlens, num_q_tokens_per_head_k, num_heads_k)


def check_metadata(metadata: object, num_splits: object) -> None:
    """FlashMLA's own class is as good as ours."""
    if isinstance(metadata, Tensor):
        tensor("num_splits", num_splits)
    elif hasattr(metadata, "tile_scheduler_metadata"):
        require("num_splits", num_splits, None)
    else:
        raise TypeError(
            f"tile_scheduler_metadata is a {type(metadata).__name__}; "
            "expected what get_mla_metadata or get_mla_decoding_metadata returns"
        )


def totals_of(metadata: object, num_splits: Tensor | None) -> Tensor | None:
    """Tensors that FlashMLA made are never read."""
    if num_splits is None:
        num_splits = getattr(metadata, "num_splits", None)
        metadata = getattr(metadata, "tile_scheduler_metadata", None)
    is_ours = metadata is not None and getattr(metadata, "shape", None) == _OWN_SCHEDULE
    return num_splits if is_ours else None
