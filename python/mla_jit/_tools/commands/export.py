"""Write a submission to the amd-mixed-mla leaderboard.

It is one Python file that holds the compiled kernels for the given shapes, needs only PyTorch, and
launches on the default queue. Writing it needs no GPU.
"""

import argparse
from pathlib import Path

from ..._runtime import checks
from .. import export
from ..shapes import LEADERBOARD, parse_schedule, parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=checks.path,
        default=Path("submission.py"),
        metavar="FILE",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--target",
        type=str.lower,
        choices=export.TARGETS,
        default="gfx950",
        help="default: %(default)s",
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=export.KV_FORMATS,
        default="fp8",
        help="which of the three caches to read (default: %(default)s)",
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=parse_shapes,
        default=[LEADERBOARD],
        metavar="SHAPE",
        help="leaderboard (the default), or BATCHxLENGTH[xHEADS[xQUERY_TOKENS]]",
    )
    parser.add_argument(
        "--schedule",
        type=parse_schedule,
        metavar="FIELD=N,...",
        help="a change to the default schedule of every shape",
    )
    parser.add_argument("--kernel", type=checks.path, metavar="FILE", help="an edited decode.mlir")


def run(arguments: argparse.Namespace) -> int:
    shapes = [shape for group in arguments.shapes for shape in group]
    data = export.submission(
        arguments.target, arguments.format, shapes, arguments.schedule, arguments.kernel
    )
    arguments.output.write_bytes(data)
    print(f"{arguments.output}: {len(data):,} bytes, {arguments.format} on {arguments.target}")
    return 0
