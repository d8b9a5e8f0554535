"""Drawing a map's cells."""

from __future__ import annotations

from typing import Any, cast

import matplotlib as mpl
import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from somatlas.grid import Floats, Grid
from somatlas.plot.canvas import EMPTY


def draw_cells(
    ax: Axes, grid: Grid, values: Any, outlines: Floats | None = None, /, **style: Any
) -> PolyCollection:
    """Colour every cell, or other `outlines`, as one collection. NaN and masked ones are empty."""
    style = mpl.cbook.normalize_kwargs(style, PolyCollection)
    cmap = mpl.colormaps.get_cmap(style.pop("cmap", None)).with_extremes(bad=EMPTY)
    limits = style.pop("vmin", None), style.pop("vmax", None)
    outlines = grid.outlines() if outlines is None else outlines
    # An edge in the cell's own colour closes the hairlines that antialiasing would leave.
    look: dict[str, Any] = {"edgecolor": "face", "linewidth": 0.3, "cmap": cmap}
    cells = PolyCollection(cast(Any, outlines), **look | style)
    cells.set_array(np.ma.masked_invalid(np.ma.ravel(values).astype(np.float64)))
    cells.set_clim(*limits)
    cells.autoscale_None()
    ax.add_collection(cells, autolim=False)
    frame_map(ax, grid)
    return cells


def draw_tiles(ax: Axes, grid: Grid) -> None:
    """Draw pale cells, as a ground for a drawing in each."""
    look: dict[str, Any] = {"edgecolor": mpl.rcParams["axes.facecolor"], "linewidth": 0.8}
    tiles = PolyCollection(cast(Any, grid.outlines()), facecolor=EMPTY, **look)
    ax.add_collection(tiles, autolim=False)
    frame_map(ax, grid)


def frame_map(ax: Axes, grid: Grid) -> None:
    """Fit the Axes to the map, with equal units and no axis lines."""
    corners = grid.outlines().reshape(-1, 2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()


def draw_borders(ax: Axes, grid: Grid, labels: Any, **style: Any) -> None:
    """Draw the edges between cells of different `labels`, to show on any colours."""
    style = mpl.cbook.normalize_kwargs(style, LineCollection)
    defaults: dict[str, Any] = {
        "color": "white",
        "linewidth": 1.4,
        "capstyle": "round",
        "zorder": 3,
        "clip_on": False,
    }
    if "color" not in style:
        defaults["path_effects"] = [patheffects.withStroke(linewidth=2.2, foreground="0.15")]
    ax.add_collection(LineCollection(list(grid.borders(labels)), **defaults | style), autolim=False)
