"""Time decode calls, beside the memory floor and other kernels.

On a GPU a figure is one call's median time in a replayed graph that rotates over 256 MiB of
inputs, so the cache is cold. On the CPU it is wall-clock time over the same rotation. Every
result is compared with float64. Needs PyTorch, and on a GPU the Triton that comes with it.
"""

import argparse
import json
from typing import Any

from ..._runtime import checks
from ..geometry import FORMAT_HELP, add_geometry, geometry_of, parse_format
from ..shapes import parse_page_size, parse_schedule, parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=parse_shapes,
        metavar="SHAPE",
        help="leaderboard, serving, a serving shape's name, or BATCHxLENGTH[xHEADS[xQUERY_TOKENS]] "
        "(default: both suites; on the CPU, the four smallest leaderboard shapes)",
    )
    parser.add_argument(
        "--formats",
        nargs="+",
        type=parse_format,
        metavar="FORMAT",
        help=f"{FORMAT_HELP} (default: bf16, fp8 and mxfp4; for serving shapes, bf16)",
    )
    parser.add_argument(
        "--pages",
        nargs="+",
        type=parse_page_size,
        metavar="SIZE",
        help="'contiguous', or the size of scattered pages (default: contiguous; for serving "
        "shapes and planar formats, 64)",
    )
    add_geometry(parser)
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="FILE[:FUNCTION]",
        help="also time a leaderboard submission on contiguous shapes of 16 heads; FUNCTION "
        "defaults to custom_kernel_<format>, or else custom_kernel; may be repeated",
    )
    parser.add_argument(
        "--schedule",
        action="append",
        default=[],
        type=parse_schedule,
        metavar="FIELD=N,...",
        help="also time this change to the default schedule; may be repeated",
    )
    parser.add_argument("--device", help="a PyTorch device (default: the first GPU, or the CPU)")
    parser.add_argument("--no-floor", action="store_true", help="leave out the read floor")
    parser.add_argument("--no-jit", action="store_true", help="leave out compile and host times")
    parser.add_argument(
        "--json", type=checks.path, metavar="FILE", help="also write the results here"
    )
    parser.add_argument(
        "--chart",
        type=checks.path,
        metavar="FILE",
        help="also draw the times over the floor, as .svg, .png or .pdf; needs matplotlib",
    )
    parser.add_argument(
        "--from-json",
        type=checks.path,
        metavar="FILE",
        help="measure nothing, and draw --chart from the --json of an earlier run",
    )


def run(arguments: argparse.Namespace) -> int:
    if not arguments.chart:
        if arguments.from_json:
            raise ValueError("--from-json is given; expected --chart with it")
        return _measure(arguments)[0]
    from ..bench import chart

    chart.check_path(arguments.chart)
    if arguments.from_json:
        chart.redraw(arguments.from_json, arguments.chart)
        return 0
    if arguments.no_floor:
        raise ValueError("--no-floor is given; expected the floor, which --chart divides by")
    status, results = _measure(arguments)
    chart.draw(results, arguments.chart)
    return status


def _measure(arguments: argparse.Namespace) -> tuple[int, dict[str, Any]]:
    """The exit status, and the results as JSON."""
    from ..bench import data, jit, report, suite
    from ..bench.peers import Peer

    device = data.device_for(arguments.device)
    peers = [Peer(spec) for spec in arguments.peer]
    shapes = arguments.shapes and [shape for group in arguments.shapes for shape in group]
    geometry = geometry_of(arguments)
    groups = suite.groups_for(device, shapes, arguments.formats, arguments.pages, geometry)
    bench = suite.Bench(device, groups, arguments.schedule, peers, not arguments.no_floor)
    results = report.Report(device)

    def save() -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(results.as_json(), indent=1) + "\n")

    # The file is written as results come, so that a fault on the device loses none of them.
    save()
    for group in groups:
        results.begin(group, bench.contenders(group))
        for shape in group.shapes:
            results.add(bench.measure(group, shape))
            save()
        results.end()
    if not arguments.no_jit:
        results.add_jit(jit.measure(device))
    save()
    return (0 if results.all_right else 1), results.as_json()
