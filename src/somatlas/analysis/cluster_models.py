"""scikit-learn's clusterers, fitted to weighted neurons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from somatlas.analysis.cluster_scores import cluster_sums
from somatlas.analysis.maps import reduce_target
from somatlas.grid import Floats, Indices

_RESAMPLE = 2000
_MIXTURE_DIMENSIONS = 100
_JOINING_GAP = 1.4  # times a cluster's median distance to the second-nearest neuron


def kmeans(points: Floats, weights: Floats, count: int, seed: Any, options: dict[str, Any]) -> Any:
    """Return the best of several weighted k-means runs."""
    from sklearn.cluster import KMeans

    model = KMeans(count, **{"n_init": 10, "random_state": seed, **options})
    return model.fit(points, sample_weight=weights).labels_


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
        yield GaussianMixture(count, **settings).fit(resample).predict(points)


def hdbscan(points: Floats, options: dict[str, Any]) -> Any:
    """Return the density clusters of the points, with -1 for noise."""
    from sklearn.cluster import HDBSCAN

    if len(points) < 4:
        return np.zeros(len(points), np.int64)
    settings = {"min_samples": 3, "min_cluster_size": max(len(points) // 15, 3), "copy": True}
    labels = HDBSCAN(**settings | options).fit_predict(points)
    if options:
        return labels
    # HDBSCAN calls everything noise where it finds no split; that is one cluster.
    return _mend(points, labels) if labels.max() >= 0 else np.zeros_like(labels)


def _mend(points: Floats, labels: Indices) -> Indices:
    """Join what lies hardly further from a cluster than its own neurons lie from each other.

    A thin cluster has few neurons, which are unevenly spaced, and HDBSCAN breaks it up.
    """
    from sklearn.neighbors import NearestNeighbors

    count = labels.max() + 1
    distances, nearby = NearestNeighbors(n_neighbors=3).fit(points).kneighbors()
    spacing = reduce_target(labels, distances[:, 1], count, "median")
    reach = np.append(_JOINING_GAP * spacing, -1)
    fits = distances <= reach[labels[nearby]]
    adopted = np.where(
        fits.any(axis=1), labels[nearby[np.arange(len(points)), fits.argmax(axis=1)]], -1
    )
    labels = np.where(labels < 0, adopted, labels)
    point, side = np.nonzero(distances <= np.minimum(reach[labels[nearby]], reach[labels][:, None]))
    links = coo_array(
        (np.ones(len(point)), (labels[point], labels[nearby[point, side]])), (count, count)
    )
    left, joined = connected_components(links, directed=False)
    # In many dimensions all distances are alike, and this test would join everything.
    return np.append(joined, -1)[labels] if left > 1 else labels
