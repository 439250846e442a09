"""Other libraries' arrays: allocating them, and reading their values on the host."""

import math
import sys
from types import SimpleNamespace
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401  Gives NumPy the names of bfloat16 and the 8-bit floats.
import numpy as np
from numpy.typing import NDArray

from .. import _core

# A PyTorch tensor, a NumPy array or any other DLPack array.
Array: TypeAlias = Any
Device: TypeAlias = tuple[str, int]

HOST: Device = ("cpu", 0)


def is_tensor(array: object) -> bool:
    """Whether it is PyTorch's, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def can_move(array: object) -> bool:
    """Whether its elements may get another address, as with `share_memory_` or `resize`."""
    return is_tensor(array) or isinstance(array, np.ndarray)


def device_name(device: Device) -> str:
    return "cpu" if device == HOST else f"{device[0]}:{device[1]}"


def read_ints(array: Array) -> NDArray[np.int64]:
    """A copy of an integer array's values. It waits for a GPU."""
    described = _core.describe(array)
    # A host tensor's own `numpy()` would leave its storage unresizable.
    if described.device == HOST:
        interface = {
            "version": 3,
            "typestr": f"=i{described.itemsize}",
            "data": (described.pointer, True),
            "shape": described.shape,
            "strides": tuple(described.itemsize * stride for stride in described.strides),
        }
        return np.array(SimpleNamespace(__array_interface__=interface), dtype=np.int64)
    values = array.cpu().numpy() if is_tensor(array) else np.from_dlpack(array, device="cpu")
    return np.array(values, dtype=np.int64)


class Framework:
    """Makes results and scratch for host arrays other than PyTorch's."""

    # None stands for PyTorch's current stream.
    stream: int | None = 0

    def __init__(self, like: Array) -> None:
        self._namespace = getattr(like, "__array_namespace__", lambda: np)()

    def scratch(self, count: int, dtype: str) -> Array:
        return np.empty(count, dtype)

    def result(self, name: str, shape: tuple[int, ...], dtype: str, fill: float | None) -> Array:
        return np.empty(shape, dtype) if fill is None else np.full(shape, fill, dtype)

    def finish(self, result: Array) -> Array:
        """Turns a filled `result` into an array of the caller's kind."""
        return self._namespace.asarray(result)


class _Torch(Framework):
    stream = None

    def __init__(self, like: Array) -> None:
        self._torch = sys.modules["torch"]
        self._device = like.device

    def scratch(self, count: int, dtype: str) -> Array:
        return self._torch.empty(count, dtype=getattr(self._torch, dtype), device=self._device)

    def result(self, name: str, shape: tuple[int, ...], dtype: str, fill: float | None) -> Array:
        result = self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)
        return result if fill is None else result.fill_(fill)

    def finish(self, result: Array) -> Array:
        return result


class _OtherGpu(Framework):
    """DLPack has no way to allocate, so scratch comes from the driver and results are refused."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def scratch(self, count: int, dtype: str) -> Array:
        memory = _core.allocate(count * np.dtype(dtype).itemsize, self._device)
        return _core.Array(memory.pointer, dtype, (count,), (1,), self._device, memory)

    def result(self, name: str, shape: tuple[int, ...], dtype: str, fill: float | None) -> Array:
        raise ValueError(
            f"{name} is None; GPU arrays that are not PyTorch's need "
            f"a {dtype} array of shape {shape} there"
        )


def framework_of(array: Array, device: Device) -> Framework:
    if is_tensor(array):
        return _Torch(array)
    return Framework(array) if device == HOST else _OtherGpu(device)


def is_empty(array: _core.Array) -> bool:
    return math.prod(array.shape) == 0
