"""One operating mode: its centre and covariance, which spikes do not move, and its scores."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from somatlas.analysis.faults.partition import FEWEST_ROWS, contiguous_folds
from somatlas.analysis.residuals import ResidualModel, largest_of_row, with_expected_gaps
from somatlas.grid import Floats

MOST_CORRELATED = 1000  # columns times lags; beyond this, each is judged on its own
_SHRINKAGES = (1e-6, 1e-4, 1e-2, 0.1, 0.3, 0.6, 1.0)
_FILLING_ROUNDS, _FILLING_ROWS = 10, 4000
_LEAST_VARIANCE = 0.1  # of a column in the other folds, as a share of that in all
_NEAREST_FENCE = 2.5  # times the size that 9 rows in 10 stay under
_T2_WEIGHT = 1.05  # single deviations have the heavier tail, and would take most false alarms

Mask = NDArray[np.bool_]


class Mode(NamedTuple):
    """A Gaussian, and how to put its two statistics on the scale that all modes share."""

    centre: Floats  # NaN for a sensor that never reported in this mode
    spread: Floats
    precision: Floats | None
    slope: float = 0.0  # with `intercept`, turns a radius into a single deviation as rare as it
    intercept: float = 0.0
    factor: float = 1.0  # brings this mode's limit to the common one

    def contributions(self, rows: Floats, n_lags: int) -> Floats:
        """Return each column's deviation, scaled so that the largest is the row's score."""
        model = ResidualModel(self.spread, self.precision)
        columns, radius = model.by_column(rows - self.centre, n_lags)
        single = largest_of_row(columns)
        scale = self.factor * self.score(single, radius) / np.maximum(single, 1e-12)
        scaled: Floats = columns * scale[:, None]
        return scaled

    def score(self, single: Floats, radius: Floats) -> Floats:
        """Return the rarer of a row's largest `single` deviation and its `radius`."""
        return np.maximum(single, self.slope * radius + self.intercept)


def ordinary_rows(rows: Floats) -> tuple[Mask, Mask]:
    """Return the rows without a spike, and the columns that move often enough to tell one."""
    deviations = np.abs(rows - column_quantile(rows, 0.5))
    unit = column_quantile(deviations, 0.9)
    moving = unit > 0
    if not moving.any():
        return np.ones(len(rows), bool), moving
    return _inside_fence(largest_of_row(deviations[:, moving] / unit[moving])), moving


def column_quantile(rows: Floats, share: float) -> Floats:
    """Return a quantile of each column's values, or NaN if it has none."""
    ordered = np.sort(rows, axis=0)
    last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
    quantile: Floats = ordered[np.ceil(share * last).astype(np.int64), np.arange(rows.shape[1])]
    return quantile


def standardise(rows: Floats, floor: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the standardised rows, their centre, and their spread, which is at least `floor`."""
    present = (rows == rows).sum(axis=0)
    start = np.fmax.reduce(rows, axis=0)  # so that the centre of a constant column is exact
    centre = start + np.nansum(rows - start, axis=0) / np.maximum(present, 1)
    variance = np.nansum(np.square(rows - centre), axis=0) / np.maximum(present - 1, 1)
    centre[present < min(len(rows), 3)] = np.nan
    spread = np.maximum(np.sqrt(variance), floor)
    return (rows - centre) / spread, centre, spread


def fit_mode(
    rows: Floats, moving: Mask, floor: Floats, pooled: Floats | None, n_lags: int
) -> tuple[Mode, Floats]:
    """Return the mode of `rows`, and their scores under models that did not see their stretch.

    The correlations are shrunk toward the `pooled` ones, and are not used if those are None.
    """
    mode, columns, radius = _fit_gaussian(rows, floor, pooled, n_lags)
    if (judged := moving[: columns.shape[1]]).any():
        # A row may break a relation although each of its values is ordinary.
        inside = _inside_fence(largest_of_row(columns[:, judged]))
        if not inside.all():
            mode, columns, radius = _fit_gaussian(rows[inside], floor, pooled, n_lags)
    single = np.nan_to_num(largest_of_row(columns))
    middle, high = _T2_WEIGHT * np.quantile(single, [0.5, 0.95])
    middle_radius, high_radius = np.quantile(radius, [0.5, 0.95])
    if high_radius > 1.001 * middle_radius:
        slope = (high - middle) / (high_radius - middle_radius)
        mode = mode._replace(slope=float(slope), intercept=float(middle - slope * middle_radius))
    return mode, mode.score(single, radius)


def _inside_fence(sizes: Floats) -> Mask:
    """Return which `sizes` the tail of the others can reach, if it is continued as a power.

    The fence is where about 1 in 2,500 would lie, so a heavy tail is kept and a spike is not.
    """
    sizes = np.nan_to_num(sizes)
    bulk = sizes[sizes <= _NEAREST_FENCE * np.quantile(sizes, 0.9)]
    lower, upper = np.quantile(bulk, [0.7, 0.9])
    if len(sizes) < FEWEST_ROWS or lower == 0:
        return np.ones(len(sizes), bool)
    growth = min(upper / lower, 2) * (1 + len(sizes) ** -0.5)  # few rows show their tail poorly
    inside: Mask = sizes <= upper * max(growth**5, _NEAREST_FENCE)
    return inside


class _Fold(NamedTuple):
    """A held-out stretch, and the moments of the other rows."""

    span: slice
    mean: Floats
    covariance: Floats
    held_scatter: Floats  # of the stretch's rows about `mean`


def _fit_gaussian(
    rows: Floats, floor: Floats, pooled: Floats | None, n_lags: int
) -> tuple[Mode, Floats, Floats]:
    """Return the mode, and each row's held-out column deviations and radius."""
    standard, centre, spread = standardise(rows, floor)
    ones = np.ones(len(spread))
    if pooled is None:
        return Mode(centre, spread, None), *ResidualModel(ones, None).by_column(standard, n_lags)
    filled, unexplained = _fill(standard)
    scatter, total = filled.T @ filled, filled.sum(axis=0)
    # Rounding is no fault, even where one column is a copy of another.
    extra = unexplained + np.square(floor / spread)

    def completed(covariance: Floats) -> Floats:
        variances = covariance.diagonal() + extra
        np.fill_diagonal(covariance, np.where(variances < _LEAST_VARIANCE, 1, variances))
        return covariance

    folds = []
    for span in contiguous_folds(len(rows)):
        held, count = filled[span], max(len(rows) - len(filled[span]), 1)
        mean = (total - held.sum(axis=0)) / count
        covariance = (scatter - held.T @ held) / count - np.outer(mean, mean)
        held_scatter = (held - mean).T @ (held - mean) + len(held) * np.diag(unexplained)
        folds.append(_Fold(span, mean, completed(covariance), held_scatter))
    shrink = _choose_shrinkage(folds, pooled, n_lags)
    held_out = [
        ResidualModel(ones, _inverse(shrink(fold.covariance))).by_column(
            standard[fold.span] - fold.mean, n_lags
        )
        for fold in folds
    ]
    columns, radius = map(np.concatenate, zip(*held_out, strict=True))
    return Mode(centre, spread, _inverse(shrink(completed(scatter / len(rows))))), columns, radius


def _choose_shrinkage(
    folds: list[_Fold], pooled: Floats, n_lags: int
) -> Callable[[Floats], Floats]:
    """Return the shrinkage under which the held-out rows are likeliest.

    First the columns' correlations move toward `pooled`, then those between lags toward 0.
    """
    width = len(pooled)
    same_lag = np.kron(np.eye(n_lags), np.ones_like(pooled))
    target = np.kron(np.eye(n_lags), pooled)

    def shrunk(covariance: Floats, to_pooled: float, to_static: float) -> Floats:
        own = slice(len(covariance))
        static = covariance * (1 - to_static + to_static * same_lag[own, own])
        return (1 - to_pooled) * static + to_pooled * target[own, own]

    def loss(own: slice, to_pooled: float, to_static: float) -> float:
        total = 0.0
        for fold in folds:
            covariance = shrunk(fold.covariance[own, own], to_pooled, to_static)
            total += (fold.span.stop - fold.span.start) * np.linalg.slogdet(covariance)[1]
            total += (np.linalg.inv(covariance) * fold.held_scatter[own, own]).sum()
        return round(total, 6)  # a tie is not left to rounding

    to_pooled = min(_SHRINKAGES, key=lambda share: loss(slice(width), share, 0))
    to_static = 0.0
    if n_lags > 1:
        to_static = min(_SHRINKAGES, key=lambda share: loss(slice(None), to_pooled, share))
        # Columns that are unrelated within a row may be closely related across lags.
        to_pooled = min(_SHRINKAGES, key=lambda share: loss(slice(None), share, to_static))
    return lambda covariance: shrunk(covariance, to_pooled, to_static)


def _fill(standard: Floats) -> tuple[Floats, Floats]:
    """Return the rows with expected values in their gaps, and the variance that those lack.

    This is expectation-maximisation. Gaps filled with the mean would hide close relations.
    """
    gap_share = np.isnan(standard).mean(axis=0)
    if not gap_share.any():
        return standard, gap_share
    sample = standard[:: -(-len(standard) // _FILLING_ROWS)]
    filled, unexplained = np.nan_to_num(sample), gap_share
    for _ in range(_FILLING_ROUNDS):
        ridge = (len(gap_share) / len(sample)) ** 4 + 1e-6
        precision = _inverse(filled.T @ filled / len(sample) + np.diag(unexplained + ridge))
        filled = with_expected_gaps(sample, precision)
        unexplained = gap_share / precision.diagonal()
    return with_expected_gaps(standard, precision), unexplained


def _inverse(covariance: Floats) -> Floats:
    inverse = np.linalg.inv(covariance)
    symmetric: Floats = (inverse + inverse.T) / 2
    return symmetric
