"""Turns a Python function and its arguments' types into a kernel in the dialect."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType

from .._runtime.source import Source, generated
from ._array import Array, Layout
from ._graph import Graph, Printer, Sizes, Value, building, identifier, prune, quoted
from ._scope import Surroundings
from ._tile import Tile
from ._walker import Assertion, Walker

# An array's layout, a number's type, or None for an argument that is left out.
Kind = Layout | type | None


@dataclass(frozen=True)
class Trace:
    source: Source
    fixed_sizes: dict[tuple[str, int], int]
    assertions: list[Assertion]
    surroundings: Surroundings

    def suits(self, sizes: Sizes) -> bool:
        fits = all(sizes(*axis) == size for axis, size in self.fixed_sizes.items())
        return fits and self.surroundings.are_unchanged()


def trace(
    function: FunctionType,
    kinds: Mapping[str, Kind],
    constants: Mapping[str, object],
    schedule: Mapping[str, int],
    sizes: Sizes,
) -> Trace:
    graph, surroundings, assertions = Graph(sizes), Surroundings(), list[Assertion]()
    arguments: dict[str, Array | Value] = {
        name: Array(name, kind)
        if isinstance(kind, Layout)
        else Value("f32" if kind is float else "i32", name=name)
        for name, kind in kinds.items()
        if kind
    }
    variables = dict.fromkeys(kinds) | dict(constants)
    walker_variables = {
        name: each if isinstance(each, Array) else Tile(each) for name, each in arguments.items()
    }
    with building(graph):
        for name, each in walker_variables.items():
            variables[name] = each.astype(bool) if kinds[name] is bool else each  # type: ignore[union-attr]
        walker = Walker(function, variables, surroundings, assertions)
        walker.run(is_kernel=True)
    prune(graph.body, set())

    printer = Printer()
    declared = [
        f"{printer.name(each._view)}: {each._view.type} {{{each._attributes(graph.fixed)}}}"
        if isinstance(each, Array)
        else f"{printer.name(each)}: {each.type} {{mla.name = {quoted(name)}}}"
        for name, each in arguments.items()
    ]
    params = ", ".join(
        f"{name} = {str(value).lower() if isinstance(value, bool) else f'{value} : i32'}"
        for name, value in schedule.items()
    )
    lines = [
        f"module attributes {{mla.params = {{{params}}}}} {{",
        f"func.func @{identifier(function.__name__)}(",
        ",\n".join(f"    {each} loc({walker.location})" for each in declared) + ") {",
        *(f"  {line}" for line in printer.lines(graph.body)),
        "  return",
        f"}} loc({walker.location})",
        f"}} loc({walker.location})\n",
    ]
    source = generated(f"<the dialect of {function.__name__}>", "\n".join(lines))
    return Trace(source, graph.fixed, assertions, surroundings)
