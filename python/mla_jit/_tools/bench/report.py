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
from .data import ERROR_BOUND, FP8_ERROR_BOUND
from .jit import JitCosts
from .sample import Bound
from .saved import OURS, kind_of
from .suite import Group, Result, Row

_CELL = len("123456.7 (1.0e-03)!")
_PROBLEM = "{:<21} {:>5}  {:<25} {:>7} {:>7}  {:>19}  {}"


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


@dataclass
class _Problem:
    """One of the random ones."""

    group: Group
    row: Row
    # None if the floor could not be measured.
    bound: Bound | None

    @property
    def is_within(self) -> bool:
        return _is_right(self.row.results[OURS], self.group) and self.over_bound <= 1

    @property
    def over_bound(self) -> float:
        us = self.row.results[OURS].us
        return us / self.bound.us if us and self.bound else math.inf

    def as_json(self) -> dict[str, Any]:
        bound = self.bound and asdict(self.bound) | {"us": self.bound.us}
        row = asdict(self.row, dict_factory=_json_fields)
        return self.group.facts() | row | {"bound": bound, "within": self.is_within}


def about(device: torch.device) -> dict[str, Any]:
    target, units = _core.query_device(_core.describe(torch.empty(1, device=device)).device)
    return {
        "device": _cpu_name() if device.type == "cpu" else torch.cuda.get_device_name(device),
        "target": target,
        "units": units,
        "torch": str(torch.__version__),
    }


class Report:
    def __init__(self, about: dict[str, Any], seed: int) -> None:
        self._about, self._seed = about, seed
        self._problems: list[_Problem] = []
        self._tables: list[_Table] = []
        self._jit: JitCosts | None = None
        unit_name = "threads" if about["target"] == "cpu" else "compute units"
        print("{device} ({target}, {units} {})".format(unit_name, **self._about))
        print(
            f"Microseconds a call (error against float64; ! marks one over {ERROR_BOUND}, "
            f"or {FP8_ERROR_BOUND} with fp8 products)"
        )

    @property
    def all_right(self) -> bool:
        """Whether each of our own results came, and met the bound."""
        rows = [(table.group, row) for table in self._tables for row in table.rows]
        rows += [(problem.group, problem.row) for problem in self._problems]
        return all(
            _is_right(r, group) for group, row in rows for r in row.results.values() if r.ours
        )

    def begin(self, group: Group, contenders: list[str]) -> None:
        self._tables.append(_Table(group, contenders, []))
        pages = f"scattered pages of {group.page_size}" if group.page_size else "contiguous"
        print(f"\n{group.suite}, {kind_of(group.facts())}, {pages}")
        self._line("shape", "floor", contenders)

    def add(self, row: Row) -> None:
        table = self._tables[-1]
        table.rows.append(row)
        cells = [_cell(row.results.get(name), table.group) for name in table.contenders]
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

    def begin_random(self) -> None:
        print(f"\nrandom problems, seed {self._seed}; ~ marks ragged lengths")
        print(
            _PROBLEM.format(
                "format", "pages", "shape", "floor", "bound", OURS, "over bound"
            ).rstrip()
        )

    def add_random(self, group: Group, row: Row, bound: Bound | None) -> None:
        problem, ours = _Problem(group, row, bound), row.results[OURS]
        self._problems.append(problem)
        verdict = ours.failure or f"{problem.over_bound:.2f}"
        others = (f"  {n} {_cell(r, group).strip()}" for n, r in row.results.items() if n != OURS)
        line = _PROBLEM.format(
            f"{group.kv_format} of {group.facts()['width']}",
            group.page_size or "-",
            row.shape,
            _time(row.floor_us),
            _time(bound.us if bound else None),
            _cell(ours, group),
            verdict + ("" if problem.is_within else " MISSED"),
        )
        print(line + "".join(others), flush=True)

    def end_random(self) -> None:
        print(f"{self._within} of {len(self._problems)} are right and within the bound")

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
                **table.group.facts(),
                "rows": [asdict(row, dict_factory=_json_fields) for row in table.rows],
                "geomean_us": table.geomeans(),
            }
            for table in self._tables
        ]
        problems = [problem.as_json() for problem in self._problems]
        random = {"seed": self._seed, "within": self._within, "problems": problems}
        return {
            **self._about,
            "tables": tables,
            "random": random if problems else None,
            "jit": self._jit and asdict(self._jit),
        }

    @property
    def _within(self) -> int:
        return sum(problem.is_within for problem in self._problems)

    def _line(self, shape: str, floor: str, cells: list[str]) -> None:
        names = self._tables[-1].contenders
        columns = (
            cell.rjust(max(_CELL, len(name))) for cell, name in zip(cells, names, strict=True)
        )
        print(f"{shape:<14} {floor:>8}  {'  '.join(columns)}".rstrip(), flush=True)


def _is_right(result: Result, group: Group) -> bool:
    return result.error is not None and result.error <= group.error_bound


def _time(us: float | None) -> str:
    return "-" if us is None else f"{us:.1f}"


def _cell(result: Result | None, group: Group) -> str:
    if result is None or result.failure:
        return ("failed" if result else "-") + " " * len(" (1.0e-03)!")
    return f"{_time(result.us)} ({result.error:7.1e}){' ' if _is_right(result, group) else '!'}"


def _json_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity, so the error of a result that holds NaN is null."""
    return {name: None if value == math.inf else value for name, value in fields}


def _cpu_name() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()
