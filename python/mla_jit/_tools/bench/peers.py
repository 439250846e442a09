"""Runs submissions to the amd-mixed-mla leaderboard on the benchmark's data."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..._attention.formats import LATENT, ROPE, WIDTH, Format
from ..shapes import Shape
from .data import Layer, Pool, Workload

PEER_FORMATS = ("bf16", "fp8", "mxfp4")


class _Caches(dict[str, Any]):
    """A submission is given all three caches. This notes which it takes."""

    def __init__(self, caches: Mapping[str, Any]) -> None:
        super().__init__(caches)
        self.taken: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.taken.add(name)
        return super().__getitem__(name)


class Peer:
    def __init__(self, spec: str) -> None:
        file, _, function = (spec, "", "") if Path(spec).is_file() else spec.rpartition(":")
        path = Path(file or spec)
        self.name = f"{path.stem}:{function}" if function else path.stem
        self._module, self._function = _load(path), function
        if not any(self._entry(kv_format) for kv_format in PEER_FORMATS):
            raise ValueError(f"{path} defines no function {function or 'custom_kernel'}")

    def calls(
        self, workload: Workload, kv_format: str, pools: Mapping[str | Format, Pool]
    ) -> list[Callable[[], Tensor]]:
        """One for each copy; none if the submission reads only other formats."""
        entry = self._entry(kv_format)
        if entry is None:
            return []
        inputs = [_data(workload, layer, pools) for layer in workload.layers]
        entry(inputs[0])
        taken = inputs[0][1].taken
        if taken and kv_format not in taken:
            return []
        return [functools.partial(entry, data) for data in inputs]

    def _entry(self, kv_format: str) -> Callable[[Any], Tensor] | None:
        names = [self._function or f"custom_kernel_{kv_format}", self._function or "custom_kernel"]
        return next((getattr(self._module, n) for n in names if hasattr(self._module, n)), None)


def takes(shape: Shape) -> bool:
    """Submissions size their buffers for the leaderboard's heads, and assume equal lengths."""
    return shape.is_uniform and shape.heads == 16 and shape.q_len == 1 and not shape.top_k


def _load(path: Path) -> ModuleType:
    # The leaderboard's `task` module holds only the types of the input and the output.
    task = ModuleType("task")
    vars(task).update(input_t=tuple, output_t=Tensor)
    sys.modules.setdefault("task", task)
    name = f"mla_jit_peer_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise ValueError(f"peer is {str(path)!r}; expected a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _data(workload: Workload, layer: Layer, pools: Mapping[str | Format, Pool]) -> tuple[Any, ...]:
    shape, tokens = workload.shape, sum(workload.shape.lengths)
    bf16, fp8, mxfp4 = (pools[name].view(layer.first_page, tokens) for name in PEER_FORMATS)
    block_scales: Any = mxfp4[1]
    caches = {
        "bf16": bf16[0],
        "fp8": fp8,
        "mxfp4": (
            mxfp4[0].view(torch.float4_e2m1fn_x2),
            block_scales.view(torch.float8_e8m0fnu),
        ),
    }
    config = {
        "batch_size": shape.batch,
        "num_heads": shape.heads,
        "num_kv_heads": 1,
        "qk_head_dim": WIDTH,
        "kv_lora_rank": LATENT,
        "qk_rope_head_dim": ROPE,
        "v_head_dim": LATENT,
        "q_seq_len": shape.q_len,
        "kv_seq_len": shape.lengths[0],
        "sm_scale": WIDTH**-0.5,
    }
    qo_indptr = torch.arange(shape.batch + 1, dtype=torch.int32, device=layer.q.device)
    return layer.q, _Caches(caches), qo_indptr, workload.options["kv_indptr"], config
