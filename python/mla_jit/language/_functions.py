"""The language's functions, beside the operators and methods of a tile."""

from collections.abc import Sequence

from ._graph import Value, graph
from ._slicing import counting, length_between
from ._tile import (
    Operand,
    Tile,
    apply,
    as_tile,
    as_value,
    binary,
    broadcast,
    matrix,
    shape_of,
    static,
)

_Size = int | Tile


def program_id(axis: int = 0) -> Tile:
    """This program's place in the grid."""
    return Tile(graph().compute(f"mla.program_id {static(axis)}", [], Value("i32")))


def arange(start: Operand, stop: Operand | None = None) -> Tile:
    """Its length must be a constant, but not its start."""
    start, stop = (0, start) if stop is None else (start, stop)
    return counting(start, length_between(start, stop))


def full(shape: _Size | tuple[_Size, ...], value: Operand) -> Tile:
    return broadcast(as_tile(value), shape_of(shape))


def zeros(shape: _Size | tuple[_Size, ...], dtype: object = "float32") -> Tile:
    return full(shape, as_tile(0).astype(dtype))


def minimum(x: Operand, y: Operand) -> Tile:
    return binary(min, x, y)


def maximum(x: Operand, y: Operand) -> Tile:
    return binary(max, x, y)


def exp(x: Operand) -> Tile:
    return apply("math.exp", x)


def exp2(x: Operand) -> Tile:
    return apply("math.exp2", x)


def log(x: Operand) -> Tile:
    return apply("math.log", x)


def log2(x: Operand) -> Tile:
    return apply("math.log2", x)


def sqrt(x: Operand) -> Tile:
    return apply("math.sqrt", x)


def rsqrt(x: Operand) -> Tile:
    return apply("math.rsqrt", x)


def tanh(x: Operand) -> Tile:
    return apply("math.tanh", x)


def sin(x: Operand) -> Tile:
    return apply("math.sin", x)


def cos(x: Operand) -> Tile:
    return apply("math.cos", x)


def concatenate(tiles: Sequence[Tile], axis: int) -> Tile:
    """Puts tiles of floats side by side, so `axis` is 1."""
    parts = [matrix("a part", tile) for tile in tiles]
    if static(axis) not in (1, -1) or len({part.shape[0] for part in parts}) != 1:
        raise ValueError("concatenate takes axis 1, and tiles that have equally many rows")
    result = Value("f32", (parts[0].shape[0], sum(part.shape[1] for part in parts)))
    operands = ", ".join(f"${nth}" for nth in range(len(parts)))
    template = f"mla.concat {operands} : {', '.join(each.type for each in parts)} to {result.type}"
    return Tile(graph().compute(template, parts, result))


def dequantize(values: Tile, scales: Tile) -> Tile:
    """Cuts each row into a block for each column of `scales`, and multiplies it by that."""
    codes, factors = matrix("values", values), matrix("scales", scales)
    template = f"mla.dequantize $0, $1 : {codes.type}, {factors.type}"
    return Tile(graph().compute(template, [codes, factors], Value("f32", codes.shape)))


def online_softmax(
    scores: Tile, level: Tile, sums: Tile, acc: Tile
) -> tuple[Tile, Tile, Tile, Tile]:
    """One step of a base-2 softmax: the weights, and the new `level`, `sums` and `acc`.

    `level` has a number for each row, near its running maximum, and starts at -3e38. `sums` has the
    shape of `scores`, and its rows add up to the denominators. It and `acc` start as zeros.
    """
    first, last = matrix("scores", scores), matrix("acc", acc)
    operands = [first, as_value(level, "f32", first.shape[:1]), as_value(sums, "f32", first.shape)]
    operands.append(last)
    results = [Value("f32", each.shape) for each in operands]
    types = f"{first.type}, {operands[1].type}, {last.type}"
    graph().add(f"mla.online_softmax $0, $1, $2, $3 : {types}", operands, results)
    weights, level, sums, acc = map(Tile, results)
    return weights, level, sums, acc
