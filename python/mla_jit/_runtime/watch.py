"""Lets the command line see the launches that a script makes of its own kernels."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from .cache import Variant


class Launched(NamedTuple):
    # A `Kernel` or a `PythonKernel`, and what its `launch` was given.
    kernel: Any
    grid: int | Sequence[int]
    arguments: tuple[Any, ...]
    named: Mapping[str, Any]
    variant: Variant


# It is called ahead of a launch, but not of a Python kernel's warm one.
watcher: ContextVar[Callable[[Launched], object]] = ContextVar("watcher", default=lambda _: None)
