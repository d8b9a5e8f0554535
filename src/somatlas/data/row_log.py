"""Past rows that grow at one end and are dropped at the other."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class RowLog:
    """Equally long arrays. Appending gives a new log, and costs only the new rows on average."""

    def __init__(self, *columns: NDArray[Any]) -> None:
        self._storage = columns
        self._start, self._stop = 0, len(columns[0])
        self._written = [self._stop]  # shared by the logs over one storage

    def __reduce__(self) -> tuple[type, tuple[NDArray[Any], ...]]:
        return RowLog, self.columns

    def __len__(self) -> int:
        return self._stop - self._start

    @property
    def columns(self) -> tuple[NDArray[Any], ...]:
        """The arrays, oldest row first."""
        return tuple(array[self._start : self._stop] for array in self._storage)

    def appended(self, columns: tuple[NDArray[Any], ...], most: int | None) -> RowLog:
        """Return the log with more rows, of which it keeps the latest `most`."""
        count = len(columns[0])
        if self._written[0] == self._stop and self._stop + count <= len(self._storage[0]):
            log = RowLog(*self._storage)
            log._start, log._stop, log._written = self._start, self._stop, self._written
        else:
            spare = count + len(self) // 4
            log = RowLog(
                *(
                    np.concatenate([a, np.empty((spare, *a.shape[1:]), a.dtype)])
                    for a in self.columns
                )
            )
            log._stop = len(self)
        log._written[0] = log._stop + count
        for array, new in zip(log._storage, columns, strict=True):
            array[log._stop : log._stop + count] = new
        log._stop += count
        log._start = log._start if most is None else max(log._start, log._stop - most)
        return log
