"""The report on one kernel, as data that JSON can hold."""

import re
import statistics
from collections import Counter
from dataclasses import asdict
from typing import Any

from ... import _core
from ..._attention.arithmetic import ceil_div
from ..._runtime import cache
from ..._runtime.binding import signature_of
from . import amd, entry, fetches, flow, ptx, timing
from .case import Case

Report = dict[str, Any]

# The argument that each stage is there to read.
_MAIN_INPUTS = {"decode": "kv", "reduce": "parts"}


def main_loop(target: str, assembly: str) -> flow.Loop | None:
    _require_gpu(target)
    return amd.main_loop(assembly) if target in amd.MACHINES else ptx.main_loop(assembly)


def report(case: Case, stage: str = "decode") -> Report:
    call = case.call
    _require_gpu(call.chip.name)
    machine = amd.MACHINES.get(call.chip.name)
    kernel = cache.kernel(case.variant(stage))
    assembly = kernel.assembly()
    waves = _waves(kernel)
    result: Report = {
        "target": call.chip.name,
        "stage": stage,
        "shape": case.shape.name,
        "heads": case.shape.heads,
        "q_len": case.shape.q_len,
        "q_dtype": call.problem.q_dtype,
        **case.geometry.facts(case.kv_format),
        "page_size": case.page_size,
        "block_table": case.block_table,
        "schedule": asdict(call.schedule),
        "resources": _resources(kernel, assembly),
        "remarks": kernel.remarks().splitlines(),
        "launch": {"blocks": case.launch(stage).programs, "waves_per_block": waves},
    }
    if machine and (path := entry_path(kernel, stage)):
        result["entry"] = _entry(path)
    if stage != "decode":
        return result
    result["launch"] |= spread(case)
    loop = main_loop(call.chip.name, assembly)
    if loop is None:
        return result

    tile = call.schedule.tile
    # Every tile of query rows goes through the tokens once.
    blocks_a_token = case.row_tiles / tile
    result["loop"] = {"tokens_per_trip": tile} | _counts(loop, "token", waves * blocks_a_token)
    ideal, conflicts, least = case.simulate_trip()
    result["simulated"] = {
        "bank_cycles_per_token": ideal * blocks_a_token,
        "conflict_cycles_per_token": conflicts * blocks_a_token,
    }
    if machine:
        waits = timing.lds_waits(loop.steady, machine)
        result["loop"] |= _wave_counts(loop, waits)
        result["model"] = _model(case, result, loop, waits, machine)
    else:
        result["simulated"]["least_bytes_in_flight_per_block"] = least
    return result


def any_report(kernel: _core.Kernel) -> Report:
    """What can be said of a kernel without knowing its work."""
    assembly = kernel.assembly()
    loop = main_loop(kernel.target, assembly)
    result: Report = {
        "target": kernel.target,
        "kernel": kernel.name,
        "resources": _resources(kernel, assembly),
        "waves_per_block": _waves(kernel),
        "remarks": kernel.remarks().splitlines(),
    }
    if loop:
        result["loop"] = _counts(loop, "trip", 1)
        if machine := amd.MACHINES.get(kernel.target):
            result["loop"] |= _wave_counts(loop, timing.lds_waits(loop.steady, machine))
    return result


def _waves(kernel: _core.Kernel) -> int:
    return kernel.threads // (amd.LANES if kernel.target in amd.MACHINES else ptx.LANES)


def _resources(kernel: _core.Kernel, assembly: str) -> Report:
    if machine := amd.MACHINES.get(kernel.target):
        return amd.resources(assembly, machine, _waves(kernel))._asdict()
    return {"shared_bytes": kernel.shared_bytes}


def _require_gpu(target: str) -> None:
    if target == "cpu":
        raise ValueError(
            "the cpu target has only IR and assembly; expected --ir or --show passes, llvm or asm"
        )


def entry_path(kernel: _core.Kernel, stage: str) -> list[flow.Instruction]:
    """From an AMD kernel's entry to its first load of KV or of partials. Empty if it has none."""
    signature, assembly = signature_of(kernel), kernel.assembly()
    for word, offset in zip(signature["words"], entry.argument_offsets(assembly), strict=False):
        name = signature["arguments"][word["argument"]]["name"]
        # Of a record's planes, the first has the values.
        if name == _MAIN_INPUTS.get(stage) and word.get("base") == 0 and "stride" not in word:
            return entry.path_to_load(assembly, offset)
    return []


def _entry(path: list[flow.Instruction]) -> Report:
    waits = entry.waits_in_a_row(path)
    return {
        "instructions": len(path) - 1,
        "memory_waits": len(waits),
        "wait_lines": [wait.line for wait in waits],
        "load_line": path[-1].line,
    }


def spread(case: Case) -> Report:
    """How the decode kernel's work lies on the compute units, if each gets a block in turn."""
    units = case.call.chip.units
    tokens = case.tokens_of_workers()
    tiles = sum(ceil_div(length, case.call.schedule.tile) for length in case.spans.tolist())
    working = case.row_tiles * sum(count > 0 for count in tokens)
    return {
        "units": units,
        "blocks_with_tokens": working,
        "most_tokens_per_block": max(tokens),
        "busy_units": min(units, working),
        "possible_units": min(units, tiles * case.row_tiles),
    }


def _counts(loop: flow.Loop, unit: str, trips_a_unit: float) -> Report:
    def tally(names: list[str]) -> dict[str, float]:
        return {name: count * trips_a_unit for name, count in Counter(names).most_common()}

    opcodes = [re.sub("_e(32|64)$", "", each.opcode) for each in loop.steady]
    return {
        "first_line": loop.steady[0].line,
        "instructions_per_trip": len(loop.steady),
        f"instructions_per_{unit}": len(loop.steady) * trips_a_unit,
        f"classes_per_{unit}": tally([each.kind for each in loop.steady]),
        f"opcodes_per_{unit}": tally(opcodes),
        "skipped": [
            {"first_line": piece[0].line, "instructions": len(piece)} for piece in loop.skipped
        ],
    }


def _wave_counts(loop: flow.Loop, waits: timing.LdsWaits) -> Report:
    ahead = waits.reads_ahead
    return {
        "issue_slots_per_trip": sum(map(timing.slots, loop.steady)),
        "lds_read_waits_per_trip": len(ahead),
        "lds_reads_ahead": {"mean": statistics.fmean(ahead or [0]), "most": max(ahead, default=0)},
    }


def _issue(slots: int, waits: timing.LdsWaits, trips_a_token: float) -> Report:
    stalled = sum(cycles for _, cycles in waits.stalls)
    wait, longest = max(waits.stalls, key=lambda stall: stall[1], default=(None, 0))
    return {
        "slot_cycles_per_token": slots * timing.SLOT_CYCLES * trips_a_token,
        "stall_cycles_per_token": stalled * trips_a_token,
        "stall_cycles_per_trip": stalled,
        "longest_stall": wait and {"line": wait.line, "cycles": longest},
        "assumed_lds_latency": timing.LDS_LATENCY,
    }


def _fetches(case: Case) -> Report:
    tiles, kv_heads = case.row_tiles, case.geometry.kv_heads
    params = dict(case.variant("decode").params)
    return {
        "by_blocks": tiles // kv_heads,
        "from_memory": fetches.from_memory(
            case.tokens_of_workers(), tiles, kv_heads, params, case.call.chip.dies
        ),
    }


def _model(
    case: Case, facts: Report, loop: flow.Loop, waits: timing.LdsWaits, machine: amd.Machine
) -> Report:
    launch, tile = facts["launch"], case.call.schedule.tile
    waves, token_bytes = launch["waves_per_block"], case.call.problem.kv_format.token_bytes
    # The blocks that a busy CU can count on holding at once.
    resident = max(1, launch["blocks_with_tokens"] // launch["units"])
    resident = min(resident, facts["resources"]["blocks_per_unit"])

    waves_a_token = waves * case.row_tiles / tile
    cycles = {unit: each * waves_a_token for unit, each in amd.cycles(loop.steady, machine).items()}
    cycles["lds"] += amd.SIMDS * facts["simulated"]["conflict_cycles_per_token"]
    # A SIMD with no wave idles while the others work.
    for unit in ("matrix", "vector"):
        cycles[unit] *= amd.SIMDS / min(amd.SIMDS, resident * waves)
    # A CU's waves run side by side: in one wave's trip, all four SIMDs give each block a tile.
    trips_a_token = amd.SIMDS * case.row_tiles / (tile * resident)
    issue = _issue(facts["loop"]["issue_slots_per_trip"], waits, trips_a_token)
    cycles["issue"] = issue["slot_cycles_per_token"] + issue["stall_cycles_per_token"]
    fetched = _fetches(case)
    cycles["memory"] = fetched["from_memory"] * amd.memory_cycles(
        token_bytes * case.geometry.kv_heads, machine, launch["units"]
    )

    flight = amd.in_flight(loop.steady)
    # Lanes that fetch the same bytes do not add to what memory moves.
    distinct = min(waves, tile * token_bytes / max(1, flight.requested))
    return {
        "cycles_per_token": cycles,
        "bound_by": max(cycles, key=lambda unit: (cycles[unit], unit == "memory")),
        "issue": issue,
        "fetches": fetched,
        "resident_blocks": resident,
        "least_bytes_in_flight": round(flight.least * distinct * resident),
        "most_bytes_in_flight": round(flight.most * distinct * resident),
        "bytes_in_flight_under_matrix": round(flight.under_matrix * distinct * resident),
        "lowest_wait": flight.wait and {"line": flight.wait.line, "counters": flight.wait.operands},
        "drains": flight.least == 0,
    }
