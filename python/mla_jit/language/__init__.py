"""The functions that an `@mla_jit.kernel` computes with. Those named as in NumPy mean the same."""

from ._array import Array
from ._functions import (
    arange,
    concatenate,
    cos,
    dequantize,
    exp,
    exp2,
    full,
    log,
    log2,
    maximum,
    minimum,
    online_softmax,
    program_id,
    rsqrt,
    sin,
    sqrt,
    tanh,
    zeros,
)
from ._tile import Tile, dot, where

__all__ = [
    "Array",
    "Tile",
    "arange",
    "concatenate",
    "cos",
    "dequantize",
    "dot",
    "exp",
    "exp2",
    "full",
    "log",
    "log2",
    "maximum",
    "minimum",
    "online_softmax",
    "program_id",
    "rsqrt",
    "sin",
    "sqrt",
    "tanh",
    "where",
    "zeros",
]
