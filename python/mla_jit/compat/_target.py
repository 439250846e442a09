"""The choice of target, for which the other libraries' signatures have no room."""

import sys

from .._runtime.arrays import Array
from .._runtime.chips import Chip, best_device, chip_for, target_name

_host_target: str | None = None


def set_target(target: str | None) -> None:
    """Makes the layers run host tensors on `target`, which for a GPU means in the simulator.

    Whatever takes no tensor, such as `aiter.dtypes.fp8`, then describes that target instead of
    the first GPU. None undoes this. Tensors on a GPU always run there.
    """
    global _host_target
    _host_target = None if target is None else target_name(target)


def host_target() -> str | None:
    return _host_target


def target_for(tensor: Array) -> str | None:
    return _host_target if tensor.is_cpu else None


def default_chip() -> Chip:
    return chip_for(_host_target) if _host_target else chip_for(None, best_device())


def default_device() -> str:
    """As PyTorch names it, on ROCm too."""
    on_gpu = _host_target is None and default_chip().is_gpu
    return f"cuda:{sys.modules['torch'].cuda.current_device()}" if on_gpu else "cpu"
