"""Parting a map's states into operating modes, as far as held-out stretches bear the parts out."""

from __future__ import annotations

from collections import deque
from itertools import pairwise

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from somatlas.grid import Floats, Indices

FOLDS = 5
FEWEST_ROWS = 30  # of a mode
_MOST_MODES = 32
_PARTS = (2, 4, 8)  # halves of a ring are little better than the whole, but eighths are
_LEAST_GAIN = 0.15  # in log-likelihood per row, for each doubling of the parts
_COLUMN_COST = 4  # in log-likelihood, for each column of each part: small parts calibrate poorly
_LARGEST_GAIN = 5.0  # that one row can add or take
_SAMPLE_ROWS, _MOST_AXES = 8000, 64
_RIDGE = 1e-3
_PASSAGE_TREND, _PASSAGE_SHARE = 0.8, 0.25
_SPIKE_JUMPS, _SPIKE_SCATTER = 3, 0.25


def contiguous_folds(count: int) -> list[slice]:
    """Cut rows in time order into stretches, because neighbours in time flatter each other."""
    ends = np.unique(np.arange(FOLDS + 1) * count // FOLDS).tolist()
    return [slice(start, stop) for start, stop in pairwise(ends)]


def find_modes(rows: Floats, states: Indices) -> Indices:
    """Return each row's mode, or -1 for a spike, or a row of a passage such as a start-up.

    The `rows` are scaled and in time order. Rows of one state share their mode.
    """
    modes, count = np.zeros(len(rows), np.int64), 1
    waiting = deque([np.arange(len(rows))])
    while waiting:
        members = waiting.popleft()
        parts = _split(rows[members], states[members], _MOST_MODES - count + 1)
        if parts is not None:
            modes[members] = modes.max() + 1 + parts
            count += parts.max()
            waiting.extend(members[parts == part] for part in range(parts.max() + 1))
    passages = [mode for mode in np.unique(modes) if _is_passage(rows[modes == mode])]
    passing = np.isin(modes, passages + _of_spikes(rows, modes))
    if passing.mean() > _PASSAGE_SHARE:  # then the plant drifts, and that is normal
        passing[:] = False
    modes[~passing] = np.unique(modes[~passing], return_inverse=True)[1]
    modes[passing] = -1
    return modes


def _split(rows: Floats, states: Indices, most: int) -> Indices | None:
    """Return each row's part in the coarsest split that is worth making, if there is one."""
    _, state, hits = np.unique(states, return_inverse=True, return_counts=True)
    if len(hits) < 2 or len(rows) < 2 * FEWEST_ROWS or most < 2:
        return None
    means = _state_means(rows, state)
    chosen = np.arange(0, len(rows), -(-len(rows) // _SAMPLE_ROWS))
    filled = _with_drawn_gaps(rows[chosen], means[state[chosen]])
    ordinary = _without_strays(_standardised(filled))
    tree, sample, chosen = ward(means), _standardised(filled[ordinary]), chosen[ordinary]
    for wanted in _PARTS:
        parts = _without_small(fcluster(tree, min(wanted, most), "maxclust") - 1, means, hits)
        found = parts.max() + 1
        needed = _LEAST_GAIN * np.log2(found) + _COLUMN_COST * sample.shape[1] * found / len(rows)
        if found > 1 and _gain(sample, parts[state[chosen]]) > needed:
            return parts[state]
    return None


def _state_means(rows: Floats, state: Indices) -> Floats:
    """Return each state's mean. Where it has no value, it gets the mean of all rows."""
    sums, counts = (
        np.stack([np.bincount(state, column) for column in table.T], axis=1)
        for table in (np.nan_to_num(rows), rows == rows)
    )
    overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return np.where(counts, sums / np.maximum(counts, 1), overall)


def _with_drawn_gaps(rows: Floats, means: Floats) -> Floats:
    """Fill gaps with their state's mean and usual noise. Equal values would look like a mode."""
    missing = np.isnan(rows)
    if not missing.any():
        return rows
    variance = np.nansum(np.square(rows - means), axis=0) / np.maximum((~missing).sum(axis=0), 1)
    noise = np.random.default_rng(0).normal(size=rows.shape) * np.sqrt(variance)
    return np.where(missing, means + noise, rows)


def _without_strays(rows: Floats) -> Indices:
    """Leave out far rows that are too few for a mode. Any part would gain by lacking them."""
    precision = np.linalg.inv(_covariance(rows) + _RIDGE * np.eye(rows.shape[1]))
    t2 = np.einsum("ij,ij->i", rows @ precision, rows)
    far = t2 > 3 * np.quantile(t2, 0.9) + 20
    return np.flatnonzero(~far) if far.sum() < FEWEST_ROWS else np.arange(len(rows))


def _without_small(parts: Indices, means: Floats, hits: Indices) -> Indices:
    """Give each state of a part with too few rows to the part of the nearest other state."""
    small = (np.bincount(parts, hits) < FEWEST_ROWS)[parts]
    if small.all():
        return np.zeros_like(parts)
    parts[small] = parts[~small][cdist(means[small], means[~small]).argmin(axis=1)]
    return np.unique(parts, return_inverse=True)[1].astype(np.int64)


def _standardised(rows: Floats) -> Floats:
    """Return the rows with columns of unit spread, and only the main axes of a wide table."""
    moving = (rows - rows[0])[:, np.ptp(rows, axis=0) > 0]
    scaled: Floats = (moving - moving.mean(axis=0)) / np.maximum(moving.std(axis=0), 1e-150)
    if scaled.shape[1] <= _MOST_AXES:
        return scaled
    axes = np.random.default_rng(0).normal(size=(scaled.shape[1], _MOST_AXES))
    for _ in range(2):
        axes = np.linalg.qr(scaled.T @ (scaled @ axes))[0]
    projected: Floats = scaled @ axes
    return projected


def _gain(rows: Floats, parts: Indices) -> float:
    """Return how much likelier a held-out row is under a Gaussian for each part than under one."""
    total, width = 0.0, rows.shape[1]
    for fold in contiguous_folds(len(rows)):
        known, known_parts = np.delete(rows, fold, axis=0), np.delete(parts, fold)
        whole = _covariance(known) + _RIDGE * np.eye(width)
        seen = np.flatnonzero(np.bincount(known_parts) >= FEWEST_ROWS // 3)
        if not (len(seen) and width):
            return 0.0
        groups = [known[known_parts == part] for part in seen]
        centres = np.stack([group.mean(axis=0) for group in groups])
        # A part that went with the fold is new to the model, as it would be in the future.
        own = parts[fold, None] == seen
        nearest = np.where(own, -1, cdist(rows[fold], centres)).argmin(axis=1)
        gains = -_log_density(rows[fold] - known.mean(axis=0), whole)
        covariances = [_covariance(group) + _RIDGE * np.eye(width) for group in groups]
        pooled = np.average(covariances, axis=0, weights=list(map(len, groups)))
        for place, group in enumerate(groups):
            covariance = (len(group) * covariances[place] + width * pooled) / (len(group) + width)
            density = _log_density(rows[fold][nearest == place] - centres[place], covariance)
            gains[nearest == place] += density + np.log(len(group) / len(known))
        total += gains.clip(-_LARGEST_GAIN, _LARGEST_GAIN).sum()
    return total / len(rows)


def _covariance(rows: Floats) -> Floats:
    centred = rows - rows.mean(axis=0)
    covariance: Floats = centred.T @ centred / len(rows)
    return covariance


def _log_density(residuals: Floats, covariance: Floats) -> Floats:
    root = np.linalg.cholesky(covariance)
    white = residuals @ solve_triangular(root, np.eye(len(root)), lower=True).T
    density: Floats = -np.square(white).sum(axis=1) / 2 - np.log(root.diagonal()).sum()
    return density


def _of_spikes(rows: Floats, modes: Indices) -> list[int]:
    """Return the modes whose rows are each a like jump of one sensor from the row before."""
    if not modes.any():
        return []
    jumps = np.nan_to_num(np.abs(np.diff(rows, axis=0, prepend=rows[:1])))
    usual, found = np.quantile(jumps, 0.9, axis=0), []
    for mode in np.unique(modes).tolist():
        low, middle, high = np.quantile(jumps[modes == mode], [0.25, 0.5, 0.75], axis=0)
        far = middle > _SPIKE_JUMPS * usual
        # A flag has no usual jump, and the jumps of a heavy tail are not alike.
        if far.sum() == 1 and usual[far] > 0 and (high - low < _SPIKE_SCATTER * middle)[far]:
            found.append(mode)
    return found


def _is_passage(rows: Floats) -> bool:
    """Return whether the rows mostly move one way in time, and so are no state to stay in."""
    time, centred = np.arange(len(rows)) - (len(rows) - 1) / 2, rows - np.fmax.reduce(rows, axis=0)
    centred = np.nan_to_num(centred - _state_means(centred, np.zeros(len(rows), np.int64)))
    explained = np.square(time @ centred).sum() / max(time @ time, 1)
    return bool(explained > _PASSAGE_TREND * np.square(centred).sum())
