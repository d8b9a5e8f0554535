"""Small ridge regressions, one for each query, on the past rows most like it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.sensor.neighbours import Past
from somatlas.grid import Floats, Indices

_PENALTIES = tuple(10.0**power for power in (-6, -3, -2, -1.5, -1, -0.5, 0, 1, 3))
_FOCUS_QUERIES, _FOCUS_NEIGHBOURS, _FOCUS_ROUNDS = 150, 100, 2
_LEAST_FOCUS = 0.01


def nearness(distances: Floats) -> Floats:
    """Return the weights of neighbours at these rising `distances`. They add up to 1."""
    weights: Floats = np.exp(-3 * np.square(distances / distances[:, -1:].clip(min=1e-150)))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def local_fits(
    offsets: Floats, values: Floats, weights: Floats, penalties: Floats
) -> tuple[Floats, Floats]:
    """Fit `values` on the neighbours' `offsets` from each query. Return the fits there, and slopes.

    There is a fit for each of the `penalties`, which are relative to the neighbours' variance.
    """
    d, level = offsets.shape[2], (weights * values).sum(axis=1, keepdims=True)
    centre = weights[:, None] @ offsets
    weighted = ((offsets - centre) * weights[..., None]).mT
    gram, pull = weighted @ offsets, weighted @ values[..., None]
    # The distance to the query counts too: rows that hardly differ say nothing about a slope.
    size = np.abs(gram.trace(axis1=1, axis2=2)) / d + 1e-3 * np.square(centre).sum(axis=(1, 2))
    ridges = (np.outer(size, penalties) + 1e-200)[..., None, None] * np.eye(d)
    slopes: Floats = np.asarray(np.linalg.solve(gram[:, None] + ridges, pull[:, None]), np.float64)
    return level - (centre[:, None] @ slopes)[..., 0, 0], slopes[..., 0]


def find_focus(past: Past) -> Floats:
    """Return a weight for each column, by how much the target's slope along it varies.

    A column with one slope everywhere, or none, is the global model's business. Neighbours need
    to be near only in the others.
    """
    d, gain = past.rows.shape[1], past.gain
    queries, focus = past.rows[:: len(past) // _FOCUS_QUERIES + 1], np.ones(d)

    def slopes(own: Indices, nearest: Indices, distances: Floats) -> Floats:
        offsets = (past.rows[nearest] - queries[own, None]) * gain
        return local_fits(offsets, past.targets[nearest], nearness(distances), np.full(1, 0.1))[1][
            :, 0
        ]

    for _ in range(_FOCUS_ROUNDS):
        found = past.focused(focus).for_neighbours(
            queries, max(_FOCUS_NEIGHBOURS, 4 * d), slopes, d
        )
        bending = np.nan_to_num(found).var(axis=0)
        focus = (bending / bending.max()).clip(min=_LEAST_FOCUS) if bending.max() > 0 else focus
    return focus


def predict_locally(past: Past, queries: Floats, n_neighbors: int, alpha: float | None) -> Floats:
    """Return each query's prediction and its standard deviation, from one local model alone.

    A query's model leaves out the features that the query lacks, so that what they would have
    explained counts toward the error.
    """
    few, gain = slice(None, None, len(past) // 1000 + 1), past.gain
    steepness = past.targets[few].var() / ((past.rows[few].var(axis=0) @ np.square(gain)) or 1)

    def predict(own: Indices, nearest: Indices, distances: Floats) -> Floats:
        offsets = np.nan_to_num((past.rows[nearest] - queries[own, None]) * gain)
        parts = offsets, past.targets[nearest, None], nearness(distances)[..., None]
        return _ridge(*map(torch.from_numpy, parts), alpha=alpha, steepness=steepness)[
            ..., 0
        ].numpy()

    return past.for_neighbours(queries, n_neighbors, predict, 2)


def _ridge(
    offsets: Tensor, targets: Tensor, weights: Tensor, *, alpha: float | None, steepness: float
) -> Tensor:
    """Fit the targets on the neighbours' `offsets` from the query, and read the fit at offset 0.

    The penalty is relative to the neighbours' own variance. Without `alpha`, several penalties
    are blended by how well each predicts the neighbours when they are left out in turn.
    `steepness`, the target's usual squared slope, stands in where the neighbours show none.
    """
    centre, level = ((weights * part).sum(dim=1, keepdim=True) for part in (offsets, targets))
    root = weights.sqrt()
    left, singular, right = torch.linalg.svd(root * (offsets - centre), full_matrices=False)
    response = root * (targets - level)
    along, toward = left.mT @ response, right @ -centre.mT
    variances = singular.square()[..., None]
    # The distance to the query counts too: rows that hardly differ say nothing about a slope.
    size = variances.mean(dim=1, keepdim=True) + 1e-3 * centre.square().sum(dim=2, keepdim=True)
    fits = []
    for penalty in _PENALTIES if alpha is None else (max(alpha, 1e-12),):
        inverse = 1 / (variances + penalty * size + 1e-300)
        shrink = variances * inverse
        reading = toward * singular[..., None] * inverse
        leverage = weights + left.square() @ shrink
        left_out = (response - left @ (shrink * along)) / (1 - leverage).clamp(min=1e-9)
        error = left_out.square().sum(dim=1)
        fits.append(torch.stack([level[:, 0] + (reading * along).sum(dim=1), error]))
    values, errors = torch.stack(fits).unbind(dim=1)
    shares = torch.softmax(-offsets.shape[1] / 8 * errors.clamp(min=1e-300).log(), dim=0)
    low, high = targets.aminmax(dim=1)
    prediction = (shares * values).sum(dim=0).clamp(low - (high - low) / 2, high + (high - low) / 2)
    variance = (shares * (errors + (values - prediction).square())).sum(dim=0)
    spanned = (toward.square() * variances / (variances + 1e-3 * size + 1e-300)).sum(dim=1)
    beyond = centre.square().sum(dim=2) - spanned - variances.sum(dim=1)
    variance += steepness * beyond.clamp(min=0)
    return torch.stack([prediction, variance.sqrt()], dim=1)
