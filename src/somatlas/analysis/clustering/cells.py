"""The rows as the automatic method sees them: small cells, each with a mean and a spread."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from somatlas.grid import Floats, Indices

_NEIGHBOURS = 12
_SCALE_RANK = 4  # the neighbour whose distance is a cell's own unit of length
_RANK_DECAY = 6.0  # neighbours, over which affinity falls by a factor of e
_SHARPNESS = 2.0  # how fast it falls with the squared distance, in those units
MOST_AXES = 64


@dataclass(frozen=True)
class Cells:
    """Sets of rows: those of one neuron, or on a large map those of a few. Units are scaled."""

    counts: Floats  # of rows
    means: Floats  # (cells, features)
    variances: Floats  # (cells, features), of the rows about those means

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def spreads(self) -> Floats:
        """The mean squared distance from each cell's rows to its mean."""
        spreads: Floats = self.variances.sum(axis=1)
        return spreads

    def __getitem__(self, index: Any) -> Cells:
        return Cells(self.counts[index], self.means[index], self.variances[index])

    def pooled(self, labels: Indices) -> Cells:
        """Return a cell for each of the `labels`, which number from 0 without a gap."""
        counts = np.bincount(labels, self.counts).astype(np.float64)
        shares = csr_array((self.counts / counts[labels], (labels, np.arange(len(self)))))
        means = shares @ self.means
        return Cells(counts, means, shares @ (self.variances + (self.means - means[labels]) ** 2))


class CellGraph:
    """Cells, and how closely each touches its nearest few.

    Every cell measures by the distance to its own neighbours, so sparse and dense regions are
    joined alike. The graph is connected.

    If the cells' axes are not the features, `dimensions` says over how many a cell's rows spread.
    """

    def __init__(self, cells: Cells, dimensions: float | None = None) -> None:
        self.counts, self.n_rows = cells.counts, float(cells.counts.sum())
        means = cells.means - cells.counts @ cells.means / self.n_rows
        variances = cells.variances
        if dimensions is None:
            variances = variances + np.square(rounding_steps(cells) / 2)
        norms, spreads = np.square(means).sum(axis=1), variances.sum(axis=1)
        self.squares = (norms[:, None] + norms - 2 * means @ means.T).clip(min=0)
        np.fill_diagonal(self.squares, 0)
        self.spreads = cells.spreads
        self.means, self.variances = _on_leading_axes(means, variances, self.counts)
        apart = self.squares + spreads[:, None] + spreads + 1e-300  # the mean over their rows
        np.fill_diagonal(apart, np.inf)
        self.neighbours, own = _nearest(apart), np.arange(len(cells))[:, None]
        if dimensions is None:
            near, far = _variances_toward(self.neighbours, means, variances)
        else:  # the same for a step in any direction, whose largest share is about this many means
            near, far = (
                spreads[end] / (1 + 2 * np.log(dimensions)) for end in (own, self.neighbours)
            )
        steps = self.squares[own, self.neighbours] + 1e-300
        # Two full cells that are far apart for their size do not touch, even if none lies between.
        # Evenly spaced ones on a line are 12 variances apart.
        rows = self.counts[own] + self.counts[self.neighbours]
        filled, certainty = 6 * (near + far) / steps, ((rows - 4) / 4).clip(0, 4)
        reached = filled.clip(1e-6, 1) ** certainty
        self.affinity = _affinities(apart, self.neighbours, self.counts, reached)
        # A cell's rows also touch each other, so a cell that touches no other has some volume.
        self.volumes = self.affinity.sum(axis=1) + 0.1 * self.counts
        # On a curve or a sheet, a cell is long toward its neighbours, which the variances of single
        # features do not show. This is what the squared step to each adds to its variance.
        shares = np.square(self.affinity[own, self.neighbours]) + 1e-300
        shares *= (2 * filled).clip(1e-6, 1) ** certainty / shares.sum(axis=1, keepdims=True)
        self.reaches = shares * np.minimum(1 / 12, near / steps)

    def __len__(self) -> int:
        return len(self.counts)

    def contacts(self, labels: Indices) -> tuple[Floats, Floats]:
        """Return the affinity between each two different clusters, and each cluster's volume."""
        members = csr_array((np.ones(len(self)), (labels, np.arange(len(self)))))
        cuts = (members @ self.links @ members.T).toarray()
        np.fill_diagonal(cuts, 0)
        return cuts, members @ self.volumes

    @cached_property
    def links(self) -> csr_array:
        """The affinities as a sparse matrix."""
        return csr_array(self.affinity)


def rounding_steps(cells: Cells, strictly: bool = False) -> Floats:
    """Return the step between the values of each feature that has few; 0 for the others.

    The gaps between whole numbers, or between yes and no, say nothing about groups. They show as
    many cells whose rows all have one value. In a wide table that is mostly zeros, a few rows all
    have 0 by chance. There, and `strictly` anywhere, full cells must be found at two values.
    """
    means, scales = cells.means, cells.means.std(axis=0)
    constant = cells.variances <= np.square(1e-6 * scales)
    counts = np.where(cells.counts > 1.5, cells.counts, 0)  # one row is always constant
    steps = np.zeros(len(scales))
    if constant.all() and len(cells) <= np.count_nonzero(scales) + 1:
        return steps  # so few points are no lattice
    stepped = counts @ constant > 0.25 * counts.sum()
    if strictly or np.count_nonzero(stepped) > MOST_AXES:
        full = constant & (counts > 0)[:, None]
        low = means.min(axis=0, where=full, initial=np.inf)
        stepped &= means.max(axis=0, where=full, initial=-np.inf) - low > 1e-6 * scales
    for feature in np.flatnonzero(stepped):
        gaps = np.diff(np.sort(means[constant[:, feature], feature]))
        rises = gaps[gaps > 1e-6 * scales[feature]]
        # Mere copies of a few rows have levels too, but neither shared nor evenly spaced ones.
        even = len(rises) > 2 and np.median(rises) < 1.01 * rises.min()
        if even or 0 < len(rises) < len(gaps):
            steps[feature] = rises.min()
    return steps


def with_rest(cells: Cells, spreads: Floats, dimensions: float) -> Cells:
    """Give cells the rest of their `spreads`, on further axes along which their means agree."""
    count = min(int(np.ceil(dimensions)), MOST_AXES)
    rest = np.outer((spreads - cells.spreads).clip(min=0), np.full(count, 1 / count))
    means = np.hstack([cells.means, np.zeros_like(rest)])
    return Cells(cells.counts, means, np.hstack([cells.variances, rest]))


def _on_leading_axes(means: Floats, variances: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the cells without constant features, and in fewer dimensions if there are many."""
    varying = means.any(axis=0) | variances.any(axis=0)
    means, variances = means[:, varying], variances[:, varying]
    if means.shape[1] <= MOST_AXES:
        return means, variances
    from sklearn.utils.extmath import randomized_svd

    axes = randomized_svd(means * np.sqrt(counts)[:, None], MOST_AXES, n_iter=2, random_state=0)[2]
    return means @ axes.T, variances @ np.square(axes.T)


def _nearest(apart: Floats) -> Indices:
    """Return each cell's nearest others, the nearest first."""
    count, own = min(_NEIGHBOURS, len(apart) - 1), np.arange(len(apart))[:, None]
    nearest = np.argpartition(apart, count - 1, axis=1)[:, :count]
    return nearest[own, apart[own, nearest].argsort(axis=1)]


def _variances_toward(neighbours: Indices, means: Floats, variances: Floats) -> Floats:
    """Return the most variance that each cell, and each neighbour, can have along their step.

    If all of it lay along the step, each feature would have its share. The feature with the
    largest share is the best witness.
    """
    own, spreads = np.arange(len(means)), variances.sum(axis=1)
    found = np.empty((2, *neighbours.shape))
    for rank, other in enumerate(neighbours.T):
        squares = np.square(means[other] - means) + 1e-300
        feature = squares.argmax(axis=1)
        share = squares[own, feature] / squares.sum(axis=1)
        for end, cell in enumerate((own, other)):
            found[end, :, rank] = np.minimum(variances[cell, feature] / share, spreads[cell])
    return found


def _affinities(apart: Floats, nearest: Indices, counts: Floats, reached: Floats) -> Floats:
    """Return the symmetric table of affinities. They add up to about twice the rows."""
    count, own = nearest.shape[1], np.arange(len(counts))[:, None]
    units = np.sqrt(apart[own[:, 0], nearest[:, min(_SCALE_RANK, count) - 1]])

    def closeness(a: Indices, b: Indices) -> Floats:
        relative = apart[a, b] / (units[a] * units[b])
        # Far out it falls as a power, so that far cells still have an order.
        relative = np.minimum(relative, 10 + np.log(np.maximum(relative / 10, 1)))
        weights: Floats = np.exp(-_SHARPNESS * relative) * np.sqrt(counts[a] * counts[b])
        return weights

    weights = closeness(own, nearest) * np.exp(-np.arange(count) / _RANK_DECAY)
    unit, affinity = counts.sum() / weights.sum(), np.zeros_like(apart)
    affinity[own, nearest] = unit * weights * reached
    while (parts := connected_components(csr_array(affinity), directed=False))[0] > 1:
        outside = np.where(parts[1][:, None] == parts[1], np.inf, apart)
        by_distance = outside.min(axis=1).argsort()
        first = by_distance[np.unique(parts[1][by_distance], return_index=True)[1]]
        other = outside[first].argmin(axis=1)
        bridges = unit * closeness(first, other) * np.exp(-count / _RANK_DECAY)
        affinity[first, other] = np.fmax(bridges, 1e-200)
    return affinity + affinity.T
