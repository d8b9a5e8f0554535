"""Writing every figure that applies."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from somatlas.analysis.clustering import Clustering
from somatlas.data.parameters import Reader
from somatlas.data.targets import as_array, is_categorical, read_labels, read_targets
from somatlas.estimators.som import SOM
from somatlas.files import PathLike, replacing
from somatlas.plot import canvas, charts, maps, rows

FORMATS = ("png", "svg", "pdf")
_PLANES_A_PAGE = 64
_TRAJECTORY_ROWS = 300


def save_all(
    som: SOM,
    X: Any,
    y: Any = None,
    *,
    folder: PathLike,
    format: str = "png",
    clustering: Clustering | None = None,
    dpi: float = 150,
) -> list[Path]:
    """Write every figure that applies, each named for its function.

    Parameters
    ----------
    som : SOM
        A fitted map.
    X : table
        The rows. A pandas frame indexed by time also gets the trajectory of its last 300.
    y : array, optional
        Labels add the classification map; numbers add the metric, score and rank maps.
    folder : path
        Where to write. It is made if need be, and figures of the same name are replaced.
    format : {"png", "svg", "pdf"}, default="png"
    clustering : Clustering, optional
        The default is ``som.cluster()``.
    dpi : float, default=150

    Returns
    -------
    list of Path
        The files written.
    """
    Reader({"format": format}).choice("format", FORMATS)
    count = len(som.predict(X))  # bad input is refused before anything is written
    categorical = y is not None and is_categorical(y)
    if categorical:
        canvas.class_colors(len(read_labels(y, count)[0]))
    elif y is not None:
        read_targets(y, count)
    found = som.cluster() if clustering is None else clustering
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    token = canvas.detached.set(True)
    try:
        for name, draw in _figures(som, X, y, categorical, found):
            paths.append(folder / f"{name}.{format}")
            with replacing(paths[-1]) as file:
                draw().get_figure(root=True).savefig(
                    file, format=format, dpi=dpi, bbox_inches="tight"
                )
    finally:
        canvas.detached.reset(token)
    return paths


def _figures(
    som: SOM, X: Any, y: Any, categorical: bool, found: Clustering
) -> Iterator[tuple[str, Callable[[], Any]]]:
    def figure(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return function.__name__, partial(function, som, *arguments, **options)

    if len(som.history_["sigma"]):
        yield figure(charts.learning_curves)
    yield figure(maps.distance_map)
    yield figure(maps.hit_map, X)
    features = range(som.n_features_in_)
    for page, first in enumerate(features[::_PLANES_A_PAGE]):
        name, draw = figure(maps.component_planes, features[first : first + _PLANES_A_PAGE])
        yield f"{name}_{page + 1}" if page else name, draw
    if categorical:
        yield figure(maps.classification_map, X, y)
    elif y is not None:
        yield from (figure(kind, X, y) for kind in (maps.metric_map, maps.score_map, maps.rank_map))
    one_column = y is not None and as_array(y).shape[1:] in ((), (1,))
    yield figure(rows.samples, X, y if one_column else None)
    if hasattr(X, "iloc") and X.index.dtype.kind == "M":
        yield figure(rows.trajectory, X.iloc[-_TRAJECTORY_ROWS:])
    if found.n_clusters <= canvas.MOST_CLASSES:
        yield figure(maps.cluster_map, found)
    if 2 <= found.n_clusters <= canvas.MOST_CLASSES:
        yield figure(charts.silhouette, found)
        yield figure(charts.elbow, "ward" if found.method == "hdbscan" else found.method)
        yield figure(charts.compare_clusterings, charts.all_methods(som, found))
