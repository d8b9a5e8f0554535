"""Ward's agglomeration of weighted neurons, merging only along the grid."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from somatlas.grid import Floats, Grid, Indices

ONE_BY_ONE = 64  # from so many clusters down, each round makes only the cheapest merge


def ward(
    grid: Grid, points: Floats, weights: Floats, counts: Collection[int]
) -> dict[int, Indices]:
    """Return the cluster of every neuron, for each of the numbers of clusters in `counts`.

    Merging a and b costs ``n_a n_b / (n_a + n_b) |mean_a - mean_b|^2``. Empty neurons join first
    and for nothing, so they connect their neighbours without pulling on them.
    """
    means, masses = points.copy(), np.maximum(weights, 1e-12 * weights[weights > 0].min())
    held = weights > 0
    cluster = np.arange(grid.n_neurons)
    neuron, side = np.nonzero(grid.adjacent > cluster[:, None])
    a, b = neuron, grid.adjacent[neuron, side]
    costs = _costs(means, masses, a, b)
    remaining, results = grid.n_neurons, {}
    while True:
        if remaining in counts:
            results[remaining] = cluster
        if remaining <= min(counts):
            return results
        order = np.lexsort((costs, held[a] & held[b]))
        # Edges that are the cheapest of both their clusters do not touch, and merge together.
        cheapest = np.full(len(masses), len(order))
        for end in (a, b):
            np.minimum.at(cheapest, end[order], np.arange(len(order)))
        places = np.arange(len(order) // 4 + 1)
        edges = order[places]
        edges = edges[(cheapest[a[edges]] == places) & (cheapest[b[edges]] == places)]
        if not (held[a[edges[0]]] and held[b[edges[0]]]):
            edges = edges[~(held[a[edges]] & held[b[edges]])]
        edges = edges[: max(remaining - max(ONE_BY_ONE, *counts), 1)]
        kept, gone = a[edges], b[edges]
        masses[kept] += masses[gone]
        means[kept] += (means[gone] - means[kept]) * (masses[gone] / masses[kept])[:, None]
        held[kept] |= held[gone]
        renamed = np.arange(len(masses))
        renamed[gone] = kept
        cluster, remaining = renamed[cluster], remaining - len(edges)
        a, b = np.sort([renamed[a], renamed[b]], axis=0)
        _, distinct = np.unique(a * len(masses) + b, return_index=True)
        distinct = distinct[a[distinct] != b[distinct]]
        a, b, costs = a[distinct], b[distinct], costs[distinct]
        changed = np.isin(a, kept) | np.isin(b, kept)
        costs[changed] = _costs(means, masses, a[changed], b[changed])


def _costs(means: Floats, masses: Floats, a: Indices, b: Indices) -> Floats:
    costs: Floats = np.square(means[a] - means[b]).sum(axis=1) / (1 / masses[a] + 1 / masses[b])
    return costs
