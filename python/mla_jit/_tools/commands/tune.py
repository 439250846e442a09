"""Search for the fastest schedules on this device, and keep them for later calls.

The search starts from the default schedule and follows the changes that gain. Each candidate is
timed as `mla-jit bench` times it, and its result is compared with float64. The winners go into the
tuning file, which `decode` and `plan` consult. Given a Python script instead of shapes, it prints
the fastest schedule of each kernel that the script launches. Needs PyTorch.
"""

import argparse
import itertools
import json
import math
import statistics
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from ..._attention import tuning
from ..._attention.formats import Q_TYPES
from ..._runtime import cache, checks
from ..._runtime.watch import Launched
from ..bench import any_kernel
from ..geometry import FORMAT_HELP, add_geometry, geometry_of, parse_format, usual_page_size
from ..script import refuse_decode_options, run_script
from ..shapes import parse_page_size, parse_shapes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "script", nargs="?", type=checks.path, help="a script that launches kernels of your own"
    )
    subject.add_argument(
        "--shapes",
        nargs="+",
        type=parse_shapes,
        metavar="SHAPE",
        help="BATCHxLENGTH[xHEADS[xQUERY_TOKENS]], or a name that `mla-jit bench` knows",
    )
    parser.add_argument(
        "--formats",
        nargs="+",
        default=["bf16"],
        type=parse_format,
        metavar="FORMAT",
        help=f"{FORMAT_HELP} (default: bf16)",
    )
    parser.add_argument(
        "--pages",
        nargs="+",
        type=parse_page_size,
        metavar="SIZE",
        help="'contiguous', or the size of scattered pages (default: contiguous; for planar "
        "formats, 64)",
    )
    add_geometry(parser)
    parser.add_argument(
        "--q-dtype",
        type=str.lower,
        choices=Q_TYPES,
        help="Q's type (default: bfloat16; for fp16, float16)",
    )
    parser.add_argument(
        "--budget",
        default=30.0,
        type=_seconds,
        metavar="SECONDS",
        help="start no more candidates for a shape after this long, compiling included "
        "(default: 30)",
    )
    parser.add_argument(
        "--file",
        type=checks.path,
        help="the tuning file (default: $MLA_JIT_TUNING_FILE, or tuning.json in the kernel cache)",
    )
    parser.add_argument("--device", help="a PyTorch device (default: the first GPU, or the CPU)")
    parser.add_argument(
        "--json", type=checks.path, metavar="FILE", help="also write the results here"
    )


def run(arguments: argparse.Namespace) -> int:
    return _tune_script(arguments) if arguments.script else _tune_decode(arguments)


def _tune_script(arguments: argparse.Namespace) -> int:
    refuse_decode_options(arguments, add_arguments, ("budget", "json"))
    rows: list[dict[str, Any]] = []

    def tune(launched: Launched) -> None:
        kernel, grid, given, named, variant = launched
        trials = any_kernel.search(kernel, grid, given, named, arguments.budget)
        name, best = cache.kernel(variant).name, trials[0]
        (default,) = (trial for trial in trials if not trial.choice)
        changes = ", ".join(f"{field}={value}" for field, value in best.choice.items()) or "none"
        print(
            f"{name} on a grid of {grid}: {default.microseconds:.1f} us as launched, and "
            f"{best.microseconds:.1f} at best of {len(trials)}; changes: {changes}",
            flush=True,
        )
        rows.append({"kernel": name, "trials": [trial._asdict() for trial in trials]})
        if arguments.json:
            arguments.json.write_text(json.dumps({"rows": rows}, indent=1) + "\n")

    run_script(arguments.script, tune)
    return 0


def _tune_decode(arguments: argparse.Namespace) -> int:
    from ..bench import data, report
    from ..bench.search import Search

    device, path = data.device_for(arguments.device), arguments.file or tuning.default_path()
    if arguments.json and arguments.json.resolve() == path.resolve():
        raise ValueError(f"--json is {path}; expected another file than the tuning file")
    shapes = dict.fromkeys(itertools.chain(*arguments.shapes))
    geometry = geometry_of(arguments)
    for shape in shapes:
        geometry.check_heads(shape.heads)
    forms = {name: geometry.format(name) for name in arguments.formats}
    cases = [
        (name, page_size, shape)
        for name, form in forms.items()
        for page_size in dict.fromkeys(arguments.pages or [usual_page_size(form)])
        for shape in shapes
    ]
    about = report.about(device)
    rows: list[dict[str, Any]] = []

    def save(new: tuning.Entries) -> None:
        tuning.add(path, new)
        if arguments.json:
            results = {**about, "file": str(path), "rows": rows, "geomean_ratio": _geomean(rows)}
            arguments.json.write_text(json.dumps(results, indent=1) + "\n")

    # A file that is bad or cannot be written shows now, and not after the first search.
    save({})
    print(f"{about['device']} ({about['target']}); microseconds a call")
    print(_LINE.format("shape", "format", "pages", "default", "tuned", "ratio", "tried", "changes"))
    with tqdm(cases, "Tuning", unit="shape", leave=False) as progress:
        for kv_format, page_size, shape in progress:
            pages = data.pool_pages([shape], kv_format, page_size, geometry)
            pool = data.Pool(kv_format, pages, page_size, device, geometry)
            q_dtype = arguments.q_dtype or ("float16" if kv_format == "fp16" else "bfloat16")
            outcome = Search(
                data.Workload(shape, pool, q_dtype=q_dtype),
                arguments.budget,
                lambda count: progress.set_postfix(candidates=count),
            ).run()
            del pool
            ratio = outcome.default_us / outcome.winner_us
            key = outcome.key._asdict()
            rows.append({"shape": shape.name, "ratio": ratio, **asdict(outcome), "key": key})
            save({outcome.key: outcome.winner})
            with progress.external_write_mode():
                print(_describe(rows[-1]), flush=True)
    print(_LINE.format("geomean", *[""] * 4, f"{_geomean(rows):.3f}", "", "").rstrip())
    print(f"The schedules are in {path}")
    return 0


_LINE = "{:<16} {:<14} {:>10} {:>9} {:>9} {:>6} {:>5}  {}"


def _describe(row: dict[str, Any]) -> str:
    def changes(schedule: dict[str, int]) -> str:
        changed = (item for item in schedule.items() if item not in row["default"].items())
        return ",".join(f"{name}={value:d}" for name, value in changed) or "none"

    line = _LINE.format(
        row["shape"],
        row["key"]["format"],
        row["key"]["page_size"] or "contiguous",
        f"{row['default_us']:.1f}",
        f"{row['winner_us']:.1f}",
        f"{row['ratio']:.3f}",
        len(row["trials"]),
        changes(row["winner"]) + ("" if row["converged"] else " (out of time)"),
    )
    wrong = (trial for trial in row["trials"] if "wrong" in trial)
    return "\n".join([line, *(f"  left out {changes(t['schedule'])}: {t['wrong']}" for t in wrong)])


def _geomean(rows: list[dict[str, Any]]) -> float | None:
    return statistics.geometric_mean(row["ratio"] for row in rows) if rows else None


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a positive number of seconds")
    return seconds
