"""FlashInfer's two interfaces to paged MLA attention."""

from .. import _overlay
from ._metadata import MLAPlanMetadata
from ._paired import paired
from ._trtllm import trtllm_batch_decode_with_kv_cache_mla
from ._wrapper import BatchMLAPagedAttentionWrapper

__all__ = [
    "BatchMLAPagedAttentionWrapper",
    "MLAPlanMetadata",
    "install",
    "trtllm_batch_decode_with_kv_cache_mla",
]


def install() -> None:
    """Makes `import flashinfer` find these, over FlashInfer's if it is there.

    FlashInfer gets the calls that are refused here.
    """
    for name in ("flashinfer", "flashinfer.mla"):
        _overlay.lay_over(name, BatchMLAPagedAttentionWrapper, paired)
    for name in ("flashinfer.decode", "flashinfer.mla"):
        _overlay.lay_over(name, trtllm_batch_decode_with_kv_cache_mla, _overlay.handing_on)
    _overlay.fill("flashinfer.mla", MLAPlanMetadata)
