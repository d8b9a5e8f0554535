"""Rows' names on the map, without overlaps."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.stream import read_in_order
from somatlas.data.targets import as_array, read_labels
from somatlas.grid import Floats, Grid, Indices
from somatlas.plot import canvas
from somatlas.plot.fonts import as_typed, width_of
from somatlas.plot.inputs import Model, PlacedRows, fitted_map, place
from somatlas.plot.rows import backdrop

_MOST_TRIED, _LETTERS = 1000, 40
# Where a name may go, nearest first: in halves of its own width, and halves of a line.
_SHIFTS = np.array(
    sorted(
        ((x / 2, y / 2) for x in range(-2, 3) for y in range(-8, 9)),
        key=lambda s: 9 * s[0] ** 2 + s[1] ** 2,
    )
)


def labels(
    som: Model,
    X: Any,
    labels: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Write each row's name in its neuron's cell, and say how many found no room.

    Each neuron's first row is tried before any second one, so put the rows that matter first.
    A name is written once in a cell. A larger figure or a smaller font has room for more.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    X : table
        The rows.
    labels : array, optional
        A name for each row; None or "" for no name. The default is a pandas index, or else the
        row number.
    ax, clusters
        As in `distance_map`. Axes that hold a map keep it; others get a faint U-matrix.
    **style
        For each `Text`, such as `fontsize` or `color`.

    Returns
    -------
    Axes
    """
    som = fitted_map(som)
    placed = place(som, X if isinstance(X, PlacedRows) else read_in_order(X, "labels"))
    names, codes = _read_names(labels, placed)
    rows, total = _by_priority(placed.neurons, codes)
    rows = rows[:_MOST_TRIED]
    xy = as_array(som.embed(placed.table.select(rows))) if len(rows) else np.empty((0, 2))
    axes = backdrop(som, ax, clusters, canvas.pattern_size(som.grid_, 0.2))
    style = {"fontsize": "small", "zorder": 4} | mpl.cbook.normalize_kwargs(style, Text)
    words = [_one_line(names[code]) for code in codes[rows]]
    look: dict[str, Any] = {"horizontalalignment": "center", "verticalalignment": "center_baseline"}
    look |= as_typed(*words) | style
    texts = [axes.text(0, 0, word, in_layout=False, **look) for word in words]
    axes.add_artist(_Arranger(axes, som.grid_, texts, xy, placed.neurons[rows], total))
    return axes


def _read_names(labels: Any, placed: PlacedRows) -> tuple[Any, Indices]:
    """Return the different names, and each row's place among them; -1 if it has none."""
    count, index = len(placed.neurons), placed.table.index
    if labels is None:
        numbers = np.arange(count) if placed.numbers is None else placed.numbers
        return numbers if index is None else index, np.arange(count)
    if len(labels) != count:
        raise ValueError(f"labels has {len(labels):,} names, but X has {count:,} rows.")
    names, codes = read_labels(labels, count)
    blank = [code for code, name in enumerate(names) if name == ""]
    return names, np.where(np.isin(codes, blank), -1, codes)


def _one_line(name: Any) -> str:
    return canvas.shortened(f"{name:.15g}" if isinstance(name, float) else str(name), _LETTERS)


def _by_priority(neurons: Indices, codes: Indices) -> tuple[Indices, int]:
    """Return the rows to write, each neuron's first before any second; and how many names exist."""
    named = np.flatnonzero(codes >= 0)
    pairs = neurons[named] * (codes.max() + 1) + codes[named]
    distinct = np.sort(named[np.unique(pairs, return_index=True)[1]])
    rows = distinct[neurons[distinct] >= 0]
    rows = rows[neurons[rows].argsort(kind="stable")]
    turns = np.arange(len(rows)) - neurons[rows].searchsorted(neurons[rows])
    return rows[np.lexsort((rows, turns))], len(distinct)


class _Arranger(Artist):
    """Places the names just before they are drawn, since only then is the map's size known."""

    zorder = -10

    def __init__(
        self, ax: Axes, grid: Grid, texts: list[Text], xy: Floats, neurons: Indices, total: int
    ) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._grid, self._total = ax, grid, total
        self._corners = grid.outlines().min(axis=(0, 1)), grid.outlines().max(axis=(0, 1))
        self._names = list(zip(texts, xy, neurons, strict=True))
        self._widths = [width_of(text.get_text(), text.get_fontproperties()) for text in texts]
        below: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        self._note = ax.annotate(
            "", (0.5, 0), (0, -5), ha="center", va="top", size="small", **below
        )
        self._point = np.zeros(2)  # a point's width and height on the map, when last arranged
        ax.apply_aspect()
        self._arrange()

    def draw(self, renderer: Any) -> None:
        """Arrange the names for the present size. They draw themselves."""
        self._arrange()

    def _arrange(self) -> None:
        ax = self._ax
        point = np.abs(ax.viewLim.size) / ax.bbox.size * canvas.figure_of([ax]).dpi / 72
        if np.allclose(point, self._point, rtol=1e-3, atol=0):
            return
        self._point = point
        centres, halves = np.empty((0, 2)), np.empty((0, 2))
        for (text, xy, neuron), width in zip(self._names, self._widths, strict=True):
            line = 1.25 * text.get_fontproperties().get_size_in_points()
            half = np.array([1.05 * width + 3, line]) * point / 2
            spots = xy + _SHIFTS * 2 * half
            own = np.linalg.norm(spots - self._grid.positions[neuron], axis=1) < 0.5
            own[0] = True
            spots = spots[own].clip(self._corners[0] + half, self._corners[1] - half)
            touches = (np.abs(spots[:, None] - centres) < (halves + half) * 0.999).all(axis=2)
            free = spots[~touches.any(axis=1)]
            text.set_visible(len(free) > 0)
            if len(free):
                text.set_position(tuple(free[0]))
                centres, halves = np.vstack([centres, free[0]]), np.vstack([halves, half])
        left_out = self._total - len(centres)
        self._note.set_text(
            f"{left_out:,} of {self._total:,} labels are left out"
            if left_out
            else f"All {self._total:,} labels are shown"
        )
