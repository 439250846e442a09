"""The serving matrix: shapes with the formats and the kinds of call that models are served with."""

import argparse
from dataclasses import dataclass, field, replace

from ..shapes import LEADERBOARD, SERVING, Shape, parse_shapes


@dataclass(frozen=True)
class Mode:
    """How a table's data and calls differ from the usual."""

    # Q is in fp8 too.
    fp8_products: bool = False
    deterministic: bool = False
    # A few channels of the cache are far larger than the rest, as in real models.
    outliers: bool = False


@dataclass(frozen=True)
class Case:
    """With a format, it is a row of the matrix."""

    shape: Shape
    kv_format: str | None = None
    mode: Mode = field(default_factory=Mode)


def _matrix() -> dict[str, Case]:
    shapes = {shape.name: shape for shape in LEADERBOARD + SERVING}
    cases = {shape.name: Case(shape, "bf16") for shape in SERVING}
    cases["ragged-deterministic"] = Case(shapes["ragged"], "bf16", Mode(deterministic=True))
    for name in ("h32", "mtp", "h128", "h128mtp"):
        cases[f"{name}-fp16"] = Case(shapes[name], "fp16")
        cases[f"{name}-fp8"] = Case(shapes[name], "fp8")
        cases[f"{name}-fp8-products"] = Case(shapes[name], "fp8", Mode(fp8_products=True))
    for name, kv_format, batch, top_k, heads, q_len in (
        ("sparse-h64", "packed", 64, 2048, 64, 1),
        ("sparse-h128", "packed", 64, 2048, 128, 1),
        ("sparse-h128mtp", "packed", 128, 2048, 128, 2),
        ("v4-h64", "v4", 64, 640, 64, 1),
        ("v4-h128mtp", "v4", 128, 1152, 128, 2),
    ):
        cases[name] = Case(Shape(name, (8192,) * batch, heads, q_len, top_k), kv_format)
    cases["64x8k-fp8"] = Case(shapes["64x8k"], "fp8")
    for kv_format in ("mxfp4", "mxfp4_no_rope", "nvfp4", "v41_fp4", "v41_fp4_planar"):
        for name in ("64x8k", "h128"):
            plain = cases[f"{name}-{kv_format}"] = Case(shapes[name], kv_format)
            cases[f"{name}-{kv_format}-outliers"] = replace(plain, mode=Mode(outliers=True))
    return cases


MATRIX = _matrix()


def parse_cases(text: str) -> tuple[Case, ...]:
    """The matrix, one of its rows, or what `parse_shapes` takes."""
    name = text.lower()
    if name == "matrix":
        return tuple(MATRIX.values())
    try:
        return tuple(map(Case, parse_shapes(text)))
    except argparse.ArgumentTypeError as error:
        if name in MATRIX:
            return (MATRIX[name],)
        if "-" in name:
            rows = ", ".join(MATRIX)
            raise argparse.ArgumentTypeError(f"got {text!r}; expected one of {rows}") from error
        raise
