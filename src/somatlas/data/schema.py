"""The user's columns: their names, their weights and their scaling."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from somatlas.data.parameters import is_whole
from somatlas.data.table import Table, read_weights
from somatlas.distances import Scaling


@dataclass(frozen=True)
class Schema:
    """What a map knows of the columns that it was fitted on."""

    scaling: Scaling  # on the CPU
    columns: tuple[str, ...] | None = None  # a frame's column labels, as text
    named: bool = False  # False if the frame's labels were not text, such as 0, 1, 2
    scale: str | None = None  # the method that `scaling` was learned by

    @classmethod
    def of(cls, table: Table, feature_weights: Any = None) -> Schema:
        """Return the columns of `table` with the user's weights, not yet scaled."""
        if table.columns is None:
            return cls.unnamed(table.values.shape[1], feature_weights)
        is_text = {isinstance(label, str) for label in table.columns}
        if len(is_text) > 1:
            raise TypeError(
                "Some column names of X are text and others are not. Make them all text: "
                "X.columns = X.columns.astype(str)."
            )
        columns = tuple(map(str, table.columns))
        name, count = Counter(columns).most_common(1)[0]
        if count > 1:
            raise ValueError(f"X has {count} columns named {name!r}. Give each its own name.")
        return cls(_weighted(feature_weights, len(columns), columns), columns, is_text == {True})

    @classmethod
    def unnamed(cls, n_features: int, feature_weights: Any = None) -> Schema:
        """Return the schema of an array with so many columns."""
        return cls(_weighted(feature_weights, n_features, ()))

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.scaling.weights.shape[0]

    @property
    def names(self) -> list[str]:
        """Each column's name, or its number as text."""
        return list(self.columns or map(str, range(self.n_features)))

    def index(self, feature: Any) -> int:
        """Return the place of a `feature` that is given by its index or its name."""
        if is_whole(feature) and -self.n_features <= feature < self.n_features:
            return int(feature)
        names = self.names
        for spelling in (str(feature), f"{feature}.0"):
            if spelling in names:
                return names.index(spelling)
        raise ValueError(
            f"feature must be an index below {len(names)} or a column's name, such as "
            f"{names[0]!r}; got {feature!r}."
        )

    def check(self, table: Table) -> None:
        """Refuse a table with other columns. A name is not compared with a number."""
        if (width := table.values.shape[1]) != self.n_features:
            raise ValueError(f"X has {width} features, but the map has {self.n_features}.")
        if self.columns and table.columns:
            for place, (fitted, given) in enumerate(zip(self.columns, table.columns, strict=True)):
                if fitted != str(given) and isinstance(given, str) == self.named:
                    raise ValueError(
                        f"Column {place} of X is {given}, but was {fitted} in fit. Pass the same "
                        "columns in the same order."
                    )


def _weighted(weights: Any, n_features: int, names: tuple[str, ...]) -> Scaling:
    """Read weights that are given in order, or by name. A column not named has weight 1."""
    if hasattr(weights, "keys"):
        named = {str(key): value for key, value in weights.items()}
        if not (unknown := [key for key in named if key not in names]):
            weights = [named.get(name, 1.0) for name in names]
        elif list(named) == list(map(str, range(len(named)))):  # a Series that has no names
            weights = list(named.values())
        else:
            raise ValueError(f"feature_weights names {unknown[0]!r}, which is no column of X.")
    values = read_weights(
        1 if weights is None else weights, n_features, "feature_weights", "feature"
    )
    return Scaling.unscaled(torch.from_numpy(values))
