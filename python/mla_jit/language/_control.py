"""Branches and loops whose course is known only when the kernel runs.

Each takes variables as a dictionary. The numbers and tiles among them that may change, also inside
tuples, become the results of an `scf.if` or an `scf.for`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ._elements import widest
from ._graph import Block, Value, graph
from ._slicing import integers
from ._tile import Operand, Shape, Tile, as_value, describe, element_of, squeezed

Variables = dict[str, object]


@dataclass(frozen=True)
class Undefined:
    """Stands for a variable that it is an error to read."""

    reason: str


@dataclass(frozen=True)
class Range:
    start: Operand
    stop: Operand
    step: Operand


def branch(
    condition: Tile, then: Callable[[], Variables], otherwise: Callable[[], Variables]
) -> Variables:
    flag, blocks, sides = as_value(condition, "i1", ()), (Block(), Block()), []
    for block, side in zip(blocks, (then, otherwise), strict=True):
        with graph().inside(block):
            sides.append(side())
    unset = Undefined("has no value on one side of an earlier `if`")
    merged = {
        name: _either(sides[0].get(name, unset), sides[1].get(name, unset), "an `if`")
        for name in sides[0] | sides[1]
    }
    results = [value for name in merged for value, _ in _changing(merged[name], sides[0].get(name))]
    for block, variables in zip(blocks, sides, strict=True):
        with graph().inside(block):
            _yield(merged, variables)
    graph().add(f"scf.if $0{_result_types(results)}", [flag], results, blocks)
    return {name: _realised(each) for name, each in merged.items()}


def loop(span: Range, first: Variables, body: Callable[[Tile, Variables], Variables]) -> Variables:
    """`first` has the variables that the body assigns to."""
    bounds, position = _bounds(span)
    carried = {name: _either(each, each, "a loop", True) for name, each in first.items()}
    # A variable that starts as an integer may turn out to hold floats, so this can take turns.
    while True:
        counter = Value("i32")
        with graph().inside(Block()) as block:
            entering = {name: _realised(each) for name, each in carried.items()}
            leaving = body(position(Tile(counter)), entering)
        after = {name: _either(entering[name], leaving[name], "a loop", True) for name in carried}
        if all(_kind(after[name]) == _kind(carried[name]) for name in carried):
            break
        carried = after

    with graph().inside(block):
        _yield(carried, leaving)
    arguments = [value for name in carried for value, _ in _changing(carried[name], first[name])]
    results = [value for name in after for value, _ in _changing(after[name], first[name])]
    pairs = ", ".join(f"${4 + nth} = ${4 + len(results) + nth}" for nth in range(len(results)))
    carries = f" iter_args({pairs}){_result_types(results)}" if results else ""
    operands = [counter, *bounds, *arguments, *_values(carried, first)]
    graph().add(f"scf.for $0 = $1 to $2 step $3{carries} : i32", operands, results, [block])
    return {name: _realised(each) for name, each in after.items()}


def _bounds(span: Range) -> tuple[list[Value], Callable[[Tile], Tile]]:
    """The dialect's loops only count upwards, so any other counts its iterations."""
    start, stop, step = map(integers, (span.start, span.stop, span.step))
    if not isinstance(span.step, Tile) and span.step == 0:
        raise ValueError("the step of this range is 0")
    if isinstance(span.step, Tile) or span.step < 0:
        bounds = 0, -((start - stop) // step), 1
        return [as_value(each, "i32", ()) for each in bounds], lambda nth: start + nth * step
    return [as_value(each, "i32", ()) for each in (start, stop, step)], lambda at: at


@dataclass(frozen=True)
class _Result:
    value: Value
    shape: Shape


def _is_numeric(thing: object) -> bool:
    return isinstance(thing, Tile | int | float | np.number | np.bool_)


def _either(x: object, y: object, place: str, changes: bool = False) -> object:
    """What a variable holds if it may hold `x` or `y`, with a `_Result` for each new value."""
    for each in x, y:
        if isinstance(each, Undefined):
            return each
    if (
        isinstance(x, tuple)
        and isinstance(y, tuple)
        and len(x) == len(y)
        and (changes or x is not y)
    ):
        parts = tuple(_either(*pair, place, changes) for pair in zip(x, y, strict=True))
        return next((part for part in parts if isinstance(part, Undefined)), parts)
    is_same = x is y or (type(x) is type(y) and isinstance(x, str | int) and x == y)
    if is_same and not (changes and _is_numeric(x)):
        return x
    shapes = {each.shape if isinstance(each, Tile) else () for each in (x, y)}
    if _is_numeric(x) and _is_numeric(y) and len(shapes) == 1:
        shape = shapes.pop()
        return _Result(Value(widest(element_of(x), element_of(y)), squeezed(shape)), shape)
    return Undefined(f"may be {describe(x)} or {describe(y)}, by the course of {place}")


def _kind(merged: object) -> object:
    if isinstance(merged, tuple):
        return tuple(map(_kind, merged))
    return merged.value.type if isinstance(merged, _Result) else isinstance(merged, Undefined)


def _realised(merged: object) -> object:
    if isinstance(merged, tuple) and any(True for _ in _changing(merged, merged)):
        return tuple(map(_realised, merged))
    return Tile(merged.value, merged.shape) if isinstance(merged, _Result) else merged


def _changing(merged: object, source: object) -> Iterator[tuple[Value, tuple[object, Shape]]]:
    """Each new value, with what `source` gives it and its shape."""
    if isinstance(merged, _Result):
        yield merged.value, (source, merged.shape)
    elif isinstance(merged, tuple) and isinstance(source, tuple):
        for pair in zip(merged, source, strict=True):
            yield from _changing(*pair)


def _values(merged: Variables, sources: Variables) -> list[Value]:
    return [
        as_value(source, value.element, shape)
        for name in merged
        for value, (source, shape) in _changing(merged[name], sources.get(name))
    ]


def _yield(merged: Variables, sources: Variables) -> None:
    if values := _values(merged, sources):
        operands = ", ".join(f"${nth}" for nth in range(len(values)))
        graph().add(f"scf.yield {operands} : {', '.join(each.type for each in values)}", values)


def _result_types(results: list[Value]) -> str:
    return f" -> ({', '.join(each.type for each in results)})" if results else ""
