"""Maps with a value or a class in each cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from somatlas.analysis import maps
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.levels import Levels
from somatlas.data.targets import target_names
from somatlas.estimators.som import SOM
from somatlas.plot import canvas
from somatlas.plot.cells import draw_borders, draw_cells, frame_map
from somatlas.plot.classes import draw_classes, draw_levels, draw_majority, named_classes
from somatlas.plot.colors import add_colorbar, scaled
from somatlas.plot.inputs import (
    Model,
    PlacedRows,
    clustering_of,
    fitted_map,
    neuron_labels,
    neurons_of,
    training_hits,
)

MOST_PANELS = 100
_REDUCTIONS = {
    "mean": "Mean",
    "std": "Standard deviation of",
    "median": "Median",
    "min": "Lowest",
    "max": "Highest",
}


def distance_map(
    som: Model, *, ax: Any = None, clusters: Clustering | None = None, **style: Any
) -> Any:
    """Draw the U-matrix, whose ridges part the clusters.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`.
    ax : Axes, optional
        Where to draw; for several panels, a sequence of Axes.
    clusters : Clustering, optional
        Clusters whose borders to overlay.
    **style
        For the cells' `PolyCollection`, such as `cmap`, `norm`, `vmin` or `edgecolor`. A `norm`,
        `vmin` or `vmax` replaces the automatic colour scale. These three parameters mean the same
        for every map.

    Returns
    -------
    Axes
    """
    som = fitted_map(som)
    values = som.build_map("distance")
    styles = [scaled(style, values)]
    return _value_maps(
        som, values, ["U-matrix"], "Mean distance to neighbours", ax, clusters, styles
    )


def hit_map(
    som: Model,
    X: Any = None,
    *,
    groups: Any = None,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw how many rows of `X` (default: the training rows) each neuron holds.

    With `groups`, a label for each row, each group gets a panel.
    """
    som, titles = fitted_map(som), ["Hits"]
    if groups is None:
        hits = X.hits if isinstance(X, PlacedRows) else _summary(som, "hit", X)
    else:
        labels = neurons_of(som, X, groups)
        titles = named_classes(groups, len(labels))[0]
        _require_few(len(titles), "groups", "Draw some at a time.")
        hits = maps.summarise(som.grid_, "hit", labels, groups=groups)
    values = np.ma.masked_equal(hits, 0)
    styles = _scaled_layers(som, style, values)
    return _value_maps(som, values, titles, "Rows", ax, clusters, styles, whole=True)


def component_planes(
    som: Model,
    features: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw a panel for each of `features` (names or indices; default: all), in its own units.

    A category shows its commonest level, and a name such as "island=Dream" that level's share.
    """
    som = fitted_map(som)
    fitted, schema = som.map_, som.map_.schema
    chosen = (
        schema.encoding.column_names
        if features is None
        else [features]
        if np.isscalar(features)
        else list(features)
    )
    _require_few(len(chosen), "component planes", "Choose some with features=.")
    titles, planes, styles, levels = [], [], [], {}
    hits = training_hits(som)
    codes = schema.encoding.to_columns(som.codebook_)
    for place, feature in enumerate(chosen):
        if (column := maps.category_of(fitted, feature)) is None:
            index = schema.index(feature)
            titles.append(schema.names[index])
            planes.append(som.codebook_[..., index])
            is_share = schema.encoding.categorical[index]
            logged = schema.encoding.owners[index] in schema.encoding.floors
            styles.append(style if is_share else scaled(style, planes[-1], hits, logged))
        else:
            titles.append(str(feature))
            planes.append(codes[..., column])
            styles.append(style)
            levels[place] = schema.encoding.levels[column]
    drawn = _value_maps(
        som, np.stack(planes, axis=2), titles, "", ax, clusters, styles, levels=levels
    )
    return canvas.figure_of([drawn]) if len(chosen) == 1 else drawn


def metric_map(
    som: Model,
    X: Any = None,
    y: Any = None,
    *,
    reduction: str = "mean",
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw a statistic of each neuron's targets `y`, with a panel for each column of them."""
    som = fitted_map(som)
    labels = neurons_of(som, X, y)
    values = maps.summarise(som.grid_, "metric", labels, y, reduction=reduction)
    styles = _scaled_layers(som, style, values, maps.hits(labels, som.grid_.n_neurons))
    titles = _titles(_REDUCTIONS[reduction], y, values)
    return _value_maps(som, values, titles, "", ax, clusters, styles)


def score_map(
    som: Model,
    X: Any = None,
    y: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw how reliably each neuron's rows agree on the target `y`."""
    som = fitted_map(som)
    values = _summary(som, "score", X, y)
    titles = _titles("Reliability of", y, values)
    styles = _scaled_layers(som, style, values)
    return _value_maps(som, values, titles, "Score (lower is more reliable)", ax, clusters, styles)


def rank_map(
    som: Model,
    X: Any = None,
    y: Any = None,
    *,
    by: str = "mean",
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Any:
    """Draw each neuron's place by the mean, or another statistic, of its targets `y`."""
    som = fitted_map(som)
    values = _summary(som, "rank", X, y, by=by)
    titles = _titles(f"Rank by {_REDUCTIONS[by].lower()}", y, values)
    styles = [style] * len(titles)
    return _value_maps(som, values, titles, "Rank (1 is lowest)", ax, clusters, styles, whole=True)


def classification_map(
    som: Model,
    X: Any = None,
    y: Any = None,
    *,
    ax: Any = None,
    clusters: Clustering | None = None,
    **style: Any,
) -> Axes:
    """Draw each neuron's majority label among `y`. Over ten classes are numbered too."""
    som = fitted_map(som)
    labels = neurons_of(som, X, y)
    maps.require_rows("classification", labels, y)
    axes = draw_majority(ax, som.grid_, labels, y, style)
    return axes if clusters is None else cluster_borders(som, clusters, ax=axes)


def cluster_map(
    som: Model,
    clustering: Clustering | None = None,
    *,
    ax: Any = None,
    legend: bool = True,
    **style: Any,
) -> Axes:
    """Draw clusters with their numbers: by default a SOMClustering's, or ``som.cluster()``."""
    found, grid = clustering_of(som, clustering), fitted_map(som).grid_
    codes, names = found.neuron_labels.ravel(), [str(number) for number in range(found.n_clusters)]
    noun = "regions of one cloud" if found.n_groups == 1 else "clusters"
    title = f"{found.method}: {found.n_clusters} {'cluster' if found.n_clusters == 1 else noun}"
    axes = draw_classes(
        ax, grid, codes, names, title, style, no_class="noise", marked=True, legend=legend
    )
    return cluster_borders(som, found, ax=axes, color="white", linewidth=1.2)


def cluster_borders(som: Model, clustering: Clustering, *, ax: Any = None, **style: Any) -> Axes:
    """Overlay the borders between clusters on the map in `ax`; `style` is for the lines."""
    som = fitted_map(som)
    labels = neuron_labels(som, clustering)
    axes = canvas.panels(ax, 1, canvas.map_size(som.grid_, 4, 0.2))[0]
    draw_borders(axes, som.grid_, labels, **style)
    frame_map(axes, som.grid_)
    return axes


def _summary(som: SOM, kind: str, X: Any, y: Any = None, **options: Any) -> Any:
    return maps.summarise(som.grid_, kind, neurons_of(som, X, y), y, **options)


def _require_few(count: int, panels: str, remedy: str) -> None:
    if not 0 < count <= MOST_PANELS:
        raise ValueError(f"A figure holds 1 to {MOST_PANELS} {panels}, not {count:,}. {remedy}")


def _titles(prefix: str, y: Any, values: Any) -> list[str]:
    return [f"{prefix} {name}" for name in target_names(y, values[0].size)]


def _scaled_layers(
    som: SOM, style: dict[str, Any], values: Any, hits: Any = None
) -> list[dict[str, Any]]:
    return [scaled(style, layer, hits) for layer in values.reshape(som.grid_.n_neurons, -1).T]


def _value_maps(
    som: SOM,
    values: Any,
    titles: Sequence[str],
    unit: str,
    ax: Any,
    clusters: Clustering | None,
    styles: Sequence[dict[str, Any]],
    whole: bool = False,
    levels: Mapping[int, Levels] = {},
) -> Any:
    grid, single = som.grid_, len(titles) == 1
    inches = 4.0 if single else 2.6 if len(titles) <= 4 else 1.7
    margin = 0.75 + (0.25 if unit else 0) + (0.2 if single else 0)
    letters = int(canvas.map_size(grid, inches, 0)[0] * (10.5 if single else 12.5))
    titles = [canvas.wrap(title, letters) for title in titles]
    axes = canvas.panels(
        ax, len(titles), canvas.map_size(grid, inches, margin, canvas.count_lines(titles))
    )
    layers = values.reshape(grid.n_neurons, -1).T
    for place, (panel, title, layer) in enumerate(zip(axes, titles, layers, strict=True)):
        if place in levels:
            draw_levels(panel, grid, layer, levels[place])
        else:
            add_colorbar(panel, draw_cells(panel, grid, layer, **styles[place]), unit, whole)
        canvas.set_title(panel, title, **({} if single else {"fontsize": "medium"}))
        if clusters is not None:
            cluster_borders(
                som, clusters, ax=panel, **({} if single else {"color": "white", "linewidth": 1})
            )
    return axes[0] if single else canvas.figure_of(axes)
