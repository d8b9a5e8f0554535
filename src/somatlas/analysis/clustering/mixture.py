"""A Gaussian mixture of cells. Unlike scikit-learn's, it takes weights and the cells' spread."""

import numpy as np
from scipy.special import softmax

from somatlas.analysis.clustering.cells import CellGraph
from somatlas.grid import Indices

_ROUNDS = 25


def mixture_from(graph: CellGraph, labels: Indices) -> Indices:
    """Return each cell's likeliest component, after expectation maximisation from `labels`."""
    means, variances, d = graph.means, graph.variances, graph.means.shape[1]
    memberships = np.eye(labels.max() + 1)[labels].T
    for _ in range(_ROUNDS):
        weights = memberships * graph.counts
        masses = weights.sum(axis=1)[:, None] + 1e-9
        offsets = means - (weights @ means / masses)[:, None]
        scatters = (offsets * weights[..., None]).mT @ offsets
        scatters[:, range(d), range(d)] += weights @ variances
        # Each component borrows d rows' worth of the common covariance, so none collapses.
        common = scatters.sum(axis=0) / graph.n_rows
        common += np.eye(d) * ((1e-3 / d + 1 / graph.n_rows) * common.trace() + 1e-300)
        covariances = (scatters + d * common) / (masses[..., None] + d)
        precisions = np.linalg.inv(covariances)
        squares = np.einsum("kcd,kcd->kc", offsets @ precisions, offsets)
        squares += precisions.diagonal(axis1=1, axis2=2) @ variances.T
        logs = np.log(masses) - (np.linalg.slogdet(covariances)[1][:, None] + squares) / 2
        before, memberships = memberships, softmax(logs, axis=0)
        if np.abs(memberships - before).max() < 0.01:
            break
    found: Indices = memberships.argmax(axis=0)
    return found
