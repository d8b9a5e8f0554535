"""Parting a map's states into operating modes, as far as held-out stretches bear the parts out."""

from __future__ import annotations

from collections import deque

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
_LARGEST_GAIN = 5.0  # that one row can add or take
_SAMPLE_ROWS, _MOST_AXES = 8000, 64
_RIDGE = 1e-3
_PASSAGE_TREND, _PASSAGE_SHARE = 0.8, 0.25


def contiguous_folds(count: int) -> list[slice]:
    """Cut rows in time order into stretches, because neighbours in time flatter each other."""
    ends = np.unique(np.arange(FOLDS + 1) * count // FOLDS).tolist()
    return [slice(start, stop) for start, stop in zip(ends, ends[1:], strict=False)]


def find_modes(rows: Floats, states: Indices) -> Indices:
    """Return each row's mode, or -1 for a row of a start-up or a like passage.

    The `rows` are scaled, in time order and without gaps. Rows of one state share their mode.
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
    passing = np.isin(modes, passages)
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
    means = np.stack([np.bincount(state, column) for column in rows.T], axis=1) / hits[:, None]
    tree, step = ward(means), -(-len(rows) // _SAMPLE_ROWS)
    sample = _standardised(rows[::step])
    for wanted in _PARTS:
        parts = _without_small(fcluster(tree, min(wanted, most), "maxclust") - 1, means, hits)
        found = parts.max() + 1
        if found > 1 and _gain(sample, parts[state[::step]]) > _LEAST_GAIN * np.log2(found):
            return parts[state]
    return None


def _without_small(parts: Indices, means: Floats, hits: Indices) -> Indices:
    """Give each state of a part with too few rows to the part of the nearest other state."""
    small = (np.bincount(parts, hits) < FEWEST_ROWS)[parts]
    if small.all():
        return np.zeros_like(parts)
    parts[small] = parts[~small][cdist(means[small], means[~small]).argmin(axis=1)]
    return np.unique(parts, return_inverse=True)[1].astype(np.int64)


def _standardised(rows: Floats) -> Floats:
    """Return the rows with columns of unit spread, and only the main axes of a wide table."""
    rows = (rows - rows[0])[:, np.ptp(rows, axis=0) > 0]
    rows = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-150)
    if rows.shape[1] <= _MOST_AXES:
        return rows
    axes = np.random.default_rng(0).normal(size=(rows.shape[1], _MOST_AXES))
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    projected: Floats = rows @ axes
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
        for place, group in enumerate(groups):
            borrowed = width / (len(group) + width)
            covariance = (1 - borrowed) * (_covariance(group) + _RIDGE * np.eye(width))
            residuals = rows[fold][nearest == place] - centres[place]
            density = _log_density(residuals, covariance + borrowed * whole)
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


def _is_passage(rows: Floats) -> bool:
    """Return whether the rows mostly move one way in time, and so are no state to stay in."""
    time, centred = np.arange(len(rows)) - (len(rows) - 1) / 2, rows - rows[0]
    centred -= centred.mean(axis=0)
    explained = np.square(time @ centred).sum() / max(time @ time, 1)
    return bool(explained > _PASSAGE_TREND * np.square(centred).sum())
