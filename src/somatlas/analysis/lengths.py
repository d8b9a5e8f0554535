"""Tables of a distance that is not one between points, and the flat space that fits them best."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import spans
from somatlas.distances import Distance, Form
from somatlas.grid import Floats

_BLOCK_CELLS = 2**19
_NUDGE = 1e-3  # of the way to another point


def distance_table(distance: Distance, rows: Tensor, others: Tensor) -> Floats:
    """Return the distance from each of the prepared, complete `rows` to each of the `others`."""
    if distance.form is Form.SQUARES_OVER_UNION:  # by products, since fingerprints are wide
        rows, others = rows * distance.gain, others * distance.gain
        shared = rows @ others.T
        union = rows.square().sum(dim=1)[:, None] + others.square().sum(dim=1) - shared
        return torch.where(union > 0, 1 - shared / union, 0.0).clamp_(min=0).numpy()
    step = max(_BLOCK_CELLS // others.numel(), 1)
    blocks = (distance.measure(rows[span, None], others, False) for span in spans(len(rows), step))
    return torch.cat(list(blocks)).numpy()


def growth_power(distance: Distance, points: Tensor) -> int:
    """Return 2 if the distance grows as the square of a small step, as Tanimoto's does, or else 1.

    It is measured, since a user's function does not say.
    """
    some = points[:: len(points) // 32 + 1]
    step = _NUDGE * (some.roll(1, dims=0) - some)
    near, far = (distance.measure(some + times * step, some, False) for times in (1, 2))
    return 2 if (far / near).nanmedian() > 2**1.5 else 1


def classical_scaling(squares: Floats, anchors: Floats) -> Floats:
    """Return points whose squared distances fit a table of `squares` to some anchors.

    `anchors` is that table among the anchors themselves. What no flat space can hold shows as
    negative variances, and an axis that is weaker than those is left out.
    """
    means = anchors.mean(axis=0)
    variances, axes = np.linalg.eigh((means[:, None] + means - means.mean() - anchors) / 2)
    kept = np.flatnonzero(variances > max(-variances[0], 1e-10 * variances[-1]))[::-1]
    if not len(kept):
        return np.zeros((len(squares), 1))
    points: Floats = (means - squares) / 2 @ (axes[:, kept] / np.sqrt(variances[kept]))
    return points
