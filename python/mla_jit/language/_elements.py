"""Elementwise arithmetic on values of one shape, with NumPy's rules for types."""

import operator
import struct
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from ._graph import Number, Polynomial, Value, graph

# The types that kernels compute in, each of which is promoted to those after it.
ELEMENTS = {"bool": "i1", "int32": "i32", "int64": "i64", "float32": "f32"}
_RANKS = list(ELEMENTS.values())
_PYTHON_TYPES: dict[str, Callable[[Any], Number]] = {"i1": bool, "f32": float}
_MOST_TERMS = 16

# For each operator, its op on floats, on integers and on bools.
_OPS: dict[Callable[..., Any], tuple[str | None, str | None, str | None]] = {
    operator.add: ("addf", "addi", None),
    operator.sub: ("subf", "subi", None),
    operator.mul: ("mulf", "muli", "andi"),
    operator.truediv: ("divf", None, None),
    operator.floordiv: (None, "floordivsi", None),
    operator.and_: (None, "andi", "andi"),
    operator.or_: (None, "ori", "ori"),
    operator.xor: (None, "xori", "xori"),
    operator.lshift: (None, "shli", None),
    operator.rshift: (None, "shrsi", None),
    min: ("minimumf", "minsi", "andi"),
    max: ("maximumf", "maxsi", "ori"),
    operator.eq: ("cmpf oeq,", "cmpi eq,", "cmpi eq,"),
    operator.ne: ("cmpf une,", "cmpi ne,", "cmpi ne,"),
    operator.lt: ("cmpf olt,", "cmpi slt,", "cmpi ult,"),
    operator.le: ("cmpf ole,", "cmpi sle,", "cmpi ule,"),
    operator.gt: ("cmpf ogt,", "cmpi sgt,", "cmpi ugt,"),
    operator.ge: ("cmpf oge,", "cmpi sge,", "cmpi uge,"),
}


def dtype_of(element: str) -> str:
    return list(ELEMENTS)[_RANKS.index(element)]


def element_of(number: Number) -> str:
    if isinstance(number, int) and not isinstance(number, bool):
        return "i32" if -(2**31) <= number < 2**31 else "i64"
    return "i1" if isinstance(number, bool) else "f32"


def widest(*elements: str) -> str:
    return max(elements, key=_RANKS.index)


def constant(number: Number, element: str) -> Value:
    number = _PYTHON_TYPES.get(element, int)(number)
    if element == "i1":
        text = str(number).lower()
    elif element == "f32":
        text = f"{_spell_float(number)} : f32"
    elif -(2 ** (int(element[1:]) - 1)) <= number < 2 ** (int(element[1:]) - 1):
        text = f"{number} : {element}"
    else:
        raise OverflowError(f"{number} does not fit in {dtype_of(element)}")
    result = Value(element, formula=lambda _: number)
    if element == "i32":
        result.polynomial = {(): int(number)}
    return graph().compute(f"arith.constant {text}", [], result)


def _spell_float(number: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(number)
    if np.isfinite(single):
        return np.format_float_scientific(single, trim="0")
    return f"0x{struct.pack('>f', single).hex().upper()}"


def convert(value: Value, element: str) -> Value:
    source = value.element
    if source == element:
        return value
    if element == "i1":
        return combine(operator.ne, value, filled(constant(0, source), value.shape))
    if element == "f32":
        op = "uitofp" if source == "i1" else "sitofp"
    else:
        op = {"f32": "fptosi", "i1": "extui", "i32": "extsi", "i64": "trunci"}[source]
    result = _derived(_PYTHON_TYPES.get(element, int), element, value)
    return graph().compute(f"arith.{op} $0 : {value.type} to {result.type}", [value], result)


def filled(scalar: Value, shape: tuple[int, ...]) -> Value:
    result = Value(scalar.element, shape)
    return graph().compute(f"mla.splat $0 : {result.type}", [scalar], result) if shape else scalar


def combine(function: Callable[..., Any], x: Value, y: Value) -> Value:
    """Both have one type."""
    op = _OPS[function][{"f32": 0, "i1": 2}.get(x.element, 1)]
    if op is None:
        name = function.__name__.rstrip("_")
        raise TypeError(f"{name} does not take {dtype_of(x.element)}; use astype first")
    result = _derived(function, "i1" if op.startswith("cmp") else x.element, x, y)
    if result.type == "i32" and function in (operator.add, operator.sub, operator.mul):
        result.polynomial = _expand(function, x, y)
    return graph().compute(f"arith.{op} $0, $1 : {x.type}", [x, y], result)


def _derived(function: Callable[..., Number], element: str, *operands: Value) -> Value:
    result = Value(element, operands[0].shape)
    formulas = [each.formula for each in operands if each.formula]
    if len(formulas) == len(operands):
        result.formula = lambda sizes: function(*(formula(sizes) for formula in formulas))
    return result


def polynomial_of(value: Value) -> Polynomial:
    return {(value,): 1} if value.polynomial is None else value.polynomial


def _expand(function: Callable[..., Any], x: Value, y: Value) -> Polynomial | None:
    left, right = polynomial_of(x), polynomial_of(y)
    total: Counter[tuple[Value, ...]] = Counter()
    if function is operator.mul:
        for product, coefficient in left.items():
            for other, factor in right.items():
                total[tuple(sorted(product + other, key=id))] += coefficient * factor
    else:
        total.update(left)
        (total.update if function is operator.add else total.subtract)(right)
    terms = {product: coefficient for product, coefficient in total.items() if coefficient}
    return terms if sum(len(product) + 1 for product in terms) <= _MOST_TERMS else None
