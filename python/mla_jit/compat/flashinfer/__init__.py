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
    wrapper, decode = BatchMLAPagedAttentionWrapper, trtllm_batch_decode_with_kv_cache_mla
    if _overlay.has("flashinfer.mla", wrapper):
        for name in ("flashinfer", "flashinfer.decode", "flashinfer.mla"):
            _overlay.lay_over(name, wrapper, paired)
            _overlay.lay_over(name, decode, _overlay.handing_on)
    else:
        _overlay.fill("flashinfer", wrapper)
        _overlay.fill("flashinfer.decode", decode)
        _overlay.fill("flashinfer.mla", wrapper, decode, MLAPlanMetadata)
