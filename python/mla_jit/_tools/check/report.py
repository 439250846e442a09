"""Prints results as they come, and keeps a file of them that says nothing of the user."""

import json
import math
import platform
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ... import __version__, _core
from ..._runtime import cache
from ..._runtime.chips import Chip
from .trial import Outcome

_MOST_CAUSE = 2000


class Report:
    def __init__(self, path: Path) -> None:
        self._path, self._started = path, time.monotonic()
        self._about: dict[str, Any] = {"ran_on": None, "chip": None, "versions": _versions()}
        self._cases: dict[str, dict[str, Any]] = {}
        self._where, self._left_out = "", 0

    def begin(self, chip: Chip, gpu: str | None, names: Sequence[str], total: int) -> None:
        ran_on = "gpu" if gpu else "simulator" if chip.is_gpu else "cpu"
        self._where = {
            "gpu": f" on {gpu} ({chip.name})",
            "simulator": f" in the simulator of {chip.name}, NOT on a GPU",
            "cpu": " on the CPU, NOT on a GPU",
        }[ran_on]
        self._about |= {"ran_on": ran_on, "chip": asdict(chip) | {"gpu": gpu}}
        self._cases = {name: _entry(name, Outcome("not run"), None) for name in names}
        self._left_out = total - len(names)
        self._save("unfinished")
        print(f"Checking mla-jit {__version__}{self._where}.", flush=True)

    def add(self, name: str, outcome: Outcome, schedule: Mapping[str, int] | None = None) -> None:
        entry = self._cases[name] = _entry(name, outcome, schedule)
        # A run that is cut short still leaves a report.
        self._save("unfinished")
        error = "" if outcome.error is None else f"error {outcome.error:.1e}"
        detail = entry["cause"].partition("\n")[0] if entry["cause"] else error
        word = outcome.result.replace("failed", "FAILED")
        print(f"{word:<7} {name}" + f": {detail}" * bool(detail), flush=True)

    def end(self) -> bool:
        counts = Counter(case["result"] for case in self._cases.values())
        passed = counts["passed"] > 0 and not counts["failed"] and not counts["not run"]
        self._save("pass" if passed else "fail")
        tally = [f"{count} {result}" for result, count in counts.items() if count]
        tally += [f"{self._left_out} left out by --only"] * bool(self._left_out)
        print(f"\n{'PASS' if passed else 'FAIL'}{self._where}: {', '.join(tally)}.")
        if failed := [name for name, case in self._cases.items() if case["result"] == "failed"]:
            print(f"The first to fail was {failed[0]}.")
        print(f"The report is in {self._path}.", flush=True)
        return passed

    def _save(self, verdict: str) -> None:
        report = {
            "verdict": verdict,
            **self._about,
            "seconds": round(time.monotonic() - self._started, 1),
            "left_out": self._left_out,
            "cases": list(self._cases.values()),
        }
        self._path.write_text(json.dumps(report, indent=1) + "\n")


def _entry(name: str, outcome: Outcome, schedule: Mapping[str, int] | None) -> dict[str, Any]:
    # JSON has no infinity. The cause still has it.
    fields = {key: None if value == math.inf else value for key, value in asdict(outcome).items()}
    cause = outcome.cause and _without_paths(outcome.cause)[:_MOST_CAUSE]
    return {"name": name, **fields, "cause": cause, "schedule": schedule}


def _without_paths(text: str) -> str:
    """Diagnostics and the system's errors quote paths. Only those within the package are kept."""
    text = text.replace(str(Path(__file__).parents[2]), "mla_jit")
    # These may have spaces in them, at which the pattern would stop.
    for folder in cache.folder(), Path("~").expanduser():
        if len(folder.parts) > 1:
            text = text.replace(str(folder), "/")
    return re.sub(r"""(?<![\w/])/[^\s:'"]+""", "<path>", text)


def _versions() -> dict[str, str | None]:
    drivers = (Path("/sys/module", module, "version") for module in ("amdgpu", "nvidia"))
    return {
        "mla_jit": __version__,
        "build": _core.BUILD_ID,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "torch": str(torch.__version__),
        "hip": torch.version.hip,
        "cuda": torch.version.cuda,
        "driver": next((file.read_text().strip() for file in drivers if file.is_file()), None),
    }
