"""The search under dynamic time warping, and sums that follow the warping paths."""

from __future__ import annotations

from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas import compilation
from somatlas.data.rows import Chunk
from somatlas.distances import Distance
from somatlas.distances.dtw import DTW
from somatlas.grid import Floats, Grid
from somatlas.search.contract import Matches, NeuronSums, add_by_neuron, error_terms
from somatlas.search.generic import GenericSearch, lowest_costs

_CELL_SECONDS, _STEP_SECONDS = 3e-9, 5e-4  # what plain torch takes


class WarpingSearch(GenericSearch):
    """Measures in float64 throughout. The compiled code drops neurons that can no longer win."""

    distance: DTW

    def __init__(self, grid: Grid, distance: Distance, prototypes: Tensor, n_rows: int) -> None:
        super().__init__(grid, distance, prototypes, n_rows)
        self._series = self.distance.series(prototypes).contiguous()
        self._width = 2 * self.distance.reach + 3  # of a band
        self.work_per_feature = 2 * self._width
        seconds = _CELL_SECONDS * n_rows * prototypes.numel() * self._width
        seconds += _STEP_SECONDS * self.distance.n_steps
        self._kernel: Any = None
        if prototypes.is_cpu and compilation.WARPING.use_for(seconds):
            self._kernel = import_module("somatlas.search.cpu.warping_kernel")

    def costs(
        self,
        rows: Tensor,
        gaps: bool,
        neurons: Tensor | None = None,
        precisions: Tensor | None = None,
    ) -> Tensor:
        """Return each row's exact cost for its `neurons` (default: all)."""
        if self._kernel is None:
            return super().costs(rows, gaps, neurons)
        if neurons is None:
            return self._tile_costs(rows, rank=0)
        costs = np.empty(neurons.shape)
        pairs = self._pairs(self.distance.series(rows), neurons)
        self._kernel.pair_costs(*pairs, np.empty((2, self._width)), costs)
        return torch.from_numpy(costs)

    def sums(self, chunk: Chunk, matches: Matches, gaps: bool) -> NeuronSums:
        """Return the sums along the paths. Each feature has a weight of its own, gaps or not."""
        errors, row_weights = error_terms(self.grid, chunk, matches)
        values, weights, _ = self._aligned(chunk.values, matches)
        terms = torch.cat([values, weights, errors], dim=1).mul_(row_weights[:, None])
        table = add_by_neuron(terms, matches.best.clamp(min=0), len(self.prototypes))
        values, weights, errors = table.split([values.shape[1], weights.shape[1], 3], dim=1)
        return NeuronSums(values, weights, *errors.unbind(dim=1))

    def squares(self, chunk: Chunk, matches: Matches) -> Tensor:
        """Return each neuron's weighted sum of ``(x - w)^2`` along the paths."""
        row_weights = error_terms(self.grid, chunk, matches)[1]
        terms = self._aligned(chunk.values, matches)[2] * row_weights[:, None]
        return add_by_neuron(terms, matches.best.clamp(min=0), len(self.prototypes))

    def _aligned(self, rows: Tensor, matches: Matches) -> Tensor:
        """Return `DTW.aligned` as (3, rows, features). A step of weight 0 stays where it is."""
        distance, best = self.distance, matches.best.clamp(min=0)
        series = distance.series(rows)
        if self._kernel is None:
            sums = distance.along_paths(distance.aligned, series, self._series[best])
        else:
            sums, bands = series.new_zeros(3, *series.shape), (distance.n_steps + 1, self._width)
            self._kernel.add_along_paths(*self._pairs(series, best), np.empty(bands), sums.numpy())
        if distance.steps is None:
            return sums.flatten(2)
        squares = (rows - self.prototypes[best]).square_()
        unaligned = torch.stack([rows, ~rows.isnan(), squares]).nan_to_num_(0.0)
        return distance.with_series(unaligned, sums)

    def _best(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        if self._kernel is None:
            return super()._best(rows, gaps, count)
        return lowest_costs(self._tile_costs(rows, count), count)

    def _tile_costs(self, rows: Tensor, rank: int) -> Tensor:
        """Return all costs. With a `rank`, all but so many lowest may be infinite."""
        costs, gain = np.empty((len(rows), len(self._series))), self.distance.channel_gain.numpy()
        # A vector that straddles two cache lines is slow to store.
        band = torch.empty(self._width, self._kernel.LANES, dtype=torch.float64, device="cpu")
        series, reach = self._arrays(self.distance.series(rows)), self.distance.reach
        self._kernel.tile_costs(*series, self._tiles, gain, reach, rank, band.numpy(), costs)
        return torch.from_numpy(costs)

    def _arrays(self, series: Tensor) -> tuple[Any, Any]:
        return series.contiguous().numpy(), self.distance.may_stay(series).contiguous().numpy()

    def _pairs(self, series: Tensor, neurons: Tensor) -> tuple[Any, ...]:
        """Return the first arguments of a kernel that takes rows and their `neurons`."""
        chosen = self._series.numpy(), neurons.contiguous().numpy()
        return (
            *self._arrays(series),
            *chosen,
            self.distance.channel_gain.numpy(),
            self.distance.reach,
        )

    @cached_property
    def _tiles(self) -> Floats:
        """The prototypes as (tiles, steps, channels, lanes); copies of the last fill its tile."""
        series, lanes = self._series, self._kernel.LANES
        filled = torch.cat([series, series[-1:].expand(-len(series) % lanes, -1, -1)])
        return filled.view(-1, lanes, *series.shape[1:]).movedim(1, -1).contiguous().numpy()

    @property
    def _block_cells(self) -> int:
        """Only a narrow front of each pair is worked on at a time, so a block can hold more."""
        return 8 * super()._block_cells if self.prototypes.is_cpu else super()._block_cells // 4
