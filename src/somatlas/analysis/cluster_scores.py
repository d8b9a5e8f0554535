"""Scores of a clustering of weighted points: scikit-learn's, with a point of weight k as k rows."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances_chunked

from somatlas.analysis.maps import adjacency
from somatlas.grid import Floats, Grid, Indices

_SILHOUETTE_POINTS = 2000  # beyond this, distances are taken to an even sample of each cluster


def cluster_sums(labels: Indices, values: Floats, n_clusters: int) -> Floats:
    """Return the sum of the `values` of each cluster's points; noise (-1) is left out."""
    points = np.flatnonzero(labels >= 0)
    members = csr_array((np.ones(len(points)), (labels[points], points)), (n_clusters, len(labels)))
    sums: Floats = members @ values
    return sums


def silhouettes(points: Floats, weights: Floats, labels: Indices) -> Floats:
    """Return each point's silhouette; NaN if there is only one cluster."""
    masses = np.bincount(labels, weights)
    if len(masses) < 2:
        return np.full(len(points), np.nan)
    order, sizes = labels.argsort(kind="stable"), np.bincount(labels)
    place = np.arange(len(order)) - (sizes.cumsum() - sizes)[labels[order]]
    sample = order[place % -(-len(points) // _SILHOUETTE_POINTS) == 0]
    shares = weights[sample] / np.bincount(labels[sample], weights[sample])[labels[sample]]

    def averages(distances: Floats, _: int) -> Floats:
        return cluster_sums(labels[sample], (distances * shares).T, len(masses)).T

    chunks = pairwise_distances_chunked(
        points, points[sample], reduce_func=averages, working_memory=32
    )
    mean = np.concatenate(list(chunks))
    own, others = (np.arange(len(points)), labels), masses[labels] - min(weights.min(), 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        inside = mean[own] * masses[labels] / others  # a row is not its own neighbour
        mean[own] = np.inf
        outside = mean.min(axis=1)
        values = (outside - inside) / np.maximum(inside, outside)
    return np.where(others > 0, np.nan_to_num(values), 0.0)


def dispersion_scores(points: Floats, weights: Floats, labels: Indices) -> dict[str, float]:
    """Return the inertia, and the Davies-Bouldin and Calinski-Harabasz indices."""
    masses = np.bincount(labels, weights)
    count = len(masses)
    centres = cluster_sums(labels, points * weights[:, None], count) / masses[:, None]
    squares = np.square(points - centres[labels]).sum(axis=1)
    inertia = weights @ squares
    if count < 2:
        return {"davies_bouldin": np.nan, "calinski_harabasz": np.nan, "inertia": float(inertia)}
    radii = np.bincount(labels, weights * np.sqrt(squares)) / masses
    between = masses @ np.square(centres - masses @ centres / masses.sum()).sum(axis=1)
    rows = masses.sum() / min(weights.min(), 1.0)
    gaps = cdist(centres, centres)
    with np.errstate(divide="ignore", invalid="ignore"):
        overlap = (radii[:, None] + radii) / np.where(gaps > 0, gaps, np.inf)
        return {
            "davies_bouldin": float(overlap.max(axis=1).mean()),
            "calinski_harabasz": float(between * (rows - count) / (inertia * (count - 1))),
            "inertia": float(inertia),
        }


def connectedness(grid: Grid, labels: Indices, weights: Floats, n_clusters: int) -> Floats:
    """Return the share of each cluster's weight that lies in its largest piece on the grid."""
    piece = pieces(grid, labels)
    largest, members = np.zeros(n_clusters), labels >= 0
    np.maximum.at(largest, labels[members], np.bincount(piece, weights)[piece[members]])
    shares: Floats = largest / np.bincount(labels[members], weights[members], n_clusters)
    return shares


def pieces(grid: Grid, labels: Indices) -> Indices:
    """Return a number for each neuron that it shares with its connected region of equal labels."""
    graph = adjacency(grid, (labels[grid.adjacent] == labels[:, None]).astype(np.float64))
    graph.eliminate_zeros()
    piece: Indices = connected_components(graph, directed=False)[1]
    return piece
