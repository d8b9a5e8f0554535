"""Charts of training and of clusterings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from somatlas.analysis.clustering.finder import ClusterFinder
from somatlas.analysis.clustering.result import Clustering
from somatlas.grid import Floats
from somatlas.plot import canvas
from somatlas.plot.inputs import Model, clustering_of, fitted_map
from somatlas.plot.maps import cluster_map

ELBOW_CLUSTERS = 12
_CHART = (4.8, 3.4)


def learning_curves(som: Model, *, ax: Any = None, **style: Any) -> Any:
    """Draw both errors epoch by epoch; hollow marks were measured on a coarser grid."""
    som = fitted_map(som)
    history = som.history_
    if not len(history["sigma"]):
        raise ValueError("This map was not trained here, so it has no learning curves.")
    axes = canvas.panels(ax, 2, (4.0, 3.0), columns=2)
    epochs = np.arange(1, len(history["sigma"]) + 1)
    coarse = (history["shape"] != som.grid_.shape).any(axis=1)
    for panel, kind in zip(axes, ("quantization", "topographic"), strict=True):
        errors = history[f"{kind}_error"]
        line = _curve(panel, epochs, errors, style)
        if coarse.any():
            look: dict[str, Any] = {
                "color": line.get_color(),
                "markerfacecolor": panel.get_facecolor(),
            }
            panel.plot(
                epochs[coarse], errors[coarse], "o", markersize=4, label="coarser grid", **look
            )
        panel.set(xlabel="Epoch", ylabel=f"{kind.capitalize()} error")
    axes[1].yaxis.set_major_formatter(PercentFormatter(1))
    if coarse.any():
        axes[0].legend(frameon=False)
    return canvas.figure_of(axes)


def elbow(
    som: Model,
    method: str = "kmeans",
    *,
    max_clusters: int = ELBOW_CLUSTERS,
    feature_space: str = "weights",
    weighting: str = "hits",
    ax: Any = None,
    **style: Any,
) -> Axes:
    """Draw the share of the spread that is left within the clusters, against their number."""
    finder = ClusterFinder(fitted_map(som).map_, feature_space, weighting)
    return draw_elbow(finder.inertias(method, max_clusters), method, ax, **style)


def draw_elbow(inertia: Floats, method: str, ax: Any = None, /, **style: Any) -> Axes:
    """Draw the `inertia` of 1, 2 and more clusters, as shares of the first."""
    axes = canvas.panels(ax, 1, _CHART)[0]
    _curve(axes, range(1, len(inertia) + 1), inertia / (inertia[0] or 1), style)
    axes.set(xlabel="Clusters", ylabel="Spread left within clusters", title=f"{method}: elbow")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def silhouette(
    som: Model, clustering: Clustering | None = None, *, ax: Any = None, **style: Any
) -> Axes:
    """Draw each cluster's silhouettes; a neuron is as thick as its share of the rows."""
    found = clustering_of(som, clustering)
    if found.n_clusters < 2:
        raise ValueError(f"Silhouettes need at least 2 clusters, and there are {found.n_clusters}.")
    axes = canvas.panels(ax, 1, (_CHART[0], max(_CHART[1], 1 + 0.25 * found.n_clusters)))[0]
    counted = ~np.isnan(found.silhouettes)
    gap = found.neuron_weights[counted].sum() * max(0.02, found.n_clusters / 600)
    top, middles = 0.0, []
    for number, color in enumerate(canvas.class_colors(found.n_clusters, style.pop("cmap", None))):
        members = counted & (found.neuron_labels == number)
        order = np.argsort(-found.silhouettes[members])
        edges = top + np.r_[0, found.neuron_weights[members][order].cumsum()]
        look: dict[str, Any] = {
            "fill": True,
            "color": color,
            "linewidth": 0,
            "orientation": "horizontal",
        }
        axes.stairs(found.silhouettes[members][order], edges, **look | style)
        middles.append((top + edges[-1]) / 2)
        top = edges[-1] + gap
    mean = found.scores["silhouette"]
    axes.axvline(mean, color=mpl.rcParams["text.color"], linestyle="--", linewidth=1)
    axes.set_yticks(middles, [str(number) for number in range(found.n_clusters)])
    axes.set(xlabel="Silhouette", ylabel="Cluster", ylim=(top, -gap))
    axes.set_xlim(min(np.nanmin(found.silhouettes) - 0.02, 0), 1)
    axes.set_title(f"{found.method}: mean silhouette {mean:.2f}")
    return axes


def compare_clusterings(
    som: Model,
    clusterings: Sequence[Clustering] | Mapping[str, Clustering] | None = None,
    *,
    ax: Any = None,
    **style: Any,
) -> Any:
    """Draw clusterings side by side with their scores: a list, or a dict by title.

    By default these are the default clustering, or a SOMClustering's own, and three other methods
    with as many clusters.
    """
    model, som = som, fitted_map(som)
    if clusterings is None:
        finder = ClusterFinder(som.map_)
        clusterings = all_methods(finder, clustering_of(model, None, finder))
    found = list(clusterings.values() if isinstance(clusterings, Mapping) else clusterings)
    if not found:
        raise ValueError("There are no clusterings to compare.")
    titles = (
        [canvas.wrap(str(key), 26) for key in clusterings]
        if isinstance(clusterings, Mapping)
        else []
    )
    width, height = canvas.map_size(som.grid_, 2.6, 0.2, canvas.count_lines(titles) + 4)
    axes = canvas.panels(
        ax, len(found), (max(width, 2.6), height), columns=min(len(found), 4 if width < 3.5 else 2)
    )
    for place, (panel, clustering) in enumerate(zip(axes, found, strict=True)):
        cluster_map(som, clustering, ax=panel, legend=False, **style)
        if titles:
            canvas.set_title(panel, titles[place])
        caption = (
            "Silhouette {silhouette:.2f}\nDavies-Bouldin {davies_bouldin:.2f}\n"
            "Calinski-Harabasz {calinski_harabasz:,.0f}\nConnectedness {connectedness:.2f}"
        ).format(**clustering.scores)
        place_below: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points"}
        panel.annotate(
            caption.replace("nan", "n/a"),
            (0.5, 0),
            (0, -5),
            ha="center",
            va="top",
            size="small",
            **place_below,
        )
    return canvas.figure_of(axes)


def all_methods(finder: ClusterFinder, first: Clustering) -> list[Clustering]:
    """Return `first`, and three other methods' clusterings into as many clusters."""
    count = max(first.n_clusters, 1)
    others = [method for method in ("auto", "kmeans", "ward", "average") if method != first.method]
    return [first, *(finder.cluster(method, count) for method in others[:3])]


def _curve(ax: Axes, x: Any, y: Any, style: dict[str, Any]) -> Line2D:
    look: dict[str, Any] = {"marker": "o" if len(x) <= 50 else "", "markersize": 4}
    (line,) = ax.plot(x, y, **look | mpl.cbook.normalize_kwargs(style, Line2D))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return line
