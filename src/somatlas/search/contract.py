"""What every search promises, and the per-neuron sums that training takes from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from somatlas.data.devices import kept_on, scratch_cells
from somatlas.data.rows import Chunk
from somatlas.distances import Distance
from somatlas.grid import Grid

# Costs this close are a tie. Float64 sums in another order differ by less, so every search
# settles a tie the same way.
TIE = 1 + 1e-12


class Matches(NamedTuple):
    """Each row's neurons, -1 where there is none, and its distance to the best."""

    best: Tensor
    second: Tensor  # all -1 unless asked for
    distances: Tensor


class NeuronSums(NamedTuple):
    """Weighted sums over each neuron's rows."""

    values: Tensor  # (neurons, features)
    weights: Tensor  # behind those sums: one column, or one for each feature
    hits: Tensor  # the weight of the rows
    distances: Tensor
    topographic_errors: Tensor  # the weight of rows whose second-best neuron is no neighbour
    squared_lengths: Tensor | None = None  # (neurons, 1), if the distance `keeps_length`

    @staticmethod
    def shapes(n_neurons: int, n_features: int, gaps: bool) -> list[tuple[int, ...]]:
        """Return the shape of each field that all distances have."""
        by_feature = [(n_neurons, n_features), (n_neurons, n_features if gaps else 1)]
        return [*by_feature, (n_neurons,), (n_neurons,), (n_neurons,)]

    def errors(self) -> tuple[float, float]:
        """Return the quantization error and the topographic error; NaN without rows."""
        return mean_errors(torch.stack([self.hits, self.distances, self.topographic_errors]).sum(1))


class Search(ABC):
    """An exact search of one codebook.

    The best neuron has the lowest float64 `Distance.cost`, and a tie goes to the lowest index. An
    implementation may screen in any precision, if it keeps every neuron that its rounding bound
    cannot rule out. `match` and `sums` may be called from several threads at once.

    `n_rows` is how many rows will be searched, and so how much preparation can pay off.
    """

    takes_sparse = False  # whether `match` and `costs_of` leave a `SparseChunk` sparse

    work_per_feature = 1  # relative to a Euclidean search

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        self.grid = grid
        self.distance = distance
        self.prototypes = prototypes
        self.n_rows = n_rows

    @abstractmethod
    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""

    def best(self, chunk: Chunk) -> Tensor:
        """Return only the best neuron of each row, which may be quicker."""
        return self.match(chunk).best

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        """Return the sums of a chunk. With `gaps`, each feature has a weight of its own."""
        errors, row_weights = error_terms(self.grid, chunk, matches)
        values, weights = chunk._replace(weights=row_weights, gaps=gaps).weighted_values()
        terms = torch.cat([values * weights, weights, errors.mul_(row_weights[:, None])], dim=1)
        table = add_by_neuron(terms, matches.best.clamp(min=0), len(self.prototypes))
        values, weights, errors = table.split([values.shape[1], weights.shape[1], 3], dim=1)
        return NeuronSums(values, weights, *errors.unbind(dim=1))

    def squares(self, chunk: Chunk, matches: Matches) -> Tensor:
        """Return each neuron's weighted sum of ``(x - w)^2``, feature by feature."""
        best = matches.best.clamp(min=0)
        terms = (chunk.values - self.prototypes[best]).square_().nan_to_num_(0.0)
        terms *= _row_weights(chunk, matches)[:, None]
        if chunk.precisions is not None:
            terms *= chunk.precisions.square()
        return add_by_neuron(terms, best, len(self.prototypes))

    def costs_of(self, chunk: Chunk, neurons: Tensor | None = None) -> Tensor:
        """Return each row's exact cost for its `neurons` (default: all)."""
        return self.costs(chunk.values, chunk.gaps, neurons, chunk.precisions)

    def costs(
        self,
        rows: Tensor,
        gaps: bool,
        neurons: Tensor | None = None,
        precisions: Tensor | None = None,
    ) -> Tensor:
        """Do the work of `costs_of`, in bounded blocks. With `precisions` it is chi-square."""
        width = len(self.prototypes) if neurons is None else neurons.shape[1]
        step = max(self._block_cells // (width * rows.shape[1]), 1)
        costs = self.prototypes.new_empty(len(rows), width)
        for start in range(0, len(rows), step):
            span = slice(start, start + step)
            prototypes = self.prototypes if neurons is None else self.prototypes[neurons[span]]
            if precisions is None:
                costs[span] = self.distance.cost(rows[span, None], prototypes, gaps)
            else:
                differences = self.distance.differences(rows[span, None], prototypes, gaps)
                costs[span] = differences.mul_(precisions[span, None]).square_().sum(dim=-1)
        return costs

    @property
    def _block_cells(self) -> int:
        return 2**17 if self.prototypes.is_cpu else 4 * scratch_cells(self.prototypes.device)


def add_by_neuron(terms: Tensor, neurons: Tensor, n_neurons: int) -> Tensor:
    """Return the sum of each neuron's rows of `terms`. The CPU adds them in order."""
    if terms.is_cpu:
        return terms.new_zeros(n_neurons, terms.shape[1]).index_add_(0, neurons, terms)
    # On CUDA index_add_ varies from run to run, and index_put_ adds each neuron's rows in turn.
    # So a neuron with many rows gets several tables to add them to.
    tables = terms.new_zeros(1 + len(neurons) // (32 * n_neurons), n_neurons, terms.shape[1])
    turn = torch.arange(len(neurons), device=neurons.device) % len(tables)
    return tables.index_put_((turn, neurons), terms, accumulate=True).sum(dim=0)


def error_terms(grid: Grid, chunk: Chunk, matches: Matches) -> tuple[Tensor, Tensor]:
    """Return each row's terms (1, its distance, whether it is a topographic error) and weight."""
    torn = matches.second >= 0
    if not torn.is_cpu or torn.any():
        adjacent = kept_on(grid.adjacent, torn.device).index_select(0, matches.best.clamp(min=0))
        torn &= (adjacent != matches.second[:, None]).all(dim=1)
    distance = matches.distances.nan_to_num(0.0)
    terms = torch.stack([torch.ones_like(distance), distance, torn], dim=1)
    return terms, _row_weights(chunk, matches)


def _row_weights(chunk: Chunk, matches: Matches) -> Tensor:
    weights = (matches.best >= 0).double()
    return weights if chunk.weights is None else weights.mul_(chunk.weights)


def error_sums(grid: Grid, chunk: Chunk, matches: Matches) -> Tensor:
    """Return a chunk's weight, its weighted distances, and the weight of its topographic errors."""
    terms, weights = error_terms(grid, chunk, matches)
    return weights @ terms


def mean_errors(sums: Tensor) -> tuple[float, float]:
    """Return the quantization and topographic errors from `error_sums`; NaN without rows."""
    weight, distance, torn = sums.tolist()
    return (distance / weight, torn / weight) if weight else (torch.nan, torch.nan)
