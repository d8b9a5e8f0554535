"""Whether some columns spread so much wider than others that those have no say."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from somatlas.data.rows import Rows
from somatlas.data.statistics import Bounds, sample_values
from somatlas.grid import Floats

FAR_APART = 10  # the narrower column then has under 1% of the wider one's say
_SPARED = 20  # one column in so many may be narrow, like the corner pixels of images


class Imbalance(NamedTuple):
    """How many times wider the `widest` column spreads than the `narrow` one."""

    ratio: float
    widest: int
    narrow: int


def column_spreads(rows: Rows, bounds: Bounds) -> Floats:
    """Return how far each column's values lie from its median, where they differ from it.

    That is about the standard deviation, but a rare flag or a mostly blank pixel keeps its unit.
    """
    sample = sample_values(rows, min(max(2**15 // rows.n_features, 256), 2048)).astype(np.float64)
    present = (sample == sample).sum(axis=0)
    medians = np.sort(sample, axis=0)[present // 2, np.arange(rows.n_features)]
    deviations = np.nan_to_num(sample - medians)
    differing = np.count_nonzero(deviations, axis=0)
    spreads = np.sqrt(np.square(deviations).sum(axis=0) / np.maximum(differing, 1))
    ranges = (bounds.high - bounds.low).cpu().numpy()
    return np.where(bounds.varies.cpu().numpy(), np.where(differing, spreads, ranges), 0.0)


def imbalance(spreads: Floats) -> Imbalance:
    """Compare the widest column with a narrow one. Constant columns do not count."""
    order = np.flatnonzero(spreads > 0)
    if not len(order):
        return Imbalance(1.0, 0, 0)
    order = order[spreads[order].argsort(kind="stable")]
    widest, narrow = int(order[-1]), int(order[(len(order) - 1) // _SPARED])
    return Imbalance(float(spreads[widest] / spreads[narrow]), widest, narrow)
