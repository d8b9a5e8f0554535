"""Writing the figures that suit the data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from somatlas.analysis.clustering.finder import ClusterFinder
from somatlas.analysis.clustering.result import Clustering
from somatlas.data.frames import is_ann_data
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
from somatlas.plot import (
    canvas,
    charts,
    fans,
    maps,
    names,
    patterns,
    rows,
    sensor,
    series,
    star_charts,
)
from somatlas.plot.inputs import Model, PlacedRows, clustering_of, fitted_map, place
from somatlas.plot.packing import pack
from somatlas.plot.time_axis import TimeAxis, time_index

FORMATS = ("png", "svg", "pdf")
FIGURES = (
    *("learning_curves", "distance_map", "hit_map", "component_planes", "classification_map"),
    *("metric_map", "score_map", "rank_map", "samples", "trajectory", "cluster_map", "silhouette"),
    *("elbow", "compare_clusterings", "predictions", "control_chart", "contributions", "timeline"),
    *("prototypes", "stars", "labels"),
)
_PLANES_A_PAGE = 64
_TRAJECTORY_ROWS = 300
_SAMPLED_ROWS = 10_000
_MOST_NAMED_ROWS = 300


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
    """Write the figures that suit the data, each named for its function.

    These are the U-matrix, the hits, the clusters, the rows, and the component planes with the
    clusters' borders. Fields, images, series and tables of over 64 columns get their prototypes
    instead of planes. `only` asks for any other.

    Parameters
    ----------
    som : SOM
        A fitted map, or an estimator that holds one as `som_`. A soft sensor adds its
        predictions, and a detector its control chart and contributions.
    X : table
        The rows. A pandas frame indexed by time also gets the trajectory of its last 300.
    y : array, optional
        Labels add the classification map; numbers add the metric map. A frame may hold both,
        and the maps of its later columns are numbered.
    folder : path
        Where to write. It is made if need be, and figures of the same name are replaced.
    format : {"png", "svg", "pdf"}, default="png"
    clustering : Clustering, optional
        The default is a SOMClustering's own, or else ``som.cluster()``.
    time : array, optional
        Each row's date or number; the default is a pandas index of dates. Rows with a time, and
        those of a soft sensor or a detector, get the timeline if there are several clusters.
    only : list of str, optional
        The names of the functions whose figures are wanted, such as "elbow" or "stars". Those that
        do not apply are skipped. ``plot.FIGURES`` has every name.
    dpi : float, default=150

    Returns
    -------
    list of Path
        The files written.
    """
    Parameters(format=format).choice("format", FORMATS)
    if only is not None and not set(only) <= set(FIGURES):
        raise ValueError(f"only must name figures, of {', '.join(FIGURES)}; got {only!r}.")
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
    wanted = _suitable(som, placed, found) if only is None else only
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    token = canvas.detached.set(True)
    try:
        for name, draw in chain(
            _figures(som, placed, targets, found, finder),
            _figures_in_time(model, placed, y, found, time),
        ):
            if name.rstrip("_0123456789") not in wanted:
                continue
            paths.append(folder / f"{name}.{format}")
            _write(draw().get_figure(root=True), paths[-1], format, dpi)
    finally:
        canvas.detached.reset(token)
    return paths


def _suitable(som: SOM, X: PlacedRows, found: Clustering) -> set[str]:
    """Return the figures to draw by default, of those that apply."""
    chosen = {"distance_map", "hit_map", "samples", "classification_map", "metric_map"}
    chosen |= {"trajectory", "timeline", "predictions", "control_chart", "contributions"}
    has_shape = len(patterns.row_form(som).shape) > 1 or patterns.is_warped(som)
    is_wide = som.map_.schema.encoding.n_columns > _PLANES_A_PAGE
    chosen.add("prototypes" if has_shape or is_wide else "component_planes")
    if found.n_clusters > 1:
        chosen.add("cluster_map")
    if is_ann_data(X.table.source):
        chosen.add("stars")
    elif X.table.index is not None and len(X.neurons) <= _MOST_NAMED_ROWS:
        chosen |= {"labels"} if X.table.index.inferred_type == "string" else set()
    return chosen


def _write(figure: Figure, path: Path, format: str, dpi: float) -> None:
    figure.set_dpi(max(dpi, 72))  # tiny text measures badly
    pack(figure)
    # The usual compression takes as long as drawing, and saves a fifth of the size.
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 2}} if format == "png" else {}
    with replacing(path) as file:
        figure.savefig(file, format=format, dpi=dpi, **options)


def _latest_trajectory(som: SOM, frame: Any) -> Any:
    axes = rows.trajectory(som, frame.iloc[-_TRAJECTORY_ROWS:])
    if len(frame) > _TRAJECTORY_ROWS:
        canvas.set_title(axes, f"Trajectory of the last {_TRAJECTORY_ROWS} of {len(frame):,} rows")
    return axes


def _figures(
    som: SOM, X: PlacedRows, targets: list[Any], found: Clustering, finder: ClusterFinder
) -> Iterator[tuple[str, Callable[[], Any]]]:
    def figure(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function.__name__, partial(function, som, *arguments, **options)

    if len(som.history_["sigma"]):
        yield figure(charts.learning_curves)
    yield figure(maps.distance_map, clusters=found)
    yield figure(maps.hit_map, X)
    encoding = som.map_.schema.encoding
    features = np.delete(np.array(encoding.column_names, object), list(encoding.empty)).tolist()
    for page, first in enumerate(range(0, len(features), _PLANES_A_PAGE)):
        name, draw = figure(
            maps.component_planes, features[first : first + _PLANES_A_PAGE], clusters=found
        )
        yield f"{name}_{page + 1}" if page else name, draw
    yield figure(patterns.prototypes, clusters=found)
    if som.map_.schema.n_features <= fans.MOST_WEDGES:
        few = found.n_clusters <= canvas.MOST_CLASSES
        yield figure(star_charts.stars, X=X, clusters=found if few else None)
    yield figure(names.labels, X, clusters=found)
    for number, y in enumerate(targets, 1):
        numeric: list[Callable[..., Any]] = [maps.metric_map, maps.score_map, maps.rank_map]
        for kind in [maps.classification_map] if is_categorical(y) else numeric:
            name, draw = figure(kind, X, y)
            yield f"{name}_{number}" if number > 1 else name, draw
    one_column = targets and as_array(targets[0]).shape[1:] in ((), (1,))
    yield figure(rows.samples, X.table, targets[0] if one_column else None, max_rows=_SAMPLED_ROWS)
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
