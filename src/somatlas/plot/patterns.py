"""Each neuron's prototype, drawn in its cell."""

from __future__ import annotations

import math
import re
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.fields import Field
from somatlas.data.parameters import Parameters, is_whole
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Grid
from somatlas.plot import canvas, fans
from somatlas.plot.cells import draw_borders, draw_tiles
from somatlas.plot.images import MAP_AXES, draw_images
from somatlas.plot.inputs import Model, fitted_map, neuron_labels

_MOST_IN_FAN, _MOST_CHANNELS = 12, 8
_OVER_IMAGES = "#E69F00"  # for borders, which black would confuse with a digit's strokes
_POINTS_ACROSS = 4000  # of all the lines in one row of cells; a figure shows no more
_ROOM = {"rectangular": (0.86, 0.8), "hexagonal": (0.86, 0.62)}  # for a line, in a cell of width 1


def prototypes(
    som: Model,
    kind: str = "auto",
    *,
    shape: tuple[int, ...] | None = None,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Draw each neuron's prototype in its cell.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    kind : {"auto", "line", "image", "fan"}, default="auto"
        "auto" draws fields and images as images, a table of up to 12 columns as fans, and series
        and wider tables as lines.
    shape : tuple of int, optional
        The shape of one row of a flat table: (height, width), (height, width, 3) for colours, or
        (length, channels). Columns with names like "pixel_2_5" need none.
    ax, clusters
        As in `distance_map`.
    **style
        For the lines' `LineCollection`, the fans' `PolyCollection`, or `Axes.imshow`.

    Returns
    -------
    Axes
    """
    som = fitted_map(som)
    Parameters(kind=kind).choice("kind", ("auto", "line", "image", "fan"))
    labels = None if clusters is None else neuron_labels(som, clusters)
    form, grid = row_form(som, shape), som.grid_
    values = som.codebook_.reshape(grid.n_neurons, *form.shape)
    kind = _suitable_kind(som, form) if kind == "auto" else kind
    if kind == "image":
        axes = draw_images(ax, grid, values, form, style)
    elif kind == "line":
        axes = _draw_lines(ax, som, values, form, style)
    else:
        names, lengths = fans.wedge_lengths(som, None)
        axes = canvas.panels(ax, 1, canvas.pattern_size(grid, fans.key_inches(names)))[0]
        draw_tiles(axes, grid)
        fans.draw_fans(axes, grid.positions, np.full(grid.n_neurons, 0.46), lengths, names, style)
        canvas.set_title(axes, "Prototypes")
    if labels is not None:
        ink = _OVER_IMAGES if kind == "image" else mpl.rcParams["text.color"]
        draw_borders(axes, grid, labels, color=ink, linewidth=1.2)
    return axes


def row_form(som: SOM, shape: Any = None) -> Field:
    """Return the form of one row: by `shape`, the training rows or the columns' names."""
    schema = som.map_.schema
    if shape is None:
        flat = Field(_shape_by_names(schema.encoding.columns or (), schema.n_features))
        return schema.encoding.field or flat
    sides = tuple(np.ravel(shape).tolist())
    if not all(is_whole(n) and n > 0 for n in sides) or math.prod(sides) != schema.n_features:
        raise ValueError(
            f"shape must be whole numbers whose product is the map's {schema.n_features:,} "
            f"features; got {shape!r}."
        )
    return Field(sides)


def is_warped(som: SOM) -> bool:
    """Return whether the map matches its rows as series in time."""
    return isinstance(som.metric, str) and som.metric == "dtw"


def _shape_by_names(names: tuple[str, ...], count: int) -> tuple[int, ...]:
    """Return the shape of columns named as pixels, like "pixel_2_5" or "pixel21"; else flat."""
    if len(names) != count or not all(name.lower().startswith("pix") for name in names):
        return (count,)
    numbers = [re.findall(r"\d+", name) for name in names]
    if all(len(each) == 2 for each in numbers):
        width = sum(each[0] == numbers[0][0] for each in numbers)
        return (count // width, width) if count % width == 0 else (count,)
    side = math.isqrt(count)
    return (side, side) if side * side == count else (count,)


def _suitable_kind(som: SOM, form: Field) -> str:
    if is_warped(som):
        return "line"
    if len(form.shape) == 1:
        columns = som.map_.schema.encoding.n_columns
        return "fan" if columns <= _MOST_IN_FAN and form.shape[0] <= fans.MOST_WEDGES else "line"
    short, long = min(form.shape), max(form.shape)
    is_map = all(dim.lower() in MAP_AXES for dim in form.dims or [""])
    has_channels = len(form.shape) == 2 and short <= _MOST_CHANNELS and long >= 4 * short
    return "line" if has_channels and not is_map else "image"


def _draw_lines(ax: Any, som: SOM, values: Floats, form: Field, style: dict[str, Any]) -> Axes:
    grid, dims = som.grid_, form.dims or ("", "")
    if len(form.shape) > 2:
        raise ValueError(f'Rows of the shape {form.shape} are no lines. Use kind="image".')
    series = values.reshape(*values.shape[:2], -1)  # neuron, step, channel
    if series.shape[2] > series.shape[1] and not is_warped(som):
        series, dims = series.swapaxes(1, 2), dims[::-1]
    channels = series.shape[2]
    names = [str(name) for name in form.coords.get(dims[-1], range(channels))][:channels]
    heights, title = _heights(som, series)
    steps, heights = _thinned(heights, max(_POINTS_ACROSS // grid.shape[1], 16))
    colors = canvas.class_colors(channels, style.pop("cmap", None))
    axes = canvas.panels(ax, 1, canvas.pattern_size(grid, 0.2 if channels == 1 else 1.2))[0]
    draw_tiles(axes, grid)
    look: dict[str, Any] = {"colors": colors, "linewidth": np.clip(10 / grid.shape[1], 0.3, 1.2)}
    style = mpl.cbook.normalize_kwargs(style, LineCollection)
    look["rasterized"] = heights.size > 200_000
    if "color" in style:
        del look["colors"]
    axes.add_collection(
        LineCollection(_in_cells(grid, steps, heights), **look | style), autolim=False
    )
    if channels > 1:
        canvas.add_legend(axes, names, colors, dims[-1] or "channel")
    canvas.set_title(axes, title)
    return axes


def _heights(som: SOM, series: Floats) -> tuple[Floats, str]:
    """Return the `series` from 0 to 1, and a title that says how they were scaled."""
    schema = som.map_.schema
    lows, highs = np.fmin.reduce(series), np.fmax.reduce(series)
    low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)  # of each channel
    bottom = 0 if abs(low[0]) < 1e-4 * abs(high[0]) else low[0]
    title = f"Prototypes, from {bottom:.4g} to {high[0]:.4g}"
    jumps = (np.abs(np.diff(lows + highs, axis=0)) > 0.5 * (high - low)).any()
    if series.shape[2] > 1:
        title = "Prototypes, each channel over its own range"
    elif schema.encoding.levels or (schema.scale is not None and jumps and not is_warped(som)):
        low, high, title = lows, highs, "Prototypes, each feature over its own range"
    return (series - (low + high) / 2) / np.where(high > low, high - low, 1) + 0.5, title


def _thinned(heights: Floats, most: int) -> tuple[Floats, Floats]:
    """Return steps from 0 to 1 and their heights. Of too many, each stretch keeps its extremes."""
    length = heights.shape[1]
    if length <= most:
        return np.linspace(0, 1, max(length, 2)), heights.repeat(2 if length == 1 else 1, axis=1)
    starts = np.arange(most // 2) * length // (most // 2)
    extremes = [each.reduceat(heights, starts, axis=1) for each in (np.fmin, np.fmax)]
    thinned = np.stack(extremes, axis=2).reshape(len(heights), -1, heights.shape[2])
    return np.linspace(0, 1, len(starts)).repeat(2), thinned


def _in_cells(grid: Grid, steps: Floats, heights: Floats) -> list[Floats]:
    """Return a line for each neuron and channel, in the map's coordinates."""
    points = np.stack(np.broadcast_arrays(steps, heights.swapaxes(1, 2)), axis=-1)
    points = grid.positions[:, None, None] + (points - 0.5) * _ROOM[grid.topology]
    return list(points.reshape(-1, len(steps), 2))
