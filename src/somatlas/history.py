"""The record of a fit, epoch by epoch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from somatlas.grid import Grid

Record = dict[str, Any]
History = dict[str, NDArray[Any]]


def make_record(
    grid: Grid, errors: tuple[float, float], n_rows: int, sigma: float, rate: float | None = None
) -> Record:
    """Return one record of the history; the batch rule has no learning `rate`."""
    return {
        "quantization_error": errors[0],
        "topographic_error": errors[1],
        "sigma": sigma,
        **({} if rate is None else {"learning_rate": rate}),
        "shape": grid.shape,
        "n_samples": n_rows,
    }


def make_history(records: list[Record]) -> History:
    """Return records as an array for each key."""
    blank = records[0] if records else make_record(Grid((1, 1)), (np.nan, np.nan), 0, np.nan)
    return {key: np.array([r[key] for r in (blank, *records)])[1:] for key in blank}
