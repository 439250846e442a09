"""Reads PTX. It is not machine code: ptxas merges, splits and moves these instructions."""

import re
from collections.abc import Iterator

from . import flow
from .flow import Instruction

LANES = 32

_KINDS = (
    ("wait", r"cp\.async\.(bulk\.)?(wait|commit)|wgmma\.(wait|commit|fence)|mbarrier|fence"),
    ("matrix", "(wg)?mma"),
    ("copy", r"cp\.async"),
    ("transcendental", r"(ex2|lg2|rcp|rsqrt|sqrt|sin|cos|tanh)\."),
    ("shared_read", r"ldmatrix|ld\S*\.shared"),
    ("shared_write", r"stmatrix|st\S*\.shared"),
    ("load", r"ld\S*\.global"),
    ("store", r"st\S*\.global"),
    ("shuffle", "shfl|vote|redux|movmatrix"),
    ("barrier", "bar"),
    ("branch", "bra"),
    ("arithmetic", ""),
)
# A label, or a statement with its guard. A statement may span lines, and a line may hold several.
_ITEM = re.compile(r"([$\w]+):(?!:)|(@!?%?\w+\s+)?([.a-z][\w.:]*)\s*([^;]*);")


def main_loop(assembly: str) -> flow.Loop | None:
    return flow.main_loop(listing(assembly), work=_work)


def _work(block: flow.Block) -> int:
    opcodes = [instruction.opcode for instruction in block.instructions]
    # Only a widening that is done again, for large scales, makes such reads.
    if any(opcode.startswith("ld.volatile.shared") for opcode in opcodes):
        return 0
    # A bulk copy outweighs all the lanes' copies that would stand in for it.
    is_bulk = any(opcode.startswith("cp.async.bulk.tensor") for opcode in opcodes)
    return block.work() + (1 << 16) * is_bulk


def listing(assembly: str) -> Iterator[Instruction | str]:
    text = re.sub("//.*", "", assembly)
    position = text.index("{", text.index(".entry"))
    line = 1 + text.count("\n", 0, position)
    for item in _ITEM.finditer(text, position):
        line += text.count("\n", position, item.start())
        position = item.start()
        label, guard, opcode, operands = item.groups()
        if label:
            yield label
        elif not opcode.startswith("."):
            kind = flow.kind_of(opcode, _KINDS)
            target = operands.strip() if kind == "branch" else None
            leaves = kind == "branch" or opcode in ("ret", "exit", "trap")
            yield Instruction(line, opcode, operands, kind, target, bool(guard) or not leaves)
