"""The distances between a row and a prototype: a file for each, and their names."""

from collections.abc import Mapping
from math import prod
from typing import Any

from somatlas.distances.base import NORM_FORMS, SPARSE_FORMS, SQUARED_FORMS, Distance, Form
from somatlas.distances.bray_curtis import BrayCurtis
from somatlas.distances.chebyshev import Chebyshev
from somatlas.distances.correlation import Correlation
from somatlas.distances.cosine import Cosine
from somatlas.distances.dtw import DTW
from somatlas.distances.euclidean import Euclidean
from somatlas.distances.function import Function
from somatlas.distances.manhattan import Manhattan
from somatlas.distances.scaling import Scaling
from somatlas.distances.tanimoto import Tanimoto

__all__ = [
    "DISTANCES",
    "NORM_FORMS",
    "SPARSE_FORMS",
    "SQUARED_FORMS",
    "Distance",
    "Euclidean",
    "Form",
    "Scaling",
    "read_metric",
]

DISTANCES: dict[str, type[Distance]] = {
    kind.name: kind
    for kind in (Euclidean, Manhattan, Cosine, Chebyshev, Correlation, BrayCurtis, Tanimoto, DTW)
}


def read_metric(metric: Any, params: Any, row_shape: tuple[int, ...]) -> Distance:
    """Return the unscaled distance for the parameters `metric` and `metric_params`."""
    if not isinstance(params := {} if params is None else params, Mapping):
        raise ValueError(f"metric_params must be a dict or None, got {params!r}.")
    kind = DISTANCES.get(metric, metric) if isinstance(metric, str) else metric
    if isinstance(kind, type) and issubclass(kind, Distance):
        return kind.configured(params, row_shape)
    if not callable(metric):
        names = ", ".join(map(repr, DISTANCES))
        raise ValueError(f"metric must be one of {names}, or a callable, got {metric!r}.")
    return Function(metric, params, prod(row_shape))
