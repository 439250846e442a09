"""Checks that the three layers share."""

import torch
from torch import Tensor

from .._runtime import checks


def require(name: str, value: object, *supported: object) -> None:
    """Refuses an option whose other values the layer cannot honour."""
    if isinstance(value, Tensor) or value not in supported:
        found = "a tensor" if isinstance(value, Tensor) else repr(value)
        raise NotImplementedError(
            f"{name} is {found}; mla-jit supports only {' or '.join(map(repr, supported))}"
        )


def tensor(name: str, value: object, *shape: int | str, dtype: torch.dtype | None = None) -> Tensor:
    """A string in `shape` names a dimension of any size. With no shape, any will do."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; expected a PyTorch tensor")
    if dtype is not None and value.dtype != dtype:
        raise TypeError(f"{name} has dtype {value.dtype}; expected {dtype}")
    if shape:
        checks.shape(name, checks.array(name, value), *shape)
    else:
        # PyTorch's own operations can crash on a storage that was freed.
        checks.computable(name, value)
    return value


def integers(name: str, value: object, *shape: int | str) -> Tensor:
    found = tensor(name, value, *shape)
    if found.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} has dtype {found.dtype}; expected torch.int32 or torch.int64")
    return found
