"""What a map keeps of its rows: sums for each neuron, never the rows themselves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from somatlas.data.statistics import Bounds


@dataclass(frozen=True)
class NeuronStats:
    """Weighted sums over each neuron's rows, as the distance prepares them."""

    values: Tensor  # (neurons, features)
    weights: Tensor  # behind those sums: one column, or with gaps one for each feature
    hits: Tensor  # the weight of the rows
    bounds: Bounds  # the range of all the rows
    # (neurons, features): the squared differences from each neuron's mean. A map that came from a
    # codebook, a layer or a file of format 1 has none.
    scatter: Tensor | None = None
    counts: Tensor | None = None  # the number of rows, if they had weights
    # The sum of the rows' distances to their prototype, if it is no distance between points.
    distances: Tensor | None = None

    @classmethod
    def assumed(cls, prototypes: Tensor) -> NeuronStats:
        """Return the statistics of a map whose rows are unknown: each prototype stands for one."""
        ones = prototypes.new_ones(len(prototypes), 1)
        return cls(prototypes.clone(), ones, ones[:, 0], Bounds(*prototypes.aminmax(dim=0)))

    @property
    def n_rows(self) -> Tensor:
        """The number of each neuron's rows, whatever their weights."""
        return self.hits if self.counts is None else self.counts

    def means(self, otherwise: Tensor) -> Tensor:
        """Return the mean of each neuron's rows, or `otherwise` where they have no value."""
        return torch.where(self.weights > 0, self.values / self.weights, otherwise)

    def to(self, device: torch.device) -> NeuronStats:
        """Return the same statistics on `device`."""
        sums = self.values.to(device), self.weights.to(device), self.hits.to(device)
        scatter = None if self.scatter is None else self.scatter.to(device)
        counts = None if self.counts is None else self.counts.to(device)
        distances = None if self.distances is None else self.distances.to(device)
        return NeuronStats(*sums, self.bounds.to(device), scatter, counts, distances)

    def by_rows(self) -> NeuronStats:
        """Return the same means and variances, with the weight of the rows behind each value."""
        factors = (self.hits[:, None] / self.weights).nan_to_num_(0.0, 0.0, 0.0)
        scatter = None if self.scatter is None else self.scatter * factors
        return replace(
            self, values=self.values * factors, weights=self.weights * factors, scatter=scatter
        )

    def faded(self, share: float) -> NeuronStats:
        """Return the statistics with only a `share` of their weight."""
        sums = self.values * share, self.weights * share, self.hits * share
        scatter = None if self.scatter is None else self.scatter * share
        distances = None if self.distances is None else self.distances * share
        return NeuronStats(*sums, self.bounds, scatter, self.n_rows * share, distances)

    def __add__(self, other: NeuronStats) -> NeuronStats:
        weights, scatter = self.weights + other.weights, None
        if self.scatter is not None and other.scatter is not None:
            apart = self.values / self.weights - other.values / other.weights
            between = apart.square() * (self.weights / weights * other.weights)
            scatter = self.scatter + other.scatter + between.nan_to_num(0.0)
        hits, counts = self.hits + other.hits, self.n_rows + other.n_rows
        bounds, distances = self.bounds.union(other.bounds), None
        if self.distances is not None and other.distances is not None:
            distances = self.distances + other.distances
        values = self.values + other.values
        return NeuronStats(values, weights, hits, bounds, scatter, counts, distances)
