"""Check that the kernels are right on this GPU, and write a report.

It tries single instructions first, and then every format, addressing and family of schedules
against float64. The exit status is 0 only if all pass. The report has no host name, user name or
path. Needs PyTorch.
"""

import argparse
import functools
import os

from ..._runtime import checks
from ..._runtime.chips import CHIPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        type=str.lower,
        choices=list(CHIPS),
        help="(default: the first GPU's); one that this GPU cannot run goes to the simulator",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="TEXT",
        help="run only the cases with any of these in their names, such as instruction or mxfp4",
    )
    parser.add_argument(
        "--json",
        type=checks.path,
        default="mla-jit-check.json",
        metavar="FILE",
        help="where the report goes (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    path = arguments.json
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ValueError(f"--json is {str(path)!r}; expected a file that can be written")
    from ..check import place, session

    find = functools.partial(place.find, arguments.target)
    return 0 if session.check(find, arguments.only, path) else 1
