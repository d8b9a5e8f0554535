"""Neurons under a distance that is not one between points, such as Bray-Curtis or DTW.

A *length* is the distance, or its root if it grows as a square. Squared lengths are taken to add
up as they do in a flat space.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.clustering.cells import MOST_AXES, Cells, rounding_steps, with_rest
from somatlas.analysis.clustering.scores import (
    effective_dimensions,
    mean_length,
    scores_of_spread,
    silhouettes_of_means,
)
from somatlas.distances import Form
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.lengths import classical_scaling, distance_table, growth_power, tanimoto_of
from somatlas.resources import own_threads

_MOST_ANCHORS = 1300  # on a larger map, lengths are measured to an even sample of the neurons
_NEIGHBOURS = 4


class OwnDistance:
    """The lengths between a map's neurons, and points that have about those lengths."""

    @own_threads()
    def __init__(self, fitted: FittedMap) -> None:
        self._fitted, self._held = fitted, fitted.stats.hits.numpy() > 0
        self._hits, held = fitted.stats.hits.numpy()[self._held], np.flatnonzero(self._held)
        self._power = growth_power(fitted.distance, fitted.prototypes())
        self._centres, self._spreads = self._centres_and_spreads()
        anchors = held[:: -(-len(held) // _MOST_ANCHORS)]
        if fitted.distance.form is Form.SQUARES_OVER_UNION and fitted.stats.scatter is not None:
            self._power = 2
            table, self._spreads = _tanimoto_between_rows(fitted, anchors)
        else:
            table = distance_table(fitted.distance, self._centres, self._centres[anchors])
        if not np.isfinite(table).all():
            raise ValueError(
                f"metric={fitted.distance.name!r} is not finite between some neurons, so they "
                "cannot be clustered. Make it return a number for every pair."
            )
        squares = table ** (2 / self._power)
        squares[anchors] = among = (squares[anchors] + squares[anchors].T) / 2
        nearest = squares.argmin(axis=1)
        nearest[anchors] = np.arange(len(anchors))
        self._squares, self._anchor = squares[held], nearest[held]
        self._anchors = held.searchsorted(anchors)
        self.points = classical_scaling(squares, among)
        self.points[~self._held] = self.points[anchors[nearest[~self._held]]]

    @property
    def spreads(self) -> Floats | None:
        """The mean squared length from each occupied neuron's rows to its centre, if known."""
        return self._spreads

    def cells(self, spreads: Floats, with_rounding: bool = False) -> Cells:
        """Return the occupied neurons as cells, with their `spreads` shared out among the axes.

        Rows differ within a cell as near cells do, but along no axis more than along a feature.
        """
        points = self.points[self._held]
        if with_rounding and self._centres.shape[1] <= MOST_AXES:  # rows never fill a wider lattice
            spreads = spreads + self._rounding()
        near = self._squares.argsort(axis=1)[:, 1 : _NEIGHBOURS + 1]
        steps = np.square(points[self._anchors[near]] - points[:, None])
        lengths = steps.sum(axis=2, keepdims=True)
        shares = (steps / (lengths + 1e-300)).sum(axis=(0, 1)) / (np.count_nonzero(lengths) or 1)
        variances = np.outer(spreads, np.minimum(shares, 1 / self.dimensions))
        return with_rest(Cells(self._hits, points, variances), spreads, self.dimensions)

    def between_rows(self, spreads: Floats) -> Floats:
        """Return the mean distance from each occupied neuron's rows to each anchor's."""
        return self._mean_distances(self._squares, spreads[:, None] + spreads[self._anchors])

    def silhouettes(self, spreads: Floats, labels: Indices) -> Floats:
        """Return the silhouette of each clustered neuron's rows, by the distance itself."""
        kept, table = labels >= 0, self.between_rows(spreads)
        return silhouettes_of_means(
            (table @ self._shares(labels))[kept], self._hits[kept], labels[kept]
        )

    def dispersion_scores(self, spreads: Floats, labels: Indices) -> dict[str, float]:
        """Return the inertia and the two indices, about the centres that the lengths imply."""
        kept = labels >= 0
        to_members = (self._squares @ self._shares(labels))[kept]
        hits, spreads, labels = self._hits[kept], spreads[kept], labels[kept]
        masses = np.bincount(labels, hits)
        between = (np.eye(len(masses))[labels] * hits[:, None] / masses).T @ to_members
        within = between.diagonal() / 2
        squares = (to_members[np.arange(len(labels)), labels] - within[labels]).clip(min=0)
        gaps = ((between + between.T) / 2 - within[:, None] - within).clip(min=0)
        return scores_of_spread(
            hits,
            labels,
            self._mean_distances(squares, spreads),
            gaps ** (self._power / 2),
            inertia=masses @ within + hits @ spreads,
            between=masses @ gaps @ masses / (2 * masses.sum()),
        )

    def _shares(self, labels: Indices) -> Floats:
        """Return the share of each cluster's rows that each anchor stands for."""
        masses = np.zeros((len(self._anchors), labels.max() + 2))
        np.add.at(masses, (self._anchor, labels), self._hits)
        shares: Floats = masses[:, :-1] / masses[:, :-1].sum(axis=0)
        return shares

    def _mean_distances(self, squares: Floats, spreads: Floats) -> Floats:
        # The spreads come from mean distances, so they need no allowance for few dimensions.
        return squares + spreads if self._power == 2 else mean_length(squares, spreads, np.inf)

    def _squared_lengths(self, points: Tensor, others: Tensor) -> Tensor:
        return self._fitted.distance.measure(points, others, False) ** (2 / self._power)

    def _centres_and_spreads(self) -> tuple[Tensor, Floats | None]:
        stats, prototypes = self._fitted.stats, self._fitted.prototypes()
        means = self._fitted.row_means()
        if stats.distances is None:
            return means, None
        about_prototypes = (stats.distances / stats.hits) ** (2 / self._power)
        offsets = self._squared_lengths(means, prototypes)
        # A mean that lies further out than its rows, like that of 1 and 359 degrees, is none.
        astray = offsets > 1.01 * about_prototypes
        spreads = (about_prototypes - offsets.masked_fill_(astray, 0.0)).clamp_(min=0)
        if stats.scatter is not None:  # that misses the spread toward a far prototype
            deviations = (stats.scatter / stats.weights).nan_to_num_(0.0).sqrt_()
            typical = self._squared_lengths(deviations.add_(means), means)
            spreads = spreads.fmax(typical.minimum(about_prototypes))
        return prototypes.where(astray[:, None], means), spreads.numpy()[self._held]

    @property
    def _held_centres(self) -> Tensor:
        return self._centres[self._fitted.stats.hits > 0]

    @cached_property
    def _in_features(self) -> Cells:
        stats, gain = self._fitted.stats, self._fitted.schema.scaling.gain
        means = (self._held_centres * gain).numpy()
        if stats.scatter is None:
            return Cells(self._hits, means, np.broadcast_to(means.var(axis=0), means.shape))
        variances = (
            (stats.scatter / stats.weights)[stats.hits > 0].nan_to_num_(0.0).mul_(gain.square())
        )
        return Cells(self._hits, means, variances.numpy())

    @cached_property
    def dimensions(self) -> float:
        """Over how many features the rows of a cell are spread."""
        return effective_dimensions(self._hits @ self._in_features.variances)

    @own_threads()
    def _rounding(self) -> Floats:
        """Return the squared length of half a step in the features that have few values."""
        centres, gain = self._held_centres, self._fitted.schema.scaling.gain
        steps = torch.from_numpy(rounding_steps(self._in_features, strictly=True)) / gain
        return self._squared_lengths(centres + steps.nan_to_num_(0.0) / 2, centres).numpy()


def _tanimoto_between_rows(fitted: FittedMap, anchors: Indices) -> tuple[Floats, Floats]:
    """Return the squared lengths to the anchors, and the spreads, from the rows' own distances.

    A mean of fingerprints is shorter than they are, so all full neurons would seem alike. But the
    sums give the mean products of the rows themselves. What two neurons' rows are further apart
    than those within each is the squared length between them.
    """
    stats, gain = fitted.stats, fitted.distance.gain
    assert stats.scatter is not None
    means = (fitted.row_means() * gain).numpy()
    variances = ((stats.scatter / stats.weights).nan_to_num_(0.0) @ gain.square()).numpy()
    norms, counts = np.einsum("ij,ij->i", means, means) + variances, stats.n_rows.numpy()
    distinct = 1 - 1 / counts.clip(min=1)  # the share of a neuron's pairs that are of two rows
    products = norms - variances / np.where(distinct > 0, distinct, np.inf)
    spreads = distinct * tanimoto_of(products, 2 * norms) / 2
    table = tanimoto_of(means @ means[anchors].T, norms[:, None] + norms[anchors])
    table -= spreads[:, None] + spreads[anchors]
    table[anchors, np.arange(len(anchors))] = 0
    return table.clip(min=0), spreads[stats.hits.numpy() > 0]
