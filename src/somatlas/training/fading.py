"""The batch rule on per-neuron sums that fade, for rows that come in batches and drift."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from somatlas.data.encoding import Encoding
from somatlas.data.preparation import TrainingData
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.statistics import Bounds, scan
from somatlas.distances import Distance
from somatlas.grid import Grid
from somatlas.training.initialization import initial_prototypes
from somatlas.training.principal import principal_components
from somatlas.training.settings import Settings

_REMEMBERED_ROWS = 16  # for each neuron: fewer make a noisy map, more lag behind a drift
_FORGETTING = 0.02, 0.3  # even tiny batches follow a drift, and no batch rewrites the map alone
_FORGOTTEN = 1e-6  # of a row: a neuron with less weight is empty, and follows its neighbours
_AGE_PER_MEMORY = 10  # a young encoder changes fast: remember a tenth of the steps at most


class FadingSums(NamedTuple):
    """Each neuron's sums of its rows, and one column of their weights."""

    values: Tensor
    weights: Tensor

    def plus(self, batch: FadingSums, steps: int, forgetting: float | None) -> FadingSums:
        """Fade the sums by `forgetting`, or by a share that suits the `batch`, and add its own."""
        dropped: Tensor | float | None = forgetting
        if dropped is None:
            share = batch.weights.sum() / (_REMEMBERED_ROWS * len(batch.weights))
            dropped = share.clamp_(min=_AGE_PER_MEMORY / (steps + 1)).clamp_(*_FORGETTING)
        kept = 1 - dropped
        values, weights = self.values * kept + batch.values, self.weights * kept + batch.weights
        remembered = weights >= _FORGOTTEN
        return FadingSums(values.mul_(remembered), weights.mul_(remembered))

    def range_of_means(self) -> Bounds:
        """Return a stand-in for the rows' range that follows a drift."""
        means = self.values / self.weights
        return Bounds(means.nan_to_num(torch.inf).amin(0), means.nan_to_num(-torch.inf).amax(0))


def start(
    settings: Settings, grid: Grid, distance: Distance, rows: Rows, count: int
) -> tuple[Tensor, FadingSums]:
    """Return prototypes on the principal plane of `rows`, and sums that stand for `count` rows.

    The start counts as a batch, or one row alone would draw every prototype onto itself.
    """
    rows, bounds, *_ = scan(rows, distance.scaling.weights > 0)
    data = TrainingData(rows, Schema(distance.scaling, Encoding(rows.n_features)), distance, bounds)
    principal = principal_components(data, rows)
    prototypes = initial_prototypes("pca", grid, data, principal, settings.generator())
    weights = prototypes.new_full((len(prototypes), 1), min(count / len(prototypes), 1))
    return prototypes, FadingSums(prototypes * weights, weights)


def collapsed(prototypes: Tensor) -> Tensor:
    """Return whether all prototypes are equal. One would then win every row for ever."""
    apart = (prototypes - prototypes[0]).abs_().amax(dim=0) > 1e-14 * prototypes[0].abs()
    return ~apart.any() & (len(prototypes) > 1)
