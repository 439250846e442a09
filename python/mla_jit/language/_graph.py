"""A kernel as typed SSA values and ops, and its text in the dialect."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

Number = bool | int | float
# Gives the size of an argument, by its name, along an axis.
Sizes = Callable[[str, int], int]
# Maps each product of values to its coefficient; the empty product is 1.
Polynomial = dict[tuple["Value", ...], int]

_MOST_OPS = 20000


@dataclass(eq=False)
class Value:
    element: str
    shape: tuple[int, ...] = ()
    # The Python variable that first held it.
    name: str = ""
    # For a scalar that follows from arrays' sizes alone.
    formula: Callable[[Sizes], Number] | None = None
    # For an i32 scalar, so that the length of `at : at + 64` is known.
    polynomial: Polynomial | None = None

    @property
    def type(self) -> str:
        sizes = "".join(f"{size}x" for size in self.shape)
        return f"tensor<{sizes}{self.element}>" if sizes else self.element


@dataclass(eq=False)
class Op:
    # With $0, $1 and so on for the operands.
    template: str
    operands: Sequence[Value]
    results: Sequence[Value]
    regions: Sequence["Block"]
    location: str


@dataclass(eq=False)
class Block:
    ops: list[Op] = field(default_factory=list)
    computed: dict[tuple[object, ...], Value] = field(default_factory=dict)


class Graph:
    def __init__(self, sizes: Sizes) -> None:
        self.body = Block()
        # Of the ops that are added next.
        self.location = "unknown"
        # The sizes of arrays that have been compiled in.
        self.fixed: dict[tuple[str, int], int] = {}
        self._sizes = sizes
        self._open = [self.body]
        self._count = itertools.count()

    @property
    def is_nested(self) -> bool:
        return len(self._open) > 1

    def fix(self, argument: str, axis: int) -> int:
        return self.fixed.setdefault((argument, axis), self._sizes(argument, axis))

    @contextlib.contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        self._open.append(block)
        try:
            yield block
        finally:
            self._open.pop()

    def add(
        self,
        template: str,
        operands: Sequence[Value],
        results: Sequence[Value] = (),
        regions: Sequence[Block] = (),
    ) -> None:
        if next(self._count) == _MOST_OPS:
            raise ValueError(f"the kernel has over {_MOST_OPS} ops; use loops over a range")
        self._open[-1].ops.append(Op(template, operands, results, regions, self.location))

    def compute(self, template: str, operands: Sequence[Value], result: Value) -> Value:
        """Adds an op that has no effects, unless its like is at hand."""
        key = (template, *operands)
        for block in self._open:
            if key in block.computed:
                return block.computed[key]
        self.add(template, operands, [result])
        return self._open[-1].computed.setdefault(key, result)


_current: ContextVar[Graph] = ContextVar("graph")


def graph() -> Graph:
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("mla_jit.language works only inside an @mla_jit.kernel") from None


@contextlib.contextmanager
def building(new: Graph) -> Iterator[None]:
    token = _current.set(new)
    try:
        yield
    finally:
        _current.reset(token)


def quoted(text: str) -> str:
    """A string literal of the dialect."""
    data = text.encode(errors="surrogateescape")
    return '"{}"'.format(
        "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
    )


def identifier(name: str) -> str:
    """Python's names may have letters that the dialect's and the assemblers' may not."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


class Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()
        self._numbers = itertools.count()

    def name(self, value: Value) -> str:
        if value not in self._names:
            name = base = identifier(value.name)
            while not name or name in self._taken:
                name = f"{base}{'_' * bool(base)}{next(self._numbers)}"
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return self._names[value]

    def lines(self, block: Block) -> Iterator[str]:
        for op in block.ops:
            results = ", ".join(map(self.name, op.results))
            line = f"{results} = " * bool(results) + self._spell(op)
            for nth, region in enumerate(op.regions):
                yield f"{line} {'else ' * nth}{{"
                yield from (f"  {inner}" for inner in self.lines(region))
                line = "}"
            yield f"{line} loc({op.location})"

    def _spell(self, op: Op) -> str:
        return re.sub(r"\$(\d+)", lambda nth: self.name(op.operands[int(nth[1])]), op.template)


def prune(block: Block, used: set[Value]) -> None:
    """Drops what nothing needs. Some of it could not be compiled, such as `k.T` ahead of `@`."""
    kept = []
    for op in reversed(block.ops):
        if op.regions or not op.results or used.intersection(op.results):
            for region in op.regions:
                prune(region, used)
            used.update(op.operands)
            kept.append(op)
    block.ops = kept[::-1]
