"""Finds the first default schedule that fits. Only the compiler knows all that a kernel needs."""

from collections.abc import Mapping

from .._core import CompileError
from .._runtime import cache
from .._runtime.cache import Variant
from .._runtime.chips import Chip
from .problem import Problem
from .schedule import TILE_FIELDS, Schedule
from .sources import Sources
from .tiling import candidates
from .tuning import given_fields, tuned_schedule
from .variants import variants_for

_too_large: set[Variant] = set()


def fitting_schedule(
    sources: Sources, chip: Chip, problem: Problem, overrides: Mapping[str, int] | None
) -> Schedule:
    schedule = tuned_schedule(problem, chip, overrides)
    # A caller who has chosen the tiles is told if they do not fit.
    if not TILE_FIELDS.isdisjoint(given_fields(problem, chip, overrides)):
        return schedule
    for rank in range(1, len(candidates(problem, chip))):
        if fits(variants_for(sources, chip, problem, schedule)):
            break
        schedule = tuned_schedule(problem, chip, overrides, rank)
    return schedule


def fits(variants: Mapping[str, Variant]) -> bool:
    """Compiles a call's kernels. Other errors than their size are left for the call to raise."""
    decode = variants["decode"]
    if decode not in _too_large:
        try:
            list(cache.compile_all([decode, *variants.values()]))
        except CompileError as error:
            if "impossible schedule" in str(error) and not cache.has(decode):
                _too_large.add(decode)
    return decode not in _too_large
