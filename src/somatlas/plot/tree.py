"""A hierarchy of maps, each drawn inside its parent's cell."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from sklearn.utils.validation import check_is_fitted

from somatlas.analysis import maps
from somatlas.data.targets import is_categorical, target_names
from somatlas.estimators.hierarchical import HierarchicalSOM
from somatlas.grid import Floats
from somatlas.plot import canvas
from somatlas.plot.cells import draw_cells
from somatlas.plot.classes import draw_majority
from somatlas.plot.colors import add_colorbar, scaled
from somatlas.plot.inputs import neurons_of, one_target
from somatlas.training.hierarchy import Path

# The width and height, in a cell of width 1, of the box that holds its child map.
_ROOM = {"rectangular": (0.9, 0.9), "hexagonal": (0.86, 0.74)}


def hierarchy(
    tree: HierarchicalSOM, X: Any = None, y: Any = None, *, ax: Any = None, **style: Any
) -> Axes:
    """Draw each map of a tree inside its parent's cell, and colour the leaves.

    Parameters
    ----------
    tree : HierarchicalSOM
        A fitted tree.
    X : table, optional
        The rows. By default they are the training rows.
    y : array, optional
        Labels colour a leaf by their majority, and numbers by their mean. Without `y`, the colour
        is the number of rows. Over ten classes are numbered too.
    ax, **style
        As in `distance_map`.

    Returns
    -------
    Axes
    """
    if not isinstance(tree, HierarchicalSOM):
        raise TypeError(f"plot.hierarchy needs a HierarchicalSOM, got {type(tree).__name__}.")
    check_is_fitted(tree)
    labels, count = neurons_of(tree, X, y), len(tree.leaves_)
    grid, cells = tree.maps_[()].grid_, _nested_cells(tree)
    leaves = np.array([cells[leaf] for leaf in tree.leaves_])
    if y is not None and is_categorical(y):
        axes = draw_majority(ax, grid, labels, y, style, leaves)
    else:
        if y is None:
            values, title = np.ma.masked_equal(maps.hits(labels, count), 0), "Hits"
        else:
            means = maps.reduce_target(labels, one_target(y, len(labels), "Leaves"), count, "mean")
            values, title = np.ma.masked_invalid(means), f"Mean {target_names(y)[0]}"
        axes = canvas.panels(ax, 1, canvas.map_size(grid, 4, 1.2))[0]
        style = scaled(style, values, None if y is None else maps.hits(labels, count))
        add_colorbar(axes, draw_cells(axes, grid, values, leaves, **style), whole=y is None)
        canvas.set_title(axes, canvas.wrap(title, 40))
    widths = [1.6 / 2.2 ** (len(path) - 1) for path in cells]
    look: dict[str, Any] = {"facecolor": "none", "edgecolor": axes.xaxis.label.get_color()}
    axes.add_collection(
        PolyCollection(list(cells.values()), linewidth=widths, clip_on=False, **look), autolim=False
    )
    return axes


def _nested_cells(tree: HierarchicalSOM) -> dict[Path, Floats]:
    """Return the corners of every neuron's cell, in the plane of the top map."""
    cells: dict[Path, Floats] = {}
    for path, som in tree.maps_.items():  # parents come first
        outlines = som.grid_.outlines()
        if path:
            low, size = outlines.min(axis=(0, 1)), np.ptp(outlines, axis=(0, 1))
            parent, whole = cells[path], np.ptp(outlines[0], axis=0)
            room = np.ptp(parent, axis=0) / whole * _ROOM[som.grid_.topology]
            outlines = parent.mean(axis=0) + ((outlines - low) / size - 0.5) * room
        cells |= {(*path, neuron): outline for neuron, outline in enumerate(outlines)}
    return cells
