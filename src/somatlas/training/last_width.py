"""The last width of a small map: as wide as its data allows.

The kernel draws each prototype away from the mean of its own rows, toward its neighbours'. That
keeps the map smooth, and costs little where neighbours are alike. On a small map they may be
different groups, so the kernel has to be narrower.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from somatlas.distances import Distance
from somatlas.grid import Floats, Grid
from somatlas.search.contract import NeuronSums
from somatlas.training.kernels import Kernel
from somatlas.training.smoothing import Neighborhood, smooth

_SMALL, _LARGE = 150, 900  # neurons: the data decides up to the first, and not from the second
# What smoothness may add to the quantization error, for each neuron along a side: 3.5% on 10x10.
_ALLOWANCE = 0.0035
_NARROWEST, _USUAL, _WIDEST = 0.15, 0.4, 0.6  # at the first, the winner moves alone
_PRECISION = 1.05


def is_small(grid: Grid) -> bool:
    """Return whether the data has a say in the last width of a map on `grid`."""
    return 1 < grid.n_neurons < _LARGE


class LastWidth:
    """Follows the width that the data allows, from one narrow epoch to the next."""

    def __init__(self, grid: Grid, kernel: Kernel, distance: Distance, standard: float) -> None:
        """Start from a usual width. The `standard` one holds where the data has no say."""
        self._grid, self._kernel, self._distance, self._standard = grid, kernel, distance, standard
        self._narrowest, self._allowed, self._widest = (
            min(width * kernel.relative_width, standard) for width in (_NARROWEST, _USUAL, _WIDEST)
        )

    @property
    def sigma(self) -> float:
        """The width to train at. It passes from the allowed to the standard as maps get larger."""
        size = max(math.log(self._grid.n_neurons / _SMALL, _LARGE / _SMALL), 0)
        return self._allowed + size * (self._standard - self._allowed)

    def follow(self, sums: NeuronSums, prototypes: Tensor, counted: int, n_rows: int) -> float:
        """Return the width for the sums of `counted` rows, of `n_rows` in all, on `prototypes`."""
        error = _ExpectedError(sums, prototypes, self._distance, counted, n_rows)
        limit = (1 + _ALLOWANCE * math.sqrt(self._grid.n_neurons)) * error.without_kernel()
        low, high = self._narrowest, self._widest
        trial = high
        while high > _PRECISION * low:
            if error.with_kernel(self._grid, self._kernel, trial) <= limit:
                low = trial
            else:
                high = trial
            trial = math.sqrt(low * high)
        self._allowed = low
        return self.sigma


class _ExpectedError:
    """The quantization error of new rows, estimated from per-neuron sums alone.

    A row's squared distance is its neuron's scatter, plus the square of how far the kernel has
    drawn the prototype, plus the noise of a mean of few rows, which the kernel lessens.
    """

    def __init__(
        self, sums: NeuronSums, prototypes: Tensor, distance: Distance, counted: int, n_rows: int
    ) -> None:
        self._distance, self._hits = distance, sums.hits[:, None]
        means = sums.values / sums.weights
        self._means = distance.normalize(torch.where(means.isnan(), prototypes, means))
        self._values = self._means * self._hits
        hits = sums.hits.cpu().numpy()
        self._used = hits > 0
        self._shares = hits[self._used] / hits.sum()
        self._counts, self._all_counts = self._shares * counted, self._shares * n_rows
        squares = self._squared(sums.distances / sums.hits)
        scatter = (squares - self._offsets(prototypes)).clip(min=0) * self._counts
        # One row's worth of the pooled scatter stands in for what a mean takes from its rows.
        pooled = scatter.sum() / max(counted - len(scatter), 1)
        self._scatter = (scatter + pooled) / self._counts

    def without_kernel(self) -> float:
        return float(self._shares @ np.sqrt(self._scatter * (1 + 1 / self._all_counts)))

    def with_kernel(self, grid: Grid, kernel: Kernel, sigma: float) -> float:
        sums = smooth(Neighborhood(grid, kernel, sigma), self._values, self._hits)
        own = (self._hits / sums.magnitudes).cpu().numpy()[self._used, 0]
        noise = own**2 / self._all_counts - (1 - own) ** 2 / self._counts
        drawn = self._means + (sums.values - sums.weights * self._means) / sums.magnitudes
        squares = self._scatter * (1 + noise) + self._offsets(drawn)
        return float(self._shares @ np.sqrt(squares.clip(min=0)))

    def _offsets(self, prototypes: Tensor) -> Floats:
        """Return the squared distance from each used neuron's mean to its prototype."""
        return self._squared(self._distance.measure(self._means, prototypes, gaps=False))

    def _squared(self, distances: Tensor) -> Floats:
        squares: Floats = self._distance.as_length(distances).cpu().numpy()[self._used] ** 2
        return squares
