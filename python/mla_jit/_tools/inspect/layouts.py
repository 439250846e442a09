"""Draws layouts as tables, and finds those of a scheduled kernel."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_MOST_BITS = 22
_WIDEST_ACCESS_BITS = 128
_LIST = r"\s*\[([\d,\s]*)\]\s*"
_LAYOUT = rf"#mla\.layout<{_LIST},{_LIST},{_LIST}>"
_TILE = re.compile(rf"(?:tensor<)?\s*((?:\d+x)*\d+)(?:x([a-z]\w*))?\s*,?\s*{_LAYOUT}\s*>?")


@dataclass(frozen=True)
class Tile:
    """Each list holds, for every bit of a position, the index that the bit leads to."""

    shape: tuple[int, ...]
    element: str
    registers: tuple[int, ...]
    lanes: tuple[int, ...]
    warps: tuple[int, ...]

    @property
    def is_shared(self) -> bool:
        """Then `registers` is for the bits of the offset."""
        return not self.lanes and not self.warps

    def __str__(self) -> str:
        lists = ", ".join(str(list(bases)) for bases in (self.registers, self.lanes, self.warps))
        sizes = "x".join(filter(None, [*map(str, self.shape), self.element]))
        return f"tensor<{sizes}, #mla.layout<{lists}>>"


def parse_tile(text: str) -> Tile:
    """A tile's type as the IR prints it, or a shape and a layout."""
    match = _TILE.fullmatch(text.strip())
    if not match:
        raise ValueError(
            f"the layout is {text!r}; expected a shape and a layout, as in "
            "'2x8 #mla.layout<[1, 8], [2, 4], []>', or a tensor type from the IR"
        )
    return _tile(match)


def _tile(match: re.Match[str]) -> Tile:
    shape, registers, lanes, warps = (
        tuple(map(int, re.findall(r"\d+", match[group]))) for group in (1, 3, 4, 5)
    )
    return Tile(shape, match[2] or "", registers, lanes, warps)


def find_tiles(ir: str) -> dict[Tile, dict[str, set[int]]]:
    """The tiles that ops give, each with its lines in each file. `ir` has locations."""
    places: dict[Tile, dict[str, set[int]]] = {}
    for line in ir.splitlines():
        types = list(_TILE.finditer(line))
        # In a chain of calls the first location is the innermost.
        location = re.search(r'loc\([^"]*"([^"]*)":(\d+)', line)
        if types and location and re.match(r"\s*%\S+(, %\S+)* = ", line):
            files = places.setdefault(_tile(types[-1]), {})
            files.setdefault(Path(location[1]).name, set()).add(int(location[2]))
    return places


def list_tiles(places: dict[Tile, dict[str, set[int]]]) -> str:
    lines = []
    for number, (tile, files) in enumerate(places.items(), 1):
        lines.append(f"{number:3}  {'shared' if tile.is_shared else 'registers':9}  {tile}")
        lines += (f"{'':16}{file}:{','.join(map(str, sorted(at)))}" for file, at in files.items())
    return "\n".join(lines)


def draw(tile: Tile, window: tuple[int, int]) -> str:
    """A table of the first rows and cells. A cell is a run of neighbours that lie together."""
    first = _first_positions(tile).reshape(-1, tile.shape[-1])
    width = re.search(r"\d+", tile.element)
    # Shared memory gives a flag a whole byte.
    bits = max(int(width[0]), 8 if tile.element == "i1" else 1) if width else None
    longest = 1 << len(tile.registers)
    if tile.is_shared:
        longest = _WIDEST_ACCESS_BITS // bits if bits else 1
    run = 1
    while 2 * run <= min(longest, tile.shape[-1]) and _lie_together(first, 2 * run):
        run *= 2

    def cell(position: int) -> str:
        if tile.is_shared:
            return str(position * bits // 8 if bits else position)
        thread, register = divmod(position, 1 << len(tile.registers))
        warp, lane = divmod(thread, 1 << len(tile.lanes))
        return f"w{warp}.l{lane}.r{register}" if tile.warps else f"l{lane}.r{register}"

    cells = first[:, ::run]
    shown = cells[: window[0], : window[1]]
    columns = range(0, shown.shape[1] * run, run)
    table = [["", *(f"{at}-{at + run - 1}" if run > 1 else str(at) for at in columns)]]
    for number, row in enumerate(shown):
        name = ",".join(map(str, np.unravel_index(number, tile.shape[:-1] or (1,))))
        table.append([name, *(cell(int(position)) for position in row)])
    lines = [str(tile), *_legend(tile, bits is not None), *_aligned(table)]
    if shown.shape != cells.shape:
        lines.append(f"(--window {cells.shape[0]}x{cells.shape[1]} shows all of it)")
    return "\n".join(lines)


def _first_positions(tile: Tile) -> NDArray[np.int64]:
    """For each element, the lowest position that holds it, with the register in the low bits."""
    bases, size = tile.registers + tile.lanes + tile.warps, math.prod(tile.shape)
    if size == 0 or size & (size - 1):
        raise ValueError(f"the tile has shape {tile.shape}; expected powers of two")
    if size > 1 << _MOST_BITS:
        raise ValueError(f"the tile has {size} elements; expected at most {1 << _MOST_BITS}")
    if len(bases) > _MOST_BITS:
        raise ValueError(f"the layout has {len(bases)} entries; expected at most {_MOST_BITS}")
    if max(bases, default=0) >= size:
        raise ValueError(
            f"the layout has the entry {max(bases)}; expected less than {size}, the tile's size"
        )
    indices = np.zeros(1, np.int64)
    for base in bases:
        indices = np.concatenate([indices, indices ^ base])
    held, first = np.unique(indices, return_index=True)
    if len(held) != size:
        raise ValueError(
            f"the layout reaches {len(held)} elements; expected all {size} of the tile"
        )
    return first


def _lie_together(first: NDArray[np.int64], run: int) -> bool:
    runs = first.reshape(-1, run)
    return bool((runs == runs[:, :1] // run * run + np.arange(run)).all())


def _legend(tile: Tile, in_bytes: bool) -> Iterator[str]:
    if tile.is_shared:
        yield f"In shared memory: each cell's offset, in {'bytes' if in_bytes else 'elements'}."
        return
    yield f"In registers: each cell's {'warp, ' if tile.warps else ''}lane and first register."
    for name, bases in (("Lanes", tile.lanes), ("Warps", tile.warps)):
        if mask := sum(1 << bit for bit, base in enumerate(bases) if base == 0):
            yield f"{name} that differ only in the bits {mask:#b} are alike; the lowest is shown."


def _aligned(table: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        yield "  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True))
