"""Refusing a metric under which an estimator has no meaning."""

from somatlas.distances import DISTANCES, Distance
from somatlas.estimators.som import SOM


def require_points(som: SOM, reason: str, instead: str) -> None:
    """Refuse a map whose distance is not one between points. The map refuses unknown names."""
    metric = som.metric
    kind = DISTANCES.get(metric) if isinstance(metric, str) else metric
    if not callable(kind) or (
        isinstance(kind, type) and issubclass(kind, Distance) and kind.of_points
    ):
        return
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "callable")
    raise ValueError(
        f"{reason}, which metric={name!r} does not describe. Use metric='euclidean', or "
        f"{instead}, which goes by the map's own distance."
    )
