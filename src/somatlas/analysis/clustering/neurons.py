"""A map's neurons as points to be clustered, and as cells that stand for their rows."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

from somatlas.analysis.clustering.cells import Cells
from somatlas.analysis.clustering.merging import renumbered
from somatlas.analysis.clustering.ward import ward
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices

FEATURE_SPACES = ("weights", "positions", "combined")
WEIGHTINGS = ("hits", "equal")
MOST_CELLS = 1300  # the automatic method keeps tables of all pairs of them


class Neurons:
    """Each neuron stands at its rows' mean, since its prototype leans toward other clusters."""

    def __init__(self, fitted: FittedMap, feature_space: str, weighting: str) -> None:
        self._fitted, grid = fitted, fitted.grid
        self._hits = fitted.stats.hits.numpy()
        self.occupied = self._hits > 0
        self.weights = self._hits if weighting == "hits" else self.occupied.astype(np.float64)
        self._means = self._centred((fitted.row_means() * fitted.schema.scaling.gain).numpy())
        self.points = self._means
        if feature_space != "weights":
            self.points = self._centred(grid.unrolled(grid.positions))
        if feature_space == "combined":  # each half brings the same variance
            self.points = np.hstack([self._unit(self._means), self._unit(self.points)])

    @cached_property
    def held(self) -> tuple[Floats, Floats]:
        """The points and the weights of the neurons that hold rows."""
        return self.points[self.occupied], self.weights[self.occupied]

    @cached_property
    def distinct(self) -> int:
        """How many different points those are."""
        return len({point.tobytes() for point in self.held[0]})

    @cached_property
    def nearest_held(self) -> Indices:
        """Each neuron's place among the occupied ones; for an empty neuron, the nearest's."""
        places: Indices = self.occupied.cumsum() - 1
        if not self.occupied.all():
            empty = ~self.occupied
            places[empty] = pairwise_distances_argmin(self.points[empty], self.held[0])
        return places

    @cached_property
    def cells(self) -> Cells:
        """The rows of each occupied neuron."""
        stats, gain = self._fitted.stats, self._fitted.schema.scaling.gain
        means, hits = self._means[self.occupied], self._hits[self.occupied]
        if stats.scatter is not None:
            variances = (stats.scatter / stats.weights).nan_to_num(0.0) * gain.square()
            return Cells(hits, means, variances.numpy()[self.occupied])
        return Cells(hits, means, _guessed_variances(means, hits))

    @cached_property
    def pools(self) -> Indices:
        """For each occupied neuron, a pool of near ones. There are at most `MOST_CELLS`."""
        if len(self.cells) <= MOST_CELLS:
            return np.arange(len(self.cells))
        merged = ward(self._fitted.grid, self._means, self._hits, [MOST_CELLS])[MOST_CELLS]
        return renumbered(merged[self.occupied])

    @cached_property
    def evidence(self) -> Cells:
        """The pools as cells. Their counts are of rows seen: large weights do not raise them."""
        cells, row_weight = self.cells.pooled(self.pools), self._fitted.stats.row_weight
        if not 0 < row_weight < np.inf:  # the squares of the weights were out of range
            row_weight = cells.counts.min()
        return Cells(cells.counts / row_weight, cells.means, cells.variances)

    def _centred(self, points: Floats) -> Floats:
        centred: Floats = points - np.average(points, axis=0, weights=self.weights)
        return centred

    def _unit(self, points: Floats) -> Floats:
        variance = np.average(np.square(points).sum(axis=1), weights=self.weights)
        scaled: Floats = points / np.sqrt(variance or 1.0)
        return scaled


def _guessed_variances(means: Floats, hits: Floats) -> Floats:
    """Take rows of unknown scatter to fill the space up to the nearest neurons evenly."""
    from sklearn.neighbors import NearestNeighbors

    if len(means) < 2:
        return np.zeros_like(means)
    gaps = NearestNeighbors(n_neighbors=1).fit(means).kneighbors()[0]
    spreads = np.square(gaps) / 4 * (1 - 1 / hits[:, None]).clip(min=0)
    return np.repeat(spreads / means.shape[1], means.shape[1], axis=1)
