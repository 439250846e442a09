"""Checks of single arguments. Each error names the argument, what it was and what was expected."""

import math
import operator
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .arrays import Device, device_name, is_empty, is_tensor

INT32_MAX = (1 << 31) - 1
NUMBERS = (float, int, np.floating, np.integer)
FLOAT32_MAX = float(np.finfo(np.float32).max)


def integer(name: str, value: Any, lowest: int, highest: int) -> int:
    if not isinstance(value, int | np.integer):
        raise TypeError(f"{name} is {_brief(value)}; expected an integer")
    if not lowest <= value <= highest:
        raise ValueError(f"{name} is {value}; expected {lowest} to {highest}")
    return operator.index(value)


def number(name: str, value: Any) -> float:
    if not isinstance(value, NUMBERS):
        raise TypeError(f"{name} is {_brief(value)}; expected a number")
    if not abs(float(value)) <= FLOAT32_MAX:
        raise ValueError(f"{name} is {value}; expected a finite float32")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_):
        raise TypeError(f"{name} is {_brief(value)}; expected True or False")
    return bool(value)


def path(value: str | os.PathLike[str]) -> Path:
    """No shell has expanded the `~` in a Dockerfile's ENV, or in `--option=~/file`."""
    return Path(os.path.expanduser(value))


def array(
    name: str, value: object, dtypes: Sequence[str] = (), device: Device | None = None
) -> _core.Array:
    """Describes an array of one of `dtypes`, on the same device as the call's first."""
    try:
        described = _core.describe(value)
    except BufferError as error:
        raise TypeError(
            f"{name} is {_brief(value)} whose data cannot be reached ({error}); "
            "expected an array in the memory of one device"
            + (". Under a tracer, use mla_jit.ops.decode" if is_tensor(value) else "")
        ) from None
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} is {_brief(value)}; expected a PyTorch, NumPy or DLPack array ({error})"
        ) from None
    _dtype(name, described.dtype, dtypes)
    if device is not None and described.device != device:
        raise ValueError(
            f"{name} is on {device_name(described.device)}; "
            f"expected {device_name(device)}, like the other arrays"
        )
    return described


def computable(name: str, value: Any, dtypes: Sequence[str] = ()) -> tuple[int, ...]:
    """The shape of an array for its own library's operations, which a DTensor's class serves."""
    if is_tensor(value) and (
        type(value).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__
    ):
        _dtype(name, str(value.dtype).removeprefix("torch."), dtypes)
        return tuple(value.shape)
    return array(name, value, dtypes).shape


def shape(name: str, described: _core.Array, *expected: int | str) -> tuple[int, ...]:
    """A string in `expected` names a dimension of any size."""
    found = described.shape
    if len(found) != len(expected) or any(
        isinstance(wanted, int) and size != wanted
        for size, wanted in zip(found, expected, strict=True)
    ):
        listed = ", ".join(map(str, expected)) + ("," if len(expected) == 1 else "")
        raise ValueError(f"{name} has shape {found}; expected ({listed})")
    if max(found, default=0) > INT32_MAX:
        raise ValueError(f"{name} has shape {found}; expected sizes of at most {INT32_MAX}")
    return found


def byte_strides(
    name: str, described: _core.Array, alignment: int, aligned_axes: int | None = None
) -> tuple[int, ...]:
    """The strides of all but the dense last dimension; 0 where a stride is never used.

    `aligned_axes` limits the alignment to so many of the first strides.
    """
    if is_empty(described):
        return (0,) * (len(described.shape) - 1)
    *outer, last = (
        stride * described.itemsize if size > 1 else 0
        for size, stride in zip(described.shape, described.strides, strict=True)
    )
    if described.shape[-1] > 1 and last != described.itemsize:
        raise ValueError(f"{name} has strides {described.strides}; expected the last to be 1")
    if described.pointer % alignment:
        raise ValueError(
            f"{name} starts at address {described.pointer:#x}; "
            f"expected a multiple of {alignment} bytes"
        )
    for stride in outer[:aligned_axes]:
        if stride % alignment:
            raise ValueError(
                f"{name} has a stride of {stride} bytes; expected a multiple of {alignment}"
            )
    return tuple(stride_fits(name, stride) for stride in outer)


def stride_fits(name: str, stride: int) -> int:
    if abs(stride) > INT32_MAX:
        raise ValueError(f"{name} has a stride of {stride} bytes; expected at most {INT32_MAX}")
    return stride


def writable(name: str, described: _core.Array) -> None:
    if not described.writable:
        raise ValueError(f"{name} is read-only; expected a writable array")
    if is_empty(described):
        return
    span = 1
    for stride, size in sorted(zip(map(abs, described.strides), described.shape, strict=True)):
        if size > 1 and stride < span:
            raise ValueError(
                f"{name} has strides {described.strides} for shape {described.shape}; "
                "expected elements that do not overlap"
            )
        span += stride * (size - 1)


def one_element(name: str, described: _core.Array) -> None:
    if math.prod(described.shape) != 1:
        raise ValueError(f"{name} has shape {described.shape}; expected one element")


def computable_scale(name: str, value: object) -> None:
    if math.prod(found := computable(name, value, ("float32",))) != 1:
        raise ValueError(f"{name} has shape {found}; expected one element")


def _dtype(name: str, found: str, dtypes: Sequence[str]) -> None:
    if dtypes and found not in dtypes:
        raise TypeError(f"{name} has dtype {found}; expected {' or '.join(dtypes)}")


def _brief(value: object) -> str:
    if value is None or isinstance(value, (str, *NUMBERS)):
        return repr(value)
    return f"a {type(value).__name__}"
