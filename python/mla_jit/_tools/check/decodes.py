"""Runs a decode with a given schedule, and compares it with float64."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..._attention.plan import Plan, plan
from ..._core import CompileError
from ..._runtime.remarks import trying_fields
from ..bench.data import ERROR_BOUND, FP8_ERROR_BOUND
from ..bench.reference import Expected
from .batch import Batch
from .place import Place
from .trial import Outcome, Trial

_LSE_BOUND = 1e-3
# A race may show in only some runs, and a later run finds what an earlier one left in the scratch.
_GPU_RUNS = 3


class Choice(NamedTuple):
    batch: Batch
    schedule: Mapping[str, int]


@dataclass(frozen=True)
class Decode:
    name: str
    # The first that fits the chip is run.
    choices: tuple[Choice, ...]
    # A candidate tiling may be too large for a card, whose calls then never get it.
    must_fit: bool = True

    def prepare(self, place: Place) -> Trial:
        for choice in self.choices:
            try:
                return _prepare(choice, place)
            # The compiler refuses what fits no card, and loading what does not fit this one.
            except (CompileError, RuntimeError) as error:
                if "impossible schedule" not in str(error):
                    raise
                refusal = str(error).partition("\n")[0]
        return Trial(lambda: Outcome("failed" if self.must_fit else "does not fit", refusal))


def _prepare(choice: Choice, place: Place) -> Trial:
    arguments, expected = choice.batch.make()
    arrays = place.put_all(arguments)
    with trying_fields():
        planned = plan(**arrays, schedule=choice.schedule, target=place.chip.name)

    def run() -> Outcome:
        for _ in range(_GPU_RUNS if place.gpu else 1):
            outcome = _run_once(planned, arrays, expected, choice.batch, place)
            if outcome.result == "failed":
                break
        return outcome

    return Trial(run, planned.schedule)


def _run_once(
    planned: Plan, arrays: dict[str, Any], expected: Expected, batch: Batch, place: Place
) -> Outcome:
    dtype = torch.float16 if batch.q_dtype == "float16" else torch.bfloat16
    out = place.put(torch.full(expected.out.shape, math.nan, dtype=dtype))
    lse = place.put(torch.full(expected.lse.shape, math.nan))
    layer = {name: arrays[name] for name in ("q", "kv", "q_scale", "kv_scale")}
    planned.run(**layer, out=out, lse=lse)
    errors = expected.error(place.fetch(out)), expected.lse_error(place.fetch(lse))
    is_coarse = planned.schedule["fp8_products"]
    bounds = (FP8_ERROR_BOUND,) * 2 if is_coarse else (ERROR_BOUND, _LSE_BOUND)
    causes = [
        f"{name} errs by {error:.1e}; expected at most {bound:.1e}"
        for name, error, bound in zip(("out", "lse"), errors, bounds, strict=True)
        if error > bound
    ]
    return Outcome("failed", causes[0], *errors) if causes else Outcome("passed", None, *errors)
