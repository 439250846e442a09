"""Write a submission to the amd-mixed-mla leaderboard, or a bundle for a C or C++ host.

A submission is one Python file that holds the compiled kernels for the given shapes, needs only
PyTorch, and launches on the default queue. A bundle is one JSON file that holds one decode call,
for mlaBundleLoad. Writing either needs no GPU.
"""

import argparse
from pathlib import Path

from ..._attention import formats
from ..._attention.values import Options
from ..._runtime import checks
from ..._runtime.chips import CHIPS
from ..export import bundle, leaderboard
from ..geometry import FORMAT_HELP, USUAL, add_geometry, geometry_of, parse_format, usual_page_size
from ..shapes import LEADERBOARD, Shape, parse_page_size, parse_schedule, parse_shapes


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
        type=parse_format,
        default="fp8",
        help=f"of the cache: {', '.join(leaderboard.KV_FORMATS)}; for a bundle, {FORMAT_HELP} "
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
        help="'contiguous', or the size of the pages that a block table lists "
        "(default: contiguous, or 64 if scales follow a page's rows)",
    )
    own.add_argument(
        "--slots", type=int, metavar="N", help="the cache's rows (default: what the shape needs)"
    )
    own.add_argument("--lse", action="store_true", default=None, help="write the log-sum-exp")
    add_geometry(parser)


def run(arguments: argparse.Namespace) -> int:
    shapes = [shape for group in arguments.shapes for shape in group]
    data = (_bundle if arguments.bundle else _submission)(arguments, shapes)
    output = arguments.output or Path("decode.json" if arguments.bundle else "submission.py")
    output.write_bytes(data)
    name = formats.named(arguments.format).name
    print(f"{output}: {len(data):,} bytes, {name} on {arguments.target}")
    return 0


def _submission(arguments: argparse.Namespace, shapes: list[Shape]) -> bytes:
    if not isinstance(arguments.format, str):
        raise ValueError("--format is one of your own; expected it only with --bundle")
    if geometry_of(arguments) != USUAL:
        raise ValueError("the model's options are given; expected them only with --bundle")
    for name in ("pages", "slots", "lse"):
        if getattr(arguments, name) is not None:
            raise ValueError(f"--{name} is given; expected it only with --bundle")
    return leaderboard.submission(
        arguments.target, arguments.format, shapes, arguments.schedule, arguments.kernel
    )


def _bundle(arguments: argparse.Namespace, shapes: list[Shape]) -> bytes:
    if len(shapes) != 1:
        raise ValueError(f"there are {len(shapes)} shapes; expected one, as in --shapes 32x8k")
    geometry = geometry_of(arguments)
    geometry.check_heads(shapes[0].heads)
    form = geometry.format(arguments.format)
    page_size = usual_page_size(form) if arguments.pages is None else arguments.pages
    inputs = bundle.inputs_for(
        shapes[0],
        form,
        geometry,
        page_size=page_size,
        slots=arguments.slots,
        lse=bool(arguments.lse),
    )
    options = Options(
        max_kv_len=max(shapes[0].lengths),
        target=arguments.target,
        kv_format=form,
        v_width=geometry.v_width,
        window=geometry.window,
        schedule=arguments.schedule,
    )
    return bundle.bundle(inputs, options, arguments.kernel)
