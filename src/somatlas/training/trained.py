"""A trained map and what it remembers of its rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.data.statistics import Bounds
from somatlas.grid import Grid, Indices
from somatlas.metrics import Metric
from somatlas.search.contract import Tally

Record = dict[str, Any]
History = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Memory:
    """Per-neuron sums of the rows seen so far, never the rows themselves."""

    totals: Tensor  # laid out as `Tally.totals`
    hits: Tensor
    bounds: Bounds

    @classmethod
    def of(cls, tally: Tally, bounds: Bounds) -> Memory:
        """Return the memory of the rows behind `tally`."""
        return cls(tally.totals.contiguous(), tally.hits.contiguous(), bounds)

    @classmethod
    def assumed(cls, prototypes: Tensor) -> Memory:
        """Return the memory of a map whose rows are unknown: each prototype stands for one."""
        ones = prototypes.new_ones(len(prototypes), 1)
        bounds = Bounds(prototypes.amin(dim=0), prototypes.amax(dim=0))
        return cls(torch.cat([prototypes, ones], dim=1), ones[:, 0], bounds)

    @property
    def weights(self) -> Tensor:
        """The weight behind each neuron's sums: one column, or with gaps one for each feature."""
        return self.totals[:, len(self.bounds.low) :]

    @property
    def means(self) -> Tensor:
        """The mean of each neuron's rows, NaN where it has none."""
        return self.totals[:, : len(self.bounds.low)] / self.weights

    def to(self, device: torch.device) -> Memory:
        """Return the same memory on `device`."""
        return Memory(self.totals.to(device), self.hits.to(device), self.bounds.to(device))

    def faded(self, share: float) -> Memory:
        """Return the memory with only a `share` of its weight."""
        return Memory(self.totals * share, self.hits * share, self.bounds)

    def __add__(self, other: Memory) -> Memory:
        d = len(self.bounds.low)
        sums = self.totals[:, :d] + other.totals[:, :d]
        totals = torch.cat([sums, self.weights + other.weights], dim=1)
        return Memory(totals, self.hits + other.hits, self.bounds.union(other.bounds))


@dataclass(frozen=True)
class Trained:
    """The outcome of training."""

    grid: Grid
    metric: Metric
    prototypes: Tensor
    memory: Memory
    labels: Indices
    history: History
    outcome: str | None = None  # why growth, or a callback, ended the training
    in_order: bool = True  # False if the rows behind `labels` came in a changing order
    scale: str | None = None  # the scaling in `metric`
    gross_outliers: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    sigma_final: float | None = None  # what "auto" came to, if the data decided it

    def row_means(self) -> Tensor:
        """Return the mean of each neuron's rows, and its prototype where they give none."""
        means = self.memory.means
        return self.metric.normalize(torch.where(means.isnan(), self.prototypes, means))


def make_record(
    grid: Grid, errors: tuple[float, float], n_rows: int, sigma: float, rate: float | None = None
) -> Record:
    """Return one record of the history; the batch rule has no learning `rate`."""
    return {
        "quantization_error": errors[0],
        "topographic_error": errors[1],
        "sigma": sigma,
        **({} if rate is None else {"learning_rate": rate}),
        "shape": grid.shape,
        "n_samples": n_rows,
    }


def make_history(records: list[Record]) -> History:
    """Return records as an array for each key."""
    blank = records[0] if records else make_record(Grid((1, 1)), (np.nan, np.nan), 0, np.nan)
    return {key: np.array([r[key] for r in (blank, *records)])[1:] for key in blank}
