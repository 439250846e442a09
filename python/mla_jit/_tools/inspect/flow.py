"""Finds the main loop of an assembly text, and the path that a usual trip takes through it.

The main loop is the innermost loop with matrix instructions. Of the paths from its header back to
its header, the steady one does the most work (matrix instructions, copies and loads from memory)
in the fewest instructions. So it skips a block that only mends a rare case.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_WORK = ("matrix", "copy", "load")


class Instruction(NamedTuple):
    # In the assembly, counted from 1.
    line: int
    opcode: str
    operands: str
    # Its class in the report.
    kind: str
    # The label that it may jump to, and whether the next instruction may follow it.
    target: str | None = None
    falls_through: bool = True


@dataclass(eq=False)
class Block:
    label: str | None
    instructions: list[Instruction] = field(default_factory=list)
    taken: "Block | None" = None
    following: "Block | None" = None

    @property
    def successors(self) -> list["Block"]:
        return [block for block in (self.following, self.taken) if block]

    def count(self, *kinds: str) -> int:
        return sum(instruction.kind in kinds for instruction in self.instructions)

    def work(self) -> int:
        return self.count(*_WORK)


# The registers whose truth is known on a path.
Facts = frozenset[tuple[str, bool]]
# From the facts before a block: whether its branch is taken (None if open), and the facts after.
BranchRule = Callable[[Block, Facts], tuple[bool | None, Facts]]


@dataclass(frozen=True)
class Loop:
    # One trip, from the header on.
    steady: list[Instruction]
    # The loop's other instructions, in connected pieces.
    skipped: list[list[Instruction]]


def main_loop(
    listing: Iterable[Instruction | str],
    rule: BranchRule = lambda _, facts: (None, facts),
    work: Callable[[Block], int] = Block.work,
) -> Loop | None:
    """`listing` is a kernel's instructions and labels. None if no loop has matrix instructions."""
    blocks = blocks_of(listing)
    order = _reverse_postorder(blocks[0])
    loops = list(_innermost_matrix_loops(order))
    if not loops:
        return None
    body = max(loops, key=lambda loop: sum(block.count("matrix") for block in loop))
    path = _steady_path(body, rule, work)
    rest = [block for block in body if block not in path]
    return Loop(_joined(path), [_joined(piece) for piece in _pieces(rest)])


def blocks_of(listing: Iterable[Instruction | str]) -> list[Block]:
    """The basic blocks, with the entry first."""
    blocks = [Block(None)]

    def begin(label: str | None, reached: bool) -> None:
        blocks.append(Block(label))
        blocks[-2].following = blocks[-1] if reached else None

    for item in listing:
        if isinstance(item, str):
            begin(item, True)
            continue
        blocks[-1].instructions.append(item)
        if item.target or not item.falls_through:
            begin(None, item.falls_through)
    labelled = {block.label: block for block in blocks}
    for block in blocks:
        if block.instructions and (target := block.instructions[-1].target):
            if target not in labelled:
                raise ValueError(f"the assembly jumps to {target}, which is not one of its labels")
            block.taken = labelled[target]
    return blocks


def _reverse_postorder(entry: Block) -> list[Block]:
    """In this order only the edges that close a loop go backwards."""
    finished, seen, stack = [], {entry}, [entry]
    while stack:
        if fresh := next((block for block in stack[-1].successors if block not in seen), None):
            seen.add(fresh)
            stack.append(fresh)
        else:
            finished.append(stack.pop())
    return finished[::-1]


def _reach(
    start: Block, within: Iterable[Block], neighbours: Callable[[Block], list[Block]]
) -> set[Block]:
    """The blocks at the end of one step or more."""
    allowed, found, stack = set(within), set[Block](), [start]
    while stack:
        fresh = allowed.intersection(neighbours(stack.pop())) - found
        found |= fresh
        stack += fresh
    return found


def _predecessors(blocks: Sequence[Block]) -> Callable[[Block], list[Block]]:
    sources: dict[Block, list[Block]] = {}
    for block in blocks:
        for successor in block.successors:
            sources.setdefault(successor, []).append(block)
    return lambda block: sources.get(block, [])


def _innermost_matrix_loops(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    """Each loop keeps the order of `blocks`, so its header comes first."""
    predecessors, done = _predecessors(blocks), set[Block]()
    for block in blocks:
        if block in done or not block.count("matrix"):
            continue
        members = _reach(block, blocks, lambda b: b.successors) & _reach(
            block, blocks, predecessors
        )
        done |= members
        if loop := [member for member in blocks if member in members]:
            yield from list(_innermost_matrix_loops(loop[1:])) or [loop]


def _steady_path(
    body: Sequence[Block], rule: BranchRule, work: Callable[[Block], int]
) -> tuple[Block, ...]:
    place = {block: number for number, block in enumerate(body)}

    def merit(path: tuple[Block, ...]) -> tuple[int, int]:
        return sum(map(work, path)), -sum(len(b.instructions) for b in path)

    @functools.cache
    def best_from(block: Block, facts: Facts) -> tuple[Block, ...] | None:
        taken, facts = rule(block, facts)
        choices = block.successors
        # A loop inside this one is left after one trip, whatever the rule says.
        repeats = block.taken in place and 0 < place[block.taken] <= place[block]
        if taken is not None and not repeats:
            choices = [
                choice
                for choice in choices
                if choice is (block.taken if taken else block.following)
            ]
        rests: list[tuple[Block, ...]] = [()] if body[0] in choices else []
        for choice in choices:
            if place.get(choice, 0) > place[block] and (rest := best_from(choice, facts)):
                rests.append(rest)
        return (block, *max(rests, key=merit)) if rests else None

    path = best_from(body[0], frozenset())
    if path is None:
        raise ValueError(f"no path that a wave can take returns to the loop at {body[0].label}")
    return path


def _pieces(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    predecessors, left = _predecessors(blocks), list(blocks)
    while left:
        joined = {left[0]} | _reach(left[0], left, lambda b: b.successors + predecessors(b))
        if any(block.instructions for block in joined):
            yield [block for block in left if block in joined]
        left = [block for block in left if block not in joined]


def _joined(blocks: Iterable[Block]) -> list[Instruction]:
    return [instruction for block in blocks for instruction in block.instructions]


def kind_of(opcode: str, kinds: Sequence[tuple[str, str]]) -> str:
    """The first of (kind, pattern) whose pattern matches the opcode's start."""
    return next(kind for kind, pattern in kinds if re.match(pattern, opcode))
