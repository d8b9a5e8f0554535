"""What every estimator does before and after its work: check the input, and store the fit."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from somatlas.data.frames import is_ann_data
from somatlas.data.schema import Schema
from somatlas.data.sparse import NEEDS_DENSE, SparseValues
from somatlas.data.stream import read_input
from somatlas.data.table import Table
from somatlas.storage import Saveable


class Estimator(BaseEstimator, Saveable):  # type: ignore[misc]
    """The base of all the estimators."""

    n_features_in_: int
    _schema: Schema
    _takes_sparse: ClassVar[bool] = True

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # asked first, because scikit-learn's check is slow
            check_is_fitted(self)

    def _read(self, X: Any, repeatedly: bool = False) -> Table:
        """Read and encode `X` once for all that follows. If its columns differ, say how."""
        self._require_fitted()
        table, schema = read_input(X, repeatedly), self._schema
        encoding = schema.encoding
        if table.encoding is None and not (table.field or encoding.field):
            same_names = table.columns == (list(encoding.columns or ()) if encoding.named else None)
            same = same_names and table.values.shape[1] == encoding.n_columns
            if not same and schema.present_columns(table) is None:
                self._check_columns(table)
        return schema.encode(self._accepted(table))

    def _check_columns(self, table: Table) -> None:
        """Name the columns that the fit did not have. scikit-learn words any other difference."""
        encoding, given = self._schema.encoding, table.columns or ()
        if encoding.named and set(encoding.columns or ()) < set(given):
            extra = [name for name in given if name not in encoding.column_names]
            raise ValueError(
                "The feature names should match those that were passed during fit. X also "
                f"has {extra[:5]}. Pass X[list(model.feature_names_in_)]."
            )
        source: Any = table.values if table.columns is None else table.source
        header = source.var.T if is_ann_data(source) else source
        validate_data(self, header, reset=False, skip_check_array=True)

    def _accepted(self, table: Table) -> Table:
        if isinstance(table.values, SparseValues) and not self._takes_sparse:
            raise TypeError(NEEDS_DENSE)
        return table

    def _commit(self, schema: Schema, **fitted: Any) -> None:
        """Replace the fit in one step, so that no interruption can leave half of it."""
        fitted["n_features_in_"] = schema.encoding.n_columns
        fitted["_schema"] = schema
        if schema.encoding.named:
            fitted["feature_names_in_"] = np.array(schema.encoding.columns, object)
        kept = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = kept | fitted
