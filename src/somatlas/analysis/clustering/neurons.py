"""A map's neurons as points to be clustered, and as cells that stand for their rows."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_argmin
from sklearn.metrics.pairwise import nan_euclidean_distances

from somatlas.analysis.clustering.cells import Cells
from somatlas.analysis.clustering.merging import renumbered
from somatlas.analysis.clustering.own_distance import OwnDistance
from somatlas.analysis.clustering.scores import cluster_sums, dispersion_scores, silhouettes
from somatlas.analysis.clustering.ward import ward
from somatlas.analysis.clustering.wide import is_wide, on_spanned_axes, scaled_means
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
        self._own = None if fitted.distance.of_points else OwnDistance(fitted)
        self._narrowed: Cells | None = None
        self.dimensions: float | None = None  # of a cell's rows, if the axes are not the features
        if self._own is not None:
            means, self.dimensions = self._own.points, self._own.dimensions
        elif is_wide(fitted):
            means, self._narrowed, self.dimensions = on_spanned_axes(fitted)
        else:
            means = scaled_means(fitted)
        self._means, self._by_distance = self._centred(means), feature_space == "weights"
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
        if self._own is not None:
            return self._own.cells(self._spreads)
        if self._narrowed is not None:
            return self._narrowed
        if stats.scatter is not None:
            variances = (stats.scatter / stats.weights).nan_to_num(0.0) * gain.square()
            return Cells(hits, means, variances.numpy()[self.occupied])
        return Cells(hits, means, _guessed_variances(means, hits))

    def between_rows(self) -> Floats | None:
        """Return the mean of a map's own distance between each two occupied neurons' rows.

        It is None if the points serve instead, or if the map is too large for such a table.
        """
        if self._own is None or not self._by_distance:
            return None
        table = self._own.between_rows(self._spreads)
        return table if table.shape[0] == table.shape[1] else None

    def silhouettes(self, labels: Indices) -> Floats:
        """Return the silhouette of each occupied neuron whose label is not noise."""
        if self._own is not None:
            return self._own.silhouettes(self._spreads, labels)
        return silhouettes(self.cells[labels >= 0], labels[labels >= 0])

    def dispersion_scores(self, labels: Indices) -> dict[str, float]:
        """Return the inertia and the two indices, for these labels of the occupied neurons."""
        if self._own is not None:
            return self._own.dispersion_scores(self._spreads, labels)
        return dispersion_scores(self.cells[labels >= 0], labels[labels >= 0])

    @cached_property
    def _spreads(self) -> Floats:
        """The spread of each occupied neuron's rows under the map's own distance."""
        if self._own is not None and self._own.spreads is not None:
            return self._own.spreads
        guessed = _guessed_variances(self._means[self.occupied], self._hits[self.occupied])
        spreads: Floats = guessed.sum(axis=1)
        return spreads

    @cached_property
    def pools(self) -> Indices:
        """For each occupied neuron, a pool of near ones. There are at most `MOST_CELLS`."""
        if len(self.cells) <= MOST_CELLS:
            return np.arange(len(self.cells))
        merged = ward(self._fitted.grid, self._means, self._hits, [MOST_CELLS])[MOST_CELLS]
        return renumbered(merged[self.occupied])

    @cached_property
    def evidence(self) -> Cells:
        """The pools as cells, counted by the rows that were seen, and with their gaps filled.

        Sample weights shape the density, but are no evidence: a row counts at most twice.
        """
        stats, own = self._fitted.stats, self._own
        cells = self.cells if own is None else own.cells(self._spreads, with_rounding=True)
        cells = cells.pooled(self.pools)
        rows = np.bincount(self.pools, stats.n_rows.numpy()[self.occupied])
        weights = cells.counts / rows
        counts: Any = (rows * np.minimum(weights / np.median(weights), 2)).clip(min=1e-6)
        if self.dimensions is not None:
            return Cells(counts, cells.means, cells.variances)
        present = cluster_sums(self.pools, stats.weights.numpy()[self.occupied], len(cells))
        cells, coverage = (
            Cells(counts, cells.means, cells.variances),
            present / cells.counts[:, None],
        )
        return cells if coverage.min() > 1 - 1e-9 else _with_gaps_filled(cells, coverage)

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


def _with_gaps_filled(cells: Cells, coverage: Floats) -> Cells:
    """Give the rows that lack a feature the values, and the doubt, of the nearest that have it.

    Otherwise they would stand at their prototype's value, as a tight group of their own.
    """
    known = np.where(coverage > 0, cells.means, np.nan)
    ranks = nan_euclidean_distances(known).argsort(axis=1).argsort(axis=1)
    nearness, given = (3.0 + ranks) ** -6, coverage * cells.counts[:, None]
    total = nearness @ given + 1e-300
    means = nearness @ (given * cells.means) / total
    variances = nearness @ (given * (cells.variances + cells.means**2)) / total - means**2
    lacking = (1 - coverage).clip(min=0)
    between = coverage * lacking * np.square(means - cells.means)
    variances = coverage * cells.variances + lacking * variances.clip(min=0) + between
    return Cells(cells.counts, cells.means + lacking * (means - cells.means), variances)
