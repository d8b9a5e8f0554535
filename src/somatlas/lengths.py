"""Tables of a distance that is not one between points, and the flat space that fits them best."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import spans
from somatlas.distances import Distance, Form
from somatlas.grid import Floats, Grid

_BLOCK_CELLS = 2**19
_ANCHOR_ROWS = 100
_NUDGE = 1e-3  # of the way to another point


def distance_table(distance: Distance, rows: Tensor, others: Tensor) -> Floats:
    """Return the distance from each of the prepared, complete `rows` to each of the `others`."""
    if distance.form is Form.SQUARES_OVER_UNION:  # by products, since fingerprints are wide
        rows, others = rows * distance.gain, others * distance.gain
        norms = rows.square().sum(dim=1)[:, None] + others.square().sum(dim=1)
        return tanimoto_of((rows @ others.T).cpu().numpy(), norms.cpu().numpy())
    if distance.form is Form.WARPED:  # its search has the compiled costs
        from somatlas.search.warping import WarpingSearch

        search = WarpingSearch(Grid((1, len(others))), distance, others, len(rows))
        return distance.finish(search.costs(rows, False)).cpu().numpy()
    step = max(_BLOCK_CELLS // others.numel(), 1)
    blocks = (distance.measure(rows[span, None], others, False) for span in spans(len(rows), step))
    return torch.cat(list(blocks)).cpu().numpy()


def tanimoto_of(products: Floats, norms: Floats) -> Floats:
    """Return the Tanimoto distances of pairs with these ``x.w`` and ``x.x + w.w``."""
    distances: Floats = (norms - 2 * products).clip(min=0) / (norms - products + 1e-300)
    return distances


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
    negative variances. An axis that is weaker than those is kept only if it lowers Sammon's stress.
    """
    means = anchors.mean(axis=0)
    variances, axes = np.linalg.eigh((means[:, None] + means - means.mean() - anchors) / 2)
    kept = np.flatnonzero(variances > max(1e-10 * variances[-1], 0))[::-1]
    if not len(kept):
        return np.zeros((len(squares), 1))
    placed, lengths = axes[:, kept] * np.sqrt(variances[kept]), np.sqrt(anchors)

    def stress(count: int) -> float:
        products = placed[:, :count] @ placed[:, :count].T
        found = np.sqrt((products.diagonal()[:, None] + products.diagonal() - 2 * products).clip(0))
        return float((np.square(found - lengths) / np.where(lengths > 0, lengths, np.inf)).sum())

    strong = max(int(np.count_nonzero(variances[kept] > -variances[0])), 1)
    counts = np.unique(np.geomspace(strong, len(kept), 8).round().astype(int))
    kept = kept[: min(counts, key=stress)]
    points: Floats = (means - squares) / 2 @ (axes[:, kept] / np.sqrt(variances[kept]))
    return points


def points_by_distance(distance: Distance, rows: Tensor) -> Floats:
    """Return points that lie about as far apart as the `rows` do, by an even sample of them."""
    anchors = slice(None, None, len(rows) // _ANCHOR_ROWS + 1)
    squares = distance_table(distance, rows, rows[anchors]) ** (2 / growth_power(distance, rows))
    return classical_scaling(squares, (squares[anchors] + squares[anchors].T) / 2)
