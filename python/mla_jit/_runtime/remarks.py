"""Warns of a schedule field that was asked for, and by the compiler's remarks had no effect."""

import contextlib
import inspect
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from .. import _core

# The compiler remarks on each use of these. At the value given here or below, they ask for nothing.
_IDLE_UP_TO = {"stages": 1, "k_warps": 1, "bulk": 0, "warp_specialize": 0, "fp8_products": 0}

_is_trying = ContextVar("is_trying", default=False)


@contextlib.contextmanager
def trying_fields() -> Iterator[None]:
    """For our own searches, whose fields the user did not ask for."""
    before = _is_trying.set(True)
    try:
        yield
    finally:
        _is_trying.reset(before)


def warn_if_idle(kernel: _core.Kernel, asked: Mapping[str, object]) -> None:
    # The CPU has none of these things, so that is no news.
    if kernel.target == "cpu" or _is_trying.get():
        return
    for name, idle in _IDLE_UP_TO.items():
        value = asked.get(name)
        if isinstance(value, int) and value > idle and f": {name}: " not in kernel.remarks():
            causes = [line for line in kernel.remarks().splitlines() if f" {name} declined" in line]
            news = f"{name}={value} has no effect on {kernel.name} for {kernel.target}"
            warnings.warn("\n".join([news, *causes]), stacklevel=_callers_level())


def _callers_level() -> int:
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return next((n for n, name in enumerate(modules) if not name.startswith("mla_jit.")), 1)
