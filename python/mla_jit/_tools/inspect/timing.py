"""A model of one AMD wave's own time in a loop: its issue slots, and its stalls on the LDS.

A unit's total says what a CU needs if all its work overlaps. But a wave runs its instructions one
after another, so no trip is shorter than its slots and its stalls together.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from . import amd
from .flow import Instruction

# A CU visits its SIMDs in turn, and takes at most one instruction from each wave.
SLOT_CYCLES = 4
# Assumed: from an LDS instruction's issue until its data begins to move.
LDS_LATENCY = 64
# lgkmcnt has four bits, so after this many trips no wait can tell that the queue began empty.
_TRIPS = 17


def slots(instruction: Instruction) -> int:
    return 1 + int(instruction.operands, 0) if instruction.kind == "nop" else 1


class LdsWaits(NamedTuple):
    """One wave's, in one trip."""

    # For each wait for a read, the reads that it leaves in flight.
    reads_ahead: list[int]
    # Each wait that stalls, with its cycles.
    stalls: list[tuple[Instruction, float]]


def lds_waits(path: Sequence[Instruction], machine: amd.Machine) -> LdsWaits:
    """Replays the loop against lgkmcnt's queue until it is steady, with the wave alone on its CU.

    The LDS serves a wave in order. An MFMA is not issued until the one before it is done, which
    gives the reads in flight more time than the slots alone would.
    """
    # Whether each access is a read, and when it is done.
    queue: deque[tuple[bool, float]] = deque()
    now = lds_free = matrix_free = 0.0
    for _ in range(_TRIPS):
        found = LdsWaits([], [])
        for instruction in path:
            if instruction.kind == "matrix":
                now = max(now, matrix_free)
                matrix_free = now + amd.matrix_cycles(instruction)
            elif instruction.kind in amd.LDS:
                lds_free = max(lds_free, now + LDS_LATENCY) + amd.lds_cycles(instruction, machine)
                queue.append((instruction.kind == "lds_read", lds_free))
            elif (left := amd.left_by(instruction, "lgkmcnt")) is not None:
                landed = [queue.popleft() for _ in range(len(queue) - left)]
                if any(is_read for is_read, _ in landed):
                    found.reads_ahead.append(sum(is_read for is_read, _ in queue))
                if landed and (stall := landed[-1][1] - now) > 0:
                    found.stalls.append((instruction, stall))
                    now += stall
            now += SLOT_CYCLES * slots(instruction)
    return found
