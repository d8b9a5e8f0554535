"""How unusual a row is, and each of its features, given a normal state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.data.devices import CHUNK_CELLS
from somatlas.grid import Floats

_FARTHEST = 1e100  # deviations; the square of more would overflow
_ONE_LAG = 0.75  # a deviation at one lag counts for less: it has more chances than a lasting one


class Deviations(NamedTuple):
    """Residuals in standard deviations, with their signs. Gaps are NaN."""

    alone: Floats
    given_others: Floats  # from what the other features predict, which shows a broken relation
    t2: Floats  # Hotelling's T2 of each row, to which a gap adds its expected 1


class ResidualModel(NamedTuple):
    """The spread and the correlations of normal residuals."""

    spread: Floats
    precision: Floats | None  # of the residuals divided by `spread`; None for no correlations

    def deviations(self, residuals: Floats) -> Deviations:
        """Return how far the `residuals` lie from 0."""
        alone = np.clip(residuals, -_FARTHEST, _FARTHEST) / self.spread
        missing = np.isnan(alone)
        if self.precision is None:
            return Deviations(alone, alone, np.where(missing, 1, np.square(alone)).sum(axis=1))
        filled = with_expected_gaps(alone, self.precision)
        pull = filled @ self.precision
        t2 = np.maximum(np.einsum("ij,ij->i", filled, pull), 0) + missing.sum(axis=1)
        pull[missing] = np.nan
        return Deviations(alone, pull / np.sqrt(self.precision.diagonal()), t2)

    def by_column(self, residuals: Floats, n_lags: int) -> tuple[Floats, Floats]:
        """Return each column's largest deviation, and each row's ``sqrt(T2 / features)``.

        The `residuals` hold the columns at each lag side by side. A column is judged alone, and
        given the others. With lags it is also judged for a bias that lasts over all of them.
        """
        alone, given_others, t2 = self.deviations(residuals)
        count, width = residuals.shape
        by_lag = count, n_lags, width // n_lags
        largest = np.maximum(np.abs(alone), np.abs(given_others)).reshape(by_lag)
        if n_lags == 1:
            return largest[:, 0], np.sqrt(t2 / width)
        largest = np.fmax.reduce(largest, axis=1)
        if self.precision is not None:
            pull = np.nan_to_num(given_others) * np.sqrt(self.precision.diagonal())
            variance = np.einsum("ajbj->j", self.precision.reshape(by_lag[1:] * 2))
            bias = pull.reshape(by_lag).sum(axis=1) / np.sqrt(variance)
            largest = np.maximum(_ONE_LAG * largest, np.abs(bias))
        return largest, np.sqrt(t2 / width)


def largest_of_row(deviations: Floats) -> Floats:
    """Return each row's largest value, or NaN if it has none."""
    largest: Floats = np.fmax.reduce(deviations, axis=1)
    return largest


def with_expected_gaps(values: Floats, precision: Floats) -> Floats:
    """Fill each gap with its expectation given the rest of the row, so that it breaks nothing."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    filled, gapped = np.where(missing, 0.0, values), missing.any(axis=1)
    filled[gapped] -= solve_in_gaps(precision, missing[gapped], filled[gapped] @ precision)
    return filled


def solve_in_gaps(precision: Floats, missing: NDArray[np.bool_], right: Floats) -> Floats:
    """Multiply each row of `right` by the covariance of its `missing` cells, given the others.

    The result is 0 in the other cells.
    """
    solved, counts = np.zeros(missing.shape), missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike, size = np.flatnonzero(counts == count), max(CHUNK_CELLS // count**2, 1)
        for rows in np.split(alike, range(size, len(alike), size)):
            where = missing[rows].nonzero()[1].reshape(len(rows), count)
            system, cells = precision[where[:, :, None], where[:, None]], (rows[:, None], where)
            solved[cells] = np.linalg.solve(system, right[cells][..., None])[..., 0]
    return solved
