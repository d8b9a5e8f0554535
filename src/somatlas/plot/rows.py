"""Rows at their places on the map."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.stream import read_in_order
from somatlas.data.table import as_table
from somatlas.data.targets import as_array, is_categorical, target_names
from somatlas.estimators.som import SOM
from somatlas.grid import Floats
from somatlas.plot import canvas
from somatlas.plot.cells import draw_cells
from somatlas.plot.classes import named_classes
from somatlas.plot.colors import add_colorbar, scaled
from somatlas.plot.inputs import Model, fitted_map, one_target
from somatlas.plot.maps import cluster_borders

_UNLABELLED = "0.55"
_JOINED_FROM, _JOINED_STEPS = 20_000, 50
_RASTER_FROM = 5000  # marks; more make a vector file slow to open


def samples(
    som: Model,
    X: Any,
    y: Any = None,
    *,
    categorical: bool | None = None,
    max_rows: int = 30_000,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Draw rows at their `embed` positions, over a faint U-matrix.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    X : table
        The rows.
    y : array, optional
        A label or a value for each row, to colour it by. Rows without one lie underneath, in grey.
    categorical : bool, optional
        Whether `y` holds labels. By default text, flags and up to 30 whole numbers do.
    max_rows : int, default=30000
        Of more rows than this, a sample is drawn, and the title says so.
    ax, clusters
        As in `distance_map`.
    **style
        For `Axes.scatter`.

    Returns
    -------
    Axes
    """
    som, table = fitted_map(som), as_table(X)
    count = len(table.values)
    classes, values = None, np.zeros(count)
    if y is not None and (is_categorical(y) if categorical is None else categorical):
        classes, codes = named_classes(y, count)
    elif y is not None:
        values = one_target(y, count, "Rows")
    known = ~np.isnan(values) if classes is None else codes >= 0
    # In random order, so that no class is drawn on top of the others; but all are above the grey.
    shown = np.random.default_rng(0).permutation(count)[:max_rows]
    shown = shown[known[shown].argsort(kind="stable")]
    xy = as_array(som.embed(table.select(shown)))
    style = mpl.cbook.normalize_kwargs(style, PathCollection)
    for key, value in style.items():
        if not isinstance(value, str | tuple) and np.shape(value)[:1] == (count,):
            style[key] = as_array(value)[shown]  # a value for each row
    # A few labelled rows keep the size that they would have alone.
    small, large = np.clip(12_000 / np.array([len(shown), max(known[shown].sum(), 1)]), 2, 24)
    look: dict[str, Any] = {
        "s": small if small == large else np.where(known[shown], large, small),
        "clip_on": False,
        "linewidth": 0,
        "zorder": 2,
        "rasterized": len(shown) > _RASTER_FROM,
    }
    name = "" if y is None else target_names(y)[0]
    if classes is not None:
        colors = [*canvas.class_colors(len(classes), style.pop("cmap", None)), _UNLABELLED]
        entries = [*classes, "no label"] if (codes < 0).any() else classes
        axes = backdrop(som, ax, clusters, canvas.size_with_legend(som.grid_, entries, name))
        look["c"] = to_rgba_array(colors)[codes[shown]]
        axes.scatter(xy[:, 0], xy[:, 1], **look | style)
        canvas.add_legend(axes, entries, colors[: len(entries)], name)
    elif y is not None:
        style = scaled(style, values[shown])
        cmap = mpl.colormaps.get_cmap(style.pop("cmap", None)).with_extremes(bad=_UNLABELLED)
        axes = backdrop(som, ax, clusters, canvas.map_size(som.grid_, 4, 1.3))
        look |= {"c": values[shown], "cmap": cmap, "plotnonfinite": True}
        add_colorbar(axes, axes.scatter(xy[:, 0], xy[:, 1], **look | style), canvas.wrap(name, 36))
    else:
        axes = backdrop(som, ax, clusters, canvas.map_size(som.grid_, 4, 0.2))
        color: dict[str, Any] = (
            {}
            if style.keys() & {"c", "color", "facecolor"}
            else {"color": canvas.class_colors(1)[0]}
        )
        axes.scatter(xy[:, 0], xy[:, 1], **look | color | style)
    canvas.set_title(
        axes, f"{len(shown):,} of {count:,} rows" if count > len(shown) else f"{count:,} rows"
    )
    return axes


def trajectory(
    som: Model, X: Any, *, ax: Any = None, clusters: Clustering | None = None, **style: Any
) -> Axes:
    """Draw the path of a time series `X` over the map; `style` is for its `LineCollection`.

    On a torus the path takes the short way across the seam. A row without a BMU breaks it.
    """
    som = fitted_map(som)
    xy, grid = as_array(som.embed(read_in_order(X, "steps in time"))), som.grid_
    start, end, time = xy[:-1], xy[1:], np.arange(1, len(xy)) - 0.5
    if grid.pbc:  # a step across the seam leaves on one side and arrives on the other
        jump = np.round((end - start) / grid.period) * grid.period
        crosses = np.nan_to_num(jump).any(axis=1)
        start, end = np.r_[start, (start + jump)[crosses]], np.r_[end - jump, end[crosses]]
        time = np.r_[time, time[crosses]]
    whole = ~np.isnan(start + end).any(axis=1)
    crowd = min((300 / len(xy)) ** 0.4, 1.0)
    look: dict[str, Any] = {
        "linewidth": 1.3 * max(crowd, 0.3),
        "capstyle": "round",
        "zorder": 2,
        "rasterized": len(xy) > _RASTER_FROM,
    }
    style = look | mpl.cbook.normalize_kwargs(style, LineCollection)
    lines, times = _strokes(start[whole], end[whole], time[whole])
    path = LineCollection(lines, array=times, **style)
    path.set_clim(0, max(len(xy) - 1, 1))
    axes = backdrop(som, ax, clusters, canvas.map_size(som.grid_, 4, 1.2))
    axes.add_collection(path, autolim=False)
    placed = np.flatnonzero(~np.isnan(xy[:, 0]))
    for row, marker in zip((*placed[:1], *placed[-1:]), "os", strict=False):
        color = path.to_rgba(np.array(row))
        axes.scatter(
            xy[row, 0],
            xy[row, 1],
            s=60,
            marker=marker,
            color=color,
            edgecolor="white",
            zorder=4,
            clip_on=False,
        )
    add_colorbar(axes, path, "Row, from the circle to the square", whole=True)
    canvas.set_title(axes, "Trajectory")
    return axes


def _strokes(start: Floats, end: Floats, time: Floats) -> tuple[list[Floats], Floats]:
    """Return the steps as lines, with their times. Very many are joined, since each line costs."""
    if len(time) <= _JOINED_FROM:
        return list(np.stack([start, end], axis=1)), time
    order = time.argsort(kind="stable")
    start, end, time = start[order], end[order], time[order]
    # A line of the most steps is still shorter than one colour of a colour map.
    apart = (start[1:] != end[:-1]).any(axis=1) | (np.arange(1, len(time)) % _JOINED_STEPS == 0)
    firsts = np.r_[0, np.flatnonzero(apart) + 1]
    points = np.insert(end, firsts, start[firsts], axis=0)
    return np.split(points, (firsts + np.arange(len(firsts)))[1:]), time[firsts]


def backdrop(som: SOM, ax: Any, clusters: Clustering | None, size: tuple[float, float]) -> Axes:
    """Return Axes with a faint U-matrix, unless the user's hold a map already."""
    axes = canvas.panels(ax, 1, size)[0]
    if not axes.collections:
        ground, ink = to_rgba_array([mpl.rcParams["axes.facecolor"], mpl.rcParams["text.color"]])
        faint = LinearSegmentedColormap.from_list(
            "faint", [ground + s * (ink - ground) for s in (0.03, 0.3)]
        )
        distances = som.build_map("distance")
        draw_cells(axes, som.grid_, distances, **scaled({"cmap": faint}, distances))
    if clusters is not None:
        cluster_borders(som, clusters, ax=axes)
    return axes
