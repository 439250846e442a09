"""What a model fixes about a call beside its shape, and how the command line spells it."""

import argparse
import runpy
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .._attention import formats
from .._attention.arguments import value_width
from .._attention.formats import FORMATS, PLAIN_DTYPES, Format
from .._attention.problem import MAX_HEADS, MAX_KV_LEN, MAX_WIDTH, MIN_WIDTH, WIDTH_STEP
from .._attention.records import outer_scales
from .._runtime import checks


@dataclass(frozen=True)
class Geometry:
    # By default, the format's own.
    width: int | None = None
    v_width: int | None = None
    kv_heads: int = 1
    window: int | None = None
    sinks: bool = False

    def format(self, name: str | Format) -> Format:
        form = formats.named(name, self.width)
        value_width(form.width, self.v_width)
        return form

    def fits(self, name: str) -> bool:
        return name in PLAIN_DTYPES or self.width in (None, formats.named(name).width)

    def check_heads(self, heads: int) -> None:
        if heads % self.kv_heads:
            raise ValueError(f"--kv-heads is {self.kv_heads}; expected it to divide {heads} heads")

    def facts(self, name: str | Format) -> dict[str, Any]:
        """The fields for JSON, with the defaults that a format gives them."""
        form = self.format(name)
        widths = {"width": form.width, "v_width": value_width(form.width, self.v_width)}
        return {"format": form.name} | vars(self) | widths


USUAL = Geometry()
FORMAT_HELP = f"{', '.join(FORMATS)}, or FILE.py:VARIABLE for a Format of your own"


def parse_format(text: str) -> str | Format:
    """A format's name, or FILE.py:VARIABLE for a `Format` that a Python file defines."""
    if text.lower() in FORMATS:
        return text.lower()
    file, _, variable = text.rpartition(":")
    if not Path(file).is_file():
        raise argparse.ArgumentTypeError(
            f"got {text!r}; expected one of {', '.join(FORMATS)}, or FILE.py:VARIABLE"
        )
    try:
        form = runpy.run_path(file).get(variable)
    except Exception as error:  # The file may raise anything, and argparse would hide the cause.
        raise argparse.ArgumentTypeError(f"{file} raised {error!r}") from None
    if not isinstance(form, Format):
        raise argparse.ArgumentTypeError(f"{file} defines no mla_jit.Format called {variable!r}")
    return form


def add_geometry(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--width", type=int, metavar="N", help="a row's values (default: the format's, or 576)"
    )
    group.add_argument(
        "--v-width", type=int, metavar="N", help="those that are V (default: as for decode)"
    )
    group.add_argument("--kv-heads", type=int, default=1, metavar="N", help="(default: 1)")
    group.add_argument(
        "--sliding-window", dest="window", type=int, metavar="N", help="decode's `window`"
    )
    group.add_argument("--sinks", action="store_true", help="with attention sinks")


def geometry_of(arguments: argparse.Namespace) -> Geometry:
    found = Geometry(*(getattr(arguments, field.name) for field in fields(Geometry)))
    for flag, value, lowest, highest in (
        ("--width", found.width, MIN_WIDTH, MAX_WIDTH),
        ("--kv-heads", found.kv_heads, 1, MAX_HEADS),
        ("--sliding-window", found.window, 1, MAX_KV_LEN),
    ):
        if value is not None:
            checks.integer(flag, value, lowest, highest)
    if found.width and found.width % WIDTH_STEP:
        raise ValueError(f"--width is {found.width}; expected a multiple of {WIDTH_STEP}")
    return found


def describe(facts: dict[str, Any]) -> str:
    """A report's format, and whatever else in `Geometry.facts` is not the usual for it."""
    name = facts["format"]
    width = FORMATS[name].width if name in FORMATS else facts["width"]
    usual = vars(USUAL) | {"width": width, "v_width": value_width(width, None)}
    words = {
        "width": "rows of {}",
        "v_width": "V of {}",
        "kv_heads": "{} KV heads",
        "window": "window {}",
        "sinks": "sinks",
    }
    changed = (each for each in words if facts.get(each, usual[each]) != usual[each])
    return ", ".join([name, *(words[each].format(facts[each]) for each in changed)])


def usual_page_size(form: Format) -> int:
    """A format whose scales follow a page's rows is never kept in a contiguous cache."""
    scales = outer_scales(form)
    return 64 if scales and scales.place == "page" else 0
