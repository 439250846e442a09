"""The chips that there is a target for."""

import functools
from dataclasses import dataclass

from .. import _core
from .arrays import HOST, Device, device_name


@dataclass(frozen=True)
class Chip:
    name: str
    # Compute units, or threads on the CPU.
    units: int
    # The most shared memory that a program can have; 0 on the CPU.
    shared_bytes: int
    # Programs go round this many dies in turn, and each die has its own L2.
    dies: int
    # The peak of its memory, or 0 if that is not known.
    gigabytes_per_second: int

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"


# A real device reports its own units, shared memory and bandwidth.
CHIPS = {facts[0]: Chip(*facts) for facts in _core.targets()}


def target_name(target: object) -> str:
    name = target.strip().lower() if isinstance(target, str) else None
    if name is None or name not in CHIPS:
        raise ValueError(f"target is {target!r}; expected one of {', '.join(CHIPS)}")
    return name


def chip_for(target: str | None, device: Device = HOST) -> Chip:
    """The chip that runs arrays on `device`. A GPU target for host arrays is simulated."""
    own = _chips_of(device)
    if not own:
        raise ValueError(
            f"the arrays are on {device_name(device)}, which is {_core.query_device(device)[0]}; "
            f"expected one of {', '.join(CHIPS)}"
        )
    name = next(iter(own)) if target is None else target_name(target)
    if name not in own and device != HOST:
        raise ValueError(
            f"target is {target!r}; expected {' or '.join(map(repr, own))}, "
            f"as the arrays are on {device_name(device)}"
        )
    return own.get(name, CHIPS[name])


@functools.cache
def best_device() -> Device:
    """The first GPU if there is a target for it, or else the host."""
    for device in (("rocm", 0), ("cuda", 0)):
        try:
            if _chips_of(device):
                return device
        except RuntimeError:
            continue
    return HOST


@functools.cache
def _chips_of(device: Device) -> dict[str, Chip]:
    """The targets that it runs, best first."""
    return {facts[0]: Chip(*facts) for facts in _core.device_targets(device)}
