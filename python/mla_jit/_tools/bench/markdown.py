"""A run's JSON as one Markdown table, which sets us beside the fastest peer."""

import statistics
from collections.abc import Sequence
from typing import Any

from .saved import OURS, kind_of, peers_in, time_of


def table(results: dict[str, Any]) -> str:
    peers = peers_in([row for each in results["tables"] for row in each["rows"]])
    head = ["shape", "KV", "only reading the bytes", OURS, *peers]
    if peers:
        head.append("ours over the fastest peer's")
    head.append("errors, in that order" if peers else "error")
    lines = [_line(head), "|---" * len(head) + "|"]
    for each in results["tables"]:
        rows, pages = each["rows"], each["page_size"]
        kind = kind_of(each) + (f", pages of {pages}" if pages else "")
        named = [(str(row["shape"]), [row]) for row in rows]
        if each["suite"] == "leaderboard" and len(rows) > 1:
            named = [(f"leaderboard, geomean of {len(rows)}", rows)]
        for name, members in named:
            lines.append(_line([name, kind, *_cells(members, peers, each.get("error_bound"))]))
    return "\n".join([f"Microseconds a call on {results['device']}:", "", *lines, ""])


def _cells(rows: list[dict[str, Any]], peers: list[str], error_bound: float | None) -> list[str]:
    """The fastest time is in bold."""
    times = {n: _geomean([time_of(row, n, error_bound) for row in rows]) for n in (OURS, *peers)}
    ours, *others = times.values()
    rival = min(filter(None, others), default=None)
    fastest = rival and min(rival, ours or rival)
    floor = _geomean([row["floor_us"] for row in rows])
    cells = [f"{floor:.1f}" if floor else ""]
    for us in (ours, *others):
        cells.append("" if us is None else f"**{us:.1f}**" if us == fastest else f"{us:.1f}")
    cells[1] = cells[1] or "failed"
    if peers:
        cells.append(f"{ours / rival:.2f}" if ours and rival else "")
    errors = (max(row["results"][n]["error"] for row in rows) for n, us in times.items() if us)
    return [*cells, ", ".join(f"{error:.1e}" for error in errors)]


def _geomean(times: Sequence[float | None]) -> float | None:
    return statistics.geometric_mean(filter(None, times)) if all(times) else None


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
