"""What every search promises, and the per-neuron sums that training takes from it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from somatlas.data.devices import kept_on, scratch_cells
from somatlas.data.rows import Chunk
from somatlas.grid import Grid
from somatlas.metrics import Metric

# Costs this close are a tie. Float64 sums in another order differ by less, so every search
# settles a tie the same way.
TIE = 1 + 1e-12


class Matches(NamedTuple):
    """Each row's neurons, -1 where there is none, and its distance to the best."""

    best: Tensor
    second: Tensor  # all -1 unless asked for
    distance: Tensor


@dataclass(frozen=True)
class Tally:
    """Weighted sums over each neuron's rows, side by side so that one addition merges two.

    The columns are: the sum of each feature; the weight behind each (left out where no row has a
    gap); the rows' weight; their distances; the weight of those with a topographic error.
    """

    table: Tensor
    n_features: int

    @staticmethod
    def width(n_features: int, gaps: bool) -> int:
        """Return the number of columns."""
        return n_features * (2 if gaps else 1) + 3

    @property
    def totals(self) -> Tensor:
        """The sums of the features, then their weights: one column for all, or one each."""
        return self.table[:, : min(2 * self.n_features, self.table.shape[1] - 2)]

    @property
    def hits(self) -> Tensor:
        """The weight of each neuron's rows."""
        return self.table[:, -3]

    @property
    def distances(self) -> Tensor:
        """The weighted sum of the distances of each neuron's rows."""
        return self.table[:, -2]

    def errors(self) -> tuple[float, float]:
        """Return the quantization error and the topographic error; NaN without rows."""
        return mean_errors(self.table[:, -3:].sum(dim=0))


class Search(ABC):
    """An exact search of one codebook.

    The best neuron has the lowest float64 `Metric.cost`, and a tie goes to the lowest index. An
    implementation may screen in any precision, if it keeps every neuron that its rounding bound
    cannot rule out. `match` and `tally` may be called from several threads at once.

    `n_rows` is how many rows will be searched, and so how much preparation can pay off.
    """

    def __init__(self, grid: Grid, metric: Metric, prototypes: Tensor, n_rows: int) -> None:
        self.grid = grid
        self.metric = metric
        self.prototypes = prototypes
        self.n_rows = n_rows

    @abstractmethod
    def match(self, chunk: Chunk, second: bool = False) -> Matches:
        """Return the best neuron of each row, and the `second` best if asked."""

    def tally(self, chunk: Chunk, matches: Matches, gaps: bool) -> Tensor:
        """Return the `Tally` table of a chunk; `gaps` selects its layout.

        The CPU adds in row order.
        """
        values = chunk.values.double()
        columns = [values.nan_to_num(0.0) if chunk.gaps else values]
        if gaps:
            columns.append(~values.isnan())
        errors, weights = error_terms(self.grid, chunk, matches)
        terms = torch.cat([*columns, errors], dim=1).mul_(weights[:, None])
        best, n_neurons = matches.best.clamp(min=0), len(self.prototypes)
        if terms.is_cpu:
            return terms.new_zeros(n_neurons, terms.shape[1]).index_add_(0, best, terms)
        # On CUDA index_add_ varies from run to run, and index_put_ adds each neuron's rows in turn.
        # So a neuron with many rows gets several tables to add them to.
        tables = terms.new_zeros(1 + len(best) // (32 * n_neurons), n_neurons, terms.shape[1])
        turn = torch.arange(len(best), device=best.device) % len(tables)
        return tables.index_put_((turn, best), terms, accumulate=True).sum(dim=0)

    def costs(self, rows: Tensor, gaps: bool, neurons: Tensor | None = None) -> Tensor:
        """Return each row's exact cost for its `neurons` (default: all), in bounded blocks."""
        width = len(self.prototypes) if neurons is None else neurons.shape[1]
        step = max(self._block_cells // (width * rows.shape[1]), 1)
        costs = self.prototypes.new_empty(len(rows), width)
        for start in range(0, len(rows), step):
            span = slice(start, start + step)
            prototypes = self.prototypes if neurons is None else self.prototypes[neurons[span]]
            costs[span] = self.metric.cost(rows[span, None], prototypes, gaps)
        return costs

    @property
    def _block_cells(self) -> int:
        return 2**17 if self.prototypes.is_cpu else 4 * scratch_cells(self.prototypes.device)


def error_terms(grid: Grid, chunk: Chunk, matches: Matches) -> tuple[Tensor, Tensor]:
    """Return each row's terms of the last three columns of a `Tally`, and its weight."""
    torn = matches.second >= 0
    if not torn.is_cpu or torn.any():
        adjacent = kept_on(grid.adjacent, torn.device).index_select(0, matches.best.clamp(min=0))
        torn &= (adjacent != matches.second[:, None]).all(dim=1)
    distance = matches.distance.nan_to_num(0.0)
    weights = (matches.best >= 0).double()
    if chunk.weights is not None:
        weights *= chunk.weights
    return torch.stack([torch.ones_like(distance), distance, torn], dim=1), weights


def error_sums(grid: Grid, chunk: Chunk, matches: Matches) -> Tensor:
    """Return the last three columns of a chunk's `Tally`, summed over the neurons."""
    terms, weights = error_terms(grid, chunk, matches)
    return weights @ terms


def mean_errors(sums: Tensor) -> tuple[float, float]:
    """Return the quantization and topographic errors from `error_sums`; NaN without rows."""
    weight, distance, torn = sums.tolist()
    return (distance / weight, torn / weight) if weight else (torch.nan, torch.nan)
