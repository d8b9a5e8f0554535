"""How unusual each feature of a row is, given the nearest normal state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import CHUNK_CELLS, as_tensor
from somatlas.grid import Floats

_MOST_CORRELATED = 1000  # features; beyond this, each is judged on its own
_SHRINKAGE = 0.01


class ResidualModel(NamedTuple):
    """The spread and the correlations of normal residuals."""

    spread: Floats
    precision: Floats | None  # of the residuals divided by `spread`

    @classmethod
    def fit(cls, residuals: Floats, floor: Floats) -> ResidualModel:
        """Learn from `residuals`, which may have gaps; no spread is taken to be under `floor`."""
        count, d = residuals.shape
        present = np.maximum((~np.isnan(residuals)).sum(axis=0), 1)
        spread = np.maximum(np.sqrt(np.nansum(np.square(residuals), axis=0) / present), floor)
        if d > _MOST_CORRELATED:
            return cls(spread, None)
        standard = np.nan_to_num(residuals / spread)
        # Shrunk so that few rows cannot make up exact relations between many features.
        shrinkage = _SHRINKAGE + 0.5 * d / (count + d)
        correlation = (1 - shrinkage) * standard.T @ standard / count
        np.fill_diagonal(correlation, 1.0)
        return cls(spread, np.linalg.inv(correlation))

    def deviations(self, residuals: Tensor) -> Tensor:
        """Return each residual in standard deviations, NaN where it is missing.

        That is the root mean square of two views: the feature alone, and the feature against what
        the other features' residuals predict for it, which shows a broken relation between them.
        """
        alone = residuals / as_tensor(self.spread, residuals.device)
        if self.precision is None:
            return alone.abs_()
        precision = as_tensor(self.precision, residuals.device)
        given_others = _with_expected_gaps(alone, precision) @ precision / precision.diag().sqrt()
        return alone.hypot(given_others).div_(2**0.5)


def _with_expected_gaps(values: Tensor, precision: Tensor) -> Tensor:
    """Fill each gap with its expectation given the rest of the row, so that it breaks nothing."""
    missing, filled = values.isnan(), values.nan_to_num(0.0)
    gapped = missing.any(dim=1).nonzero()[:, 0]
    if not len(gapped):
        return filled
    width = int(missing.sum(dim=1).max())
    for part in gapped.split(max(CHUNK_CELLS // width**2, 1)):
        real, where = missing[part].double().topk(width, dim=1)
        system = precision[where[:, :, None], where[:, None]] * real[:, :, None] * real[:, None]
        pull = (filled[part] @ precision).gather(1, where) * real
        expected = torch.linalg.solve(system + torch.diag_embed(1 - real), -pull)
        filled[part] = filled[part].scatter_add(1, where, expected)
    return filled
