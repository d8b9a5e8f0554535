"""Clusters of the data, found through the neurons that hold it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin

from somatlas.analysis.cluster_models import hdbscan, kmeans, mixtures
from somatlas.analysis.cluster_scores import (
    cluster_sums,
    connectedness,
    dispersion_scores,
    silhouettes,
)
from somatlas.analysis.one_thread import on_this_thread
from somatlas.analysis.portraits import means_and_shifts
from somatlas.analysis.ward import ONE_BY_ONE, ward
from somatlas.data.parameters import Parameters
from somatlas.data.stream import read_in_order
from somatlas.data.stream_rows import open_rows
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Grid, Indices

METHODS = ("kmeans", "gmm", "hdbscan", "ward")
FEATURE_SPACES = ("weights", "positions", "combined")
WEIGHTINGS = ("hits", "equal")
MAX_CLUSTERS = 12


class _RowLabels:
    """The field `Clustering.labels`, which is refused where the rows' order is unknown."""

    def __get__(self, clustering: Clustering | None, owner: type | None = None) -> Indices:
        if clustering is None:
            raise AttributeError("labels")  # tells dataclass that the field has no default
        if clustering.som is not None:
            clustering.som.ordered_labels("the clusters' labels", "Call predict(X)")
        labels: Indices = vars(clustering)["labels"]
        return labels

    def __set__(self, clustering: Clustering, labels: Indices) -> None:
        vars(clustering)["labels"] = labels


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """Clusters of a map's neurons, and so of its rows. The largest is 0, and noise is -1.

    Attributes
    ----------
    method : str
        How they were found.
    neuron_labels : ndarray of shape (rows, cols)
        The cluster of each neuron.
    labels : ndarray of shape (n,)
        The cluster of each training row; -1 also for a row without a BMU. After a fit on a stream
        that shuffles, reading it is an error: call `predict`.
    n_clusters : int
        The number of clusters.
    centers : ndarray of shape (n_clusters, d)
        The mean of each cluster's rows, in the data's units; under cosine, of their directions.
    scores : dict
        "silhouette", "davies_bouldin", "calinski_harabasz" and "inertia", with each row standing
        at its neuron's place in the feature space; and the mean of `connectedness`.
    connectedness : ndarray of shape (n_clusters,)
        The share of each cluster that lies in its largest piece on the grid.
    silhouettes : ndarray of shape (rows, cols)
        The silhouette of each neuron; NaN where it is empty or noise.
    neuron_weights : ndarray of shape (rows, cols)
        What each neuron counted for.
    """

    METHODS: ClassVar[tuple[str, ...]] = METHODS

    method: str
    neuron_labels: Indices
    n_clusters: int
    centers: Floats
    scores: dict[str, float]
    connectedness: Floats
    silhouettes: Floats
    neuron_weights: Floats
    som: FittedMap  # the map as it was, whatever it has learned since
    labels: _RowLabels = _RowLabels()

    def predict(self, X: Any) -> Any:
        """Return the cluster of each row of `X`.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return clusters_of(self.neuron_labels, self.som.predict(X))

    def describe(self, X: Any) -> Any:
        """Return each cluster's "mean" of each "feature" of its rows in `X`, and its "shift".

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        polars.DataFrame
        """
        import polars as pl

        labels, names = self.labels.copy(), self.som.schema.names
        labels[self.som.gross_outliers] = -2  # they would decide every mean
        rows = open_rows(read_in_order(X, "the clusters' labels"), "cpu")
        means, shifts = means_and_shifts(rows, labels, self.som.codebook[0, 0].copy())
        clusters = np.arange(len(means)).repeat(len(names))
        columns = {"cluster": clusters, "feature": names * len(means)}
        return pl.DataFrame(columns | {"mean": means.ravel(), "shift": shifts.ravel()})

    def __repr__(self) -> str:
        return f"Clustering(method={self.method!r}, n_clusters={self.n_clusters})"


def clusters_of(neuron_labels: Indices, neurons: Any) -> Any:
    """Return the cluster of each of `neurons`, an array or a tensor; neuron -1 has cluster -1."""
    table = np.append(neuron_labels, -1)
    if isinstance(neurons, torch.Tensor):
        return torch.from_numpy(table).to(neurons.device)[neurons]
    return table[neurons]


@dataclass(frozen=True)
class _Neurons:
    """Where each neuron stands in the feature space, and what it counts for."""

    grid: Grid
    points: Floats
    weights: Floats

    @cached_property
    def occupied(self) -> NDArray[np.bool_]:
        return self.weights > 0

    @cached_property
    def held(self) -> tuple[Floats, Floats]:
        return self.points[self.occupied], self.weights[self.occupied]

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.held[0], axis=0))

    @cached_property
    def nearest_held(self) -> Indices:
        """Each neuron's place among the occupied ones; for an empty neuron, the nearest's."""
        places: Indices = self.occupied.cumsum() - 1
        if not self.occupied.all():
            empty = ~self.occupied
            places[empty] = pairwise_distances_argmin(self.points[empty], self.held[0])
        return places


class ClusterFinder:
    """Cuts the neurons of a map in several ways, and each way once.

    `options` go to scikit-learn.
    """

    @on_this_thread()
    def __init__(
        self,
        fitted: FittedMap,
        feature_space: str = "weights",
        weighting: str = "hits",
        random_state: Any = 0,
        **options: Any,
    ) -> None:
        read = Parameters(feature_space=feature_space, weighting=weighting)
        self._neurons = _place_neurons(
            fitted,
            read.choice("feature_space", FEATURE_SPACES),
            read.choice("weighting", WEIGHTINGS),
        )
        if isinstance(random_state, np.random.Generator):  # which scikit-learn does not take
            random_state = int(random_state.integers(2**31))
        self._fitted, self._seed, self._options = fitted, random_state, options
        self._found: dict[tuple[str, int], Indices] = {}

    @on_this_thread()
    def cluster(
        self,
        method: str = "kmeans",
        n_clusters: int | None = None,
        max_clusters: int = MAX_CLUSTERS,
    ) -> Clustering:
        """Return `n_clusters` clusters, or the clearest number of them."""
        neurons = self._neurons
        read = Parameters(method=method, n_clusters=n_clusters, max_clusters=max_clusters)
        max_clusters, method = read.whole("max_clusters", 2), read.choice("method", METHODS)
        n_clusters = read.whole("n_clusters", 1, None)
        if method != "hdbscan":
            counts = _counts_to_try(neurons.distinct, n_clusters, max_clusters)
            labels = _clearest(neurons, self._partitions(method, counts))
        elif n_clusters is None:
            labels = hdbscan(neurons.held[0], self._options)[neurons.nearest_held]
            labels = _by_size(neurons, labels)
        else:
            raise ValueError(
                "hdbscan finds the number of clusters itself. Leave n_clusters=None, or use "
                "method='ward'."
            )
        return _describe(self._fitted, neurons, method, labels)

    @on_this_thread()
    def inertias(self, method: str, max_clusters: int = MAX_CLUSTERS) -> Floats:
        """Return the inertia of ``cluster(method, k)`` for k = 1, 2 and so on."""
        read, neurons = Parameters(method=method, max_clusters=max_clusters), self._neurons
        if read.choice("method", METHODS) == "hdbscan":
            raise ValueError("hdbscan finds the number of clusters itself, so it has no elbow.")
        counts = range(1, min(read.whole("max_clusters", 1), neurons.distinct) + 1)
        # Ward passes through the same partitions whichever count it aims for, but only so far up.
        found = self._partitions(method, counts[:ONE_BY_ONE])
        for count in counts[ONE_BY_ONE:]:
            found += self._partitions(method, [count])
        scores = (dispersion_scores(*neurons.held, labels[neurons.occupied]) for labels in found)
        return np.array([each["inertia"] for each in scores])

    def _partitions(self, method: str, counts: Sequence[int]) -> list[Indices]:
        self._found[method, 1] = np.zeros(len(self._neurons.points), np.int64)
        if new := [count for count in counts if (method, count) not in self._found]:
            for count, labels in zip(new, self._cut(method, new), strict=True):
                self._found[method, count] = _by_size(self._neurons, labels)
        return [self._found[method, count] for count in counts]

    def _cut(self, method: str, counts: list[int]) -> Iterable[Indices]:
        neurons, seed, options = self._neurons, self._seed, self._options
        if method == "ward":
            if options:
                raise TypeError(f"method='ward' takes no option {next(iter(options))!r}.")
            merged = ward(neurons.grid, neurons.points, neurons.weights, counts)
            return (merged[count] for count in counts)
        found = (
            mixtures(*neurons.held, counts, seed, options)
            if method == "gmm"
            else (kmeans(*neurons.held, count, seed, options) for count in counts)
        )
        return (labels[neurons.nearest_held] for labels in found)


def _place_neurons(fitted: FittedMap, feature_space: str, weighting: str) -> _Neurons:
    """Place each neuron at its rows' mean, since its prototype leans toward other clusters."""
    grid, weights = fitted.grid, fitted.stats.hits.numpy()
    weights = weights if weighting == "hits" else (weights > 0).astype(np.float64)
    means = fitted.row_means()
    parts = []
    if feature_space != "positions":
        parts.append((means * fitted.schema.scaling.gain).numpy())
    if feature_space != "weights":
        parts.append(grid.unrolled(grid.positions))
    parts = [part - np.average(part, axis=0, weights=weights) for part in parts]
    if feature_space == "combined":  # each half brings the same variance
        variances = [np.average(np.square(part).sum(axis=1), weights=weights) for part in parts]
        parts = [part / np.sqrt(v or 1.0) for part, v in zip(parts, variances, strict=True)]
    return _Neurons(grid, np.concatenate(parts, axis=1), weights)


def _counts_to_try(distinct: int, n_clusters: int | None, max_clusters: int) -> range:
    if n_clusters is None:
        most = min(max_clusters, max(distinct - 1, 2), distinct)
        return range(min(2, most), most + 1)
    if n_clusters > distinct:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {distinct} distinct neurons that hold rows. "
            "Ask for fewer clusters, or fit a larger map."
        )
    return range(n_clusters, n_clusters + 1)


def _by_size(neurons: _Neurons, labels: Indices) -> Indices:
    """Renumber the clusters from the heaviest down."""
    masses = np.bincount(labels + 1, neurons.weights)[1:]
    order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
    renamed = np.full(len(masses) + 1, -1)
    renamed[order] = np.arange(len(order))
    return renamed[labels]


def _clearest(neurons: _Neurons, candidates: list[Indices]) -> Indices:
    """Return the partition with the highest product of silhouette and Calinski-Harabasz^(1/4).

    The silhouette alone joins two clusters that lie nearer to each other than to the rest, and
    Calinski-Harabasz alone goes on splitting clusters that are not round.
    """
    if len(candidates) == 1:
        return candidates[0]

    def clarity(labels: Indices) -> float:
        held = (*neurons.held, labels[neurons.occupied])
        ratio = dispersion_scores(*held)["calinski_harabasz"]
        return float(
            np.nan_to_num(silhouettes(*held) @ held[1] * min(ratio, 1e30) ** 0.25, nan=-np.inf)
        )

    return max(candidates, key=clarity)


def _describe(fitted: FittedMap, neurons: _Neurons, method: str, labels: Indices) -> Clustering:
    grid, count = neurons.grid, int(labels.max()) + 1
    members = neurons.occupied & (labels >= 0)
    points, weights = neurons.points[members], neurons.weights[members]
    widths = np.full(len(labels), np.nan)
    connected = connectedness(grid, labels, neurons.weights, count)
    scores = dict.fromkeys(
        ("silhouette", "davies_bouldin", "calinski_harabasz", "inertia", "connectedness"), np.nan
    )
    if count:
        widths[members] = silhouettes(points, weights, labels[members])
        scores |= dispersion_scores(points, weights, labels[members])
        scores["silhouette"] = float(np.average(widths[members], weights=weights))
        scores["connectedness"] = float(connected.mean())
    sums, masses = (
        cluster_sums(labels, part.numpy(), count)
        for part in (fitted.stats.values, fitted.stats.weights)
    )
    return Clustering(
        method=method,
        neuron_labels=labels.reshape(grid.shape),
        labels=clusters_of(labels, fitted.labels),
        n_clusters=count,
        centers=fitted.distance.restore_codebook(
            torch.from_numpy(sums) / torch.from_numpy(masses)
        ).numpy(),
        scores=scores,
        connectedness=connected,
        silhouettes=widths.reshape(grid.shape),
        neuron_weights=neurons.weights.reshape(grid.shape).copy(),
        som=fitted,
    )
