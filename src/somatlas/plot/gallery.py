"""Writing every figure that applies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from somatlas.analysis.clustering.finder import ClusterFinder
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.parameters import Parameters
from somatlas.data.targets import (
    as_array,
    is_categorical,
    read_labels,
    read_targets,
    separate_targets,
)
from somatlas.estimators.jitl import JITLRegressor
from somatlas.estimators.outliers import SOMOutlierDetector
from somatlas.estimators.som import SOM
from somatlas.files import PathLike, replacing
from somatlas.plot import canvas, charts, maps, rows, sensor, series
from somatlas.plot.inputs import Model, PlacedRows, clustering_of, fitted_map, place
from somatlas.plot.time_axis import TimeAxis, time_index

FORMATS = ("png", "svg", "pdf")
_NAMES = (
    *("learning_curves", "distance_map", "hit_map", "component_planes", "classification_map"),
    *("metric_map", "score_map", "rank_map", "samples", "trajectory", "cluster_map", "silhouette"),
    *("elbow", "compare_clusterings", "predictions", "control_chart", "contributions", "timeline"),
)
_PLANES_A_PAGE = 64
_TRAJECTORY_ROWS = 300


def save_all(
    som: Model,
    X: Any,
    y: Any = None,
    *,
    folder: PathLike,
    format: str = "png",
    clustering: Clustering | None = None,
    time: Any = None,
    only: Collection[str] | None = None,
    dpi: float = 150,
) -> list[Path]:
    """Write every figure that applies, each named for its function.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`. A soft sensor adds its
        predictions, and a detector its control chart and contributions.
    X : table
        The rows. A pandas frame indexed by time also gets the trajectory of its last 300.
    y : array, optional
        Labels add the classification map; numbers add the metric, score and rank maps. A frame
        may hold both, and the maps of its later columns are numbered.
    folder : path
        Where to write. It is made if need be, and figures of the same name are replaced.
    format : {"png", "svg", "pdf"}, default="png"
    clustering : Clustering, optional
        The default is a SOMClustering's own, or else ``som.cluster()``.
    time : array, optional
        Each row's date or number; the default is a pandas index of dates. Rows with a time, and
        those of a soft sensor or a detector, get the timeline if there are several clusters.
    only : list of str, optional
        The names of the functions whose figures are wanted. Those that do not apply are skipped.
    dpi : float, default=150

    Returns
    -------
    list of Path
        The files written.
    """
    Parameters(format=format).choice("format", FORMATS)
    if only is not None and not set(only) <= set(_NAMES):
        raise ValueError(f"only must name figures, of {', '.join(_NAMES)}; got {only!r}.")
    model, som = som, fitted_map(som)
    placed = place(som, X)  # bad input is refused before anything is written
    count = len(placed.neurons)
    TimeAxis.of(placed.table.source, count, time)
    targets = separate_targets(y)
    for target in targets:
        if is_categorical(target):
            canvas.class_colors(len(read_labels(target, count)[0]))
        else:
            read_targets(target, count)
    finder = ClusterFinder(som.map_)  # the elbow and the comparison need the same partitions
    found = clustering_of(model, clustering, finder)
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    token = canvas.detached.set(True)
    try:
        for name, draw in chain(
            _figures(som, placed, targets, found, finder),
            _figures_in_time(model, placed, y, found, time),
        ):
            if only is not None and name.rstrip("_0123456789") not in only:
                continue
            paths.append(folder / f"{name}.{format}")
            with replacing(paths[-1]) as file:
                draw().get_figure(root=True).savefig(
                    file, format=format, dpi=dpi, bbox_inches="tight"
                )
    finally:
        canvas.detached.reset(token)
    return paths


def _latest_trajectory(som: SOM, frame: Any) -> Any:
    axes = rows.trajectory(som, frame.iloc[-_TRAJECTORY_ROWS:])
    if len(frame) > _TRAJECTORY_ROWS:
        axes.set_title(f"Trajectory of the last {_TRAJECTORY_ROWS} of {len(frame):,} rows")
    return axes


def _figures(
    som: SOM, X: PlacedRows, targets: list[Any], found: Clustering, finder: ClusterFinder
) -> Iterator[tuple[str, Callable[[], Any]]]:
    def figure(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function.__name__, partial(function, som, *arguments, **options)

    if len(som.history_["sigma"]):
        yield figure(charts.learning_curves)
    yield figure(maps.distance_map)
    yield figure(maps.hit_map, X)
    encoding = som.map_.schema.encoding
    features = np.delete(np.array(encoding.column_names, object), list(encoding.empty)).tolist()
    for page, first in enumerate(range(0, len(features), _PLANES_A_PAGE)):
        name, draw = figure(maps.component_planes, features[first : first + _PLANES_A_PAGE])
        yield f"{name}_{page + 1}" if page else name, draw
    for number, y in enumerate(targets, 1):
        numeric: list[Callable[..., Any]] = [maps.metric_map, maps.score_map, maps.rank_map]
        for kind in [maps.classification_map] if is_categorical(y) else numeric:
            name, draw = figure(kind, X, y)
            yield f"{name}_{number}" if number > 1 else name, draw
    one_column = targets and as_array(targets[0]).shape[1:] in ((), (1,))
    yield figure(rows.samples, X.table, targets[0] if one_column else None)
    if time_index(frame := X.table.source) is not None:
        yield "trajectory", partial(_latest_trajectory, som, frame)
    if found.n_clusters <= canvas.MOST_CLASSES:
        yield figure(maps.cluster_map, found)
    if 2 <= found.n_clusters <= canvas.MOST_CLASSES:
        yield figure(charts.silhouette, found)
        method = "ward" if found.method in ("auto", "hdbscan") else found.method
        most = max(charts.ELBOW_CLUSTERS, found.n_clusters + 3)
        yield "elbow", lambda: charts.draw_elbow(finder.inertias(method, most), method)
        yield (
            "compare_clusterings",
            lambda: charts.compare_clusterings(som, charts.all_methods(finder, found)),
        )


def _figures_in_time(
    model: Model, X: PlacedRows, y: Any, found: Clustering, time: Any
) -> Iterator[tuple[str, Callable[[], Any]]]:
    table = X.table.source
    if isinstance(model, JITLRegressor):
        # A y that is not the sensor's own, such as labels, serves the maps alone.
        count = sensor.count_targets(model)
        values = as_array([] if y is None else y)
        fits = values.dtype.kind in "fiu" and values.size == count * len(X.neurons)
        measured = y if fits else None
        for target in range(count):
            draw = partial(sensor.predictions, model, table, measured, time=time, target=target)
            yield f"predictions_{target + 1}" if target else "predictions", draw
    if isinstance(model, SOMOutlierDetector):
        yield "control_chart", partial(series.control_chart, model, table, time=time)
        yield "contributions", partial(series.contributions, model, table, time=time)
    of_a_plant = isinstance(model, JITLRegressor | SOMOutlierDetector)
    timed = of_a_plant or time is not None or time_index(table) is not None
    if timed and 2 <= found.n_clusters <= canvas.MOST_CLASSES:
        yield "timeline", partial(series.timeline, model, X, found, time=time)
