"""Clusters of the data, found through the neurons that hold it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin

from somatlas.analysis.cluster_models import hdbscan, kmeans, mixture
from somatlas.analysis.cluster_scores import (
    cluster_sums,
    connectedness,
    dispersion_scores,
    silhouettes,
)
from somatlas.analysis.ward import ward
from somatlas.grid import Floats, Grid, Indices
from somatlas.training.trained import Trained

METHODS = ("kmeans", "gmm", "hdbscan", "ward")
FEATURE_SPACES = ("weights", "positions", "combined")
WEIGHTINGS = ("hits", "equal")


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
        The cluster of each training row; -1 also for a row without a BMU.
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

    method: str
    neuron_labels: Indices
    labels: Indices
    n_clusters: int
    centers: Floats
    scores: dict[str, float]
    connectedness: Floats
    silhouettes: Floats
    neuron_weights: Floats
    som: Any  # the map as it was, whatever it has learned since

    def predict(self, X: Any) -> Any:
        """Return the cluster of each row of `X`."""
        return clusters_of(self.neuron_labels, self.som.predict(X))

    def __repr__(self) -> str:
        return f"Clustering(method={self.method!r}, n_clusters={self.n_clusters})"


def clusters_of(neuron_labels: Indices, neurons: Any) -> Any:
    """Return the cluster of each of `neurons`, an array or a tensor; neuron -1 has cluster -1."""
    table = np.append(neuron_labels, -1)
    if isinstance(neurons, torch.Tensor):
        return torch.from_numpy(table).to(neurons.device)[neurons]
    return table[neurons]


class _Neurons(NamedTuple):
    """Where each neuron stands in the feature space, and what it counts for."""

    grid: Grid
    points: Floats
    weights: Floats

    @property
    def occupied(self) -> NDArray[np.bool_]:
        return self.weights > 0

    def held(self) -> tuple[Floats, Floats]:
        return self.points[self.occupied], self.weights[self.occupied]

    def distinct(self) -> int:
        return len(np.unique(self.held()[0], axis=0))

    def extend(self, labels: Indices) -> Indices:
        """Give each empty neuron the label of the nearest occupied one."""
        every = np.empty(len(self.points), np.int64)
        every[self.occupied] = labels
        if not self.occupied.all():
            empty = self.points[~self.occupied]
            every[~self.occupied] = labels[pairwise_distances_argmin(empty, self.held()[0])]
        return every


def cluster(
    som: Any,
    trained: Trained,
    method: str,
    n_clusters: int | None,
    feature_space: str,
    weighting: str,
    max_clusters: int = 12,
    random_state: Any = 0,
    **options: Any,
) -> Clustering:
    """Cluster the neurons of `trained`, the state of `som`; `options` go to scikit-learn."""
    if isinstance(random_state, np.random.Generator):  # which scikit-learn does not take
        random_state = int(random_state.integers(2**31))
    neurons = _place_neurons(trained, feature_space, weighting)
    if method == "hdbscan":
        if n_clusters is not None:
            raise ValueError(
                "hdbscan finds the number of clusters itself. Leave n_clusters=None, or use "
                "method='ward'."
            )
        labels = _by_size(neurons, neurons.extend(hdbscan(neurons.held()[0], options)))
    else:
        counts = _counts_to_try(neurons, n_clusters, max_clusters)
        found = _partitions(neurons, method, counts, random_state, options)
        labels = _clearest(neurons, [_by_size(neurons, labels) for labels in found])
    return _describe(som, trained, neurons, method, labels)


def _place_neurons(trained: Trained, feature_space: str, weighting: str) -> _Neurons:
    """Place each neuron at its rows' mean, since its prototype leans toward other clusters."""
    grid, metric, memory = trained.grid, trained.metric, trained.memory
    weights = memory.hits.numpy()
    weights = weights if weighting == "hits" else (weights > 0).astype(np.float64)
    means = trained.row_means()
    parts = []
    if feature_space != "positions":
        parts.append((means * metric.named("euclidean").gain).numpy())
    if feature_space != "weights":
        parts.append(grid.unrolled(grid.positions))
    parts = [part - np.average(part, axis=0, weights=weights) for part in parts]
    if feature_space == "combined":  # each half brings the same variance
        variances = [np.average(np.square(part).sum(axis=1), weights=weights) for part in parts]
        parts = [part / np.sqrt(v or 1.0) for part, v in zip(parts, variances, strict=True)]
    return _Neurons(grid, np.concatenate(parts, axis=1), weights)


def most_clusters(trained: Trained, feature_space: str) -> int:
    """Return the highest number of clusters that a map's neurons can be cut into."""
    return _place_neurons(trained, feature_space, "hits").distinct()


def _counts_to_try(neurons: _Neurons, n_clusters: int | None, max_clusters: int) -> range:
    distinct = neurons.distinct()
    if n_clusters is None:
        most = min(max_clusters, max(distinct - 1, 2), distinct)
        return range(min(2, most), most + 1)
    if n_clusters > distinct:
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {distinct} distinct neurons that hold rows. "
            "Ask for fewer clusters, or fit a larger map."
        )
    return range(n_clusters, n_clusters + 1)


def _partitions(
    neurons: _Neurons, method: str, counts: range, seed: Any, options: dict[str, Any]
) -> list[Indices]:
    if counts == range(1, 2):
        return [np.zeros(len(neurons.points), np.int64)]
    if method == "ward":
        if options:
            raise TypeError(f"method='ward' takes no option {next(iter(options))!r}.")
        merged = ward(*neurons, counts)
        return [merged[count] for count in counts]
    model: Callable[..., Indices] = kmeans if method == "kmeans" else mixture
    return [neurons.extend(model(*neurons.held(), count, seed, options)) for count in counts]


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
        held = (*neurons.held(), labels[neurons.occupied])
        ratio = dispersion_scores(*held)["calinski_harabasz"]
        return float(
            np.nan_to_num(silhouettes(*held) @ held[1] * min(ratio, 1e30) ** 0.25, nan=-np.inf)
        )

    return max(candidates, key=clarity)


def _describe(
    som: Any, trained: Trained, neurons: _Neurons, method: str, labels: Indices
) -> Clustering:
    grid, count = neurons.grid, int(labels.max()) + 1
    members = neurons.occupied & (labels >= 0)
    points, weights = neurons.points[members], neurons.weights[members]
    widths, connected = (
        np.full(len(labels), np.nan),
        connectedness(grid, labels, neurons.weights, count),
    )
    scores = dict.fromkeys(
        ("silhouette", "davies_bouldin", "calinski_harabasz", "inertia", "connectedness"), np.nan
    )
    if count:
        widths[members] = silhouettes(points, weights, labels[members])
        scores |= dispersion_scores(points, weights, labels[members])
        scores["silhouette"] = float(np.average(widths[members], weights=weights))
        scores["connectedness"] = float(connected.mean())
    totals = torch.from_numpy(cluster_sums(labels, trained.memory.totals.numpy(), count))
    d = trained.prototypes.shape[1]
    return Clustering(
        method=method,
        neuron_labels=labels.reshape(grid.shape),
        labels=clusters_of(labels, trained.labels),
        n_clusters=count,
        centers=trained.metric.restore_codebook(totals[:, :d] / totals[:, d:]).numpy(),
        scores=scores,
        connectedness=connected,
        silhouettes=widths.reshape(grid.shape),
        neuron_weights=neurons.weights.reshape(grid.shape).copy(),
        som=som,
    )
