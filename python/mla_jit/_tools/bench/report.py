"""Prints results as they come, and keeps them for JSON."""

import math
import platform
import re
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from ... import _core
from ..geometry import describe
from .data import ERROR_BOUND
from .jit import JitCosts
from .suite import Group, Result, Row

_CELL = len("123456.7 (1.0e-03)!")


@dataclass
class _Table:
    group: Group
    contenders: list[str]
    rows: list[Row]

    def geomeans(self) -> dict[str, float]:
        """For the floor and each contender that has a time for every shape."""
        columns = {"floor": [row.floor_us for row in self.rows]} | {
            name: [row.results.get(name, Result(False)).us for row in self.rows]
            for name in self.contenders
        }
        return {
            name: statistics.geometric_mean(filter(None, times))
            for name, times in columns.items()
            if times and all(times)
        }


def about(device: torch.device) -> dict[str, Any]:
    target, units = _core.query_device(_core.describe(torch.empty(1, device=device)).device)
    return {
        "device": _cpu_name() if device.type == "cpu" else torch.cuda.get_device_name(device),
        "target": target,
        "units": units,
        "torch": str(torch.__version__),
    }


class Report:
    def __init__(self, device: torch.device) -> None:
        self._about = about(device)
        self._tables: list[_Table] = []
        self._jit: JitCosts | None = None
        unit_name = "threads" if device.type == "cpu" else "compute units"
        print("{device} ({target}, {units} {})".format(unit_name, **self._about))
        print(f"Microseconds a call (error against float64; ! marks one over {ERROR_BOUND})")

    @property
    def all_right(self) -> bool:
        """Whether each of our own results came, and met the bound."""
        results = (r for table in self._tables for row in table.rows for r in row.results.values())
        return all(_is_right(result) for result in results if result.ours)

    def begin(self, group: Group, contenders: list[str]) -> None:
        self._tables.append(_Table(group, contenders, []))
        pages = f"scattered pages of {group.page_size}" if group.page_size else "contiguous"
        print(f"\n{group.suite}, {describe(group.geometry.facts(group.kv_format))}, {pages}")
        self._line("shape", "floor", contenders)

    def add(self, row: Row) -> None:
        table = self._tables[-1]
        table.rows.append(row)
        cells = [_cell(row.results.get(name)) for name in table.contenders]
        self._line(row.shape, _time(row.floor_us), cells)

    def end(self) -> None:
        table = self._tables[-1]
        means = table.geomeans()
        cells = [_time(means.get(name)) + " " * len(" (1.0e-03)!") for name in table.contenders]
        self._line("geomean", _time(means.get("floor")), cells)
        results = [(name, result) for row in table.rows for name, result in row.results.items()]
        if planning := [result.plan_us for _, result in results if result.plan_us]:
            print(f"Planning, once for all layers: {min(planning):.1f} to {max(planning):.1f}")
        for name, failure in dict.fromkeys((name, r.failure) for name, r in results if r.failure):
            print(f"{name} failed: {failure}")

    def add_jit(self, costs: JitCosts) -> None:
        self._jit = costs
        print(
            f"\nJIT, for the {costs.kernels} kernel(s) of {costs.shape} in bf16\n"
            f"cold compile       {costs.cold_compile_s:6.2f} s\n"
            f"load from disk     {costs.disk_load_ms:6.2f} ms\n"
            f"warm planned call  {costs.planned_call_us:6.2f} us on the host, "
            f"{costs.planned_call_above_bare_us:.2f} above the bare launches\n"
            f"warm plain call    {costs.plain_call_us:6.2f} us on the host"
        )

    def as_json(self) -> dict[str, Any]:
        tables = [
            {
                "suite": table.group.suite,
                **table.group.geometry.facts(table.group.kv_format),
                "page_size": table.group.page_size or None,
                "rows": [asdict(row, dict_factory=_json_fields) for row in table.rows],
                "geomean_us": table.geomeans(),
            }
            for table in self._tables
        ]
        return {**self._about, "tables": tables, "jit": self._jit and asdict(self._jit)}

    def _line(self, shape: str, floor: str, cells: list[str]) -> None:
        names = self._tables[-1].contenders
        columns = (
            cell.rjust(max(_CELL, len(name))) for cell, name in zip(cells, names, strict=True)
        )
        print(f"{shape:<12} {floor:>8}  {'  '.join(columns)}".rstrip(), flush=True)


def _is_right(result: Result) -> bool:
    return result.error is not None and result.error <= ERROR_BOUND


def _time(us: float | None) -> str:
    return "-" if us is None else f"{us:.1f}"


def _cell(result: Result | None) -> str:
    if result is None or result.failure:
        return ("failed" if result else "-") + " " * len(" (1.0e-03)!")
    return f"{_time(result.us)} ({result.error:7.1e}){' ' if _is_right(result) else '!'}"


def _json_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity, so the error of a result that holds NaN is null."""
    return {name: None if value == math.inf else value for name, value in fields}


def _cpu_name() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
