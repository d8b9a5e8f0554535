"""Letting each row of a series see the rows before it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from somatlas.data.parameters import is_whole
from somatlas.grid import Floats
from somatlas.resources import require_memory

_MOST_LAGS, _LONGEST = 100, 100_000


def read_lags(lags: Any) -> tuple[int, ...]:
    """Return the distinct lags in rising order. A row always sees itself, at lag 0."""
    if lags is None:
        return (0,)
    given: list[Any] = list(lags) if isinstance(lags, list | tuple | range | np.ndarray) else [None]
    if len(given) > _MOST_LAGS or not all(is_whole(lag) and 0 <= lag <= _LONGEST for lag in given):
        raise ValueError(
            f"lags must be a list of up to {_MOST_LAGS} whole numbers from 0 to {_LONGEST:,}, such "
            f"as [0, 2, 4]; got {lags!r:.80}."
        )
    return tuple(sorted({0, *map(int, given)}))


def with_lags(values: Floats, lags: tuple[int, ...]) -> Floats:
    """Return the columns at each lag side by side. What lies before the first row is NaN."""
    if lags == (0,):
        return values
    require_memory(8 * values.size * len(lags), "The table with its lags", "Use fewer lags.")
    lagged = np.full((len(values), len(lags), values.shape[1]), np.nan)
    for place, lag in enumerate(lags):
        lagged[lag:, place] = values[: max(len(values) - lag, 0)]
    return lagged.reshape(len(values), -1)


class Lags(NamedTuple):
    """The lags of a series that comes in pieces, and the last rows of it so far."""

    steps: tuple[int, ...]
    before: Floats

    @classmethod
    def after(cls, steps: tuple[int, ...], values: Floats) -> Lags:
        """Keep as many of the last `values` as the next rows will see."""
        return cls(steps, values[max(len(values) - steps[-1], 0) :].copy())

    def extend(self, values: Floats) -> tuple[Floats, Lags]:
        """Return the next rows with their lags, and what the rows after them will need."""
        joined = np.vstack([self.before, values])
        return with_lags(joined, self.steps)[len(self.before) :], Lags.after(self.steps, joined)
