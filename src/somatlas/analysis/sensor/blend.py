"""A blend of global and local models, weighted by how they did on stretches held out in time."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from somatlas.analysis.sensor.global_models import GLOBAL_MODELS, GlobalModels, ridge, thinning
from somatlas.analysis.sensor.local_models import find_focus, local_fits, nearness, predict_locally
from somatlas.analysis.sensor.neighbours import Past
from somatlas.grid import Floats, Indices

_NEIGHBOURS = (30, 120, 480)
_PENALTIES = np.array([0.01, 1.0])
_N_GLOBAL, _N_LOCAL, _N_DRIFTS = len(GLOBAL_MODELS), len(_NEIGHBOURS) * len(_PENALTIES), 2
_N_MODELS = _N_GLOBAL + _N_LOCAL
_FEWEST_ROWS = 20
_FIRST_HELD_OUT, _FOLDS, _QUERIES_A_FOLD = 0.4, 12, 100
_PRIOR = 0.2  # the standard deviation of a model's share, before any evidence
BAND, _HELD = 1.96, 0.95  # so many standard deviations either way hold this share
_RECENCY = 4  # times the weight of the first error held out, for the last


class Method(NamedTuple):
    """The user's settings. Without `n_neighbors` the models are blended."""

    n_neighbors: int | None
    alpha: float | None


class Blend(NamedTuple):
    """How the models are mixed, and how wide the band is."""

    shares: Floats  # of each global model, each local one, and each drift
    locality: float  # how far the variance follows the neighbours' residuals, from 0 to 1
    factor: float  # of the variance
    focus: Floats | None = None  # of the neighbours' distance on each column

    @classmethod
    def untested(cls) -> Blend:
        """Return the global model alone, which is all that a few rows can bear."""
        return cls(np.eye(_N_MODELS + _N_DRIFTS)[0], 0.0, 1.0)

    def named_shares(self) -> dict[str, float]:
        """Return each kind of model's share. A drift is added to the others, which sum to 1."""
        local = self.shares[_N_GLOBAL:_N_MODELS].reshape(len(_NEIGHBOURS), -1).sum(axis=1)
        names = [*GLOBAL_MODELS, *(f"{count} neighbours" for count in _NEIGHBOURS), "drift"]
        shares = [*self.shares[:_N_GLOBAL], *local, self.shares[_N_MODELS:].sum()]
        return dict(zip(names, map(float, shares), strict=True))


class _Answers(NamedTuple):
    """What the models say about some queries. Each field has a row for each query."""

    values: Floats  # a column for each model and each drift
    usual: Floats  # the variance of all rows' residuals, with what extrapolation adds
    local: Floats  # the same for the neighbours' residuals
    doubt: Floats  # what the query's gaps add
    ends: Floats  # the range that a prediction must keep to

    def mean(self, shares: Floats) -> Floats:
        return (self.values @ shares).clip(*self.ends.T)

    def variance(self, locality: float) -> Floats:
        return locality * self.local + (1 - locality) * self.usual


def predict(
    past: Past, models: GlobalModels, blend: Blend, method: Method, queries: Floats
) -> Floats:
    """Return each query's prediction and its standard deviation, as two columns."""
    past = past if blend.focus is None else past.focused(blend.focus)
    answers = _answers(past, models, method, queries, blend.shares)
    variance = blend.factor * answers.variance(blend.locality) + answers.doubt
    mean = answers.mean(blend.shares)
    variance += np.square(answers.values @ blend.shares - mean)  # where the range held it back
    if len(past) < _FEWEST_ROWS and method.n_neighbors is None:
        # So few rows fit their own model too well, and none could be held out.
        variance += past.targets.var() * min(np.count_nonzero(models.inputs.gain) / len(past), 1)
    return np.stack([mean, np.sqrt(variance)], axis=1)


def validate(past: Past, method: Method) -> tuple[Blend, dict[str, Any] | None]:
    """Predict stretches of the past from the rows before them, and blend what did best.

    Also return how that did, with each stretch's shares and band taken from the earlier stretches.
    """
    if len(past) < _FEWEST_ROWS:
        return Blend.untested(), None
    edges = np.unique(np.linspace(_FIRST_HELD_OUT * len(past), len(past), _FOLDS + 1).astype(int))
    focus = find_focus(past.before(edges[0])) if method.n_neighbors is None else None
    past = past if focus is None else past.focused(focus)
    folds = [_held_out(past, method, start, stop) for start, stop in pairwise(edges)]
    rows, plain, *fields = map(np.concatenate, zip(*folds, strict=True))
    answers, y, fold = _Answers(*fields), past.targets[rows], edges.searchsorted(rows, "right")
    numbers, blended = np.unique(fold), method.n_neighbors is None

    def shares_from(known: Any) -> Floats:
        if blended and known.any():
            return _best_shares(answers.values[known], y[known])
        return Blend.untested().shares

    predicted, by_others, std = np.empty((3, len(y)))
    for number in numbers:
        own, earlier = fold == number, fold < number
        predicted[own] = answers.mean(shares_from(earlier))[own]
        by_others[own] = answers.mean(shares_from(~own))[own]
        before = _Answers(*(field[earlier] for field in answers))
        locality, factor = _band(before, (y - predicted)[earlier]) if earlier.any() else (0.0, 1.0)
        std[own] = np.sqrt(factor * answers.variance(locality))[own]
    # The band is for shares that all stretches have chosen, so it goes by all but a row's own.
    blend = Blend(shares_from(fold > 0), *_band(answers, y - by_others), focus)
    errors = np.sqrt(np.square(np.c_[predicted, plain] - y[:, None]).mean(axis=0)).tolist()
    local_alone = {f"{method.n_neighbors} neighbours": 1.0}
    return blend, dict(zip(("rmse", "ridge_rmse", "mean_rmse"), errors, strict=True)) | {
        "coverage": float(np.mean(np.abs(y - predicted) <= BAND * std)),
        "n_rows": len(rows),
        "shares": blend.named_shares() if blended else local_alone,
        "rows": rows,
        "predictions": predicted,
        "std": std,
    }


def _held_out(past: Past, method: Method, start: int, stop: int) -> tuple[Any, ...]:
    """Return some rows of a stretch, a plain ridge's and the mean's answers, and the models'."""
    known = past.before(start)
    rows = np.unique(np.linspace(start, stop - 1, _QUERIES_A_FOLD).round().astype(np.int64))
    models, few = GlobalModels.fit(known.rows, known.targets, known.gain), thinning(known.rows)
    z, y = models.inputs.standardise(known.rows[few]), known.targets[few]
    slopes, level = ridge(z, y, np.ones(len(y)), 1.0)
    plain = models.inputs.standardise(past.rows[rows]) @ slopes + level
    answers = _answers(known, models, method, past.rows[rows], np.ones(_N_MODELS))
    return rows, np.c_[plain, np.full(len(rows), y.mean())], *answers


def _answers(
    past: Past, models: GlobalModels, method: Method, queries: Floats, shares: Floats
) -> _Answers:
    """Ask the models. A local one without a share is spared, and repeats the global one."""
    values = np.zeros((len(queries), _N_MODELS + _N_DRIFTS))
    if method.n_neighbors is not None:
        values[:, 0], std = predict_locally(past, queries, method.n_neighbors, method.alpha).T
        return _Answers(values, std**2, std**2, 0 * std, np.tile([-np.inf, np.inf], (len(std), 1)))
    inputs, slopes = models.inputs, models.slopes[:, 0]
    filled, doubt = inputs.fill(queries), inputs.doubt(queries, slopes)
    z, gain = inputs.standardise(filled), past.gain
    by_column, level = slopes * inputs.gain, models.levels[0]
    penalties = _PENALTIES if method.alpha is None else np.full(2, max(method.alpha, 1e-9))
    asked: Any = shares[_N_GLOBAL:_N_MODELS].reshape(len(_NEIGHBOURS), -1).any(axis=1)

    def correct(own: Indices, nearest: Indices, distances: Floats) -> Floats:
        """Return local fits of the global model's residuals, then the residuals' variance."""
        offsets = past.rows[nearest] - filled[own, None]
        fitted = offsets @ by_column + (level + z[own] @ slopes)[:, None]
        residuals = past.targets[nearest] - fitted
        # One spike among the neighbours must not decide, but a whole odd state may.
        usual = np.sort(residuals[:, : _NEIGHBOURS[0]], axis=1)
        low, high = usual[:, usual.shape[1] // 10], usual[:, -1 - usual.shape[1] // 10]
        residuals = residuals.clip(low[:, None] - models.limit, high[:, None] + models.limit)
        offsets *= gain
        found = np.zeros((len(own), len(_NEIGHBOURS), len(penalties)))
        for place in np.flatnonzero(asked):
            near = np.s_[:, : _NEIGHBOURS[place]]
            weights = nearness(distances[near])
            found[:, place] = local_fits(offsets[near], residuals[near], weights, penalties)[0]
        variances = residuals[:, : _NEIGHBOURS[1]].var(axis=1)
        return np.column_stack([found.reshape(len(own), -1), variances])

    count = _NEIGHBOURS[2 if asked[2] else 1]
    local = past.for_neighbours(filled, count, correct, _N_LOCAL + 1)
    local[past.fitted.schema.lacks_values(queries)] = np.nan
    values[:, :_N_GLOBAL] = z @ models.slopes + models.levels
    values[:, _N_GLOBAL:_N_MODELS] = values[:, :1] + local[:, :-1]
    values[:, _N_MODELS:] = models.drifts
    # As in any regression, the slopes' error counts for more the further out a query lies.
    leverage = 1 + (1 + (z @ inputs.precision * z).sum(axis=1)) / len(past)
    ends = np.tile(models.ends + np.array([-0.5, 0.5]) * np.ptp(models.ends), (len(z), 1))
    return _Answers(values, models.variance * leverage, local[:, -1] * leverage, doubt, ends)


def _best_shares(values: Floats, y: Floats) -> Floats:
    """Return the shares that fit `y` best, drawn toward the global model as far as is in doubt.

    Errors that are alike from row to row are little evidence, however many rows there are.
    """
    errors = y - values[:, 0]
    changes = np.c_[values[:, :_N_MODELS] - values[:, :1], values[:, _N_MODELS:]]
    if not (size := np.linalg.norm(errors)):
        return Blend.untested().shares
    errors, changes = errors / size, changes / size
    errors = errors.clip(-(limit := 2 * np.quantile(np.abs(errors), 0.98) or 1), limit)
    adding_up, doubt = 1e3 * (np.arange(changes.shape[1]) < _N_MODELS), 0.0
    for _ in range(3):  # the doubt comes from the errors that the shares leave
        prior = np.eye(changes.shape[1])[1:] * doubt / _PRIOR
        system = np.vstack([changes, prior, adding_up])
        shares: Floats = nnls(system, np.r_[errors, np.zeros(len(prior)), 1e3], maxiter=1000)[0]
        left = errors - changes @ shares
        alike = np.clip(left[1:] @ left[:-1] / (left @ left + 1e-300), 0, 0.99)
        doubt = np.linalg.norm(left) / np.sqrt(np.fmax(len(y) * (1 - alike) / (1 + alike), 3))
    shares[:_N_MODELS] /= shares[:_N_MODELS].sum()
    shares[_N_MODELS:] /= max(shares[_N_MODELS:].sum(), 1)
    return shares


def _band(answers: _Answers, errors: Floats) -> tuple[float, float]:
    """Return the `Blend.locality` of the narrowest band, and the factor that makes it hold 95%."""
    options, recency = [], np.geomspace(1, _RECENCY, len(errors))
    for locality in (0.0, 0.5, 0.9, 0.99):
        variance = answers.variance(locality) + 1e-300
        sizes = np.abs(errors) / np.sqrt(variance)
        by_quantile = np.quantile(sizes, _HELD, weights=recency, method="inverted_cdf") / BAND
        # The quantile of a few errors is noisy. Their root mean square is steadier.
        by_squares = np.average(sizes.clip(max=4 * by_quantile) ** 2, weights=recency) ** 0.5
        factor = float(by_quantile * by_squares)
        options.append((np.log(factor * variance + 1e-300).mean(), locality, factor))
    return min(options)[1:]
