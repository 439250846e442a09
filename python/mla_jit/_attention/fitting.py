"""Finds the first default schedule that fits. Only the compiler knows all that a kernel needs."""

import re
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
# In an AMD code object's metadata, followed by a number that is not 0.
_SCRATCH = re.compile(rb"\.private_segment_fixed_size[^\0]")


def fitting_schedule(
    sources: Sources, chip: Chip, problem: Problem, overrides: Mapping[str, int] | None
) -> Schedule:
    first = schedule = tuned_schedule(problem, chip, overrides)
    chosen = TILE_FIELDS.intersection(given_fields(problem, chip, overrides))
    # A caller's fields stay in every candidate, and the caller is told if none fits.
    for rank in range(len(candidates(problem, chip)) if chosen != TILE_FIELDS else 0):
        schedule = tuned_schedule(problem, chip, overrides, rank) if rank else first
        if fits(variants_for(sources, chip, problem, schedule), chip, may_spill=bool(chosen)):
            return schedule
    return first if chosen else schedule


def fits(variants: Mapping[str, Variant], chip: Chip, may_spill: bool) -> bool:
    """Compiles a call's kernels. Other errors than their size are left for the call to raise."""
    decode = variants["decode"]
    if decode not in _too_large:
        try:
            list(cache.compile_all([decode, *variants.values()]))
        except CompileError as error:
            if "impossible schedule" in str(error) and not cache.has(decode):
                _too_large.add(decode)
    return is_usable(decode, chip, may_spill) if cache.has(decode) else decode not in _too_large


def is_usable(variant: Variant, chip: Chip, may_spill: bool = False) -> bool:
    """Of a compiled one. The compiler knows only a target's largest card, and allows spills."""
    kernel = cache.kernel(variant)
    spills = not may_spill and _SCRATCH.search(kernel.binary)
    return kernel.shared_bytes <= chip.shared_bytes and not spills
