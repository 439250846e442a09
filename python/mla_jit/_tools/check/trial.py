"""What probes, decode cases and appends have in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from torch import Tensor

from .place import Place


@dataclass(frozen=True)
class Outcome:
    result: Literal["passed", "failed", "does not fit", "not run"]
    cause: str | None = None
    # Of a decode, as docs/api.md measures them. Other cases are exact.
    error: float | None = None
    lse_error: float | None = None


class Trial(NamedTuple):
    """A case whose kernels are compiled."""

    run: Callable[[], Outcome]
    schedule: Mapping[str, int] | None = None


class Case(Protocol):
    @property
    def name(self) -> str: ...

    def prepare(self, place: Place) -> Trial: ...


def compare_exactly(what: str, found: Tensor, expected: Tensor) -> Outcome:
    wrong = ((found != expected) & ~(found.isnan() & expected.isnan())).nonzero()
    if not len(wrong):
        return Outcome("passed")
    first = wrong[0].tolist()
    values = (each[tuple(first)].item() for each in (found, expected))
    cause = "{} of {} elements are wrong: {}{} is {}; expected {}"
    return Outcome("failed", cause.format(len(wrong), found.numel(), what, first, *values))
