"""Tiles and scalars, with NumPy's operators and broadcasting.

An axis of length 1 exists only here: a tile of shape (64, 1) is a value of rank 1.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Union

import numpy as np

from . import _elements
from ._dtypes import STORED, dtype_name
from ._elements import ELEMENTS, combine, constant, convert, filled, widest
from ._graph import Number, Value, graph

Shape = tuple[int, ...]
Operand = Union["Tile", Number]

_HIGHEST_POWER = 64


def _operator(function: Callable[..., Any]) -> Callable[["Tile", Operand], "Tile"]:
    return lambda self, other: binary(function, self, other)


def _reflected(function: Callable[..., Any]) -> Callable[["Tile", Operand], "Tile"]:
    return lambda self, other: binary(function, other, self)


class Tile:
    """A scalar, or numbers along one or two axes. It never changes."""

    # NumPy's scalars then leave mixed arithmetic to us.
    __array_ufunc__ = None

    def __init__(self, value: Value, shape: Shape | None = None) -> None:
        self._value = value
        self.shape = value.shape if shape is None else shape
        self._transpose_of: Tile | None = None
        if len(self.shape) > 2:
            raise ValueError(f"this has the shape {self.shape}; a tile has at most two axes")

    @property
    def dtype(self) -> str:
        return _elements.dtype_of(self._value.element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Tile":
        source = self._value
        if len(source.shape) < 2:
            return Tile(source, self.shape[::-1])
        result = Tile(_recast("transpose", source, source.shape[::-1]))
        result._transpose_of = self
        return result

    def reshape(self, *shape: int | Shape) -> "Tile":
        wanted = np.empty(self.shape, "V0").reshape(shape_of(*shape, least=-1)).shape
        if squeezed(wanted) == self._value.shape:
            return Tile(self._value, wanted)
        return Tile(_recast("reshape", self._value, squeezed(wanted)), wanted)

    def astype(self, dtype: object) -> "Tile":
        """A narrow float type rounds the values, which stay float32."""
        name = dtype_name(dtype)
        value = convert(self._value, ELEMENTS.get(name, "f32"))
        if name not in ELEMENTS:
            template = f"mla.round $0 to {STORED[name]} : {value.type}"
            value = graph().compute(template, [value], Value("f32", value.shape))
        return Tile(value, self.shape)

    def view(self, dtype: object) -> "Tile":
        """The same bits, as float32 or as int32."""
        source, name = self._value, dtype_name(dtype)
        if {self.dtype, name} != {"float32", "int32"}:
            raise TypeError(f"this views {self.dtype} as {name}; expected float32 and int32")
        result = Value(ELEMENTS[name], source.shape)
        template = f"arith.bitcast $0 : {source.type} to {result.type}"
        return Tile(graph().compute(template, [source], result), self.shape)

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> "Tile":
        return _counted(self)._reduce("mla.reduce add", axis, keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool = False) -> "Tile":
        """Like `min` and `argmax`, it passes over NaN."""
        return self._reduce("mla.reduce max", axis, keepdims)

    def min(self, axis: int | None = None, *, keepdims: bool = False) -> "Tile":
        return self._reduce("mla.reduce min", axis, keepdims)

    def any(self, axis: int | None = None, *, keepdims: bool = False) -> "Tile":
        return self.astype(bool)._reduce("mla.reduce any", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> "Tile":
        return _counted(self)._reduce("mla.argmax", axis, keepdims)

    def cumsum(self, axis: int | None = None) -> "Tile":
        if axis is None:
            return self.reshape(-1).cumsum(0)
        source, along = _counted(self)._value, self._axis(axis)
        if self.shape[along] == 1:
            return Tile(source, self.shape)
        template = f"mla.scan $0 along {len(squeezed(self.shape[:along]))} : {source.type}"
        result = Value(source.element, source.shape)
        return Tile(graph().compute(template, [source], result), self.shape)

    def _axis(self, axis: int) -> int:
        if not -self.ndim <= static(axis) < self.ndim:
            raise ValueError(f"axis is {axis}, but the tile has the shape {self.shape}")
        return static(axis) % self.ndim

    def _reduce(self, op: str, axis: int | None, keepdims: bool) -> "Tile":
        axes = range(self.ndim) if axis is None else [self._axis(axis)]
        kept = tuple(1 if nth in axes else size for nth, size in enumerate(self.shape))
        shape = kept if keepdims else tuple(n for nth, n in enumerate(kept) if nth not in axes)
        source, finds = self._value, op == "mla.argmax"
        result = Value("i32" if finds else source.element, squeezed(kept))
        if result.shape == source.shape:
            return Tile(filled(constant(0, "i32"), result.shape) if finds else source, shape)
        along = f" along {axes[0]}" if result.shape else ""
        template = f"{op} $0{along} : {source.type} -> {result.type}"
        return Tile(graph().compute(template, [source], result), shape)

    def __getitem__(self, index: Any) -> "Tile":
        from ._slicing import part_of

        return part_of(self, index)

    def __matmul__(self, other: "Tile") -> "Tile":
        return dot(self, other)

    __add__, __radd__ = _operator(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _operator(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _operator(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _operator(operator.truediv), _reflected(operator.truediv)
    __and__, __rand__ = _operator(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _operator(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _operator(operator.xor), _reflected(operator.xor)
    __lshift__, __rlshift__ = _operator(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _operator(operator.rshift), _reflected(operator.rshift)
    __lt__, __le__ = _operator(operator.lt), _operator(operator.le)
    __gt__, __ge__ = _operator(operator.gt), _operator(operator.ge)
    __eq__, __ne__ = _operator(operator.eq), _operator(operator.ne)  # type: ignore[assignment]
    __rfloordiv__ = _reflected(operator.floordiv)

    def __floordiv__(self, other: Operand) -> "Tile":
        if self._is_halved_by(other):
            return self >> int(other).bit_length() - 1
        return binary(operator.floordiv, self, other)

    def __mod__(self, other: Operand) -> "Tile":
        return self & other - 1 if self._is_halved_by(other) else self - self // other * other

    def __rmod__(self, other: Operand) -> "Tile":
        return other - other // self * self

    def _is_halved_by(self, divisor: Operand) -> bool:
        is_power = type(divisor) is int and 0 < divisor < 2**31 and divisor.bit_count() == 1
        return is_power and self._value.element in ("i32", "i64")

    def __pow__(self, exponent: Operand) -> "Tile":
        if isinstance(exponent, Tile):
            raise TypeError("** needs a constant on one side; use exp and log")
        if abs(exponent) == 0.5:
            return apply("math.sqrt" if exponent > 0 else "math.rsqrt", self)
        if not float(exponent).is_integer():
            return apply("math.exp2", apply("math.log2", self) * exponent)
        if abs(exponent) > _HIGHEST_POWER:
            raise ValueError(f"the exponent is {exponent}; expected at most {_HIGHEST_POWER}")
        base = self.astype(float) if isinstance(exponent, float) else _counted(self)
        power = base if exponent else broadcast(as_tile(1).astype(base.dtype), self.shape)
        for _ in range(1, abs(int(exponent))):
            power *= base
        return power if exponent >= 0 else 1 / power

    def __rpow__(self, base: float) -> "Tile":
        if not base > 0 or (self.dtype != "float32" and isinstance(base, int)):
            raise TypeError("** takes a positive constant base, with a float on one side")
        return apply("math.exp2", self * math.log2(base))

    def __neg__(self) -> "Tile":
        return apply("arith.negf", self) if self.dtype == "float32" else 0 - self

    def __pos__(self) -> "Tile":
        return self

    def __abs__(self) -> "Tile":
        return apply("math.absf", self) if self.dtype == "float32" else binary(max, self, -self)

    def __invert__(self) -> "Tile":
        return self ^ (True if self.dtype == "bool" else -1)

    def __index__(self) -> int:
        return static(self)

    def __float__(self) -> float:
        return float(known(self))

    def __bool__(self) -> NoReturn:
        raise TypeError("this needs a constant, but the value is known only when the kernel runs")

    def __iter__(self) -> Iterator["Tile"]:
        raise TypeError("a tile cannot be iterated over or unpacked")


def describe(thing: object) -> str:
    if isinstance(thing, Tile):
        return f"{thing.dtype} of shape {thing.shape}"
    is_brief = thing is None or isinstance(thing, str | int | float)
    return repr(thing) if is_brief else f"a {type(thing).__name__}"


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def known(scalar: Tile) -> Number:
    """Compiles in the sizes of arrays that it follows from."""
    if scalar._value.formula is None:
        raise TypeError("this needs a constant, or a size that follows from the arrays' shapes")
    return scalar._value.formula(graph().fix)


def static(size: Any) -> int:
    return operator.index(known(size) if isinstance(size, Tile) else size)  # type: ignore[arg-type]


def shape_of(*sizes: Any, least: int = 1) -> Shape:
    """Takes sizes, or one tuple of them."""
    shape = tuple(map(static, sizes[0] if sizes and isinstance(sizes[0], tuple) else sizes))
    if min(shape, default=1) < least:
        raise ValueError(f"the shape is {shape}; expected positive sizes")
    return shape


def as_number(thing: object) -> Number:
    number = thing.item() if isinstance(thing, np.generic) else thing
    if not isinstance(number, int | float):
        raise TypeError(f"this takes tiles and numbers, but got {describe(thing)}")
    return number


def element_of(operand: object) -> str:
    if isinstance(operand, Tile):
        return operand._value.element
    return _elements.element_of(as_number(operand))


def as_tile(operand: object) -> Tile:
    if isinstance(operand, Tile):
        return operand
    return Tile(constant(as_number(operand), element_of(operand)))


def as_value(operand: object, element: str, shape: Shape) -> Value:
    """Converts and broadcasts it."""
    if not isinstance(operand, Tile):
        return filled(constant(as_number(operand), element), squeezed(shape))
    return broadcast(Tile(convert(operand._value, element), operand.shape), shape)._value


def broadcast(tile: Tile, shape: Shape) -> Tile:
    if common_shape(tile.shape, shape) != shape:
        raise ValueError(f"the shape {tile.shape} cannot be broadcast to {shape}")
    source = tile._value
    result = Value(source.element, squeezed(shape))
    if not source.shape:
        return Tile(filled(source, result.shape), shape)
    if source.shape == result.shape:
        return Tile(source, shape)
    template = f"mla.broadcast $0 along {int(tile.shape[-1] == 1)} : {source.type} to {result.type}"
    return Tile(graph().compute(template, [source], result), shape)


def common_shape(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ValueError(f"the shapes {listed} cannot be broadcast together") from None


def shape_among(*operands: object) -> Shape:
    return common_shape(*(each.shape for each in operands if isinstance(each, Tile)))


def binary(function: Callable[..., Any], x: Operand, y: Operand) -> Tile:
    element = "f32" if function is operator.truediv else widest(element_of(x), element_of(y))
    shape = shape_among(x, y)
    return Tile(combine(function, as_value(x, element, shape), as_value(y, element, shape)), shape)


def apply(op: str, x: Operand) -> Tile:
    """An op on floats."""
    tile = as_tile(x)
    source = convert(tile._value, "f32")
    result = graph().compute(f"{op} $0 : {source.type}", [source], Value("f32", source.shape))
    return Tile(result, tile.shape)


def where(condition: Operand, x: Operand, y: Operand) -> Tile:
    """`x` where `condition` holds, and `y` elsewhere."""
    element, shape = widest(element_of(x), element_of(y)), shape_among(condition, x, y)
    flags = as_value(condition, "i1", shape)
    operands = [flags, as_value(x, element, shape), as_value(y, element, shape)]
    result = Value(element, flags.shape)
    template = f"arith.select $0, $1, $2 : {flags.type}, {result.type}"
    return Tile(graph().compute(template, operands, result), shape)


def matrix(name: str, tile: object) -> Value:
    if not isinstance(tile, Tile) or len(tile._value.shape) != 2 or tile.dtype != "float32":
        raise TypeError(f"{name} is {describe(tile)}; expected floats along two axes longer than 1")
    return tile._value


def dot(a: Tile, b: Tile, *, precision: str = "bf16") -> Tile:
    """`a @ b`, with a precision of "bf16", "bf16x2" or "fp8"."""
    left, right = matrix("the left operand", a), matrix("the right operand", b)
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    if precision not in ("bf16", "bf16x2", "fp8"):
        raise ValueError(f"precision is {precision!r}; expected 'bf16', 'bf16x2' or 'fp8'")
    right = right if b._transpose_of is None else b._transpose_of._value
    result = Value("f32", (a.shape[0], b.shape[1]))
    template = (
        f"mla.dot $0, {'transposed ' * (b._transpose_of is not None)}$1, $2 "
        f"{f'precision {precision} ' * (precision != 'bf16')}"
        f": {left.type}, {right.type} -> {result.type}"
    )
    return Tile(graph().compute(template, [left, right, as_value(0, "f32", result.shape)], result))


def _counted(tile: Tile) -> Tile:
    return tile.astype(int) if tile.dtype == "bool" else tile


def _recast(op: str, source: Value, shape: Shape) -> Value:
    result = Value(source.element, shape)
    return graph().compute(f"mla.{op} $0 : {source.type} to {result.type}", [source], result)
