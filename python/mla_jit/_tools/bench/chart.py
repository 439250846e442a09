"""Draws a run's JSON: each contender's time over the read floor, in a panel for each table."""

import math
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .saved import kind_of, time_of

try:
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("a chart needs matplotlib: pip install 'mla-jit[chart]'") from error

# The background is left clear, so these all stand out from both white and black.
_INK = "#7a828c"
_COLOURS = ("#2f81f7", "#e0823d", "#a371f7", "#2da44e", "#db61a2", "#b59a1a", "#1fa8a8")
_STYLE: Any = {
    **dict.fromkeys(
        ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK
    ),
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "mla-jit",
}
# Taller bars are cut off, so that a slow peer does not flatten the rest. Their labels stay true.
_HIGHEST = 5.0
# Two panels share a line if neither has more groups of bars than this.
_HALF_LINE = 7


@dataclass(frozen=True)
class _Panel:
    title: str
    shapes: list[str]
    # For each contender and shape; NaN where there is no right result.
    ratios: dict[str, list[float]]


def check_path(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise ValueError(f"the chart is {str(path)!r}; expected a .svg, .png or .pdf file")


def _panels(results: dict[str, Any]) -> list[_Panel]:
    panels = []
    for table in results["tables"]:
        rows = [row for row in table["rows"] if row["floor_us"]]
        names = dict.fromkeys(name for row in rows for name in row["results"])
        ratios = {name: [_ratio(table, row, name) for row in rows] for name in names}
        ratios = {name: found for name, found in ratios.items() if not all(map(math.isnan, found))}
        shapes = [str(row["shape"]) for row in rows]
        if len(rows) > 1:
            shapes.append("geomean")
            ratios = {name: [*r, statistics.geometric_mean(r)] for name, r in ratios.items()}
        pages = f"pages of {table['page_size']}" if table["page_size"] else "contiguous"
        if ratios:
            panels.append(_Panel(f"{kind_of(table)}, {pages}", shapes, ratios))
    if not panels:
        raise ValueError("no shape has both a time and a floor")
    return panels


def _ratio(table: dict[str, Any], row: dict[str, Any], name: str) -> float:
    return (time_of(row, name, table.get("error_bound")) or math.nan) / float(row["floor_us"])


def _lines(panels: list[_Panel]) -> list[list[_Panel]]:
    lines: list[list[_Panel]] = []
    for panel in panels:
        pair = [*lines[-1], panel] if lines else []
        if len(pair) == 2 and all(len(each.shapes) <= _HALF_LINE for each in pair):
            lines[-1] = pair
        else:
            lines.append([panel])
    return lines


def draw(results: dict[str, Any], path: Path) -> None:
    device, panels = results["device"], _panels(results)
    lines = _lines(panels)
    names = dict.fromkeys(name for panel in panels for name in panel.ratios)
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(names)}
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(8, 0.7 + 1.55 * len(lines)), layout="constrained")
        figure.suptitle(
            f"{device}: time over the read floor (dashed); lower is better", weight="bold", size=10
        )
        grid = figure.add_gridspec(len(lines), 2)
        for index, line in enumerate(lines):
            for column, panel in enumerate(line):
                axes = figure.add_subplot(grid[index, column] if len(line) == 2 else grid[index, :])
                _draw_panel(axes, panel, colours, len(line))
        patches = [Patch(color=colour) for colour in colours.values()]
        figure.legend(patches, list(colours), loc="outside lower center", ncols=4, frameon=False)
        # Without a date, the same results give the same file.
        metadata = {"Date": None} if path.suffix.lower() == ".svg" else None
        figure.savefig(path, transparent=True, dpi=150, metadata=metadata)


def _draw_panel(axes: Axes, panel: _Panel, colours: dict[str, str], on_line: int) -> None:
    width = 0.84 / len(panel.ratios)
    tallest = 1.0
    for index, (name, ratios) in enumerate(panel.ratios.items()):
        offset = (index + 0.5) * width - 0.42
        shown = {place + offset: r for place, r in enumerate(ratios) if not math.isnan(r)}
        heights = [min(ratio, _HIGHEST) for ratio in shown.values()]
        bars = axes.bar(list(shown), heights, 0.92 * width, color=colours[name])
        labels = [f"{r:.1f}↑" if r > _HIGHEST else f"{r:.2f}" for r in shown.values()]
        crowded = len(panel.ratios) * len(panel.shapes) * on_line > 27
        axes.bar_label(bars, labels, padding=1.5, size=6.5, rotation=90 if crowded else 0)
        tallest = max(tallest, *heights)
    axes.axhline(1, color=_INK, linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xticks(range(len(panel.shapes)), panel.shapes)
    axes.tick_params(axis="x", length=0, labelsize=9 if on_line == 1 else 7.5)
    axes.set(xlim=(-0.55, len(panel.shapes) - 0.45), ylim=(0, 1.2 * tallest))
    axes.locator_params(axis="y", integer=True, nbins=5)
    axes.set_title(panel.title, loc="left", size=9, weight="bold")
