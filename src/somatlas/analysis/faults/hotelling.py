"""Plain Hotelling's T2, the baseline that a detector is compared with."""

from __future__ import annotations

import numpy as np
from scipy.special import fdtri

from somatlas.analysis.faults.mode import MOST_CORRELATED, standardise
from somatlas.grid import Floats


def hotelling(normal: Floats, new: Floats, contamination: float) -> tuple[Floats, float]:
    """Return the T2 of the `new` rows, and its textbook limit from the F distribution.

    A gap counts as the column's mean. The limit is NaN if the `normal` rows are too few.
    """
    count, width = normal.shape
    if width >= count or width > MOST_CORRELATED:
        return np.full(len(new), np.nan), np.nan
    standard, centre, spread = standardise(normal, np.full(width, 1e-150))
    standard, new = np.nan_to_num(standard), np.nan_to_num((new - centre) / spread)
    variances, axes = np.linalg.eigh(standard.T @ standard / (count - 1))
    real = variances > 1e-12
    rank = int(real.sum())
    t2 = np.square(new.clip(-1e100, 1e100) @ axes[:, real]) @ (1 / variances[real])
    scale = rank * (count**2 - 1) / (count * (count - rank))
    return t2, float(scale * fdtri(rank, count - rank, 1 - contamination))
