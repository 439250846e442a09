"""Write a submission to the amd-mixed-mla leaderboard, or a bundle for a C or C++ host.

A submission is one Python file that holds the compiled kernels for the given shapes, needs only
PyTorch, and launches on the default queue. A bundle is one JSON file that holds one decode call,
for mlaBundleLoad. Writing either needs no GPU.
"""

import argparse
from pathlib import Path

from ..._attention.formats import FORMATS
from ..._attention.values import Options
from ..._runtime import checks
from ..._runtime.chips import CHIPS
from ..export import bundle, leaderboard
from ..shapes import LEADERBOARD, Shape, parse_page_size, parse_schedule, parse_shapes

_ONLY_FOR_BUNDLES = ("pages", "slots", "width", "v_width", "window", "sinks", "lse")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=checks.path,
        metavar="FILE",
        help="default: submission.py, or decode.json for a bundle",
    )
    parser.add_argument(
        "--target", type=str.lower, choices=CHIPS, default="gfx950", help="default: %(default)s"
    )
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=FORMATS,
        default="fp8",
        help=f"of the cache; a submission's is one of {', '.join(leaderboard.KV_FORMATS)} "
        "(default: %(default)s)",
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

    own = parser.add_argument_group("bundles")
    own.add_argument("--bundle", action="store_true", help="write a bundle, for one shape")
    own.add_argument(
        "--pages",
        type=parse_page_size,
        metavar="SIZE",
        help="'contiguous' (the default), or the size of the pages that a block table lists",
    )
    own.add_argument(
        "--slots", type=int, metavar="N", help="the cache's rows (default: what the shape needs)"
    )
    own.add_argument(
        "--width", type=int, metavar="N", help="the values in a row of floats (default: 576)"
    )
    own.add_argument("--v-width", type=int, metavar="N", help="as decode's option")
    own.add_argument("--window", type=int, metavar="N", help="as decode's option")
    own.add_argument("--sinks", action="store_true", default=None, help="take sinks")
    own.add_argument("--lse", action="store_true", default=None, help="write the log-sum-exp")


def run(arguments: argparse.Namespace) -> int:
    shapes = [shape for group in arguments.shapes for shape in group]
    data = (_bundle if arguments.bundle else _submission)(arguments, shapes)
    output = arguments.output or Path("decode.json" if arguments.bundle else "submission.py")
    output.write_bytes(data)
    print(f"{output}: {len(data):,} bytes, {arguments.format} on {arguments.target}")
    return 0


def _submission(arguments: argparse.Namespace, shapes: list[Shape]) -> bytes:
    for name in _ONLY_FOR_BUNDLES:
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} is given; expected it only with --bundle")
    return leaderboard.submission(
        arguments.target, arguments.format, shapes, arguments.schedule, arguments.kernel
    )


def _bundle(arguments: argparse.Namespace, shapes: list[Shape]) -> bytes:
    if len(shapes) != 1:
        raise ValueError(f"there are {len(shapes)} shapes; expected one, as in --shapes 32x8k")
    inputs = bundle.inputs_for(
        shapes[0],
        arguments.format,
        width=arguments.width,
        page_size=arguments.pages or 0,
        slots=arguments.slots,
        sinks=bool(arguments.sinks),
        lse=bool(arguments.lse),
    )
    options = Options(
        max_kv_len=max(shapes[0].lengths),
        target=arguments.target,
        v_width=arguments.v_width,
        window=arguments.window,
        schedule=arguments.schedule,
    )
    return bundle.bundle(inputs, options, arguments.kernel)
