"""Chooses the decode kernel's tiles, from the work that a compute unit gets."""

from dataclasses import dataclass, replace

from .._runtime.chips import Chip
from .formats import BF16, FP16, MXFP4, WIDTH
from .problem import Problem

# The copy engine is slower to start than the lanes' own copies, and then saves instructions. That
# pays from this many tokens on a compute unit.
_BULK_TOKENS = 384


@dataclass(frozen=True)
class Tiling:
    rows: int
    tile: int
    warps: int
    stages: int
    k_warps: int = 0
    replicate: bool = False
    bulk: bool = False
    # The programs that share a compute unit.
    per_unit: int = 1


def choose_tiling(problem: Problem, chip: Chip) -> Tiling:
    # A deterministic tiling must see neither the lengths nor q_len, which is the batch's largest.
    query_rows = problem.heads if problem.deterministic else problem.query_rows
    tokens = 1 << 30 if problem.deterministic else problem.tokens // chip.units
    rows = min(1 << (query_rows - 1).bit_length(), 64)
    if not chip.is_gpu:
        return Tiling(rows, tile=32, warps=4, stages=3, per_unit=2)
    # An fp16 Q beside another KV type is two terms, which take twice the registers.
    two_terms = problem.q_dtype == "float16" and problem.kv_format is not FP16
    rows = 16 if two_terms else max(rows, 16)
    if chip.name == "sm_90":
        crowded = not problem.deterministic and problem.batch > chip.units
        return _for_hopper(problem, query_rows, rows, tokens, crowded)
    if chip.name == "gfx950":
        return _for_gfx950(problem, rows, tokens, two_terms)
    # 64 KiB hold one tile, and the next waits in registers.
    fits_64 = problem.kv_format.token_bytes <= WIDTH
    return Tiling(min(rows, 32), 64 if fits_64 and tokens >= 128 else 32, warps=4, stages=2)


def _for_hopper(problem: Problem, query_rows: int, rows: int, tokens: int, crowded: bool) -> Tiling:
    narrow = problem.kv_format.token_bytes < 2 * WIDTH
    run = problem.entry_tokens if problem.indexed else tokens
    if rows > 16 and problem.kv_format is BF16:
        # wgmma takes 64 rows, and even half used it beats reading each tile into registers.
        # Up to 64 rows it waits for memory, and has instructions to spare.
        bulk = query_rows > 64 and tokens >= _BULK_TOKENS and run >= 64
        return Tiling(64, tile=64, warps=8, stages=2, bulk=bulk)
    if rows > 16:
        return Tiling(32, tile=64 if narrow else 32, warps=8, stages=3, k_warps=4)
    bulk = tokens >= _BULK_TOKENS and run >= 32
    alone = Tiling(16, tile=32, warps=4, stages=3, k_warps=4, bulk=bulk)
    if not narrow:
        # With many sequences, one block's start and end are hidden behind the other's loop.
        return replace(alone, stages=2, per_unit=2) if crowded else alone
    if tokens < 128:
        return replace(alone, stages=2)
    # Widening needs a second block to fill the gaps. mxfp4 is widened just once if all warps share
    # the sum; other formats gain more from exchanging less, unless the engine copies for them.
    k_warps = 4 if bulk or problem.kv_format is MXFP4 else 0
    return replace(alone, stages=3 if bulk else 2, k_warps=k_warps, per_unit=2)


def _for_gfx950(problem: Problem, rows: int, tokens: int, two_terms: bool) -> Tiling:
    if rows == 16 and (tokens < 64 or two_terms):
        return Tiling(16, tile=16 if tokens < 32 else 32, warps=4, stages=3, replicate=True)
    # An iteration's fixed cost is spread over the largest tile of which LDS holds two.
    token_bytes = problem.kv_format.token_bytes
    # Widening leaves too few registers for 64 rows.
    rows = rows if problem.kv_format is BF16 else min(rows, 32)
    tile = 128 if token_bytes <= WIDTH and tokens >= 128 and rows == 16 else 64
    stages = 3 if 3 * tile * token_bytes <= 144 << 10 else 2
    return Tiling(rows, tile, warps=4 if rows == 16 else 8, stages=stages, k_warps=1)
