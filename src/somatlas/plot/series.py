"""A plant over time: a detector's alarms, the sensors behind them, and the operating modes."""

from __future__ import annotations

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.table import as_table
from somatlas.data.targets import as_array
from somatlas.estimators.outliers import SOMOutlierDetector
from somatlas.plot import canvas
from somatlas.plot.fonts import as_typed
from somatlas.plot.inputs import Model, clustering_of, fitted_map, place, require_fitted
from somatlas.plot.time_axis import TimeAxis, add_title_and_legend

_ALARM = "#D55E00"
_MOST_SENSORS = 30
_LOG_FROM = 10  # times the limit


def control_chart(
    detector: SOMOutlierDetector, X: Any, *, time: Any = None, ax: Any = None, **style: Any
) -> Axes:
    """Draw a detector's score over time, with its limit and its alarms.

    The score is minus `score_samples`. The scale is logarithmic if it goes far beyond the limit.

    Parameters
    ----------
    detector : SOMOutlierDetector
        A fitted detector.
    X : table of shape (n, d)
        Consecutive rows.
    time, ax
        As in `predictions`.
    **style
        For the line of the scores.

    Returns
    -------
    Axes
    """
    require_fitted(detector, SOMOutlierDetector)
    table = as_table(X)
    axis = TimeAxis.of(table.source, len(table.values), time)
    scores, limit = -as_array(detector.score_samples(X)), -detector.offset_
    axes = axis.panel(ax, 3.6)
    axis.draw_line(axes, scores, "score", style)
    ink = mpl.rcParams["text.color"]
    axes.axhline(
        limit, color=ink, linestyle="--", linewidth=1, label=f"limit {limit:.3g}", zorder=4
    )
    alarms, judged = axis.only(scores > limit), axis.only(~np.isnan(scores))
    alarms.draw_dots(axes, scores, color=_ALARM, alpha=1, label="alarm", zorder=3)
    if limit > 0 and (scores > _LOG_FROM * limit).any():
        axes.set_yscale("log")
        axes.set_ylim(bottom=max(np.nanmin(scores), limit / _LOG_FROM) / 1.2)
        if np.nanmax(scores) < _LOG_FROM**2 * limit:
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.set_ylabel("Score")
    count, total = len(alarms.rows), len(judged.rows)
    add_title_and_legend(
        axes, f"Alarms in {count:,} of {total:,} rows ({count / max(total, 1):.1%})"
    )
    return axes


def contributions(
    detector: SOMOutlierDetector, X: Any, *, time: Any = None, ax: Any = None, **style: Any
) -> Axes:
    """Draw each sensor's contribution to a detector's score over time, as a band of colour.

    Where rows are too many to draw singly, each short stretch shows its largest value. Of more
    than 30 sensors, those that contribute most are drawn. The colour bar marks the limit.

    Parameters
    ----------
    detector : SOMOutlierDetector
        A fitted detector.
    X : table of shape (n, d)
        Consecutive rows.
    time, ax
        As in `predictions`.
    **style
        For `Axes.pcolormesh`.

    Returns
    -------
    Axes
    """
    require_fitted(detector, SOMOutlierDetector)
    table = as_table(X)
    axis = TimeAxis.of(table.source, len(table.values), time)
    values = as_array(detector.contributions(X)).reshape(len(table.values), -1)[axis.rows]
    edges, stretch = axis.stretches()
    filled, firsts = np.unique(stretch, return_index=True)
    largest = np.full((values.shape[1], len(edges) - 1), np.nan)
    largest[:, filled] = np.fmax.reduceat(values, firsts).T
    strength = np.square(np.nan_to_num(largest)).sum(axis=1)
    shown = np.sort(np.argsort(-strength, kind="stable")[:_MOST_SENSORS])
    names = [
        canvas.wrap(str(detector.som_.map_.schema.encoding.column_names[each]), 28)
        for each in shown
    ]

    axes = axis.panel(ax, max(1.2 + 0.2 * len(names) * canvas.count_lines(names), 2.6))
    style = mpl.cbook.normalize_kwargs(style, QuadMesh)
    cmap = mpl.colormaps.get_cmap(style.pop("cmap", "Reds")).with_extremes(bad=canvas.EMPTY)
    # One spike must not leave all else pale, nor may normal rows look alarming.
    top = max(-2 * detector.offset_, np.quantile(np.nan_to_num(largest).max(axis=0), 0.9))
    look: dict[str, Any] = {} if "norm" in style else {"vmin": 0, "vmax": top}
    look |= {"cmap": cmap, "rasterized": True}
    mesh = axes.pcolormesh(edges, np.arange(len(shown) + 1) - 0.5, largest[shown], **look | style)
    _name_lanes(axes, names)
    bar = canvas.figure_of([axes]).colorbar(
        mesh,
        cax=axes.inset_axes((1.015, 0, 0.015, 1)),
        extend="max",
        label="Contribution (dashed: limit)",
    )
    bar.outline.set_visible(False)
    bar.ax.axhline(-detector.offset_, color="black", linestyle="--", linewidth=1)
    some = f"The {len(shown)} of {len(largest):,} sensors that contribute most"
    title = some if len(shown) < len(largest) else "What each sensor contributes"
    if (size := round(len(values) / len(filled))) > 1:
        title += f": the largest value in every {size:,} rows"
    axes.set_title(title, loc="left")
    return axes


def timeline(
    model: Model,
    X: Any,
    clustering: Clustering | None = None,
    *,
    time: Any = None,
    ax: Any = None,
    **style: Any,
) -> Axes:
    """Draw the operating modes over time: a lane for each cluster, filled while rows are in it.

    Where rows are too many to draw singly, a lane is filled to its share of each short stretch.

    Parameters
    ----------
    model : SOM
        A fitted map, or an estimator that holds one as `som_`.
    X : table of shape (n, d)
        The rows.
    clustering : Clustering, optional
        The default is a SOMClustering's own, or else ``som.cluster()``.
    time, ax
        As in `predictions`.
    **style
        For `Axes.stairs`, and `cmap` for the clusters' colours.

    Returns
    -------
    Axes
    """
    placed = place(fitted_map(model), X)
    axis = TimeAxis.of(placed.table.source, len(placed.neurons), time)
    found = clustering_of(model, clustering)
    colors = [*canvas.class_colors(found.n_clusters, style.pop("cmap", None)), "0.55"]
    labels = as_array(found.predict(placed.table, placed.neurons))[axis.rows]
    edges, stretch = axis.stretches()
    counts = np.zeros((found.n_clusters + 1, len(edges) - 1))
    np.add.at(counts, (labels, stretch), 1)  # rows in no cluster, -1, get the last lane
    names = [*map(str, range(found.n_clusters)), *["none"] * bool(counts[-1].any())]
    shares = counts / np.maximum(counts.sum(axis=0), 1)

    axes = axis.panel(ax, max(1.2 + min(0.4 * len(names), 3 + 0.15 * len(names)), 2.0))
    for lane in range(len(names)):
        look: dict[str, Any] = {"fill": True, "color": colors[lane], "linewidth": 0}
        floor = lane + 0.45  # the axis points down
        axes.stairs(floor - 0.9 * shares[lane], edges, baseline=floor, **look | style)
    totals = counts.sum(axis=1) / len(labels)
    _name_lanes(axes, [f"{name} ({share:.1%})" for name, share in zip(names, totals, strict=False)])
    axes.set_ylabel("Cluster (share of the rows)" if len(names) > 3 else "Cluster")
    axes.set_title("Operating modes", loc="left")
    return axes


def _name_lanes(ax: Axes, names: list[str]) -> None:
    ax.set_yticks(range(len(names)), names, **as_typed(*names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
