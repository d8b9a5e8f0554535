"""What all the values of a column are like, found a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.cli.features import Features


@dataclass
class Profile:
    """A summary of a column's values, without the missing ones."""

    count: int = 0
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True
    rising: bool = True

    def add(self, column: pl.Series) -> None:
        """Take in the next batch."""
        values = _present(column)
        if not len(values):
            return
        self.whole = self.whole and bool((values == np.floor(values)).all())
        self.rising = self.rising and values[0] > self.high and bool((np.diff(values) > 0).all())
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        self.count += len(values)

    def runs_without_gap(self, batches: Iterable[pl.DataFrame]) -> bool:
        """Return whether each whole number from low to high occurs once, in any order.

        The column's `batches` are read again only if nothing else settles it.
        """
        if not self.whole or self.high - self.low != self.count - 1:
            return False
        if self.rising:
            return True
        seen = np.zeros(self.count, bool)
        for batch in batches:
            seen[(_present(batch.to_series()) - self.low).astype(np.int64)] = True
        return bool(seen.all())


def _present(column: pl.Series) -> NDArray[np.float64]:
    return column.alias("").drop_nulls().to_numpy()  # Polars reads some names as patterns


def profile_columns(features: Features) -> dict[str, Profile]:
    """Return the profile of each feature, from one pass over the table."""
    profiles = {name: Profile() for name in features.columns}
    for batch in features if profiles else ():
        for column in batch:
            profiles[column.name].add(column)
    return profiles


def distinct(batches: Iterable[pl.Series], most: int) -> pl.Series:
    """Return the different values in some text, giving up once there are over `most`."""
    found = pl.Series(dtype=pl.String)
    for batch in batches:
        if len(found := pl.concat([found, batch.unique()]).unique()) > most:
            break
    return found
