"""Sets up a worker that was told to use MLA_JIT: which layers are ours, and the line that says so.

vLLM takes one class for a back end's name and stops if that does not fit. Standing before its
selector lets one name mean dense, sparse, or vLLM's own choice.
"""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.attention.mla_attention import get_mla_dims
from vllm.platforms import current_platform
from vllm.v1.attention import selector
from vllm.v1.attention.backends.registry import AttentionBackendEnum

from .._decoder import Decoder
from .._startup import leaving_line, running_line, start
from .._workload import Unserved
from .dense import DenseBackend
from .workloads import PAGE_SIZE, dense_workload, layer_number, sparse_workload

# vLLM shows only the loggers under its own.
_log = init_logger("vllm.mla_jit")
_reasons: set[str] = set()


def join(worker: Any) -> None:
    config = worker.vllm_config
    _reasons.clear()
    if config.model_config.hf_config.model_type.startswith("deepseek_v41"):
        _leave("DeepSeek V4.1 is not supported")
        # On some GPUs its layers stop at a name that they do not know.
        config.attention_config.backend = None
        return
    _stand_before_selector()
    warm_up = worker.compile_or_warm_up_model

    def announce_and_warm_up() -> Any:
        _announce(config)
        return warm_up()

    worker.compile_or_warm_up_model = announce_and_warm_up


@functools.cache
def _stand_before_selector() -> None:
    own: Callable[..., Any] = selector._cached_get_attn_backend

    def select(backend: Any, attn_selector_config: Any, num_heads: int | None, **rest: Any) -> Any:
        if backend is AttentionBackendEnum.MLA_JIT:
            try:
                return _backend_for(attn_selector_config, num_heads)
            except Unserved as reason:
                _leave(str(reason))
                backend = None
        return own(backend, attn_selector_config, num_heads, **rest)

    selector._cached_get_attn_backend = select


def _backend_for(wanted: Any, heads: int | None) -> type:
    """Compiles and checks now, as it is too late to give the layers back once they are made."""
    if not wanted.use_mla:
        raise Unserved("these layers are not MLA")
    backend: Any = DenseBackend
    if wanted.use_sparse:
        from .sparse import SparseBackend

        backend = SparseBackend
    capability = current_platform.get_device_capability()
    if reasons := backend.validate_configuration(device_capability=capability, **wanted._asdict()):
        sizes = f"rows of {wanted.head_size}, {wanted.dtype}, cache {wanted.kv_cache_dtype}"
        raise Unserved(f"{', '.join(reasons)} ({sizes})")
    config = get_current_vllm_config()
    model = config.model_config
    layer = {
        "heads": heads or model.get_num_attention_heads(config.parallel_config),
        "width": wanted.head_size,
        "v_width": get_mla_dims(model).kv_lora_rank,
        "cache_dtype": wanted.kv_cache_dtype or "auto",
    }
    if wanted.use_sparse:
        start(sparse_workload(config, model.hf_text_config.index_topk, **layer))
    else:
        start(dense_workload(config, page_size=wanted.block_size or PAGE_SIZE, **layer))
    return backend  # type: ignore[no-any-return]


def _announce(config: Any) -> None:
    layers = config.compilation_config.static_forward_context
    if v4 := {name: each for name, each in layers.items() if hasattr(each, "swa_cache_layer")}:
        from .v4 import take_over

        try:
            take_over(config, v4)
        except Unserved as reason:
            _leave(str(reason))
    served = defaultdict(list)
    for name, layer in layers.items():
        if isinstance(decoder := getattr(getattr(layer, "impl", layer), "decoder", None), Decoder):
            served[decoder.workload].append(layer_number(name))
    if served:
        _log.info("%s", running_line(served))
    elif not _reasons:
        _leave("this model's layers name a back end themselves")


def _leave(reason: str) -> None:
    if reason not in _reasons:
        _reasons.add(reason)
        _log.warning("%s", leaving_line(reason))
