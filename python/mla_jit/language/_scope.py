"""What a kernel reads from outside itself, and which of Python's own functions it may call."""

import builtins
import functools
import math
import operator
from collections.abc import Callable, Hashable
from types import FunctionType, ModuleType
from typing import Any

from ._control import Range
from ._tile import Tile, binary, describe, known

_MISSING = object()
# Their attributes never change.
_LIBRARIES = ("math", "numpy", "torch", "ml_dtypes", __package__)


class Surroundings:
    """Notes each read, so that a launch can tell if a constant or a helper has been replaced."""

    def __init__(self) -> None:
        self._reads: dict[tuple[int, str], tuple[Callable[[], object], object]] = {}

    def are_unchanged(self) -> bool:
        for read, value in self._reads.values():  # noqa: SIM110  all() takes twice as long.
            if read() is not value:
                return False
        return True

    def name(self, function: FunctionType, name: str) -> object:
        if name in function.__code__.co_freevars and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return self._note(
                cell, name, functools.partial(getattr, cell, "cell_contents", _MISSING)
            )
        names = function.__globals__
        if name not in names and hasattr(builtins, name):
            return getattr(builtins, name)
        return self._note(names, name, functools.partial(names.get, name, _MISSING))

    def attribute(self, owner: object, name: str) -> object:
        value = getattr(owner, name)
        is_library = isinstance(owner, ModuleType) and owner.__name__ in _LIBRARIES
        if is_library or isinstance(owner, tuple | str | int | float):
            return value
        if getattr(owner, name) is not value:
            raise TypeError(f"{name} is computed anew at each read; pass its value as a constant")
        return self._note(owner, name, functools.partial(getattr, owner, name, _MISSING))

    def _note(self, owner: object, name: str, read: Callable[[], object]) -> object:
        value = read()
        if value is _MISSING:
            raise NameError(f"{name} is not defined")
        if not is_constant(value):
            raise TypeError(
                f"{name} is {describe(value)}, which can change; pass an array as an argument, "
                "and make a list a tuple"
            )
        self._reads[id(owner), name] = read, value
        return value


def is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return isinstance(value, Hashable) and not hasattr(type(value), "__dlpack__")


def _range(*bounds: Any) -> Range | range:
    if not any(isinstance(each, Tile) for each in bounds):
        return range(*bounds)
    return Range(*((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1))[:3])


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def pair(x: Any, y: Any) -> Any:
        tiles = [each for each in (x, y) if isinstance(each, Tile)]
        if any(tile.shape for tile in tiles):
            name = function.__name__
            raise TypeError(f"{name} takes scalars; use {name}imum, or the tile's own {name}")
        return binary(function, x, y) if tiles else function(x, y)

    return lambda *values: functools.reduce(pair, values[0] if len(values) == 1 else values)


def _conversion(kind: type) -> Callable[[Any], Any]:
    """Of a size, it gives a constant, and so compiles that size in."""
    return lambda x: (
        kind(x)
        if not isinstance(x, Tile)
        else kind(known(x))
        if x._value.formula
        else x.astype(kind)
    )


def _whole(function: Callable[..., Any]) -> Callable[..., tuple[Any, ...]]:
    return lambda *arguments, **named: tuple(function(*arguments, **named))


# Each of these stands in for one of Python's own, and none has an effect.
BUILTINS: dict[object, Callable[..., Any]] = {
    range: _range,
    divmod: lambda x, y: (x // y, x % y),
    pow: operator.pow,
    **{each: _extreme(each) for each in (min, max)},
    **{each: _conversion(each) for each in (bool, int, float)},
    **{each: _whole(each) for each in (enumerate, reversed, zip)},
    **{each: each for each in (abs, len, round, slice, sum, tuple)},
    **{each: each for each in vars(math).values() if callable(each)},
}
