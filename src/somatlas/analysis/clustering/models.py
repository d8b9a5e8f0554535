"""The clusterers of scikit-learn and SciPy, fitted to neurons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from somatlas.analysis.clustering.merging import renumbered
from somatlas.analysis.clustering.scores import cluster_sums
from somatlas.analysis.maps import reduce_target
from somatlas.grid import Floats, Indices

_RESAMPLE = 2000
_MIXTURE_DIMENSIONS = 100
_STRAY = 2.5


def kmeans(
    points: Floats, weights: Floats, count: int, seed: Any, options: dict[str, Any]
) -> Indices:
    """Return the best of several weighted k-means runs."""
    from sklearn.cluster import KMeans

    model = KMeans(count, **{"n_init": 10, "random_state": seed, **options})
    return np.asarray(model.fit(points, sample_weight=weights).labels_, np.int64)


def mixtures(
    points: Floats, weights: Floats, counts: Iterable[int], seed: Any, options: dict[str, Any]
) -> Iterator[Indices]:
    """Fit a Gaussian mixture of each size to a resample that repeats each neuron by its weight."""
    from sklearn.mixture import GaussianMixture
    from sklearn.neighbors import NearestNeighbors

    if points.shape[1] > _MIXTURE_DIMENSIONS:  # covariances grow as the square of this
        points = points @ np.linalg.svd(points, full_matrices=False)[2][:_MIXTURE_DIMENSIONS].T
    repeats = np.maximum(np.rint(weights * (_RESAMPLE / weights.sum())).astype(np.int64), 1)
    # A neuron stands for a cell of rows; without that width, components collapse onto neurons.
    gaps = NearestNeighbors(n_neighbors=1).fit(points).kneighbors()[0]
    width = np.square(gaps).mean() / min(points.shape[1], 8) + 1e-9 * points.var()
    resample = points.repeat(repeats, axis=0)
    for count in counts:
        start = kmeans(points, weights, count, seed, {})
        masses = np.bincount(start, weights)
        means = cluster_sums(start, points * weights[:, None], count) / masses[:, None]
        spread = np.average(np.square(points - means[start]).mean(axis=1), weights=weights) + width
        settings = {"reg_covar": width, "means_init": means, "random_state": seed, **options}
        if "covariance_type" not in options:
            settings["weights_init"] = masses / weights.sum()
            settings["precisions_init"] = np.tile(np.eye(points.shape[1]) / spread, (count, 1, 1))
        labels = GaussianMixture(count, **settings).fit(resample).predict(points)
        yield labels if len(np.unique(labels)) == count else start  # a component may win no neuron


def hdbscan(points: Floats, options: dict[str, Any]) -> Any:
    """Return the density clusters of the points, with -1 for noise."""
    from sklearn.cluster import HDBSCAN

    if len(points) < 4:
        return np.zeros(len(points), np.int64)
    settings = {"min_samples": 2, "min_cluster_size": 3, "copy": True}
    return HDBSCAN(**settings | options).fit_predict(points)


def mended(labels: Indices, groups: Indices, points: Floats) -> Indices:
    """Return the separate `groups`, without the stray points that HDBSCAN's `labels` call noise.

    Neurons are few and unevenly spaced, so HDBSCAN breaks large groups up, lumps small ones, and
    calls their rims noise. A stray lies far from the others, by the usual spacing in its group.
    """
    from sklearn.neighbors import NearestNeighbors

    if len(points) < 4:
        return groups
    spacing = NearestNeighbors(n_neighbors=2).fit(points).kneighbors()[0][:, 1]
    usual = reduce_target(groups, spacing, groups.max() + 1, "median")
    return np.where((labels < 0) & (spacing > _STRAY * usual[groups]), -1, groups)


def average_linkage(points: Floats, counts: list[int]) -> Iterator[Indices]:
    """Yield the partition of the points, each counting once, into each of the `counts`.

    `points` may also be their distances, in SciPy's condensed form.
    """
    from scipy.cluster.hierarchy import linkage

    merges = linkage(points, "average")[:, :2].astype(np.int64)
    n_points = len(merges) + 1
    for count in counts:
        labels = np.arange(2 * n_points - 1)
        for step in reversed(range(n_points - count)):
            labels[merges[step]] = labels[n_points + step]
        yield renumbered(labels[:n_points])
