"""Linear models of all the past rows, and what their inputs say about each other."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from somatlas.analysis.residuals import solve_in_gaps, with_expected_gaps
from somatlas.grid import Floats

GLOBAL_MODELS = ("global", "shrunken global", "recent global", "mean")
_MOST_VALUES = 2**20  # of the rows that a model is fitted on. More are thinned evenly
_FEW_GAPS, _MENDING_ROWS, _MENDING_ROUNDS = 0.02, 2000, 12
_SHRUNKEN = 0.1  # that model's penalty, for each row
_HALF_LIFE = 1 / 8  # of the history, for the recent model
_FEWEST_RECENT = 7
_RECENT_SHARES = (1 / 100, 1 / 25)  # of the history, over which a drift is measured


class Inputs(NamedTuple):
    """The inputs' means, units and correlations."""

    centre: Floats
    gain: Floats  # to standard deviations; 0 for a column that is constant or has no weight
    precision: Floats

    @classmethod
    def fit(cls, rows: Floats, used: Floats) -> Inputs:
        """Learn from `rows`, which may have gaps. Only columns where `used` is positive count."""
        rows = rows[thinning(rows)]
        counts = (~np.isnan(rows)).sum(axis=0).clip(min=1)
        centre = np.nansum(rows, axis=0) / counts
        offsets = np.nan_to_num(rows - centre)
        deviations = np.sqrt(np.square(offsets).sum(axis=0) / counts)
        varies = (used > 0) & (deviations > 1e-13 * np.abs(centre))
        gain = np.divide(1, deviations, out=np.zeros_like(centre), where=varies)
        inputs = cls(centre, gain, _precision(offsets * gain))
        if np.isnan(rows).mean(axis=0).max() > _FEW_GAPS:
            # Gaps at the mean weaken every relation. Filling them from it, in turns, mends that.
            few = rows[:: len(rows) // max(_MENDING_ROWS, 20 * len(centre)) + 1]
            for _ in range(_MENDING_ROUNDS):
                filled = inputs.fill(few)
                inputs = inputs._replace(centre=filled.mean(axis=0))
                inputs = inputs._replace(precision=_precision(inputs.standardise(filled)))
        return inputs

    def standardise(self, rows: Floats) -> Floats:
        """Return `rows` in standard deviations from the mean."""
        return (rows - self.centre) * self.gain

    def fill(self, rows: Floats) -> Floats:
        """Fill each gap with its expectation, given the rest of its row."""
        if not (missing := np.isnan(rows)).any():
            return rows
        units = np.divide(1, self.gain, out=np.zeros_like(self.gain), where=self.gain > 0)
        expected = with_expected_gaps(self.standardise(rows), self.precision)
        return np.where(missing, self.centre + expected * units, rows)

    def doubt(self, rows: Floats, slopes: Floats) -> Floats:
        """Return the variance that each row's gaps leave in its product with `slopes`."""
        return (
            solve_in_gaps(self.precision, np.isnan(rows), np.broadcast_to(slopes, rows.shape))
            @ slopes
        )


class GlobalModels(NamedTuple):
    """The `GLOBAL_MODELS`, on standardised inputs."""

    inputs: Inputs
    slopes: Floats  # (inputs, models)
    levels: Floats  # (models,)
    limit: float  # a residual beyond this is a spike, in the target or in an input
    variance: float  # of the first model's residuals
    drifts: Floats  # the mean of its latest residuals, over each of `_RECENT_SHARES`
    ends: Floats  # the range of the targets

    @classmethod
    def fit(cls, rows: Floats, targets: Floats, used: Floats) -> GlobalModels:
        """Fit the models to `rows` in time order. Spikes get little weight."""
        inputs, few = Inputs.fit(rows, used), thinning(rows)
        z, y = inputs.standardise(rows[few]), targets[few]
        weights, _ = _calm(y - np.median(y))
        for _ in range(3):
            slopes, level = ridge(z, y, weights, 1.0)
            weights, limit = _calm(residuals := y - level - z @ slopes)
        age = np.linspace(1, 0, len(y))
        fits = (
            ridge(z, y, weights, 1.0),
            ridge(z, y, weights, _SHRUNKEN * len(y)),
            ridge(z, y, weights * 0.5 ** (age / _HALF_LIFE), 1.0),
            (0 * slopes, np.average(y, weights=_calm(y - np.median(y))[0])),
        )
        variance = np.square(residuals.clip(-limit, limit)).mean()
        all_slopes = np.column_stack([fit[0] for fit in fits])
        levels = np.array([fit[1] for fit in fits])
        models = cls(inputs, all_slopes, levels, limit, float(variance), np.empty(0), np.empty(0))
        return models.following(rows, targets)

    def following(self, rows: Floats, targets: Floats) -> GlobalModels:
        """Return the same models with the drifts and the range of these rows, which may be more."""
        counts = [max(round(share * len(rows)), 1) for share in _RECENT_SHARES]
        latest = slice(-max(*counts, _FEWEST_RECENT), None)
        z = self.inputs.standardise(rows[latest])
        errors = targets[latest] - self.levels[0] - z @ self.slopes[:, 0]
        # A spike is far from the other latest residuals. A drift takes them all along.
        errors[np.abs(errors - np.median(errors)) > self.limit] = np.median(errors)
        drifts = np.array([errors[-count:].mean() for count in counts])
        return self._replace(drifts=drifts, ends=np.array([targets.min(), targets.max()]))


def _precision(z: Floats) -> Floats:
    """Return the inverse of the columns' correlations, shrunk a little if there are few rows."""
    covariance = z.T @ z / len(z)
    deviations = np.sqrt(covariance.diagonal().clip(min=1))
    correlation = covariance / np.outer(deviations, deviations) * (len(z) / sum(z.shape))
    np.fill_diagonal(correlation, 1 + 1e-6)
    return np.asarray(np.linalg.inv(correlation), np.float64)


def ridge(z: Floats, y: Floats, weights: Floats, penalty: float) -> tuple[Floats, float]:
    """Return the slopes and the intercept of a weighted ridge regression."""
    centre, level = weights @ z / weights.sum(), weights @ y / weights.sum()
    weighted = (z - centre).T * weights
    slopes = np.linalg.solve(weighted @ z + penalty * np.eye(len(centre)), weighted @ (y - level))
    return slopes, float(level - centre @ slopes)


def thinning(rows: Floats) -> slice:
    """Return an even choice of `rows` that is enough for a linear model."""
    return slice(
        None, None, len(rows) // max(_MOST_VALUES // rows.shape[1], 20 * rows.shape[1]) + 1
    )


def _calm(residuals: Floats) -> tuple[Floats, float]:
    """Return weights that fall off beyond a limit: 4 deviations, if the residuals are Gaussian."""
    sizes = np.abs(residuals)
    limit = float(2 * np.quantile(sizes, 0.95)) or float(sizes.max()) or 1.0
    return np.square(limit / np.maximum(sizes, limit)), limit
