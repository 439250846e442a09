"""Where the check runs: on a GPU, in the simulator or on the CPU."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._runtime.arrays import HOST, Array, Device
from ..._runtime.chips import CHIPS, chip_for

# More would only wait for one another in the driver.
_MOST_THREADS = 16


class Place:
    """Host memory. Inputs and references are made there, so they owe nothing to the GPU."""

    def __init__(self, target: str | None, device: Device = HOST, gpu: str | None = None) -> None:
        self.chip, self.gpu = chip_for(target, device), gpu
        # Those that may compile and load at once.
        self.threads = min(_MOST_THREADS, len(os.sched_getaffinity(0)))

    def put(self, host: Tensor) -> Array:
        """An array that kernels can use, with the same strides."""
        return host

    def fetch(self, array: Array) -> Tensor:
        """Waits for the kernels, and returns what they left in the array."""
        host: Tensor = array
        return host

    def wait(self) -> None:
        """Raises if the device has faulted."""

    def put_all(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        moved = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, Tensor):
                moved[name] = self.put(value)
            elif isinstance(value, Mapping):
                moved[name] = self.put_all(value)
        return moved


class _Gpu(Place):
    """The first. Copies and launches all go to PyTorch's default stream, which orders them."""

    def __init__(self, target: str | None) -> None:
        device = _core.describe(torch.empty(1, device="cuda:0")).device
        super().__init__(target, device, torch.cuda.get_device_name(0))

    def put(self, host: Tensor) -> Array:
        array = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device="cuda:0")
        return array.copy_(host)

    def fetch(self, array: Array) -> Tensor:
        self.wait()
        host: Tensor = array.cpu()
        return host

    def wait(self) -> None:
        torch.cuda.synchronize(0)


def find(target: str | None) -> Place:
    """The GPU, unless it cannot run `target`."""
    if not torch.cuda.is_available():
        if target is None:
            raise ValueError(
                f"PyTorch {torch.__version__} sees no GPU; "
                f"expected one, or a --target to run without: {', '.join(CHIPS)}"
            )
        return Place(target)
    if target is None:
        return _Gpu(None)
    with contextlib.suppress(ValueError):
        return _Gpu(target)
    return Place(target)
