"""The way from an AMD kernel's entry to its first load through one of its pointers.

The path is the shortest that a wave can take, so it runs no loop twice and skips what a scalar
branch can skip, such as the search for a sequence. The load is known by its address, which is
followed through the registers from the kernel's arguments. Width and kind would not do: on gfx942
a tile is loaded just as Q is.
"""

import heapq
import itertools
import re
from collections.abc import Iterator, Sequence

from . import amd, flow
from .flow import Block, Facts, Instruction

# What a register's value was made from: the address of the arguments, or the wanted pointer.
_Origins = dict[str, str]
_ARGUMENTS, _POINTER = "arguments", "pointer"

# Their first operand is not a result.
_NO_RESULT = re.compile(r"s_(cmp|bitcmp|set)|ds_write|(global|buffer|flat)_store")
# Their second operand is a result too: a carry.
_CARRIES = re.compile(r"v_\w+_co_|v_mad_[iu]64|v_div_scale")


def argument_offsets(assembly: str) -> list[int]:
    """Of each word of the kernel's arguments, in bytes."""
    return [int(offset) for offset in re.findall(r"^[ -]+\.offset: +(\d+)", assembly, re.MULTILINE)]


def path_to_load(assembly: str, offset: int) -> list[Instruction]:
    """`offset` is the pointer's, among the arguments. The load comes last; empty if none is met."""
    first = 2 * (_stated(assembly, "dispatch_ptr") + _stated(assembly, "queue_ptr"))
    origins = dict.fromkeys((f"s{first}", f"s{first + 1}"), _ARGUMENTS)
    path = _shortest(flow.blocks_of(amd.listing(assembly))[0], origins, offset)
    if path and _stated(assembly, "kernarg_preload_length"):
        # LLVM loads these arguments for old firmware, and jumps to where a preloaded wave starts.
        jump = next(number for number, each in enumerate(path) if each.opcode == "s_branch")
        return path[jump + 1 :]
    return path


def waits_in_a_row(path: Sequence[Instruction]) -> list[Instruction]:
    """The waits for a load that was issued after the previous such wait.

    Each costs a whole trip to a cache or to memory, where a wait for an earlier load overlaps one.
    """
    waits: list[Instruction] = []
    # For each place in vmcnt's queue, whether it has a load that is younger than the last wait.
    vector: list[bool] = []
    scalar = False
    for instruction in path:
        if instruction.kind in amd.VECTOR_MEMORY:
            vector.append("store" not in instruction.opcode)
        scalar |= amd.is_scalar_load(instruction)
        left = amd.left_by(instruction, "vmcnt")
        landed = 0 if left is None else max(0, len(vector) - left)
        # Scalar loads return in any order, so only a count of 0 waits for one.
        if any(vector[:landed]) or (scalar and amd.left_by(instruction, "lgkmcnt") == 0):
            waits.append(instruction)
            vector, scalar = [False] * len(vector), False
        del vector[:landed]
    return waits


def _stated(assembly: str, name: str) -> int:
    match = re.search(rf"\.amdhsa_user_sgpr_{name} (\d+)", assembly)
    return int(match[1]) if match else 0


def _shortest(start: Block, origins: _Origins, offset: int) -> list[Instruction]:
    """Dijkstra's search. A path's last block is None once it has reached the load."""
    order = itertools.count()
    queue: list[tuple[int, int, list[Instruction], Block | None, Facts, _Origins]]
    queue = [(0, next(order), [], start, frozenset(), origins)]
    seen: set[tuple[Block, Facts]] = set()
    while queue:
        _, _, path, block, facts, origins = heapq.heappop(queue)
        if block is None:
            return path
        if (block, facts) in seen:
            continue
        seen.add((block, facts))
        path, origins = list(path), dict(origins)
        taken, facts = amd.branch_rule(block, facts)
        choices: Sequence[Block | None] = block.successors
        for instruction in block.instructions:
            path.append(instruction)
            if _loads_through_pointer(instruction, origins):
                choices = [None]
                break
            _follow(instruction, origins, offset)
        else:
            # A loop is left after one trip, whatever the rule says.
            repeats = block.taken and any(each in path for each in block.taken.instructions[:1])
            if taken is not None and not repeats:
                choices = [block.taken if taken else block.following]
        for choice in choices:
            heapq.heappush(queue, (len(path), next(order), path, choice, facts, origins))
    return []


def _loads_through_pointer(instruction: Instruction, origins: _Origins) -> bool:
    if instruction.kind not in ("copy", "load"):
        return False
    address = instruction.operands.split(", ")[instruction.kind == "load" :]
    return any(origins.get(each) == _POINTER for each in _registers(*address))


def _follow(instruction: Instruction, origins: _Origins, offset: int) -> None:
    """Brings `origins` past one instruction."""
    opcode = instruction.opcode
    if instruction.kind == "copy" or _NO_RESULT.match(opcode):
        return
    result, *sources = instruction.operands.split(", ")
    written, carry = list(_registers(result)), sources.pop(0) if _CARRIES.match(opcode) else ""
    read = list(_registers(*sources))
    # A spilled register keeps its origin, under the name of the place that it went to.
    if opcode.startswith("v_writelane"):
        written = [f"{result}.{sources[1]}"]
    elif opcode.startswith("v_readlane"):
        read = [f"{sources[0]}.{sources[1]}"]
    elif opcode.startswith("scratch_store"):
        written = _scratch_words(instruction, len(read))
    elif opcode.startswith("scratch_load"):
        read = _scratch_words(instruction, len(written))
    found = [origins.get(register) for register in read]

    made: Sequence[str | None] = [_POINTER if _POINTER in found else None] * len(written)
    if amd.is_scalar_load(instruction):
        is_argument = found[0] == _ARGUMENTS and sources[1].startswith("0x")
        places = range(int(sources[1], 16), 1 << 32, 4) if is_argument else ()
        made = [_POINTER if 0 <= at - offset < 8 else None for at in places[: len(written)]]
    elif re.match("s_mov_b|v_(write|read)lane|scratch_", opcode):
        made = found
    elif instruction.kind == "load" or opcode.startswith("v_cmp"):
        made = []
    for register in (*written, *_registers(carry)):
        origins.pop(register, None)
    origins.update((name, origin) for name, origin in zip(written, made, strict=False) if origin)


def _scratch_words(instruction: Instruction, count: int) -> list[str]:
    offset = re.search(r"offset:(\d+)", instruction.operands)
    return [f"scratch.{(int(offset[1]) if offset else 0) + 4 * word}" for word in range(count)]


def _registers(*operands: str) -> Iterator[str]:
    for file, low, high in re.findall(r"\b([sva])\[?(\d+)(?::(\d+))?\b", " ".join(operands)):
        yield from (f"{file}{number}" for number in range(int(low), int(high or low) + 1))
