"""The normal rows that a detector learns from, and keeps for `partial_fit`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Floats, Indices

_MOST_ROWS, _MOST_CELLS, _FEWEST_KEPT = 50_000, 4_000_000, 2000
_STRETCH = 100


class NormalRows(NamedTuple):
    """Stretches of a table, in time order."""

    values: Floats
    steps: Indices  # each row's number in the whole table

    def extended(self, new: NormalRows) -> NormalRows:
        """Return these rows and the `new` ones after them, without the oldest if too many."""
        kept = slice(-_capacity(self.values.shape[1]), None)
        steps = np.r_[self.steps, self.steps[-1] + 1 + new.steps]
        return NormalRows(np.r_[self.values, new.values][kept], steps[kept])

    def with_whole_past(self, sound: NDArray[np.bool_], lags: tuple[int, ...]) -> NDArray[np.bool_]:
        """Return which rows are `sound`, and have a sound row at each lag."""
        whole = sound.copy()
        for lag in lags[1:]:
            whole[:lag] = False
            whole[lag:] &= sound[:-lag] & (self.steps[lag:] - self.steps[:-lag] == lag)
        return whole


def steps_to_keep(count: int, n_features: int, longest_lag: int) -> Indices:
    """Return all of `count` row numbers or, of too many, stretches that are evenly spread."""
    length = max(_STRETCH, 10 * longest_lag)
    if count <= max(capacity := _capacity(n_features), length):
        return np.arange(count)
    starts = np.linspace(count - length, 0, max(capacity // length, 1)).astype(np.int64)
    steps: Indices = (starts[::-1, None] + np.arange(length)).ravel()
    return steps


def _capacity(n_features: int) -> int:
    return min(max(_MOST_CELLS // n_features, _FEWEST_KEPT), _MOST_ROWS)
