"""FlashMLA's decode interface, dense and sparse, with what vLLM's and SGLang's forks add."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from .. import _overlay
from ._decode import flash_mla_with_kvcache, flash_mla_with_kvcache_fp8
from ._metadata import (
    FlashMLASchedMeta,
    get_mla_decoding_metadata,
    get_mla_metadata,
    get_mla_metadata_dense_fp8,
)
from ._prefill import flash_mla_sparse_fwd

__all__ = [
    "FlashMLASchedMeta",
    "flash_mla_sparse_fwd",
    "flash_mla_with_kvcache",
    "flash_mla_with_kvcache_fp8",
    "get_mla_decoding_metadata",
    "get_mla_metadata",
    "get_mla_metadata_dense_fp8",
    "install",
]


def install() -> None:
    """Makes `import flash_mla` find this module's decode calls, over FlashMLA's if it is there.

    FlashMLA keeps its own metadata and prefill, and gets the calls that are refused here.
    """
    is_there = _overlay.has("flash_mla", flash_mla_with_kvcache)
    for name in ("flash_mla", "flash_mla.flash_mla_interface"):
        if is_there:
            _overlay.lay_over(name, flash_mla_with_kvcache, _in_their_layout)
            _overlay.lay_over(name, flash_mla_with_kvcache_fp8, _overlay.handing_on)
        else:
            _overlay.fill(name, *(globals()[each] for each in __all__ if each != "install"))


def _in_their_layout(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """The release that added `enable_batch_invariant` also moved V4.1's scales into the rows."""
    if "enable_batch_invariant" not in inspect.signature(theirs).parameters:
        ours = functools.partial(ours, use_legacy=True)
    return _overlay.handing_on(ours, theirs)
