"""How unusual each feature of a row is, given the nearest normal state."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.devices import as_tensor, scratch_cells
from somatlas.grid import Floats

_MOST_CORRELATED = 1000  # features; beyond this, each is judged on its own
_UNSEEN_SPREADS = 6
_SHRINKAGE = 0.01


class ResidualModel(NamedTuple):
    """The spread and the correlations of normal residuals."""

    spread: Floats
    precision: Floats | None  # of the residuals divided by `spread`

    @classmethod
    def fit(cls, residuals: Floats, floor: Floats) -> ResidualModel:
        """Learn from `residuals`, which may have gaps; no spread is taken to be under `floor`."""
        count, d = residuals.shape
        spread = np.maximum(root_mean_square(residuals), floor)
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


def root_mean_square(residuals: Floats) -> Floats:
    """Return each feature's typical residual, or 0 if it has none."""
    present = np.maximum((~np.isnan(residuals)).sum(axis=0), 1)
    spread: Floats = np.sqrt(np.nansum(np.square(residuals), axis=0) / present)
    return spread


def of_unseen_states(held_out: Floats, fitted: Floats, spread: Floats) -> NDArray[np.bool_]:
    """Return which rows lie far out when `held_out`, only because their state went with them.

    Such rows are normal, as their `fitted` residuals show, and would blind the threshold.
    """
    typical = [np.median(np.nansum(np.square(r / spread), axis=1)) for r in (held_out, fitted)]
    inflation = np.sqrt(max(typical[0] / (typical[1] or 1), 1))
    limits = np.maximum(_UNSEEN_SPREADS * inflation * spread, 3 * np.abs(fitted))
    unseen: NDArray[np.bool_] = np.any(np.abs(held_out) > limits, axis=1)
    # If most states are new, the future's will be too.
    return unseen if unseen.mean() < 0.5 else np.zeros_like(unseen)


def _with_expected_gaps(values: Tensor, precision: Tensor) -> Tensor:
    """Fill each gap with its expectation given the rest of the row, so that it breaks nothing."""
    missing, filled = values.isnan(), values.nan_to_num(0.0)
    gapped = missing.any(dim=1).nonzero()[:, 0]
    if not len(gapped):
        return filled
    width = int(missing.sum(dim=1).max())
    for part in gapped.split(max(scratch_cells(values.device) // width**2, 1)):
        real, where = missing[part].double().topk(width, dim=1)
        system = precision[where[:, :, None], where[:, None]] * real[:, :, None] * real[:, None]
        pull = (filled[part] @ precision).gather(1, where) * real
        expected = torch.linalg.solve(system + torch.diag_embed(1 - real), -pull)
        filled[part] = filled[part].scatter_add(1, where, expected)
    return filled
