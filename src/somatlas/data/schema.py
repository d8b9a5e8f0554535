"""The user's columns: how they become features, and the features' weights and scaling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from somatlas.data.encoding import Encoding
from somatlas.data.fields import Field, is_data_array
from somatlas.data.layers import all_layers, read_layer_weights
from somatlas.data.parameters import is_whole
from somatlas.data.table import Table, read_weights
from somatlas.distances import Scaling


@dataclass(frozen=True)
class Schema:
    """What a map knows of the columns that it was fitted on."""

    scaling: Scaling  # of the features, on the CPU
    encoding: Encoding
    scale: str | None = None  # the method that `scaling` was learned by
    layer_weights: tuple[float, ...] = ()  # those that `scaling` has yet to take in

    @classmethod
    def of(
        cls, encoding: Encoding, feature_weights: Any = None, layer_weights: Any = None
    ) -> Schema:
        """Return these columns with the user's weights, not yet scaled."""
        weights, of_layers = (
            _column_weights(feature_weights, encoding),
            read_layer_weights(layer_weights, encoding),
        )
        if of_layers or not encoding.is_plain:
            weights[list(encoding.empty)] = 0
            for columns, weight in zip(all_layers(encoding), of_layers, strict=False):
                weights[columns] *= weight > 0
            if not weights.any():
                raise ValueError("Every column that has values has weight 0. Give one a weight.")
            weights = (weights / encoding.widths)[encoding.owners]
        return cls(Scaling.unscaled(torch.from_numpy(weights)), encoding, None, of_layers)

    @classmethod
    def unnamed(cls, n_features: int, feature_weights: Any = None) -> Schema:
        """Return the schema of an array with so many columns."""
        return cls.of(Encoding(n_features), feature_weights)

    @property
    def n_features(self) -> int:
        """The number of features, which is the width of the codebook."""
        return self.scaling.weights.shape[0]

    @property
    def names(self) -> list[str]:
        """Each feature's name, or its number as text."""
        return self.encoding.feature_names

    def index(self, feature: Any) -> int:
        """Return the place of a `feature` that is given by its index or its name."""
        if is_whole(feature) and -self.n_features <= feature < self.n_features:
            return int(feature)
        names = self.names
        for spelling in (str(feature), f"{feature}.0"):
            if spelling in names:
                return names.index(spelling)
        raise ValueError(
            f"feature must be an index below {len(names)} or a feature's name, such as "
            f"{names[0]!r}; got {feature!r}."
        )

    def encode(self, table: Table) -> Table:
        """Return `table` with the features as its values, or refuse it if it has other columns."""
        if table.encoding is self.encoding:
            return table
        table = table.as_given()
        if (present := self.present_columns(table)) is None:
            self._check(table)
        for place, levels in table.levels.items():
            column = place if present is None else present[place]
            numbers = column not in self.encoding.levels and column not in self.encoding.empty
            if numbers and levels.values and not levels.is_flag:
                raise ValueError(
                    f"X has text or categories in {table.column_name(place)}, such as "
                    f"{levels.values[0]!r:.60}, but had numbers in fit. Convert it to numbers."
                )
        return table.encoded(self.encoding, present)

    def as_features(self, values: NDArray[Any]) -> Table:
        """Return a table of `values` that are features already."""
        return Table(values, values, encoding=self.encoding)

    def lacks_values(self, rows: NDArray[Any]) -> NDArray[np.bool_]:
        """Return which `rows` have no feature that decides a match. Further columns are ignored."""
        deciding = np.flatnonzero(self.scaling.weights.numpy())
        lacking: NDArray[np.bool_] = np.isnan(rows[:, deciding]).all(axis=1)
        return lacking

    def present_columns(self, table: Table) -> tuple[int, ...] | None:
        """Return the places of the columns of `table`, if it lacks only some whole layers."""
        encoding = self.encoding
        if not (encoding.layers and encoding.columns and table.columns):
            return None
        names, given = encoding.columns, list(map(str, table.columns))
        some = (
            columns for columns in all_layers(encoding) if any(names[c] in given for c in columns)
        )
        present = sorted(column for columns in some for column in columns)
        lacks_layers = len(present) < len(names) and [names[c] for c in present] == given
        return tuple(present) if lacks_layers else None

    def _check(self, table: Table) -> None:
        """Refuse a table with other columns. A name is not compared with a number."""
        encoding, width = self.encoding, table.values.shape[1]
        if encoding.field and table.field:
            encoding.field.check(table.field)
        if width != encoding.n_columns:
            advice = ""
            if encoding.field and len(encoding.field.shape) > 1:
                advice = f" Each row has the shape {encoding.field.shape}; X[None] makes X one row."
            elif table.field and table.field.shape[-1] == encoding.n_columns:
                advice = " If its last axis holds the features, pass X.reshape(-1, X.shape[-1])."
            raise ValueError(
                f"X has {width} features, but the map has {encoding.n_columns}.{advice}"
            )
        if encoding.columns and table.columns:
            for place, (fitted, given) in enumerate(
                zip(encoding.columns, table.columns, strict=True)
            ):
                if fitted != str(given) and isinstance(given, str) == encoding.named:
                    raise ValueError(
                        f"Column {place} of X is {given}, but was {fitted} in fit. Pass the same "
                        "columns in the same order."
                    )


def _column_weights(weights: Any, encoding: Encoding) -> NDArray[np.float64]:
    """Read weights that are given in order, by name, or as a field. A column not named has 1."""
    names = encoding.columns or ()
    if hasattr(weights, "keys"):
        named = {str(key): value for key, value in weights.items()}
        if not (unknown := sorted(named.keys() - set(names))):
            weights = [named.get(name, 1.0) for name in names]
        elif list(named) == list(map(str, range(len(named)))):  # a Series that has no names
            weights = list(named.values())
        else:
            raise ValueError(f"feature_weights names {unknown[0]!r}, which is no column of X.")
    elif encoding.field and (is_data_array(weights) or np.shape(weights) == encoding.field.shape):
        if is_data_array(weights):
            encoding.field.check(Field.of_one(weights), "in X", "feature_weights")
        weights = np.ravel(weights)
    return read_weights(
        1 if weights is None else weights, encoding.n_columns, "feature_weights", "feature"
    )
