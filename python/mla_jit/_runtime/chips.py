"""The chips that there is a target for."""

import functools
from dataclasses import dataclass, replace

from .. import _core
from .arrays import HOST, Device, device_name


@dataclass(frozen=True)
class Chip:
    name: str
    # Compute units, or threads on the CPU.
    units: int
    # The most shared memory that a program can have; 0 on the CPU.
    shared_bytes: int

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"


# A real device reports its own number of units.
CHIPS = {facts[0]: Chip(*facts) for facts in _core.targets()}


def target_name(target: object) -> str:
    name = target.strip().lower() if isinstance(target, str) else None
    if name is None or name not in CHIPS:
        raise ValueError(f"target is {target!r}; expected one of {', '.join(CHIPS)}")
    return name


def chip_for(target: str | None, device: Device = HOST) -> Chip:
    """The chip that runs arrays on `device`. A GPU target for host arrays is simulated."""
    present, units = _query(device)
    if present not in CHIPS:
        raise ValueError(
            f"the arrays are on {device_name(device)}, which is {present}; "
            f"expected one of {', '.join(CHIPS)}"
        )
    name = present if target is None else target_name(target)
    if name == present:
        return replace(CHIPS[name], units=units)
    if device != HOST:
        raise ValueError(
            f"target is {target!r}; expected {present!r}, "
            f"as the arrays are on {device_name(device)}"
        )
    return CHIPS[name]


@functools.cache
def best_device() -> Device:
    """The first GPU if there is a target for it, or else the host."""
    for device in (("rocm", 0), ("cuda", 0)):
        try:
            if _query(device)[0] in CHIPS:
                return device
        except RuntimeError:
            continue
    return HOST


_query = functools.cache(_core.query_device)
