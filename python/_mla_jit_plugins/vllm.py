"""Gives vLLM `--attention-backend MLA_JIT`."""

import functools
from typing import Any

from vllm.plugins import load_general_plugins
from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend
from vllm.v1.worker.worker_base import WorkerBase

NAME = "MLA_JIT"


def register() -> None:
    register_backend(NAME, "mla_jit.engines._vllm.dense.DenseBackend")
    choice = AttentionBackendEnum[NAME]
    # A spawned process unpickles its configuration before it loads any plugin.
    choice.__reduce_ex__ = lambda protocol: (_registered_choice, ())
    start = WorkerBase.__init__

    @functools.wraps(start)
    def start_worker(worker: Any, *arguments: Any, **named: Any) -> None:
        start(worker, *arguments, **named)
        if worker.vllm_config.attention_config.backend is choice:
            from mla_jit.engines._vllm.worker import join

            join(worker)

    WorkerBase.__init__ = start_worker


def _registered_choice() -> Any:
    load_general_plugins()
    return AttentionBackendEnum[NAME]
