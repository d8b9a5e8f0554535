"""What a map keeps of its rows: sums for each neuron, never the rows themselves."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from somatlas.data.statistics import Bounds
from somatlas.search.contract import NeuronSums


@dataclass(frozen=True)
class NeuronStats:
    """Weighted sums over each neuron's rows, as the distance prepares them."""

    values: Tensor  # (neurons, features)
    weights: Tensor  # behind those sums: one column, or with gaps one for each feature
    hits: Tensor  # the weight of the rows
    bounds: Bounds  # the range of all the rows

    @classmethod
    def of(cls, sums: NeuronSums, bounds: Bounds) -> NeuronStats:
        """Return what is kept of the `sums` of a pass."""
        return cls(sums.values, sums.weights, sums.hits, bounds)

    @classmethod
    def assumed(cls, prototypes: Tensor) -> NeuronStats:
        """Return the statistics of a map whose rows are unknown: each prototype stands for one."""
        ones = prototypes.new_ones(len(prototypes), 1)
        return cls(prototypes.clone(), ones, ones[:, 0], Bounds(*prototypes.aminmax(dim=0)))

    def means(self, otherwise: Tensor) -> Tensor:
        """Return the mean of each neuron's rows, or `otherwise` where they have no value."""
        return torch.where(self.weights > 0, self.values / self.weights, otherwise)

    def to(self, device: torch.device) -> NeuronStats:
        """Return the same statistics on `device`."""
        sums = self.values.to(device), self.weights.to(device), self.hits.to(device)
        return NeuronStats(*sums, self.bounds.to(device))

    def faded(self, share: float) -> NeuronStats:
        """Return the statistics with only a `share` of their weight."""
        return NeuronStats(
            self.values * share, self.weights * share, self.hits * share, self.bounds
        )

    def __add__(self, other: NeuronStats) -> NeuronStats:
        sums = self.values + other.values, self.weights + other.weights, self.hits + other.hits
        return NeuronStats(*sums, self.bounds.union(other.bounds))
