"""Cells coloured by class, with their marks and legend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from somatlas.analysis import maps
from somatlas.analysis.clustering.scores import pieces
from somatlas.data.levels import Levels
from somatlas.data.targets import read_labels, target_names
from somatlas.grid import Floats, Grid, Indices
from somatlas.plot import canvas
from somatlas.plot.canvas import EMPTY
from somatlas.plot.cells import draw_cells
from somatlas.plot.colors import add_colorbar
from somatlas.plot.fonts import as_typed

_MOST_LEVELS, _LONGEST_LEVEL = 9, 14


def named_classes(y: Any, count: int) -> tuple[list[str], Indices]:
    """Return the labels of `y` as text, and each row's place among them; -1 if it has none."""
    classes, codes = read_labels(y, count)
    # A whole number that came as a float loses its ".0".
    return [f"{each:.15g}" if isinstance(each, float) else str(each) for each in classes], codes


def draw_majority(
    ax: Any, grid: Grid, labels: Indices, y: Any, style: dict[str, Any], cells: Floats | None = None
) -> Axes:
    """Draw the commonest of `y` among the rows in each cell: the grid's, or other `cells`."""
    names, codes = named_classes(y, len(labels))
    voters = grid if cells is None else Grid((1, len(cells)))
    winners = maps.majority(voters, labels, codes, len(names))
    title = canvas.wrap(f"Majority {target_names(y)[0]}", 40)
    marked = canvas.needs_marks(len(names))
    no_class = "no labelled rows" if (codes < 0).any() else "no rows"
    return draw_classes(
        ax, grid, winners, names, title, style, no_class=no_class, marked=marked, cells=cells
    )


def draw_classes(
    ax: Any,
    grid: Grid,
    codes: Indices,
    names: list[str],
    title: str,
    style: dict[str, Any],
    *,
    no_class: str,
    marked: bool,
    legend: bool = True,
    cells: Floats | None = None,
) -> Axes:
    """Colour each cell by its place among `names`. If `marked`, long names go by their number."""
    colors = canvas.class_colors(len(names), style.pop("cmap", None))
    entries = [*names, no_class] if (codes < 0).any() else names
    size = canvas.size_with_legend(grid, entries, title_lines=canvas.count_lines([title]))
    axes = canvas.panels(ax, 1, size if legend else canvas.map_size(grid, 4, 0.2))[0]
    scale = {
        "cmap": ListedColormap(colors or ["none"]),
        "vmin": -0.5,
        "vmax": max(len(colors), 1) - 0.5,
    }
    draw_cells(axes, grid, np.ma.masked_less(codes, 0), cells, **style | scale)
    numbered = marked and max(map(len, names), default=0) > 3
    if marked:
        marks = [str(place + 1) for place in range(len(names))] if numbered else names
        spots = _region_middles(grid, codes) if cells is None else _largest_cells(cells, codes)
        _write_marks(axes, spots, marks, colors)
    if legend:
        swatches = [*colors, EMPTY][: len(entries)]
        canvas.add_legend(axes, entries, swatches, numbered=numbered * len(names))
    canvas.set_title(axes, title)
    return axes


def draw_levels(ax: Axes, grid: Grid, codes: Floats, levels: Levels) -> None:
    """Colour each cell by its level of a category, and name the levels along a colour bar."""
    met, counts = np.unique(codes.astype(np.int64), return_counts=True)
    shown = np.sort(met[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    names = [canvas.shortened(str(levels.values[code]), _LONGEST_LEVEL) for code in shown]
    colors = canvas.class_colors(len(shown), "viridis" if levels.ordered else None)
    places = np.where(np.isin(codes, shown), shown.searchsorted(codes), len(shown))
    if len(shown) < len(met):
        names, colors = [*names, "others"], [*colors, "#777777"]
    scale = {"cmap": ListedColormap(colors), "vmin": -0.5, "vmax": len(colors) - 0.5}
    bar = add_colorbar(ax, draw_cells(ax, grid, places, **scale), "")
    bar.set_ticks(range(len(names)), labels=names, fontsize="x-small", **as_typed(*names))


def _region_middles(grid: Grid, codes: Indices) -> dict[int, Floats]:
    """Return, for each class, the position of the middle cell of its largest region."""
    piece, spots = pieces(grid, codes), {}
    for code in np.unique(codes[codes >= 0]):
        cells = grid.positions[piece == np.bincount(piece[codes == code]).argmax()]
        spots[code] = cells[np.square(cells - cells.mean(axis=0)).sum(axis=1).argmin()]
    return spots


def _largest_cells(cells: Floats, codes: Indices) -> dict[int, Floats]:
    """Return, for each class, the centre of its largest cell."""
    areas = np.ptp(cells, axis=1).prod(axis=1)
    return {
        code: cells[np.argmax(areas * (codes == code))].mean(axis=0)
        for code in np.unique(codes[codes >= 0])
    }


def _write_marks(
    ax: Axes, spots: dict[int, Floats], marks: Sequence[str], colors: Sequence[str]
) -> None:
    for code, (x, y) in spots.items():
        halo = [patheffects.withStroke(linewidth=2, foreground=colors[code])]
        font = {
            "size": "small",
            "weight": "bold",
            "color": canvas.ink_on(colors[code]),
            **as_typed(marks[code]),
        }
        ax.text(x, y, marks[code], ha="center", va="center_baseline", path_effects=halo, **font)
