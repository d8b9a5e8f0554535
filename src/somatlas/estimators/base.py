"""What every estimator does before and after its work: check the input, and store the fit."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from somatlas.data.schema import Schema
from somatlas.data.stream import read_input
from somatlas.data.table import Table
from somatlas.storage import Saveable


class Estimator(BaseEstimator, Saveable):  # type: ignore[misc]
    """The base of all the estimators."""

    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # asked first, because scikit-learn's check is slow
            check_is_fitted(self)

    def _read(self, X: Any, repeatedly: bool = False) -> Table:
        """Read `X` once for all that follows. If its columns differ, scikit-learn says how."""
        self._require_fitted()
        table, names = read_input(X, repeatedly), getattr(self, "feature_names_in_", None)
        same_names = table.columns == (None if names is None else names.tolist())
        if not same_names or table.values.shape[1] != self.n_features_in_:
            source = table.values if table.columns is None else table.source
            validate_data(self, source, reset=False, skip_check_array=True)
        return table

    def _commit(self, schema: Schema, **fitted: Any) -> None:
        """Replace the fit in one step, so that no interruption can leave half of it."""
        fitted["n_features_in_"] = schema.n_features
        if schema.named:
            fitted["feature_names_in_"] = np.array(schema.columns, object)
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | fitted
