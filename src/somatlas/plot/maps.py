"""Maps with a value or a class in each cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from somatlas.analysis.clustering import Clustering
from somatlas.data.targets import as_array, read_labels, target_names
from somatlas.estimators.som import SOM
from somatlas.grid import Indices
from somatlas.plot import canvas
from somatlas.plot.canvas import AS_TYPED, EMPTY
from somatlas.plot.cells import class_style, draw_borders, draw_cells, frame_map, mark_regions

MOST_PANELS = 100
_REDUCTIONS = {
    "mean": "Mean",
    "std": "Standard deviation of",
    "median": "Median",
    "min": "Lowest",
    "max": "Highest",
}


def distance_map(
    som: SOM, *, ax: Any = None, clusters: Clustering | None = None, **style: Any
) -> Any:
    """Draw the U-matrix, whose ridges part the clusters.

    Parameters
    ----------
    som : SOM
        A fitted map.
    ax : Axes, optional
        Where to draw; for several panels, a sequence of Axes.
    clusters : Clustering, optional
        Clusters whose borders to overlay.
    **style
        For the cells' `PolyCollection`, such as `cmap`, `norm`, `vmin` or `edgecolor`. These three
        parameters mean the same for every map.

    Returns
    -------
    Axes
    """
    values = som.build_map("distance")
    return _value_maps(
        som, values, ["U-matrix"], "Mean distance to neighbours", ax, clusters, style
    )


def hit_map(
    som: SOM, X: Any = None, *, ax: Any = None, clusters: Clustering | None = None, **style: Any
) -> Any:
    """Draw how many rows of `X` (default: the training rows) each neuron holds."""
    values = np.ma.masked_equal(as_array(som.build_map("hit", X)), 0)
    return _value_maps(som, values, ["Hits"], "Rows", ax, clusters, style, whole=True)


def component_planes(
    som: SOM,
    features: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw a panel for each of `features` (names or indices; default: all), in its own units."""
    names = som._feature_names()
    chosen = (
        range(len(names)) if features is None else [features] if np.isscalar(features) else features
    )
    columns = [som._feature_index(feature) for feature in chosen]
    if not 0 < len(columns) <= MOST_PANELS:
        raise ValueError(
            f"A figure holds 1 to {MOST_PANELS} component planes, not {len(columns):,}. "
            "Choose some with features=."
        )
    titles = [names[column] for column in columns]
    drawn = _value_maps(som, som.codebook_[..., columns], titles, "", ax, clusters, style)
    return canvas.figure_of([drawn]) if len(columns) == 1 else drawn


def metric_map(
    som: SOM,
    X: Any = None,
    y: Any = None,
    *,
    reduction: str = "mean",
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw a statistic of each neuron's targets `y`, with a panel for each column of them."""
    values = as_array(som.build_map("metric", X, y, reduction=reduction))
    return _value_maps(
        som, values, _titles(_REDUCTIONS[reduction], y, values), "", ax, clusters, style
    )


def score_map(
    som: SOM,
    X: Any = None,
    y: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw how reliably each neuron's rows agree on the target `y`."""
    values = as_array(som.build_map("score", X, y))
    titles = _titles("Reliability of", y, values)
    return _value_maps(som, values, titles, "Score (lower is more reliable)", ax, clusters, style)


def rank_map(
    som: SOM,
    X: Any = None,
    y: Any = None,
    *,
    by: str = "mean",
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw each neuron's place by the mean, or another statistic, of its targets `y`."""
    values = as_array(som.build_map("rank", X, y, by=by))
    titles = _titles(f"Rank by {_REDUCTIONS[by].lower()}", y, values)
    return _value_maps(som, values, titles, "Rank (1 is lowest)", ax, clusters, style, whole=True)


def classification_map(
    som: SOM,
    X: Any = None,
    y: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Draw each neuron's majority label among `y`. Over ten classes are numbered too."""
    winners = som.build_map("classification", X, y).ravel()
    classes, _ = read_labels(y, len(y))
    places = {label: code for code, label in enumerate(classes.tolist())}
    codes = np.array([places.get(label, -1) for label in winners.tolist()])
    names = class_names(classes)
    title = canvas.wrap(f"Majority {target_names(y)[0]}", 40)
    return _class_map(
        som, codes, names, "no rows", title, canvas.needs_marks(len(names)), ax, clusters, style
    )


def cluster_map(
    som: SOM,
    clustering: Clustering | None = None,
    *,
    ax: Any = None,
    legend: bool = True,
    **style: Any,
) -> Axes:
    """Draw the clusters of `clustering` (default: ``som.cluster()``) with their numbers."""
    found = som.cluster() if clustering is None else clustering
    codes, names = neuron_labels(som, found), [str(number) for number in range(found.n_clusters)]
    title = f"{found.method}: {found.n_clusters} cluster{'s' * (found.n_clusters != 1)}"
    borders = {"color": "white", "linewidth": 1.2}
    return _class_map(som, codes, names, "noise", title, True, ax, found, style, legend, borders)


def cluster_borders(som: SOM, clustering: Clustering, *, ax: Any = None, **style: Any) -> Axes:
    """Overlay the borders between clusters on the map in `ax`; `style` is for the lines."""
    labels = neuron_labels(som, clustering)
    axes = canvas.panels(ax, 1, canvas.map_size(som.grid_, 4, 0.2))[0]
    draw_borders(axes, som.grid_, labels, **style)
    frame_map(axes, som.grid_)
    return axes


def class_names(classes: Any) -> list[str]:
    """Return labels as text; a whole number that came as a float loses its ``.0``."""
    return [f"{label:.15g}" if isinstance(label, float) else str(label) for label in classes]


def neuron_labels(som: SOM, clustering: Clustering) -> Indices:
    """Return the cluster of each neuron, after checking that they are of this map."""
    if not isinstance(clustering, Clustering) or clustering.neuron_labels.shape != som.grid_.shape:
        raise ValueError("Pass a clustering of this map, as som.cluster() returns it.")
    return clustering.neuron_labels.ravel()


def _titles(prefix: str, y: Any, values: Any) -> list[str]:
    return [f"{prefix} {name}" for name in target_names(y, np.atleast_3d(values).shape[2])]


def _value_maps(
    som: SOM,
    values: Any,
    titles: Sequence[str],
    unit: str,
    ax: Any,
    clusters: Clustering | None,
    style: dict[str, Any],
    whole: bool = False,
) -> Any:
    grid, single = som.grid_, len(titles) == 1
    inches = 4.0 if single else 2.6 if len(titles) <= 4 else 1.7
    margin = 0.75 + 0.25 * bool(unit) + 0.2 * single
    letters = int(canvas.map_size(grid, inches, 0)[0] * (10.5 if single else 12.5))
    titles = [canvas.wrap(title, letters) for title in titles]
    axes = canvas.panels(
        ax, len(titles), canvas.map_size(grid, inches, margin, canvas.count_lines(titles))
    )
    layers = values.reshape(grid.n_neurons, -1).T
    for panel, title, layer in zip(axes, titles, layers, strict=True):
        canvas.add_colorbar(panel, draw_cells(panel, grid, layer, **style), unit, whole)
        panel.set_title(title, **(AS_TYPED if single else AS_TYPED | {"fontsize": "medium"}))
        if clusters is not None:
            cluster_borders(
                som, clusters, ax=panel, **({} if single else {"color": "white", "linewidth": 1})
            )
    return axes[0] if single else canvas.figure_of(axes)


def _class_map(
    som: SOM,
    codes: Indices,
    names: list[str],
    no_class: str,
    title: str,
    marked: bool,
    ax: Any,
    clusters: Clustering | None,
    style: dict[str, Any],
    legend: bool = True,
    borders: dict[str, Any] | None = None,
) -> Axes:
    grid, colors = som.grid_, canvas.class_colors(len(names), style.pop("cmap", None))
    entries = [*names, no_class] if (codes < 0).any() else names
    size = canvas.size_with_legend(grid, entries, title_lines=canvas.count_lines([title]))
    axes = canvas.panels(ax, 1, size if legend else canvas.map_size(grid, 4, 0.2))[0]
    draw_cells(axes, grid, np.ma.masked_less(codes, 0), **style | class_style(colors))
    numbered = marked and max(map(len, names), default=0) > 3
    if marked:
        marks = [str(place + 1) for place in range(len(names))] if numbered else names
        mark_regions(axes, grid, codes, marks, colors)
    if clusters is not None:
        cluster_borders(som, clusters, ax=axes, **borders or {})
    if legend:
        canvas.add_legend(
            axes, entries, [*colors, EMPTY][: len(entries)], numbered=numbered * len(names)
        )
    axes.set_title(title, **AS_TYPED)
    return axes
