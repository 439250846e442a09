"""The decode kernel's default tiles: of a chip's candidates, the first that fits."""

from dataclasses import dataclass, replace

from .._runtime.chips import Chip
from .arithmetic import ceil_power_of_two
from .problem import Problem
from .records import E8M0, FP4, FP8_TYPES, Segment

# TMA is slower to start than the lanes' own copies, and then saves instructions. That pays from
# this many tokens on a compute unit.
_BULK_TOKENS = 384
_WITH_TMA = ("sm_90",)
# GB/s for each compute unit, above which more bytes must be in flight. An H100 has 25, an H200 36.
_FAST_MEMORY = 30
# A program's start and its partials cost more the more rows it has. So tiles of over 16 rows need
# this many rows x tokens on a compute unit, and those of 64 on sm_90 need the second.
_SOME_WORK = 2800
_BUSY_WORK = 10_000


@dataclass(frozen=True)
class Tiling:
    rows: int
    tile: int
    warps: int
    stages: int
    k_warps: int = 0
    replicate: bool = False
    # Granted only if a program has enough tiles of consecutive rows.
    bulk: bool = False
    warp_specialize: bool = False
    # The programs that share a compute unit.
    per_unit: int = 1


def _partitioned(rows: int, tile: int, stages: int) -> Tiling:
    return Tiling(rows, tile, warps=8, stages=stages, bulk=True, warp_specialize=True)


# Each needs the traits that it lists, which `_traits` defines.
_ON_MMA = [
    ("rows>16 one-term narrow", Tiling(32, 64, warps=8, stages=3, k_warps=4)),
    ("rows>16 one-term", Tiling(32, 32, warps=8, stages=3, k_warps=4, bulk=True)),
    ("rows>16 one-term", Tiling(32, 32, warps=8, stages=2, k_warps=4, bulk=True)),
    # Short rows need longer tiles, to keep as many bytes in flight.
    ("short small", Tiling(16, 64, warps=4, stages=3, k_warps=1, bulk=True, per_unit=2)),
    ("short 16-bit", Tiling(16, 64, warps=4, stages=3, k_warps=4, bulk=True)),
    # Widening needs a second block to fill the gaps. Scaled values are widened just once if all
    # warps share the sum; plain ones gain more from exchanging less, unless TMA copies them.
    ("narrow plain runs fast", Tiling(16, 32, warps=4, stages=3, k_warps=4, bulk=True, per_unit=2)),
    ("narrow runs", Tiling(16, 32, warps=4, stages=2, k_warps=4, bulk=True, per_unit=2)),
    ("narrow plain tokens>=128", Tiling(16, 32, warps=4, stages=2, per_unit=2)),
    ("narrow tokens>=128", Tiling(16, 32, warps=4, stages=2, k_warps=4, per_unit=2)),
    # A tile or two take as long as one warp's instructions.
    ("4-bit one-term", Tiling(16, 32, warps=8, stages=2, k_warps=8)),
    ("narrow", Tiling(16, 32, warps=4, stages=2, k_warps=4)),
    # With many sequences, one block's start and end are hidden behind the other's loop.
    ("crowded", Tiling(16, 32, warps=4, stages=2, k_warps=4, bulk=True, per_unit=2)),
    ("", Tiling(16, 32, warps=4, stages=3, k_warps=4, bulk=True)),
    ("", Tiling(16, 32, warps=8, stages=2, k_warps=4, bulk=True)),
    ("", Tiling(16, 16, warps=8, stages=2)),
]
_CANDIDATES: dict[str, list[tuple[str, Tiling]]] = {
    "sm_90": [
        # wgmma reads 16-bit tiles in place for 64 rows, which pays even if half are unused. The
        # scores run a tile ahead of the sums, so a third slot is needed for the loads.
        ("rows>16 busy one-term 16-bit slim", _partitioned(64, 128, stages=3)),
        ("rows>16 busy one-term 16-bit", _partitioned(64, 64, stages=4)),
        ("rows>16 busy one-term 16-bit", _partitioned(64, 64, stages=3)),
        ("rows>16 busy one-term 16-bit", _partitioned(64, 32, stages=4)),
        ("rows>16 busy one-term 16-bit", _partitioned(64, 32, stages=3)),
        # Other tiles are widened in registers, by warps that take 16 tokens each.
        ("rows>32 busy widens slim", _partitioned(64, 128, stages=3)),
        ("rows>32 busy widens", _partitioned(64, 64, stages=3)),
        ("rows>32 busy widens", _partitioned(64, 64, stages=2)),
        ("rows>16 widens slim", _partitioned(32, 128, stages=4)),
        ("rows>16 widens", _partitioned(32, 64, stages=4)),
        ("rows>16 widens", _partitioned(32, 64, stages=3)),
        ("rows>16 widens", _partitioned(32, 64, stages=2)),
        ("rows>16 one-term bf16", Tiling(64, 64, warps=8, stages=2)),
        *_ON_MMA,
    ],
    "sm_80": _ON_MMA,
    # An iteration's fixed cost is spread over the largest tile of which LDS holds two.
    "gfx950": [
        ("rows>32 one-term bf16", Tiling(64, 64, warps=8, stages=3, k_warps=1)),
        ("rows>32 one-term bf16", Tiling(64, 64, warps=8, stages=2, k_warps=1)),
        # Each wave widens all of K, so there are few, with a SIMD's registers each.
        ("rows>32 one-term", Tiling(64, 64, warps=4, stages=2, k_warps=1)),
        ("rows>32 one-term", Tiling(64, 32, warps=4, stages=3, k_warps=1)),
        ("rows>16 one-term converts", Tiling(32, 64, warps=8, stages=3, k_warps=1)),
        ("rows>16 one-term converts", Tiling(32, 64, warps=8, stages=2, k_warps=1)),
        ("rows>16 one-term", Tiling(32, 64, warps=4, stages=2, k_warps=1)),
        ("rows>16 one-term", Tiling(32, 32, warps=8, stages=2)),
        # One wave cannot issue the widening of 4-bit values as fast as they come.
        ("one-term 4-bit converts tokens>=128", Tiling(16, 128, warps=8, stages=3, k_warps=1)),
        ("one-term converts tokens>=128", Tiling(16, 128, warps=4, stages=3, k_warps=1)),
        ("one-term converts tokens>=128", Tiling(16, 128, warps=4, stages=2, k_warps=1)),
        ("one-term converts tokens>=64", Tiling(16, 64, warps=4, stages=3, k_warps=1)),
        # A tile that is widened into shared memory needs a second wave to fill its waits.
        ("one-term narrow tokens>=64", Tiling(16, 64, warps=8, stages=2, k_warps=2)),
        ("one-term tokens>=64", Tiling(16, 64, warps=4, stages=2, k_warps=1)),
        ("tokens>=32", Tiling(16, 32, warps=4, stages=3, replicate=True)),
        ("tokens>=32", Tiling(16, 32, warps=4, stages=2, k_warps=4)),
        ("", Tiling(16, 16, warps=4, stages=3, replicate=True)),
        ("", Tiling(16, 16, warps=4, stages=2, k_warps=4)),
    ],
    "gfx942": [
        ("rows>32 one-term", Tiling(64, 32, warps=4, stages=2, k_warps=1)),
        ("rows>16 one-term 8-bit tokens>=128", Tiling(32, 64, warps=4, stages=2)),
        ("rows>16 one-term", Tiling(32, 32, warps=4, stages=2)),
        ("8-bit tokens>=128", Tiling(16, 64, warps=4, stages=2)),
        ("", Tiling(16, 32, warps=4, stages=2)),
        ("", Tiling(16, 32, warps=4, stages=2, k_warps=4)),
        ("", Tiling(16, 16, warps=4, stages=2, k_warps=4)),
    ],
}
# On gfx942, shared memory holds one tile, and the next waits in registers.
_STAGES_IN_REGISTERS = {"gfx942": 1}
# The f32 sums that a warp can keep for the output without spilling. An AMD wave that has a SIMD
# to itself has twice the registers.
_WARP_SUMS = 4352
_LONE_WAVE_SUMS = {"gfx950": 8192, "gfx942": 8192}
# The CPU keeps tiles on the stack, which has room for a Q of this many values.
_CPU_VALUES = 64 * 576


def candidates(problem: Problem, chip: Chip) -> list[Tiling]:
    # A deterministic tiling must see neither the lengths nor q_len, which is the batch's largest.
    rows = problem.heads // problem.kv_heads if problem.deterministic else problem.query_rows
    tokens = 1 << 30 if problem.deterministic else problem.tokens * problem.kv_heads // chip.units
    if not chip.is_gpu:
        most = 1 << (_CPU_VALUES // (problem.width * len(problem.pools))).bit_length() - 1
        rows = min(ceil_power_of_two(rows), 64, most)
        return [Tiling(rows, tile=32, warps=4, stages=3, per_unit=2)]
    run = max(pool.entry_tokens if pool.indexed else tokens for pool in problem.pools)
    run = run if tokens >= _BULK_TOKENS and chip.name in _WITH_TMA else 0
    traits = _traits(problem, chip, rows, tokens, run)
    suited = [each for needs, each in _CANDIDATES[chip.name] if traits >= set(needs.split())]
    likely = [each for each in suited[:-1] if _may_fit(each, problem, chip)]
    return [replace(each, bulk=each.bulk and run >= each.tile) for each in (*likely, suited[-1])]


def _traits(problem: Problem, chip: Chip, rows: int, tokens: int, run: int) -> set[str]:
    """`tokens` are those of a compute unit, and `run` of them lie one after another."""
    forms = [pool.kv_format for pool in problem.pools]
    segments = [segment for form in forms for segment in form.segments]
    dtypes = {segment.dtype for segment in segments}
    is_plain = all(form.is_plain for form in forms)
    value_bytes = max(form.token_bytes for form in forms) / problem.width
    # An fp16 Q beside another KV type is two terms, which take twice the registers.
    one_term = problem.q_dtype != "float16" or (is_plain and dtypes == {"float16"})
    holds = {
        "one-term": one_term,
        "bf16": is_plain and dtypes == {"bfloat16"},
        "16-bit": is_plain and dtypes in ({"bfloat16"}, {"float16"}),
        "plain": is_plain,
        "widens": all(map(_suits_wgmma, segments)),
        "slim": problem.width <= 256 and tokens >= 256,
        "short": problem.width <= 384 and tokens >= 256,
        "small": value_bytes * problem.width <= 384,
        "narrow": value_bytes < 2,
        "8-bit": value_bytes <= 1,
        "4-bit": value_bytes < 0.75,
        # On gfx950 others are widened into shared memory, which leaves less for the tiles.
        "converts": all(map(_suits_cvt, segments)),
        "fast": chip.gigabytes_per_second > _FAST_MEMORY * chip.units,
        "runs": run >= 32,
        "crowded": problem.deterministic or problem.batch * problem.kv_heads > chip.units,
        # Of longer rows, 32 would leave room for only two tiles.
        "busy": rows * tokens >= _BUSY_WORK or value_bytes * problem.width > 896,
        **{f"rows>{count}": rows > count and rows * tokens >= _SOME_WORK for count in (16, 32)},
        **{f"tokens>={count}": tokens >= count for count in (32, 64, 128)},
    }
    return {trait for trait, held in holds.items() if held}


def _suits_wgmma(segment: Segment) -> bool:
    """Scales that bf16 cannot absorb take dots of their own, which only long blocks are given."""
    scales = segment.scales
    if scales is None:
        return True
    return scales.block >= 64 or (scales.dtype in (E8M0, *FP8_TYPES) and segment.dtype != "float16")


def _suits_cvt(segment: Segment) -> bool:
    if segment.dtype == FP4:
        return segment.scales is None or segment.scales.dtype == E8M0
    return segment.dtype != "float8_e4m3fnuz"


def _may_fit(tiling: Tiling, problem: Problem, chip: Chip) -> bool:
    """Spares the compiler the candidates whose tiles or sums alone are too large."""
    stages = tiling.stages - _STAGES_IN_REGISTERS.get(chip.name, 0)
    token_bytes = max(pool.kv_format.token_bytes for pool in problem.pools)
    shared = stages * tiling.tile * token_bytes
    # Registers hold most of Q only if wgmma reads the tiles in place.
    if tiling.warp_specialize and token_bytes < 2 * problem.width:
        shared += tiling.rows * problem.width * 2
    sums = tiling.rows * problem.v_width // tiling.warps
    most_sums = _LONE_WAVE_SUMS.get(chip.name, _WARP_SUMS) if tiling.warps <= 4 else _WARP_SUMS
    # Partitions exchange no partial scores.
    room = (0.92 if tiling.warp_specialize else 0.9) * chip.shared_bytes
    return shared * tiling.per_unit <= room and sums <= most_sums
