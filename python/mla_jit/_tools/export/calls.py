"""Lays out a decode call on arrays that are only described, and spells its launches' words."""

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ... import _core
from ..._attention.call import Call
from ..._attention.formats import Format
from ..._attention.records import E8M0, outer_scales
from ..._attention.sources import sources_for
from ..._attention.values import VALUES, Options
from ..._runtime import cache
from ..._runtime.arrays import HOST
from ..._runtime.cache import Variant
from ..._runtime.launch import Launch
from ..._runtime.operands import Operand

# The numbers that are the same in every exported call, whose scales are arrays.
_CONSTANTS = {"value_factor": 1.0, "cap": 0.0}

# The bits of a constant, or one of VALUES and the bytes to skip in it.
Word = int | tuple[str, int]


class LaidOut(NamedTuple):
    # By their names in VALUES, with the results and the scratch.
    arrays: dict[str, _core.Array]
    alignments: dict[str, int]
    launches: list[Launch]


def described(dtype: str, *shape: int) -> _core.Array:
    """A dense array with no memory."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return _core.Array(0, dtype, shape, strides, HOST)


def cache_arrays(form: Format, *rows: int) -> dict[str, _core.Array]:
    arrays = {"kv": described(form.dtypes[0], *rows, form.columns)}
    if form.takes_factor:
        arrays["kv_scale"] = described("float32", 1)
    elif (scales := outer_scales(form)) and form.scale_columns:
        dtype = "uint8" if scales.dtype == E8M0 else scales.dtype
        arrays["kv_scale"] = described(dtype, math.prod(rows), form.scale_columns)
    return arrays


def lay_out(inputs: Mapping[str, _core.Array], options: Options, kernel: Path | None) -> LaidOut:
    """`inputs` may hold "lse" too."""
    given = {**inputs, **_CONSTANTS, "score_factor": 1.0}
    values = [given.get(name) for name in VALUES[: VALUES.index("starts")]]
    call = Call(values, options, sources_for(kernel))
    problem, arrays = call.problem, dict(inputs)
    arrays["out"] = described(problem.out_dtype, *inputs["q"].shape[:-1], problem.v_width)
    if call.work.needs_plan:
        arrays["starts"] = described("int32", problem.batch + 1)
    if call.scratch_bytes:
        arrays["scratch"] = described("uint8", call.scratch_bytes)
    launches = call.launches(*map(arrays.get, ("out", "lse", "starts", "scratch")))
    alignments = {
        name: expected.alignment
        for name, expected in zip(VALUES, call.signature.expected, strict=True)
        if isinstance(expected, _core.Expect)
    }
    return LaidOut(arrays, alignments, launches)


def compile_variants(launches: list[Launch]) -> dict[Variant, _core.Kernel]:
    """In the order of their first launches."""
    variants = [launch.variant for launch in launches]
    compiled = {variant: cache.kernel(variant) for variant in cache.compile_all(variants)}
    return {variant: compiled[variant] for variant in variants}


def words_of(launch: Launch) -> list[Word]:
    kinds = cache.kernel(launch.variant).argument_kinds
    return [_word(kind, word) for kind, word in zip(kinds, launch.words(), strict=True)]


def _word(kind: str, word: Operand | float | None) -> Word:
    if isinstance(word, Operand):
        name = VALUES[word.value]
        if name not in _CONSTANTS:
            return name, word.offset
        word = _CONSTANTS[name]
    code = {"ptr": "<Q", "i32": "<i", "i64": "<q", "f32": "<f"}[kind]
    return int.from_bytes(struct.pack(code, word or 0), "little")
