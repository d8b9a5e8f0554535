"""The user's columns as the features of a map, and back.

A number is one feature, and so is an ordered category, by the rank of its level. Any other category
has a feature for each level. A column that never had a value is a feature that is always 0.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.data.fields import Field
from somatlas.data.levels import Levels, float_codes, numbers_as_levels, whole_codes
from somatlas.data.logarithms import from_logarithms, to_logarithms
from somatlas.data.parameters import is_whole
from somatlas.grid import Floats, Indices


class UnknownLevelWarning(UserWarning):
    """A category has a level that the map was not fitted on. It counts as a missing value."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """What the columns are, by their places."""

    n_columns: int
    columns: tuple[str, ...] | None = None  # a frame's column labels, as text
    named: bool = False  # False if the frame's labels were not text, such as 0, 1, 2
    library: str | None = None  # of the frame: "pandas" or "polars"
    field: Field | None = None
    levels: Mapping[int, Levels] = dataclasses.field(default_factory=dict)
    floors: Mapping[int, float] = dataclasses.field(default_factory=dict)  # of the logarithms
    empty: tuple[int, ...] = ()
    layers: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the features are the columns as they are."""
        return not (self.levels or self.floors or self.empty)

    @cached_property
    def nominal(self) -> list[int]:
        """The columns that have a feature for each level."""
        return [column for column, levels in self.levels.items() if not levels.ordered]

    @cached_property
    def widths(self) -> Indices:
        """How many features each column has."""
        widths = np.ones(self.n_columns, np.int64)
        widths[self.nominal] = [len(self.levels[column].values) for column in self.nominal]
        return widths

    @cached_property
    def starts(self) -> Indices:
        """Each column's first feature."""
        starts: Indices = self.widths.cumsum() - self.widths
        return starts

    @cached_property
    def owners(self) -> Indices:
        """Each feature's column."""
        return np.arange(self.n_columns).repeat(self.widths)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row's features."""
        return self.field.shape if self.field else (int(self.widths.sum()),)

    @cached_property
    def categorical(self) -> NDArray[np.bool_]:
        """Which features are of categories."""
        return np.isin(self.owners, list(self.levels))

    @cached_property
    def column_names(self) -> list[str]:
        """Each column's name, or its number as text."""
        if self.columns or not self.field:
            return list(self.columns or map(str, range(self.n_columns)))
        return self.field.cell_names()

    @cached_property
    def feature_names(self) -> list[str]:
        """Each feature's name. That of a level is like "island=Dream"."""
        names = [[name] for name in self.column_names]
        for column in self.nominal:
            names[column] = [f"{names[column][0]}={level}" for level in self.levels[column].values]
        return [name for own in names for name in own]

    def features_of(self, column: int) -> slice:
        """Return where a column's features are."""
        return slice(self.starts[column], self.starts[column] + self.widths[column])

    def find(self, key: Any, option: str) -> int:
        """Return the place of the column that an `option` gives by its name or its index."""
        by_name = not (is_whole(key) and (self.named or not self.columns))
        if by_name and str(key) in self._places:
            return self._places[str(key)]
        if is_whole(key) and -self.n_columns <= key < self.n_columns:
            return int(key) % self.n_columns
        raise ValueError(f"{option} names {key!r}, which is no column of X.")

    def from_units(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return features in the user's units as the map matches them. `values` is overwritten."""
        if self.floors:
            features, floors = self._logarithms
            values[..., features] = to_logarithms(values[..., features], floors)
        if self.empty:
            np.copyto(values, 0, where=self._blank)
        return values

    def to_units(self, features: Floats) -> Floats:
        """Undo `from_units`. A column that never had a value gets NaN."""
        if not (self.floors or self.empty):
            return features
        values = np.where(self._blank, np.nan, features)
        logged, floors = self._logarithms
        values[..., logged] = from_logarithms(values[..., logged], floors)
        return values

    def to_columns(self, values: Floats) -> Floats:
        """Return features in the user's units by column: for a category, its likeliest code."""
        columns = values[..., self.starts]
        for column, levels in self.levels.items():
            own = values[..., self.features_of(column)]
            if levels.ordered:
                columns[..., column] = own[..., 0].round().clip(0, len(levels.values) - 1)
            else:
                columns[..., column] = np.where(np.isnan(own[..., 0]), np.nan, own.argmax(axis=-1))
        return columns

    def largest_by_column(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the largest of each column's features."""
        return np.fmax.reduceat(values, self.starts, axis=-1) if self.nominal else values

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.column_names)}

    @cached_property
    def _logarithms(self) -> tuple[Indices, Floats]:
        return self.starts[list(self.floors)], np.array(list(self.floors.values()))

    @cached_property
    def _blank(self) -> NDArray[np.bool_]:
        return np.isin(self.owners, self.empty)


class Features:
    """A table's features, worked out for the rows that are asked for. It is indexed like an array.

    All of them at once could be many times as large as the table.
    """

    def __init__(
        self, encoding: Encoding, given: NDArray[Any], levels: Mapping[int, Levels]
    ) -> None:
        """In the columns of the `given` table that have `levels`, the values are codes of those."""
        self._encoding, self._given = encoding, given
        self.shape = len(given), len(encoding.owners)
        single = given.dtype == np.float32 or given.dtype.itemsize <= 2
        self.dtype = np.dtype(np.float32 if single and not encoding.floors else np.float64)
        self._codes = np.empty((len(encoding.levels), len(given)), np.int16)
        for place, column in enumerate(encoding.levels):
            self._codes[place] = _recoded(encoding, column, given[:, column], levels.get(column))
        self._gapped = self._codes.min(axis=1, initial=0) < 0
        numbers = np.flatnonzero(~encoding.categorical[encoding.starts])
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1) if len(numbers) else []
        self._runs = [(run[0], encoding.starts[run[0]], len(run)) for run in runs]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        if isinstance(index, tuple):
            return self._feature(*index)
        encoding, codes = self._encoding, self._codes[:, index]
        values = np.zeros((codes.shape[1], self.shape[1]), self.dtype)
        for column, feature, count in self._runs:
            values[:, feature : feature + count] = self._given[index, column : column + count]
        row_starts = np.arange(0, values.size, self.shape[1])
        for (column, levels), own, gapped in zip(
            encoding.levels.items(), codes, self._gapped, strict=True
        ):
            start = encoding.starts[column]
            if levels.ordered:
                values[:, start] = own
            else:
                values.ravel()[start:][row_starts + (own.clip(min=0) if gapped else own)] = 1
            if gapped:
                values[own < 0, encoding.features_of(column)] = np.nan
        return encoding.from_units(values)

    def _feature(self, rows: Any, feature: int) -> NDArray[Any]:
        encoding = self._encoding
        column = int(encoding.owners[feature])
        if column in encoding.levels:
            codes = self._codes[list(encoding.levels).index(column), rows]
            if encoding.levels[column].ordered:
                return float_codes(codes)
            return np.where(codes < 0, np.nan, codes == feature - encoding.starts[column])
        values = self._given[rows, column]
        if column in encoding.floors:
            return to_logarithms(values.astype(np.float64), encoding.floors[column])
        return np.zeros(len(values)) if column in encoding.empty else values


def _recoded(
    encoding: Encoding, column: int, given: NDArray[Any], levels: Levels | None
) -> Indices:
    """Return a column's codes among the fitted levels, with -1 for a gap or an unknown level."""
    if levels is None:
        levels, given = numbers_as_levels(given)
    places, codes = encoding.levels[column].places(levels.values), whole_codes(given)
    if (places[:-1] < 0).any():
        met = np.unique(codes[(places[codes] < 0) & (codes >= 0)])
        if len(met):
            listed = ", ".join(f"{levels.values[code]!r:.60}" for code in met[:5])
            more = f" and {len(met) - 5:,} more" if len(met) > 5 else ""
            warnings.warn(
                f"Column {encoding.column_names[column]!r} has levels that the map was not fitted "
                f"on: {listed}{more}. They count as missing values.",
                UnknownLevelWarning,
                stacklevel=2,
            )
    return places[codes]
