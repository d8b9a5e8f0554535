"""Scores of a clustering: scikit-learn's on the rows, estimated from their cells."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from somatlas.analysis.clustering.cells import Cells
from somatlas.analysis.maps import adjacency
from somatlas.data.rows import spans
from somatlas.grid import Floats, Grid, Indices

_SILHOUETTE_CELLS = 1000  # beyond this, distances are taken to an even sample of each cluster


def cluster_sums(labels: Indices, values: Floats, n_clusters: int) -> Floats:
    """Return the sum of the `values` of each cluster's points; noise (-1) is left out."""
    points = np.flatnonzero(labels >= 0)
    members = csr_array((np.ones(len(points)), (labels[points], points)), (n_clusters, len(labels)))
    sums: Floats = members @ values
    return sums


def silhouettes(cells: Cells, labels: Indices) -> Floats:
    """Return the silhouette of each cell's rows; NaN if there is only one cluster."""
    weights, masses = cells.counts, np.bincount(labels, cells.counts)
    if len(masses) < 2:
        return np.full(len(cells), np.nan)
    order, sizes = labels.argsort(kind="stable"), np.bincount(labels)
    place = np.arange(len(order)) - (sizes.cumsum() - sizes)[labels[order]]
    sample = order[place % -(-len(cells) // _SILHOUETTE_CELLS) == 0]
    shares = weights[sample] / np.bincount(labels[sample], weights[sample])[labels[sample]]
    norms, width = (
        np.square(cells.means).sum(axis=1),
        effective_dimensions(cells.counts @ cells.variances),
    )
    mean = np.empty((len(cells), len(masses)))
    for span in spans(len(cells), 256):
        squares = norms[span, None] + norms[sample] - 2 * cells.means[span] @ cells.means[sample].T
        spreads = cells.spreads[span, None] + cells.spreads[sample]
        distances = mean_length(squares.clip(min=0), spreads, width)
        # Some of the pairs within a cell are of a row with itself.
        row, column = np.nonzero(np.arange(len(cells))[span, None] == sample)
        distances[row, column] *= np.sqrt((1 - 1 / weights[sample[column]]).clip(min=0))
        mean[span] = cluster_sums(labels[sample], (distances * shares).T, len(masses)).T
    return silhouettes_of_means(mean, weights, labels)


def silhouettes_of_means(mean: Floats, weights: Floats, labels: Indices) -> Floats:
    """Return the same from the `mean` distance of each cell's rows to each cluster's."""
    if len(masses := np.bincount(labels, weights)) < 2:
        return np.full(len(labels), np.nan)
    own, others = (np.arange(len(labels)), labels), masses[labels] - min(weights.min(), 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        inside = mean[own] * masses[labels] / others  # a row is not its own neighbour
        mean[own] = np.inf
        outside = mean.min(axis=1)
        values = (outside - inside) / np.maximum(inside, outside)
    return np.where(others > 0, np.nan_to_num(values), 0.0)


def dispersion_scores(cells: Cells, labels: Indices) -> dict[str, float]:
    """Return the inertia, and the Davies-Bouldin and Calinski-Harabasz indices."""
    clusters = cells.pooled(labels)
    masses, centres = clusters.counts, clusters.means
    squares = np.square(cells.means - centres[labels]).sum(axis=1)
    lengths = mean_length(
        squares, cells.spreads, effective_dimensions(cells.counts @ cells.variances)
    )
    between = masses @ np.square(centres - masses @ centres / masses.sum()).sum(axis=1)
    gaps, inertia = cdist(centres, centres), masses @ clusters.spreads
    return scores_of_spread(cells.counts, labels, lengths, gaps, inertia, between)


def scores_of_spread(
    weights: Floats, labels: Indices, lengths: Floats, gaps: Floats, inertia: Any, between: Any
) -> dict[str, float]:
    """Return the same from each cell's `lengths` to its centre, and the `gaps` between centres."""
    masses, count = np.bincount(labels, weights), len(gaps)
    if count < 2:
        return {"davies_bouldin": np.nan, "calinski_harabasz": np.nan, "inertia": float(inertia)}
    radii = np.bincount(labels, weights * lengths) / masses
    rows = masses.sum() / min(weights.min(), 1.0)
    with np.errstate(divide="ignore", invalid="ignore"):
        overlap = (radii[:, None] + radii) / np.where(gaps > 0, gaps, np.inf)
        return {
            "davies_bouldin": float(overlap.max(axis=1).mean()),
            "calinski_harabasz": float(between * (rows - count) / (inertia * (count - 1))),
            "inertia": float(inertia),
        }


def effective_dimensions(variances: Floats) -> float:
    """Return over how many features rows with these `variances` are spread."""
    return float(1 / np.square(variances / variances.sum()).sum()) if variances.any() else 1.0


def mean_length(squares: Floats, spreads: Floats, dimensions: float) -> Floats:
    """Return the mean length of a step of these `squares` plus noise, to the second order."""
    total = squares + spreads
    noise = spreads / (total + 1e-300)
    lengths: Floats = np.sqrt(total) * (1 - noise * (2 - noise) / (4 * dimensions))
    return lengths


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
