"""The batch rule on per-neuron sums that fade, for rows that come in batches and drift."""

from __future__ import annotations

import torch
from torch import Tensor

from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Rows
from somatlas.data.statistics import Bounds, survey
from somatlas.grid import Grid
from somatlas.metrics import Metric
from somatlas.training.initialization import initial_prototypes
from somatlas.training.principal import principal_components
from somatlas.training.rules import batch_update
from somatlas.training.settings import Settings
from somatlas.training.smoothing import smooth
from somatlas.training.trained import Memory

_REMEMBERED_ROWS = 16  # for each neuron: fewer make a noisy map, more lag behind a drift
_FORGETTING = 0.02, 0.3  # even tiny batches follow a drift, and no batch rewrites the map alone
_FORGOTTEN = 1e-6  # of a row: a neuron with less weight is empty, and follows its neighbours
_AGE_PER_MEMORY = 10  # a young encoder changes fast: remember a tenth of the steps at most


def start(
    settings: Settings, grid: Grid, metric: Metric, rows: Rows, count: int
) -> tuple[Tensor, Tensor]:
    """Return prototypes on the principal plane of `rows`, and sums that stand for `count` rows.

    The start counts as a batch, or one row alone would draw every prototype onto itself.
    """
    rows, bounds, _ = survey(rows, metric.weights > 0)
    data = TrainingData(rows, metric, bounds)
    principal = principal_components(data, rows)
    prototypes = initial_prototypes("pca", grid, data, principal, settings.generator())
    return prototypes, Memory.assumed(prototypes).totals * min(count / len(prototypes), 1)


def collapsed(prototypes: Tensor) -> Tensor:
    """Return whether all prototypes are equal. One would then win every row for ever."""
    apart = (prototypes - prototypes[0]).abs_().amax(dim=0) > 1e-14 * prototypes[0].abs()
    return ~apart.any() & (len(prototypes) > 1)


def add_batch(totals: Tensor, batch: Tensor, steps: int, forgetting: float | None) -> Tensor:
    """Return the sums faded by `forgetting`, or by a share that suits the batch, plus its own."""
    dropped: Tensor | float | None = forgetting
    if dropped is None:
        share = batch[:, -1].sum() / (_REMEMBERED_ROWS * len(batch))
        dropped = share.clamp_(min=_AGE_PER_MEMORY / (steps + 1)).clamp_(*_FORGETTING)
    totals = totals * (1 - dropped) + batch
    return totals.mul_(totals[:, -1:] >= _FORGOTTEN)


def moved(
    settings: Settings, grid: Grid, sigma: float, prototypes: Tensor, totals: Tensor
) -> Tensor:
    """Return the prototypes after the batch rule on `totals`."""
    pull = smooth(grid, settings.kernel, sigma, totals, prototypes.shape[1])
    return batch_update(prototypes, pull, range_of_means(totals))


def range_of_means(totals: Tensor) -> Bounds:
    """Stand in for the rows' range with one that follows a drift, and is equal on all ranks."""
    means = totals[:, :-1] / totals[:, -1:]
    return Bounds(means.nan_to_num(torch.inf).amin(dim=0), means.nan_to_num(-torch.inf).amax(dim=0))
