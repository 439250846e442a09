"""Reads AMD assembly: its resources, its instructions, and a model of what a loop costs."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._attention.arithmetic import ceil_div
from ..._runtime.chips import CHIPS
from . import flow
from .flow import Block, Facts, Instruction

LANES = 64
SIMDS = 4
_REGISTERS_A_LANE = 512
_REGISTER_GRANULE = 8
_MOST_WAVES_A_SIMD = 8
_MOST_VMCNT = 63

# Assumed rates: SIMD cycles for an instruction, and LDS bytes a cycle.
_VECTOR_CYCLES = {"vector": 4, "transcendental": 16}
_LDS_RATE = 128
# By M x N x K. The f8f6f4 forms take twice as long if either operand has 8 bits.
_MATRIX_CYCLES = {
    **dict.fromkeys(("16x16x16", "16x16x32", "16x16x128"), 16),
    **dict.fromkeys(("32x32x8", "32x32x16", "32x32x64", "16x16x4"), 32),
    "32x32x2": 64,
}


@dataclass(frozen=True)
class Machine:
    lds_bytes: int
    lds_granule: int
    lds_read_rate: int
    clock_hertz: float
    memory_bytes_a_second: float


# MI355X and MI300X.
MACHINES = {
    "gfx950": Machine(CHIPS["gfx950"].shared_bytes, 1280, 256, 2.4e9, 8e12),
    "gfx942": Machine(CHIPS["gfx942"].shared_bytes, 512, _LDS_RATE, 2.1e9, 5.3e12),
}

_MEMORY = "(global|buffer|flat)_"
# The kinds that take a place in lgkmcnt's queue, in order, and those that take one in vmcnt's.
LDS = ("lds_read", "lds_write", "lds_other")
VECTOR_MEMORY = ("copy", "load", "store", "scratch")
_KINDS = (
    ("matrix", "v_s?mfma"),
    ("transcendental", "v_(exp|log|rcp|rsq|sqrt|sin|cos)_"),
    ("vector", "v_"),
    ("lds_read", "ds_read"),
    ("lds_write", "ds_write"),
    ("lds_other", "ds_"),
    ("copy", _MEMORY + r"load(_lds|.*\blds\b)"),
    ("load", _MEMORY + "load"),
    ("store", _MEMORY),
    ("scratch", "scratch_"),
    ("wait", "s_waitcnt"),
    ("barrier", "s_barrier"),
    ("nop", "s_nop"),
    ("branch", "s_c?branch"),
    ("scalar", ""),
)


def main_loop(assembly: str) -> flow.Loop | None:
    return flow.main_loop(listing(assembly), branch_rule)


def listing(assembly: str) -> Iterator[Instruction | str]:
    for number, line in enumerate(assembly.splitlines(), 1):
        text = line.partition(";")[0].strip()
        if text.startswith(".Lfunc_end"):
            return
        if text.endswith(":"):
            yield text[:-1]
        elif text and not text.startswith("."):
            opcode, _, operands = text.partition(" ")
            kind = flow.kind_of(text, _KINDS)
            target = operands if kind == "branch" else None
            yield Instruction(
                number, opcode, operands, kind, target, opcode not in ("s_branch", "s_endpgm")
            )


def branch_rule(block: Block, facts: Facts) -> tuple[bool | None, Facts]:
    """Some lane is always active, and a flag that the path itself has set keeps its value.

    LLVM turns if/else into two ifs that share such a flag; no wave skips both.
    """
    known = dict(facts)
    for instruction in block.instructions:
        opcode, operands = instruction.opcode, instruction.operands.split(", ")
        value = None
        if opcode == "s_mov_b64":
            value = {"0": False, "-1": True, **known}.get(operands[1])
        elif opcode in ("s_and_b64", "s_andn2_b64") and operands[1] == "exec":
            flag = {"0": False, "-1": True, **known}.get(operands[2])
            value = None if flag is None else flag == (opcode == "s_and_b64")
        # A vector instruction may have a second result, its carry.
        results = operands[: 2 if opcode.startswith("v_") else 1]
        written = {register for result in results for register in _scalar_registers(result)}
        known = {name: known[name] for name in known if written.isdisjoint(_scalar_registers(name))}
        if value is not None and written:
            known[operands[0]] = value

    last = block.instructions[-1].opcode if block.instructions else ""
    tested = re.fullmatch("s_cbranch_(exec|vcc)(n?)z", last)
    is_set = tested and {**known, "exec": True}.get(tested[1])
    taken = None if not tested or is_set is None else is_set == bool(tested[2])
    return taken, frozenset(known.items())


def left_by(instruction: Instruction, counter: str) -> int | None:
    """The accesses that a wait leaves in flight on `counter`. None if it is no such wait."""
    left = re.search(rf"{counter}\((\d+)\)", instruction.operands)
    return int(left[1]) if left else None


def is_scalar_load(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("s_load", "s_buffer_load"))


def _scalar_registers(operand: str) -> list[int | str]:
    if operand.startswith("vcc"):
        return ["vcc"]
    match = re.fullmatch(r"s\[?(\d+)(?::(\d+)\])?", operand)
    return list(range(int(match[1]), int(match[2] or match[1]) + 1)) if match else []


class Resources(NamedTuple):
    vgprs: int
    agprs: int
    sgprs: int
    # For each lane.
    scratch_bytes: int
    lds_bytes: int
    # What fits at once.
    waves_per_simd: float
    blocks_per_unit: int


def resources(assembly: str, machine: Machine, waves: int) -> Resources:
    """`waves` are those of a block."""

    def stated(name: str) -> int:
        match = re.search(rf"^; {name}: (\d+)", assembly, re.MULTILINE)
        if not match:
            raise ValueError(f"the assembly does not state its {name}")
        return int(match[1])

    lds = stated("LDSByteSize")
    granules = ceil_div(max(1, stated("TotalNumVgprs")), _REGISTER_GRANULE)
    a_simd = min(_MOST_WAVES_A_SIMD, _REGISTERS_A_LANE // _REGISTER_GRANULE // granules)
    blocks = SIMDS * a_simd // waves
    if lds:
        blocks = min(
            blocks, machine.lds_bytes // machine.lds_granule // ceil_div(lds, machine.lds_granule)
        )
    counts = map(stated, ("NumVgprs", "NumAgprs", "TotalNumSgprs", "ScratchSize"))
    vgprs, agprs, sgprs, scratch = counts
    return Resources(vgprs, agprs, sgprs, scratch, lds, blocks * waves / SIMDS, blocks)


def cycles(path: Sequence[Instruction], machine: Machine) -> dict[str, float]:
    """The SIMD cycles that one wave asks of each unit.

    The four SIMDs share the LDS, so one of its cycles counts as four.
    """
    return {
        "matrix": sum(matrix_cycles(each) for each in path if each.kind == "matrix"),
        "vector": sum(_VECTOR_CYCLES.get(each.kind, 0) for each in path),
        "lds": SIMDS
        * sum(lds_cycles(each, machine) for each in path if each.kind in (*LDS, "copy")),
    }


def lds_cycles(instruction: Instruction, machine: Machine) -> float:
    """The LDS's own cycles, with no bank conflict."""
    rate = machine.lds_read_rate if instruction.kind == "lds_read" else _LDS_RATE
    return LANES * _lane_bytes(instruction.opcode) / rate


def memory_cycles(nbytes: int, machine: Machine, units: int) -> float:
    """The cycles that a CU's four SIMDs have, between them, while its share of memory moves."""
    return SIMDS * nbytes * units * machine.clock_hertz / machine.memory_bytes_a_second


def matrix_cycles(instruction: Instruction) -> int:
    shape = re.search(r"\d+x\d+x\d+", instruction.opcode)
    if not shape or shape[0] not in _MATRIX_CYCLES:
        raise ValueError(f"the model has no cycle count for {instruction.opcode}")
    # These name the operands' formats; 0, the default, and 1 have 8 bits.
    narrow = len(re.findall(r"\b(?:cbsz|blgp):[234]", instruction.operands)) == 2
    return _MATRIX_CYCLES[shape[0]] * (2 if "f8f6f4" in instruction.opcode and not narrow else 1)


def _lane_bytes(opcode: str) -> int:
    if match := re.match(r"ds_[a-z]+(2?)\w*?_[biuf](\d+)", opcode):
        return int(match[1] or 1) * int(match[2]) // 8
    if match := re.search(r"dword(?:x(\d))?", opcode):
        return 4 * int(match[1] or 1)
    return 2 if "short" in opcode else 1 if "byte" in opcode else 4


class Flight(NamedTuple):
    """One wave's bytes of KV tiles."""

    requested: int
    least: int
    most: int
    # The least at any matrix instruction.
    under_matrix: int
    # The wait that leaves the least.
    wait: Instruction | None


def in_flight(path: Sequence[Instruction]) -> Flight:
    """Replays the loop until it is steady, with each access arriving as late as the waits allow.

    All vector memory instructions take a place in vmcnt's queue, but only tiles count as bytes:
    the copies or, in a loop that has none, the loads of 8 bytes a lane or more.
    """
    copies = any(each.kind == "copy" for each in path)

    def tile_bytes(instruction: Instruction) -> int:
        size = _lane_bytes(instruction.opcode)
        is_tile = instruction.kind == "copy" if copies else instruction.kind == "load" and size >= 8
        return LANES * size if is_tile else 0

    events = [
        each for each in path if each.kind in ("matrix", *VECTOR_MEMORY) or "vmcnt" in each.operands
    ]
    queue: deque[int] = deque(maxlen=_MOST_VMCNT)
    levels: list[tuple[int, Instruction]] = []
    for _ in range(_MOST_VMCNT + 1):
        levels = []
        for event in events:
            if (left := left_by(event, "vmcnt")) is not None:
                while len(queue) > left:
                    queue.popleft()
            elif event.kind != "matrix":
                queue.append(tile_bytes(event))
            levels.append((sum(queue), event))
    least = min((level for level, _ in levels), default=0)
    most = max((level for level, _ in levels), default=0)
    wait = next((event for level, event in levels if level == least and event.kind == "wait"), None)
    under_matrix = min((level for level, event in levels if event.kind == "matrix"), default=0)
    return Flight(sum(map(tile_bytes, events)), least, most, under_matrix, wait)
