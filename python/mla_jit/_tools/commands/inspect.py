"""Show a kernel's IR, assembly or layouts, or a report on its machine code.

The kernel is a decode call's, or one of your own. It needs no GPU and allocates no cache. Nothing
is timed: the figures are counts from the assembly, counts from the simulator, or a model, and the
report says which.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator

from ... import _core
from ..._attention.formats import Q_TYPES
from ..._runtime import cache, checks, source
from ..._runtime.cache import Variant
from ..._runtime.chips import CHIPS
from ..._runtime.watch import Launched
from ..geometry import FORMAT_HELP, add_geometry, geometry_of, parse_format, usual_page_size
from ..inspect import layouts, report, text
from ..inspect.case import Case
from ..script import refuse_decode_options, run_script
from ..shapes import parse_page_size, parse_schedule, parse_shapes

# Layouts are gone from the IR after this pass.
_TO_LANES = "convert-mla-to-lanes"
_FOR_ANY_KERNEL = (
    "target",
    "entry",
    "param",
    "schedule",
    "show",
    "ir",
    "layout",
    "json",
    "opcodes",
    "drawn",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--target", type=str.lower, choices=CHIPS, default="gfx950", help="(default: gfx950)"
    )
    own = parser.add_argument_group("a kernel of your own")
    own.add_argument(
        "file",
        nargs="?",
        type=checks.path,
        help="a kernel in the dialect, or a Python script, which is run to see what it launches",
    )
    own.add_argument("--entry", default="", help="the kernel's name, if there are several")
    own.add_argument(
        "--param",
        action="append",
        default=[],
        type=_param,
        metavar="NAME=VALUE",
        help="a parameter in the dialect; repeat it for more",
    )

    call = parser.add_argument_group("the decode call")
    call.add_argument(
        "--shape",
        nargs="+",
        type=parse_shapes,
        default=[parse_shapes("256x8k")],
        help="BATCHxLENGTH[xHEADS[xQUERY_TOKENS]], leaderboard, serving or a serving shape's name "
        "(default: 256x8k)",
    )
    call.add_argument(
        "--format",
        nargs="+",
        type=parse_format,
        default=["bf16"],
        help=f"{FORMAT_HELP} (default: bf16)",
    )
    call.add_argument(
        "--q-dtype", type=str.lower, choices=Q_TYPES, help="(default: bfloat16; for fp16, float16)"
    )
    call.add_argument(
        "--pages",
        type=parse_page_size,
        metavar="SIZE",
        help="'contiguous', or the size of the pages that kv_indices lists (default: contiguous; "
        "for planar formats, 64)",
    )
    call.add_argument("--block-table", action="store_true", help="list the pages in a block table")
    call.add_argument("--capped", action="store_true", help="with a logit cap")
    call.add_argument("--deterministic", action="store_true", help="as decode's option")
    call.add_argument(
        "--schedule",
        action="append",
        type=parse_schedule,
        metavar="FIELD=N,...",
        help="a change to the default schedule; repeat it for a report on each",
    )
    call.add_argument("--kernel", metavar="FILE", help="an edited copy of decode.mlir")
    call.add_argument(
        "--stage",
        type=str.lower,
        choices=("decode", "reduce", "plan"),
        default="decode",
        help="which of the call's kernels (default: decode)",
    )

    add_geometry(parser)

    output = parser.add_argument_group("what to show (default: the report)")
    view = output.add_mutually_exclusive_group()
    view.add_argument(
        "--show",
        type=str.lower,
        choices=("passes", "llvm", "asm", "entry", "loop", "layouts", "remarks"),
        help="the passes' names, the final LLVM IR, the assembly, the path to the first load of "
        "KV or of partial rows, the main loop's steady path, a numbered list of the layouts, or "
        "the compiler's remarks",
    )
    view.add_argument("--ir", type=str.lower, metavar="PASS", help="the IR after a pass")
    view.add_argument(
        "--layout", help="draw a layout: its number in the list, or 'SHAPE #mla.layout<...>'"
    )
    view.add_argument("--json", action="store_true", help="a list of reports, as JSON")
    view.add_argument(
        "--opcodes", action="store_true", help="the report, with every opcode's count"
    )
    output.add_argument(
        "--window",
        dest="drawn",
        type=_window,
        default=(32, 8),
        metavar="ROWSxCELLS",
        help="how much of a layout to draw (default: 32x8)",
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        for output in (_own_outputs if arguments.file else _outputs)(arguments):
            print(output.rstrip(), flush=True)
    except BrokenPipeError:
        # A pager has seen enough. Python would try to flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _own_outputs(arguments: argparse.Namespace) -> Iterator[str]:
    refuse_decode_options(arguments, add_arguments, _FOR_ANY_KERNEL)
    variants = _own_variants(arguments)
    if _wants_view(arguments):
        if len(variants) > 1:
            raise ValueError(
                f"{arguments.file} has {len(variants)} kernels to show; "
                "expected one, as only the report takes several; --entry picks by name"
            )
        yield _view(variants[0], arguments)
        return
    reports = [report.any_report(cache.kernel(variant)) for variant in variants]
    if arguments.json:
        yield json.dumps(reports, indent=1)
    else:
        yield from (text.format_any_report(each, arguments.opcodes) for each in reports)


def _own_variants(arguments: argparse.Namespace) -> list[Variant]:
    if arguments.file.suffix.lower() != ".py":
        found = [Variant(source.read(arguments.file), arguments.target, arguments.entry, ())]
    else:
        launches: list[Launched] = []
        # What the script prints would spoil the JSON or the IR.
        with contextlib.redirect_stdout(sys.stderr):
            run_script(arguments.file, launches.append)
        names = {each.variant: cache.kernel(each.variant).name for each in launches}
        found = [variant for variant, name in names.items() if arguments.entry in ("", name)]
        if not found:
            known = ", ".join(dict.fromkeys(names.values()))
            raise ValueError(f"--entry is {arguments.entry}; expected one of {known}")
    changed = (
        Variant.of(each.source, arguments.target, each.entry, dict([*each.params, *changes]))
        for each in found
        for schedule in arguments.schedule or [{}]
        for changes in [[*arguments.param, *schedule.items()]]
    )
    return list(dict.fromkeys(changed))


def _wants_view(arguments: argparse.Namespace) -> bool:
    return (arguments.show, arguments.ir, arguments.layout) != (None, None, None)


def _outputs(arguments: argparse.Namespace) -> Iterator[str]:
    if arguments.entry or arguments.param:
        raise ValueError("--entry and --param are for a kernel of your own; expected its file too")
    geometry, pages = geometry_of(arguments), arguments.pages
    cases = [
        Case(
            arguments.target,
            shape,
            kv_format,
            page_size=usual_page_size(geometry.format(kv_format)) if pages is None else pages,
            block_table=arguments.block_table,
            q_dtype=arguments.q_dtype,
            capped=arguments.capped,
            deterministic=arguments.deterministic,
            schedule=schedule,
            kernel=arguments.kernel,
            geometry=geometry,
        )
        for kv_format, shape, schedule in itertools.product(
            arguments.format, itertools.chain(*arguments.shape), arguments.schedule or [{}]
        )
    ]
    if arguments.block_table and not all(case.page_size for case in cases):
        raise ValueError("--block-table is given for a contiguous cache; expected --pages SIZE too")
    if _wants_view(arguments):
        if len(cases) > 1:
            raise ValueError(
                f"the shapes, formats and schedules make {len(cases)} calls; "
                "expected one, as only the report takes several"
            )
        yield _view(cases[0].variant(arguments.stage), arguments)
    elif arguments.json:
        yield json.dumps([report.report(case, arguments.stage) for case in cases], indent=1)
    else:
        for case in cases:
            yield text.format_report(report.report(case, arguments.stage), arguments.opcodes)


def _view(variant: Variant, arguments: argparse.Namespace) -> str:
    if arguments.ir is not None:
        return _core.ir_after(arguments.ir, *_source_of(variant))
    if arguments.layout is not None:
        return layouts.draw(_chosen_tile(variant, arguments.layout), arguments.drawn)
    if arguments.show == "passes":
        return "\n".join(_core.pass_names(*_source_of(variant)))
    if arguments.show == "layouts":
        return layouts.list_tiles(_tiles(variant))
    kernel = cache.kernel(variant)
    if arguments.show == "llvm":
        return kernel.llvm_ir()
    if arguments.show == "remarks":
        return kernel.remarks()
    assembly = kernel.assembly()
    if arguments.show == "asm":
        return assembly
    if arguments.show == "entry":
        if not (path := report.entry_path(kernel, arguments.stage)):
            raise ValueError(
                f"the {kernel.name} kernel for {variant.target} has no entry path; "
                "expected the decode or reduce stage on an AMD target"
            )
        return text.format_entry(path, assembly)
    loop = report.main_loop(variant.target, assembly)
    if loop is None:
        raise ValueError(f"the {kernel.name} kernel has no loop with matrix instructions")
    return text.format_loop(loop, assembly)


def _source_of(variant: Variant) -> tuple[str, str, str, dict[str, str], str]:
    source = variant.source
    return source.text, variant.target, variant.entry, dict(variant.params), str(source.path)


def _tiles(variant: Variant) -> dict[layouts.Tile, dict[str, set[int]]]:
    if variant.target == "cpu":
        raise ValueError("the cpu target has no layouts; expected a GPU target")
    source = _source_of(variant)
    passes = _core.pass_names(*source)
    scheduled = passes[passes.index(_TO_LANES) - 1]
    return layouts.find_tiles(_core.ir_after(scheduled, *source, locations=True))


def _chosen_tile(variant: Variant, choice: str) -> layouts.Tile:
    if not choice.isdecimal():
        return layouts.parse_tile(choice)
    tiles = list(_tiles(variant))
    if not 1 <= int(choice) <= len(tiles):
        raise ValueError(f"--layout is {choice}; expected 1 to {len(tiles)}, as in --show layouts")
    return tiles[int(choice) - 1]


def _param(spelling: str) -> tuple[str, str]:
    name, _, value = spelling.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"got {spelling!r}; expected NAME=VALUE, as in size=256")
    return name, value


def _window(spelling: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", spelling.lower())
    if not match:
        raise argparse.ArgumentTypeError(
            f"got {spelling!r}; expected ROWSxCELLS, as in 16x32; "
            "decode's window is --sliding-window"
        )
    return int(match[1]), int(match[2])
