"""Cytometry's star charts."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.parameters import Parameters
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices
from somatlas.plot import canvas, fans
from somatlas.plot.cells import frame_map
from somatlas.plot.inputs import Model, PlacedRows, fitted_map, neuron_labels, training_hits
from somatlas.plot.spanning_tree import spanning_tree
from somatlas.resources import own_threads

_MOST_IN_TREE = 2500
_SMALLEST, _LARGEST, _RING = 0.12, 0.48, 0.1  # radii, where neighbours are 1 apart
_NOISE = "0.55"


def stars(
    som: Model,
    features: Any = None,
    *,
    X: Any = None,
    layout: str = "grid",
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Draw a star for each neuron that has rows: a wedge for each feature, and its area by hits.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    features : list of str or int, optional
        At most 60. The default is all. Each wedge spans its feature's range on the map.
    X : table, optional
        The rows that size the stars, such as one sample. By default they are the training rows.
    layout : {"grid", "tree"}, default="grid"
        "tree" is the minimum spanning tree of the prototypes, by the map's distance. It is the
        same for any `X`.
    ax : Axes, optional
    clusters : Clustering, optional
        Each star gets a ring in its cluster's colour.
    **style
        For the wedges' `PolyCollection`. A `cmap` gives their colours.

    Returns
    -------
    Axes
    """
    som = fitted_map(som)
    Parameters(layout=layout).choice("layout", ("grid", "tree"))
    grid, (names, lengths) = som.grid_, fans.wedge_lengths(som, features)
    labels = None if clusters is None else neuron_labels(som, clusters)
    hits: Any = training_hits(som)
    if X is not None:
        hits = X.hits if isinstance(X, PlacedRows) else som.build_map("hit", X).ravel()
    if layout == "tree":
        axes, centres = _draw_tree(ax, som, fans.key_inches(names))
    else:
        axes = canvas.panels(ax, 1, canvas.pattern_size(grid, fans.key_inches(names)))[0]
        centres = grid.positions
        frame_map(axes, grid)
    shown = (hits > 0) & ~np.isnan(centres[:, 0])
    centres, ring = centres[shown], 0 if labels is None else _RING
    radii = ((_LARGEST - ring) * np.sqrt(hits[shown] / hits.max())).clip(min=_SMALLEST)
    if clusters is not None and labels is not None:
        _draw_rings(axes, centres, radii + ring, labels[shown], clusters.n_clusters)
    paper = mpl.rcParams["axes.facecolor"]
    _draw_discs(axes, centres, radii, facecolor=paper, edgecolor="0.5", linewidth=0.4, zorder=2)
    fans.draw_fans(axes, centres, radii, lengths[shown], names, style)
    canvas.set_title(axes, f"Stars by hits; the largest has {hits.max():,.0f}")
    return axes


def _draw_tree(ax: Any, som: SOM, side: float) -> tuple[Axes, Floats]:
    """Draw the tree's edges; return the Axes, and each neuron's place or NaN."""
    members = np.flatnonzero(training_hits(som))
    if len(members) > _MOST_IN_TREE:
        raise ValueError(
            f"A tree holds at most {_MOST_IN_TREE:,} neurons with rows, and this map has "
            f'{len(members):,}. Use layout="grid", or a smaller map.'
        )
    with own_threads():
        distances = som.map_.distance.pairwise(som.map_.prototypes()[members]).numpy()
    edges, positions = spanning_tree(distances)
    low, high = positions.min(axis=0) - 0.6, positions.max(axis=0) + 0.6
    width, height = (high - low) * min(12 / (high - low).max(), 0.7)
    axes = canvas.panels(ax, 1, (width + side, max(height, 2) + 0.8))[0]
    lines = LineCollection(list(positions[edges]), color="0.5", linewidth=0.7, zorder=1)
    axes.add_collection(lines, autolim=False)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_axis_off()
    centres = np.full((som.grid_.n_neurons, 2), np.nan)
    centres[members] = positions
    return axes, centres


def _draw_rings(ax: Axes, centres: Floats, radii: Floats, labels: Indices, count: int) -> None:
    colors = to_rgba_array([*canvas.class_colors(count), _NOISE], alpha=0.6)
    _draw_discs(ax, centres, radii, facecolor=colors[labels], linewidth=0, zorder=1.5)
    names = [*map(str, range(count)), *(["noise"] if (labels < 0).any() else [])]
    ax.legend(
        [Patch(facecolor=tuple(color)) for color in colors[: len(names)]],
        names,
        title="Cluster (ring)",
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=min(len(names), 10),
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        handlelength=1,
        handletextpad=0.4,
        columnspacing=1,
    )


def _draw_discs(ax: Axes, centres: Floats, radii: Floats, **look: Any) -> None:
    look |= {"units": "xy", "offsets": centres, "offset_transform": ax.transData}
    ax.add_collection(EllipseCollection(2 * radii, 2 * radii, 0, **look), autolim=False)
