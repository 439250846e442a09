"""NumPy's indices, and the parts of tiles that they pick."""

from typing import Any

from ._elements import polynomial_of
from ._graph import Value, graph
from ._tile import Operand, Tile, as_tile, as_value, broadcast, describe, static, where


def spell_out(index: Any, rank: int) -> list[Any]:
    """With `:` for an ellipsis, or for the axes that are left over."""
    entries = list(index) if isinstance(index, tuple) else [index]
    dots = [nth for nth, entry in enumerate(entries) if entry is Ellipsis]
    given = sum(entry is not None for entry in entries) - len(dots)
    if given > rank or len(dots) > 1:
        raise IndexError(f"this has {given} indices and {len(dots)} ellipses, for {rank} axes")
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [slice(None)] * (rank - given)
    return entries


def integers(index: object) -> Tile:
    tile = as_tile(index)
    if tile.dtype not in ("int32", "int64"):
        raise TypeError(f"an index is {describe(index)}; expected integers")
    return tile.astype(int)


def length_between(start: Operand, stop: Operand) -> int:
    """It may be known even if the ends are not."""
    length = 0
    for product, coefficient in polynomial_of((integers(stop) - integers(start))._value).items():
        if not all(factor.formula for factor in product):
            raise ValueError(
                "the length of this range is not a constant; give its end as its start plus one"
            )
        for factor in product:
            coefficient *= static(Tile(factor))
        length += coefficient
    if length < 1:
        raise ValueError(f"this range has the length {length}; expected at least 1")
    return length


def counting(start: Operand, length: int) -> Tile:
    first, result = integers(start), Value("i32", (length,))
    if first.shape:
        raise TypeError(f"a range starts at {describe(start)}; expected a scalar")
    if length == 1:
        return first.reshape(1)
    return Tile(graph().compute(f"mla.range $0 : {result.type}", [first._value], result))


def part_of(tile: Tile, index: Any) -> Tile:
    shape: list[int] = []
    axis = 0
    for entry in spell_out(index, tile.ndim):
        if entry is None:
            shape.append(1)
            continue
        size = tile.shape[axis]
        if isinstance(entry, slice):
            run = range(size)[entry]
            if not run or run.step != 1:
                raise ValueError(f"this takes {run} of a tile; expected some entries in a row")
            tile = _take(tile, axis, run.start, len(run))
            shape.append(len(run))
        elif integers(entry).shape:
            raise TypeError("a tile cannot be indexed with a tile; an array can")
        else:
            tile = _take(tile, axis, entry if isinstance(entry, Tile) else range(size)[entry], 1)
        axis += 1
    return tile.reshape(tuple(shape))


def _take(tile: Tile, axis: int, first: Operand, length: int) -> Tile:
    size, source = tile.shape[axis], tile._value
    shape = (*tile.shape[:axis], length, *tile.shape[axis + 1 :])
    if length == size:
        return tile
    if length == 1:
        others = (1,) * (tile.ndim - 1 - axis)
        is_picked = (counting(0, size) == first).reshape(size, *others)
        return _sum_where(is_picked, tile, axis).reshape(shape)
    if len(source.shape) == 2 and axis == 1 and tile.dtype == "float32":
        result = Value(source.element, shape)
        template = f"mla.slice $0[$1] : {source.type} to {result.type}"
        return Tile(graph().compute(template, [source, as_value(first, "i32", ())], result))
    if size % length or static(first) % length:
        raise ValueError("this slice must be a half, a quarter and so on, of the tile")
    if axis == 1:
        return _take(tile.T, 0, first, length).T
    return _take(tile.reshape(size // length, -1), 0, first // length, 1).reshape(shape)


def _sum_where(is_picked: Tile, tile: Tile, axis: int) -> Tile:
    if tile.dtype == "bool":
        return (is_picked & tile).any(axis)
    nothing = broadcast(as_tile(0).astype(tile.dtype), tile.shape)
    return where(is_picked, tile, nothing).sum(axis)
