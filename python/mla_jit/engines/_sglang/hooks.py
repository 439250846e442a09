"""Takes over the decode of each back end that SGLang makes, and says so.

The back end keeps its class's prefill and metadata, for graphs, drafts and context parallelism too.
It gains a base class before its own, whose methods read that metadata and run our kernels.
"""

import functools
import logging
from typing import Any

from sglang.srt.models.deepseek_common.attention_backend_handler import (
    AttentionBackendRegistry,
    AttnForwardMethod,
)
from sglang.srt.plugins.hook_registry import HookRegistry

from .._startup import leaving_line, running_line
from .._workload import Unserved
from .dense import OverAiter, OverFlashAttention, OverTorch, OverTriton
from .sparse import OverSparse
from .v4 import OverV4

_log = logging.getLogger("mla_jit")
# By name, as importing a back end needs its library. A subclass may mean other metadata.
_OVERLAYS: dict[str, Any] = {
    "AiterAttnBackend": OverAiter,
    "DeepseekSparseAttnBackend": OverSparse,
    "DeepseekV4AttnBackend": OverV4,
    "FlashAttentionBackend": OverFlashAttention,
    "TorchNativeAttnBackend": OverTorch,
    "TritonAttnBackend": OverTriton,
}


def install() -> None:
    # Its prefill reads latent keys from the cache, but would be given expanded queries.
    AttentionBackendRegistry.register("torch_native", lambda layer, batch: AttnForwardMethod.MLA)
    HookRegistry.register(
        "sglang.srt.model_executor.model_runner_components.attention_backend_setup."
        "_build_full_attention_backend_from_str",
        _after_building,
    )
    HookRegistry.register(
        "sglang.srt.speculative.draft_utils.DraftBackendFactory._create_backend", _after_drafting
    )


def take_over(backend: Any, runner: Any) -> None:
    own: type = type(backend)
    try:
        if (overlay := _OVERLAYS.get(own.__name__)) is None:
            raise Unserved(
                f"the metadata of {own.__name__} is not known; for dense MLA, "
                "add --decode-attention-backend triton"
            )
        decoders = overlay.decoders_for(backend, runner)
    except Unserved as reason:
        _say(logging.WARNING, leaving_line(reason))
        return
    backend.__class__ = _overlaid(overlay, own)
    backend.adopt(decoders)
    workloads = {decoder.workload for decoder in decoders.values()}
    layers = {
        workload: [layer.layer_id for layer, each in decoders.items() if each.workload == workload]
        for workload in sorted(workloads, key=lambda workload: workload.kind)
    }
    _say(logging.INFO, running_line(layers))


def _after_building(backend: Any, *, model_runner: Any, backend_str: str, **rest: Any) -> None:
    if backend_str == model_runner.decode_attention_backend_str:
        take_over(backend, model_runner)


def _after_drafting(backend: Any, factory: Any, *arguments: Any, **named: Any) -> None:
    if backend is not None:
        # Drafting has a back end for each step.
        for each in getattr(backend, "attn_backends", [backend]):
            take_over(each, factory.draft_model_runner)


@functools.cache
def _overlaid(overlay: type, own: type) -> type:
    # An object can only take a class whose first base has its layout.
    layout, methods = type("Layout", (own,), {}), type("Methods", (overlay, own), {})
    return type(f"MlaJit{own.__name__}", (layout, methods), {})


@functools.cache
def _say(level: int, line: str) -> None:
    _log.log(level, "%s", line)
