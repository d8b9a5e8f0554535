"""What the thin estimators over a map share."""

from __future__ import annotations

from typing import Any, ClassVar

from sklearn.base import BaseEstimator, clone

from somatlas.estimators.inputs import commit
from somatlas.estimators.reading import MapReading
from somatlas.estimators.saving import Saveable
from somatlas.estimators.som import SOM


class OverMap(BaseEstimator, Saveable):  # type: ignore[misc]
    """An estimator that fits a clone of its `som` parameter, and keeps it as `som_`."""

    som: SOM | None
    som_: SOM
    _default_map: ClassVar[dict[str, Any]] = {}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _new_map(self) -> SOM:
        if self.som is None:
            return SOM(**self._default_map)
        if not isinstance(self.som, MapReading):
            raise ValueError(f"som must be a SOM or None, got {self.som!r}.")
        som: SOM = clone(self.som)
        return som

    def _map_like(self, fitted: SOM) -> SOM:
        """Return a new map for rows without column names, scaled and weighted as `fitted` was."""
        som = self._new_map()
        if som.scale == "auto":
            som.scale = fitted.scale_
        if hasattr(som.feature_weights, "keys"):
            som.feature_weights = fitted._metric.weights.numpy()
        return som

    def _commit(self, som: SOM, **fitted: Any) -> None:
        commit(self, {"som_": som, **som._features(), **fitted})

    def _require_y(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
