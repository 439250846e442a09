"""A kernel's arrays: indexing one is a load, and assigning to that is a store."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ._dtypes import STORED
from ._elements import ELEMENTS, polynomial_of
from ._graph import Value, graph, quoted
from ._slicing import counting, integers, length_between, spell_out
from ._tile import Operand, Shape, Tile, as_value, common_shape, squeezed


class Layout(NamedTuple):
    """What a kernel is compiled for, of an array."""

    dtype: str
    rank: int
    itemsize: int
    # In bytes, of its address and its strides.
    align: int
    # The elements in 16 bytes, if they divide its last size, and otherwise 1.
    multiple: int


class Array:
    """An argument in the device's memory. Outside it, loads give 0 and stores do nothing."""

    def __init__(self, name: str, layout: Layout) -> None:
        self.dtype, self.ndim = layout.dtype, layout.rank
        self._name, self._layout = name, layout
        # Only tiles that run along it care, so others are compiled once for any alignment.
        self._align: int | None = None
        self._view = Value(f"!mla.view<{layout.rank}, {STORED[layout.dtype]}>", name=name)

    @property
    def shape(self) -> tuple[Tile, ...]:
        return tuple(map(self._size, range(self.ndim)))

    def __getitem__(self, index: Any) -> Tile:
        indices, shape = self._locate(index)
        result = Value(ELEMENTS.get(self.dtype, "f32"), squeezed(shape))
        place, types = self._spell(indices)
        graph().add(
            f"mla.load {place} : {types} -> {result.type}", [*indices, self._view], [result]
        )
        return Tile(result, shape)

    def __setitem__(self, index: Any, stored: Operand) -> None:
        indices, shape = self._locate(index)
        value = as_value(stored, ELEMENTS.get(self.dtype, "f32"), shape)
        place, types = self._spell(indices)
        template = f"mla.store ${len(indices) + 1}, {place} : {value.type} -> {types}"
        graph().add(template, [*indices, self._view, value])

    def __bool__(self) -> bool:
        raise TypeError(f"{self._name} is an array; index it, or compare it with None by `is`")

    def __iter__(self) -> Iterator[Tile]:
        raise TypeError(f"{self._name} is an array; loop over a range, and index it")

    def __eq__(self, other: object) -> bool:
        return bool(self)

    def _size(self, axis: int) -> Tile:
        result = Value("i32", formula=lambda sizes: sizes(self._name, axis))
        return Tile(
            graph().compute(f"mla.size $0[{axis}] : {self._view.type}", [self._view], result)
        )

    def _spell(self, indices: list[Value]) -> tuple[str, str]:
        places = ", ".join(f"${nth}" for nth in range(len(indices)))
        types = ", ".join(index.type for index in indices)
        return f"${len(indices)}[{places}]", f"{self._view.type}[{types}]"

    def _locate(self, index: Any) -> tuple[list[Value], Shape]:
        entries = spell_out(index, self.ndim)
        gathered = [each.shape for each in entries if isinstance(each, Tile) and each.shape]
        shape = list(common_shape(*gathered))
        rest = entries[:-1] if isinstance(entries[-1], slice) else entries
        if len(shape) > 1 or (gathered and any(e is None or isinstance(e, slice) for e in rest)):
            raise IndexError(
                "indices that are tiles have one axis, and only a last slice after them"
            )
        rows, indices = squeezed(tuple(shape)), list[Value]()
        for entry in entries:
            if entry is None:
                shape.append(1)
            elif not isinstance(entry, slice):
                picked = integers(_not_negative(entry))
                indices.append(as_value(picked, "i32", (shape[0],) if picked.shape else ()))
            else:
                start, length = self._run(entry, len(indices))
                shape.append(length)
                if len(indices) == self.ndim - 1:
                    indices.append(self._column(counting(start, 1)._value, length))
                elif rows and length > 1:
                    raise IndexError("of two slices, one must be along the array's last axis")
                else:
                    rows = rows or squeezed((length,))
                    indices.append(counting(start, length)._value)
        return indices, tuple(shape)

    def _run(self, run: slice, axis: int) -> tuple[Operand, int]:
        if run.step is not None and (isinstance(run.step, Tile) or run.step != 1):
            raise IndexError("a slice cannot have a step; index with a multiple of arange")
        start = 0 if run.start is None else _not_negative(run.start)
        stop = self._size(axis) if run.stop is None else _not_negative(run.stop)
        return start, length_between(start, stop)

    def _column(self, first: Value, length: int) -> Value:
        """Tiles move in aligned pieces, which must be small enough to start there."""
        offset = polynomial_of(first).get((), 0) * self._layout.itemsize
        if self.dtype == "float4_e2m1fn_x2":
            offset //= 2
        if length > 1:
            self._align = math.gcd(self._align or self._layout.align, offset)
        return first

    def _attributes(self, fixed: dict[tuple[str, int], int]) -> str:
        sizes = ", ".join(str(fixed.get((self._name, axis), '"?"')) for axis in range(self.ndim))
        align = f", mla.align = {self._align}" if self._align else ""
        if align and self._layout.multiple > 1 and (self._name, self.ndim - 1) not in fixed:
            align += f", mla.multiple = {self._layout.multiple}"
        return f"mla.name = {quoted(self._name)}, mla.sizes = [{sizes}]{align}"


def _not_negative(index: Any) -> Any:
    if isinstance(index, int) and index < 0:
        raise IndexError(f"the index is {index}; count from the end as `x.shape[0] - {-index}`")
    return index
