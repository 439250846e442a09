"""A report in words."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from ..geometry import describe
from .flow import Instruction, Loop
from .report import Report

_WIDTH = 100
_INDENT = 18


def format_report(report: Report, opcodes: bool = False) -> str:
    rows = [*_kernel(report)]
    if "entry" in report:
        rows.append(_entry(report))
    if "loop" in report:
        rows += [*_loop(report, opcodes), *_simulated(report["simulated"])]
    if "model" in report:
        rows += _model(report["model"])
    rows += _remarks([line for line in report["remarks"] if " declined: " in line])
    return "\n".join([_title(report), *(_row(*row) for row in rows)])


def format_any_report(report: Report, opcodes: bool = False) -> str:
    waves = "waves" if "vgprs" in report["resources"] else "warps"
    rows = [*_resources(report["resources"]), (f"{waves} a block", str(report["waves_per_block"]))]
    if loop := report.get("loop"):
        rows.append(("main loop", f"{loop['instructions_per_trip']} instructions{_place(loop)}"))
        rows += _mix(loop, "trip", opcodes)
    rows += _remarks(report["remarks"])
    return "\n".join([f"{report['kernel']} on {report['target']}", *(_row(*row) for row in rows)])


def format_loop(loop: Loop, assembly: str) -> str:
    """The steady path and then what it skips, with line numbers."""
    parts = [("steady path", loop.steady), *(("skipped", piece) for piece in loop.skipped)]
    return _numbered(parts, assembly)


def format_entry(path: Sequence[Instruction], assembly: str) -> str:
    return _numbered([("from the entry", path[:-1]), ("the load", path[-1:])], assembly)


def _numbered(parts: Sequence[tuple[str, Sequence[Instruction]]], assembly: str) -> str:
    lines = assembly.splitlines()
    return "\n\n".join(
        "\n".join(
            [f"{name}: {len(part)} instructions"]
            + [f"{each.line:6}  {lines[each.line - 1].strip()}" for each in part]
        )
        for name, part in parts
    )


def _row(name: str, text: str) -> str:
    """Wraps at plain spaces only; `~` is a space that holds."""
    wrapped = textwrap.fill(
        text, _WIDTH, initial_indent=f"  {name}".ljust(_INDENT), subsequent_indent=" " * _INDENT
    )
    return wrapped.replace("~", " ")


def _listed(values: Mapping[str, float], digits: int = 2) -> str:
    return ", ".join(f"{name}~{value:.{digits}f}" for name, value in values.items())


def _kib(nbytes: int) -> str:
    return f"{nbytes / 1024:.1f}~KiB"


def _title(report: Report) -> str:
    pages = f"pages of {report['page_size']}" if report["page_size"] else "contiguous"
    name, comma, rest = describe(report).partition(", ")
    table = " in a block table" if report["block_table"] else ""
    return (
        f"{report['stage']} on {report['target']}: {report['shape']}, {report['heads']} heads, "
        f"q_len {report['q_len']}, {report['q_dtype']} Q, {name} KV{comma}{rest}, {pages}{table}"
    )


def _remarks(lines: Sequence[str]) -> Iterator[tuple[str, str]]:
    for nth, line in enumerate(lines):
        yield "" if nth else "remarks", re.sub(r"^[^:]*/", "", line)


def _resources(used: Report) -> Iterator[tuple[str, str]]:
    if "vgprs" in used:
        yield "registers", f"{used['vgprs']} VGPRs, {used['agprs']} AGPRs, {used['sgprs']} SGPRs"
        yield "scratch", f"{used['scratch_bytes']} bytes a lane"
        yield "LDS", f"{_kib(used['lds_bytes'])} a block"
        yield (
            "occupancy",
            f"waves a SIMD: {used['waves_per_simd']:g}; blocks a CU: {used['blocks_per_unit']}",
        )
    else:
        yield "registers", "ptxas decides them when the driver loads the PTX, and so the occupancy"
        yield "shared memory", f"{_kib(used['shared_bytes'])} a block"


def _kernel(report: Report) -> Iterator[tuple[str, str]]:
    used, launch = report["resources"], report["launch"]
    yield "schedule", " ".join(f"{name}={int(value)}" for name, value in report["schedule"].items())
    yield from _resources(used)
    waves, units = ("waves", "CUs") if "vgprs" in used else ("warps", "SMs")
    yield "launch", f"blocks: {launch['blocks']}; {waves} a block: {launch['waves_per_block']}"
    if "busy_units" in launch:
        yield (
            f"busy {units}",
            f"{launch['busy_units']} of {launch['units']}, where the tiles allow "
            f"{launch['possible_units']}; "
            f"a block has up to {launch['most_tokens_per_block']} tokens",
        )


def _entry(report: Report) -> tuple[str, str]:
    entry, loaded = report["entry"], "KV" if report["stage"] == "decode" else "partial rows"
    lines = ", ".join(map(str, entry["wait_lines"]))
    return (
        "entry (count)",
        f"{entry['instructions']} instructions and {entry['memory_waits']} memory waits in a row "
        f"before the first load of {loaded}, at line~{entry['load_line']}"
        + (f"; waits at lines {lines}" if lines else ""),
    )


def _loop(report: Report, opcodes: bool) -> Iterator[tuple[str, str]]:
    loop = report["loop"]
    yield (
        "main loop",
        f"{loop['instructions_per_trip']} instructions for {loop['tokens_per_trip']} tokens"
        + _place(loop),
    )
    issuer = "wave instructions" if "vgprs" in report["resources"] else "PTX instructions of a warp"
    yield "for each token", f"{loop['instructions_per_token']:.2f} {issuer}"
    yield from _mix(loop, "token", opcodes)


def _place(loop: Report) -> str:
    skipped = [f"{each['instructions']} at line~{each['first_line']}" for each in loop["skipped"]]
    return f", from line~{loop['first_line']}; skipped as rare: {', '.join(skipped) or 'none'}"


def _mix(loop: Report, unit: str, opcodes: bool) -> Iterator[tuple[str, str]]:
    digits = 0 if unit == "trip" else 2
    yield "", _listed(loop[f"classes_per_{unit}"], digits)
    if opcodes:
        for opcode, count in loop[f"opcodes_per_{unit}"].items():
            yield "", f"{count:6.{digits}f}~~{opcode}".replace(" ", "~")
    if "lds_reads_ahead" in loop:
        yield (
            "LDS reads",
            f"{loop['lds_read_waits_per_trip']} waits a trip, which leave "
            f"{loop['lds_reads_ahead']['mean']:.1f} reads in flight on average and "
            f"{loop['lds_reads_ahead']['most']} at most (count)",
        )


def _simulated(counts: Report) -> Iterator[tuple[str, str]]:
    yield (
        "bank conflicts",
        f"{counts['conflict_cycles_per_token']:.2f} cycles a token, on top of "
        f"{counts['bank_cycles_per_token']:.2f} (simulated: a longer run less a shorter)",
    )
    if (least := counts.get("least_bytes_in_flight_per_block")) is not None:
        yield "in flight", f"{_kib(least)} of copies a block at the lowest (simulated)"


def _model(model: Report) -> Iterator[tuple[str, str]]:
    issue, fetches = model["issue"], model["fetches"]
    stall = issue["longest_stall"]
    longest = f"; the longest is {stall['cycles']:.0f}, at line~{stall['line']}" if stall else ""
    yield (
        "stalls (model)",
        f"{issue['stall_cycles_per_trip']:.0f} cycles a trip on the LDS, "
        f"if its latency is {issue['assumed_lds_latency']}{longest}",
    )
    yield (
        "issue (model)",
        f"{issue['slot_cycles_per_token']:.1f} cycles a token in slots, "
        f"and {issue['stall_cycles_per_token']:.1f} in those stalls",
    )
    yield (
        "fetches",
        f"of each token: {fetches['by_blocks']} by blocks (count), "
        f"{fetches['from_memory']:.3g} from memory (model)",
    )
    units = dict(model["cycles_per_token"])
    allowed = units.pop("memory")
    again = ", with the repeated fetches" if fetches["from_memory"] > 1 else ""
    yield "cycles (model)", f"{_listed(units, 1)} a token; memory allows {allowed:.1f}{again}"
    yield "bound (model)", model["bound_by"]
    wait = model["lowest_wait"]
    where = f"; lowest after s_waitcnt {wait['counters']} at line~{wait['line']}" if wait else ""
    yield (
        "flight (model)",
        f"{_kib(model['least_bytes_in_flight'])} to {_kib(model['most_bytes_in_flight'])} "
        f"on each CU, and {_kib(model['bytes_in_flight_under_matrix'])} or more "
        f"during the MFMAs{where}",
    )
    yield "prefetch", "DRAINED on every trip" if model["drains"] else "never drained"
