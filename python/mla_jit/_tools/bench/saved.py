"""Reads a run's JSON, of this release or an earlier one, for the chart and the table."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..geometry import describe

OURS = "mla-jit"
_MODES = {
    "fp8_products": "fp8 Q and products",
    "deterministic": "deterministic",
    "outliers": "outliers",
}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blames the file for whatever its contents make fail."""
    try:
        yield
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot draw {path} as the JSON of `mla-jit bench`: {cause}") from None


def kind_of(table: dict[str, Any]) -> str:
    """A table's format, and what else is unusual about it."""
    return ", ".join([describe(table), *(words for m, words in _MODES.items() if table.get(m))])


def time_of(row: dict[str, Any], name: str, error_bound: float | None = None) -> float | None:
    """None if the contender did not run, failed or returned NaN, or is ours and over the bound."""
    result = row["results"].get(name)
    if not result or not result["us"] or result["error"] is None:
        return None
    is_wrong = result["ours"] and error_bound and result["error"] > error_bound
    return None if is_wrong else float(result["us"])


def peers_in(rows: list[dict[str, Any]]) -> list[str]:
    """Those that have a time."""
    results = ((row, name, result) for row in rows for name, result in row["results"].items())
    return list(dict.fromkeys(n for row, n, r in results if not r["ours"] and time_of(row, n)))


def with_peers_only(results: dict[str, Any]) -> dict[str, Any]:
    tables = [
        table | {"rows": rows}
        for table in results["tables"]
        if (rows := [row for row in table["rows"] if peers_in([row])])
    ]
    if not tables:
        raise ValueError("--peers-only is given, but no peer has a time")
    return results | {"tables": tables}
