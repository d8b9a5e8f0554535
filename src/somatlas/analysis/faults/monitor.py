"""A plant's modes, limit and instruments together: learning them, and judging new rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.analysis.faults.history import NormalRows
from somatlas.analysis.faults.hotelling import hotelling
from somatlas.analysis.faults.instruments import Habits, run_lengths
from somatlas.analysis.faults.mode import (
    MOST_CORRELATED,
    Mask,
    Mode,
    fit_mode,
    ordinary_rows,
    standardise,
)
from somatlas.analysis.faults.partition import find_modes
from somatlas.analysis.projection import rebuild
from somatlas.analysis.residuals import ResidualModel, largest_of_row
from somatlas.data.lags import with_lags
from somatlas.data.rows import Chunk
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.search.sweep import chunk_size

_STATE_ROWS, _MOST_STATES = 3, 2500
_TRUSTED_ALARMS = 5  # with so many held-out rows past its limit, a mode's own limit counts half
_LEAST_LIMIT = 0.5
_LEAST_LEVEL_SPREAD = 0.1  # a level that a mode never had scores as one that 1% of its rows had
_VALIDATED_SHARE, _FEWEST_VALIDATED = 0.2, 100


class Verdict(NamedTuple):
    """What a monitor makes of consecutive rows, for each of their cells."""

    contributions: Floats
    faults: NDArray[np.int8]  # places in `FAULT_NAMES`


class Monitor(NamedTuple):
    """All that is needed to judge a row, beside the map."""

    neurons: Indices  # those whose mean is a normal state
    neuron_modes: Indices
    modes: list[Mode]
    habits: Habits
    lags: tuple[int, ...]
    limit: float

    @classmethod
    def learn(
        cls,
        fitted: FittedMap,
        history: NormalRows,
        sound: Mask,
        lags: tuple[int, ...],
        contamination: float,
    ) -> Monitor:
        """Learn from the `sound` rows of `history`, of which at least 2 have their whole past."""
        usable, watched = history.with_whole_past(sound, lags), _watched(fitted)
        rows = history.values[usable]
        neurons = _normal_states(fitted)
        states = np.concatenate(
            [best for _, best in _nearest(fitted, neurons, fitted.schema.as_features(rows))]
        )
        found = find_modes((rows * fitted.schema.scaling.gain.numpy())[:, watched], states)
        kept, first = np.unique(states[found >= 0], return_index=True)
        row_modes = np.full(len(usable), -1)
        row_modes[usable] = found
        values, count = history.values[:, watched], found.max() + 1
        lagged = with_lags(values, lags)
        groups = [lagged[row_modes == mode] for mode in range(count)]
        categorical = fitted.schema.encoding.categorical[watched]
        modes, limit = _calibrate(_fit_modes(groups, len(lags), categorical), contamination)
        habits = Habits.learn(values, row_modes, count)
        habits.frozen_after[:, categorical] = np.inf
        return cls(neurons[kept], found[found >= 0][first], modes, habits, lags, limit)

    def judge(self, fitted: FittedMap, X: Any) -> Iterator[Verdict]:
        """Yield a verdict for each chunk of `X`. Lags and runs reach across the chunks."""
        watched = _watched(fitted)
        past: Floats = np.empty((0, watched.sum()))
        lengths: Indices = np.ones((1, watched.sum()), np.int64)
        for chunk, best in _nearest(fitted, self.neurons, X):
            rows, modes = chunk[:, watched], self.neuron_modes[best]
            recent, own = np.concatenate([past, rows]), slice(-len(rows), None)
            lengths = run_lengths(recent[-len(rows) - 1 :], lengths[-1])[own]
            past, lagged = recent[-max(self.lags[-1], 1) :], with_lags(recent, self.lags)[own]
            parts = np.empty(rows.shape)
            for mode in np.unique(modes):
                members = modes == mode
                parts[members] = self.modes[mode].contributions(lagged[members], len(self.lags))
            parts[best < 0] = np.nan
            faults = self.habits.faults(rows, lengths, modes)
            if faults.any():
                blame = np.fmax(1.01 * largest_of_row(parts), 2 * self.limit)
                parts = np.where(faults, blame[:, None], parts)
            verdict = Verdict(np.full(chunk.shape, np.nan), np.zeros(chunk.shape, np.int8))
            verdict.contributions[:, watched], verdict.faults[:, watched] = parts, faults
            yield verdict

    def saved(self) -> dict[str, Any]:
        """Return the monitor as plain values."""
        modes = [mode._asdict() for mode in self.modes]
        return self._asdict() | {"modes": modes, "habits": self.habits._asdict()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Monitor:
        """Return the monitor that was `saved`."""
        modes = [Mode(**mode) for mode in state["modes"]]
        return cls(**state)._replace(modes=modes, habits=Habits(**state["habits"]))


class NeuronMonitor(NamedTuple):
    """The detector of a file without modes: one model of the residuals from the nearest state."""

    spread: Floats
    precision: Floats | None

    def judge(self, fitted: FittedMap, X: Any) -> Iterator[Verdict]:
        """Yield the root mean square of each deviation alone and given the others."""
        model, watched = ResidualModel(*self), _watched(fitted)
        with fitted.searching(X, among=fitted.row_means()[_busy(fitted)]) as (search, rows):

            def residuals(chunk: Chunk) -> Tensor:
                best = search.match(chunk.prepared(rows.prepare)).best
                return chunk.values - rebuild(search, chunk.values, best)

            for part in rows.raw().map(residuals, chunk_size(search, rows)):
                alone, given, _ = model.deviations(np.where(watched, part.cpu().numpy(), np.nan))
                yield Verdict(np.hypot(alone, given) / 2**0.5, np.zeros(alone.shape, np.int8))

    def saved(self) -> dict[str, Any]:
        """Return the monitor as plain values."""
        return self._asdict()


def validate(
    fitted: FittedMap, history: NormalRows, sound: Mask, lags: tuple[int, ...], contamination: float
) -> dict[str, float]:
    """Return the share of alarms in the last stretch, learning only from the rows before it."""
    cut = len(sound) - int(_VALIDATED_SHARE * len(sound))
    before = NormalRows(history.values[:cut], history.steps[:cut])
    usable = history.with_whole_past(sound, lags)
    if usable.sum() < _FEWEST_VALIDATED or usable[:cut].sum() < 2 or not usable[cut:].any():
        return unknown_validation()
    monitor = Monitor.learn(fitted, before, sound[:cut], lags, contamination)
    start = max(cut - lags[-1], 0)
    verdicts = monitor.judge(fitted, fitted.schema.as_features(history.values[start:]))
    scores = np.concatenate([largest_of_row(verdict.contributions) for verdict in verdicts])
    alarms = scores[cut - start :][usable[cut:]] > monitor.limit
    values = history.values[:, _watched(fitted)]
    t2, limit = hotelling(values[:cut][sound[:cut]], values[cut:][usable[cut:]], contamination)
    t2_alarms = np.nan if np.isnan(limit) else (t2 > limit).mean()
    return {"false_alarms": float(alarms.mean()), "t2_false_alarms": float(t2_alarms)}


def unknown_validation() -> dict[str, float]:
    """Return the result of a validation that was not made."""
    return {"false_alarms": np.nan, "t2_false_alarms": np.nan}


def _fit_modes(groups: list[Floats], n_lags: int, categorical: Mask) -> list[tuple[Mode, Floats]]:
    """Return the mode of each group of rows, and its held-out scores."""
    screened = [ordinary_rows(rows) for rows in groups]
    groups = [rows[ordinary] for rows, (ordinary, _) in zip(groups, screened, strict=True)]
    width = groups[0].shape[1] // n_lags
    # Rounding is no fault, even in a sensor that never moved.
    level = np.fmax.reduce([np.fmax.reduce(np.abs(rows), axis=0) for rows in groups])
    span = np.fmax.reduce([np.fmax.reduce(r, axis=0) - np.fmin.reduce(r, axis=0) for r in groups])
    floor = np.where(level > 0, 1e-7 * level, 1e-6)
    floor = np.where(span > 1e-12 * level, np.minimum(floor, 1e-3 * span), floor)
    floor[np.tile(categorical, n_lags)] = _LEAST_LEVEL_SPREAD
    pooled: Floats | None = np.eye(width) if width * n_lags <= MOST_CORRELATED else None
    if pooled is not None and len(groups) > 1:
        parts = [standardise(rows[:, :width], floor[:width])[0] for rows in groups]
        standard = np.nan_to_num(np.concatenate(parts))
        pooled = standard.T @ standard / (len(standard) + 10 * width)
        np.fill_diagonal(pooled, 1)
    return [
        fit_mode(rows, moving, floor, pooled, n_lags)
        for rows, (_, moving) in zip(groups, screened, strict=True)
    ]


def _calibrate(fits: list[tuple[Mode, Floats]], contamination: float) -> tuple[list[Mode], float]:
    """Scale each mode so that the same share of its held-out scores lies past one common limit.

    A mode with few rows cannot show its own tail, and borrows the shape of all modes' tails.
    """
    counts = np.array([len(scores) for _, scores in fits])
    units, own = np.transpose([np.quantile(s, [0.9, 1 - contamination]) for _, s in fits])
    shapes = [s / unit for (_, s), unit in zip(fits, units, strict=True) if unit > _LEAST_LIMIT]
    borrowed = units * np.quantile(np.concatenate(shapes), 1 - contamination) if shapes else own
    trust = counts * contamination / (counts * contamination + _TRUSTED_ALARMS)
    limits = np.maximum(trust * own + (1 - trust) * borrowed, _LEAST_LIMIT)
    common = float(np.average(limits, weights=counts))
    factors = (common / limits).tolist()
    return [mode._replace(factor=f) for (mode, _), f in zip(fits, factors, strict=True)], common


def _watched(fitted: FittedMap) -> Mask:
    watched: Mask = fitted.schema.scaling.weights.numpy() > 0
    return watched


def _busy(fitted: FittedMap) -> Indices:
    """Return the neurons with several rows. A stray row is no state, unless most are such."""
    hits = fitted.stats.hits
    return np.flatnonzero((hits >= min(_STATE_ROWS, hits[hits > 0].median().item())).numpy())


def _normal_states(fitted: FittedMap) -> Indices:
    neurons = _busy(fitted)
    return neurons[:: -(-len(neurons) // _MOST_STATES)]


def _nearest(fitted: FittedMap, neurons: Indices, X: Any) -> Iterator[tuple[Floats, Indices]]:
    """Yield each chunk of `X`, and the place in `neurons` of each row's nearest mean, or -1."""
    # Prototypes stranded between two modes are no normal state; the means of their rows are.
    with fitted.searching(X, among=fitted.row_means()[torch.from_numpy(neurons)]) as (search, rows):

        def match(chunk: Chunk) -> tuple[Floats, Indices]:
            best = search.match(chunk.prepared(rows.prepare)).best
            return chunk.values.cpu().numpy().astype(np.float64), best.cpu().numpy()

        yield from rows.raw().map(match, chunk_size(search, rows))
