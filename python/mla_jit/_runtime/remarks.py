"""Warns of a schedule field that was asked for, and by the compiler's remarks had no effect."""

import warnings
from collections.abc import Mapping

from .. import _core

# The compiler remarks on each use of these. At the value given here or below, they ask for nothing.
_IDLE_UP_TO = {"stages": 1, "k_warps": 1, "bulk": 0, "warp_specialize": 0, "fp8_products": 0}


def warn_if_idle(kernel: _core.Kernel, asked: Mapping[str, object], stacklevel: int) -> None:
    # The CPU has none of these things, so that is no news.
    if kernel.target == "cpu":
        return
    for name, idle in _IDLE_UP_TO.items():
        value = asked.get(name)
        if isinstance(value, int) and value > idle and f": {name}: " not in kernel.remarks():
            causes = [line for line in kernel.remarks().splitlines() if f" {name} declined" in line]
            news = f"{name}={value} has no effect on {kernel.name} for {kernel.target}"
            warnings.warn("\n".join([news, *causes]), stacklevel=stacklevel)
