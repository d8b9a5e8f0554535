"""What the estimators over a map share."""

from typing import Any, ClassVar

from sklearn.base import clone

from somatlas.estimators.base import Estimator
from somatlas.estimators.som import SOM
from somatlas.grid import Floats


class MetaEstimator(Estimator):
    """An estimator that fits a clone of its `som` parameter, and keeps it as `som_`."""

    som: SOM | None
    som_: SOM
    _default_map: ClassVar[dict[str, Any]] = {}

    def _new_map(self) -> SOM:
        if not isinstance(self.som, SOM | None):
            raise ValueError(f"som must be a SOM or None, got {self.som!r}.")
        som: SOM = SOM(**self._default_map) if self.som is None else clone(self.som)
        return som

    def _map_of_history(self, rows: Floats) -> SOM:
        """Fit a new map to the features of kept rows, with the encoding and scale of `som_`."""
        som, schema = self._new_map(), self.som_.map_.schema
        if som.scale == "auto":
            som.scale = schema.scale
        return som.fit(schema.as_features(rows))

    def _keep(self, som: SOM, **fitted: Any) -> None:
        self._commit(som.map_.schema, som_=som, **fitted)

    def _require_y(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
