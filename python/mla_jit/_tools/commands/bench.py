"""Time decode calls, beside the memory floor and other kernels.

On a GPU a figure is one call's median time in a replayed graph that rotates over 256 MiB of
inputs (on AMD, 1 GiB), so the cache is cold. On the CPU it is wall-clock time over the same
rotation. Every result is compared with float64. FlashMLA and AITER are timed too, where they are
installed. Needs PyTorch, and on a GPU the Triton that comes with it.
"""

import argparse
import functools
import json
from contextlib import closing
from typing import Any

from ..._runtime import checks
from ..bench import markdown, saved
from ..bench.matrix import parse_cases
from ..geometry import FORMAT_HELP, USUAL, add_geometry, geometry_of, parse_format
from ..shapes import parse_page_size, parse_schedule

_MOST_PROBLEMS = 10000
# In seconds. AITER compiles for minutes in its first call.
_GPU_TIMEOUT = 900
_LONGEST_TIMEOUT = 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shapes",
        nargs="+",
        type=parse_cases,
        metavar="SHAPE",
        help="leaderboard, serving, a serving shape's name, BATCHxLENGTH[xHEADS[xQUERY_TOKENS]], "
        "matrix, or a row of the matrix such as h128-fp8 (default: leaderboard and matrix; with "
        "formats, pages or a model, leaderboard and serving; on the CPU, the four smallest "
        "leaderboard shapes)",
    )
    parser.add_argument(
        "--formats",
        nargs="+",
        type=parse_format,
        metavar="FORMAT",
        help=f"{FORMAT_HELP} (default: bf16, fp8 and mxfp4; for serving shapes, bf16; for the "
        "matrix, each row's own)",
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
        "--random",
        type=int,
        metavar="N",
        help="time N random problems of every format, each against a bound, and no shapes but "
        "those of --shapes",
    )
    parser.add_argument("--seed", type=int, default=0, help="for --random (default: 0)")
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
    parser.add_argument(
        "--timeout",
        type=int,
        metavar="SECONDS",
        help="measure in a second process, and replace it if a contender faults, exits or is "
        f"silent for this long; 0 stays in this one (default: {_GPU_TIMEOUT}; on the CPU, 0)",
    )
    parser.add_argument("--no-libraries", action="store_true", help="leave out FlashMLA and AITER")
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
        "--table", type=checks.path, metavar="FILE", help="also write the times in Markdown"
    )
    parser.add_argument(
        "--peers-only",
        action="store_true",
        help="keep only the shapes that a peer ran in --chart and --table",
    )
    parser.add_argument(
        "--from-json",
        type=checks.path,
        metavar="FILE",
        help="measure nothing, and make --chart or --table from the --json of an earlier run",
    )


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    if arguments.from_json:
        with saved.reading(arguments.from_json):
            _present(json.loads(arguments.from_json.read_bytes()), arguments)
        return 0
    status, results = _measure(arguments)
    _present(results, arguments)
    return status


def _check(arguments: argparse.Namespace) -> None:
    is_presented = arguments.chart or arguments.table
    for flag, value in ("--from-json", arguments.from_json), ("--peers-only", arguments.peers_only):
        if value and not is_presented:
            raise ValueError(f"{flag} is given; expected --chart or --table with it")
    if arguments.chart:
        from ..bench import chart

        chart.check_path(arguments.chart)
        if arguments.no_floor and not arguments.from_json:
            raise ValueError("--no-floor is given; expected the floor, which --chart divides by")
    if arguments.timeout is not None:
        checks.integer("--timeout", arguments.timeout, 0, _LONGEST_TIMEOUT)
    if arguments.random is None:
        return
    checks.integer("--random", arguments.random, 1, _MOST_PROBLEMS)
    if arguments.no_floor:
        raise ValueError("--no-floor is given; expected the floor, which --random's bound needs")
    is_described = arguments.formats or arguments.pages or geometry_of(arguments) != USUAL
    if (is_described or is_presented) and not arguments.shapes:
        raise ValueError(
            "--random is given without --shapes; expected no formats, pages, model, chart or "
            "table, which apply only to those"
        )


def _present(results: dict[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.peers_only:
        results = saved.with_peers_only(results)
    if arguments.table:
        arguments.table.write_text(markdown.table(results))
    if arguments.chart:
        from ..bench import chart

        chart.draw(results, arguments.chart)


def _measure(arguments: argparse.Namespace) -> tuple[int, dict[str, Any]]:
    """The exit status, and the results as JSON."""
    from ..bench import data, sample, suite
    from ..bench.report import Report
    from ..bench.session import Session

    device = data.find_device(arguments.device)
    cases = arguments.shapes and [case for group in arguments.shapes for case in group]
    geometry, groups = geometry_of(arguments), []
    if cases or not arguments.random:
        groups = suite.groups_for(device, cases, arguments.formats, arguments.pages, geometry)
    problems = sample.draw(arguments.random or 0, arguments.seed, device.type == "cpu")
    wanted = arguments.schedule, arguments.peer, not arguments.no_libraries, not arguments.no_floor
    timeout = arguments.timeout
    if timeout is None:
        timeout = 0 if device.type == "cpu" else _GPU_TIMEOUT

    def save() -> None:
        if arguments.json:
            arguments.json.write_text(json.dumps(results.as_json(), indent=1) + "\n")

    with closing(Session(functools.partial(suite.Bench, device, *wanted), timeout)) as session:
        results = Report(session.about(), arguments.seed)
        # The file is written as results come, so that a run that is cut short loses none.
        save()
        session.compile(groups + problems)
        for group in groups:
            results.begin(group, session.contenders(group))
            for shape in group.shapes:
                results.add(session.measure(group, shape))
                save()
            results.end()
        if problems:
            results.begin_random()
            for group in problems:
                row = session.measure(group, *group.shapes)
                results.add_random(group, row, session.bound(group))
                save()
            results.end_random()
        if not arguments.no_jit:
            results.add_jit(session.jit_costs())
    save()
    return (0 if results.all_right else 1), results.as_json()
