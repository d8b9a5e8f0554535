"""Letting each row of a series see the rows before it."""

from typing import Any

import numpy as np

from somatlas.data.parameters import is_whole
from somatlas.grid import Floats
from somatlas.resources import require_memory

_MOST_LAGS, _LONGEST = 100, 100_000


def read_lags(lags: Any) -> tuple[int, ...]:
    """Return the distinct lags in rising order. A row always sees itself, at lag 0."""
    if lags is None:
        return (0,)
    given = list(lags) if isinstance(lags, list | tuple | range | np.ndarray) else [None]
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
