"""The minimum spanning tree of some prototypes, and a place in the plane for each of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from somatlas.grid import Floats, Indices

_LONGEST_EDGE = 2  # in the plane, where a usual one has length 1
_WORK = 5e7  # pairs of points, times rounds of improvement


def spanning_tree(distances: Floats) -> tuple[Indices, Floats]:
    """Return the tree's edges as pairs of points, and the points' positions."""
    from scipy.sparse import csgraph

    if len(distances) == 1:
        return np.empty((0, 2), np.int64), np.zeros((1, 2))
    # To SciPy 0 is no edge. Adding the same to every distance leaves the tree as it is.
    shift = distances.max() or 1
    tree = csgraph.minimum_spanning_tree(np.triu(distances / shift + 1, 1))
    tree.data = ((tree.data - 1) / (np.median(tree.data - 1) or 1)).clip(1, _LONGEST_EDGE)
    paths = csgraph.shortest_path(tree, directed=False)
    order, parents = csgraph.breadth_first_order(tree, paths.max(axis=1).argmin(), directed=False)
    positions = _least_stress(_radial(order, parents, paths), paths)
    positions -= positions.mean(axis=0)
    lying = positions @ np.linalg.svd(positions, full_matrices=False)[2].T
    return np.c_[order[1:], parents[order[1:]]], lying


def _radial(order: Any, parents: Any, paths: Floats) -> Floats:
    """Return positions without crossings: each branch gets an angle by its number of points."""
    sizes, positions = np.ones(len(order)), np.zeros((len(order), 2))
    for point in order[:0:-1]:
        sizes[parents[point]] += sizes[point]
    free = np.zeros(len(order))  # where the angle of each point's next branch begins
    for point in order[1:]:
        parent, share = parents[point], 2 * np.pi * sizes[point] / len(order)
        free[point], free[parent] = free[parent], free[parent] + share
        angle = free[point] + share / 2
        step = paths[point, parent] * np.array([np.cos(angle), np.sin(angle)])
        positions[point] = positions[parent] + step
    return positions


def _least_stress(positions: Floats, paths: Floats) -> Floats:
    """Lower Kamada and Kawai's stress, ``sum((distance / path - 1)^2)``, by majorisation."""
    pull = np.divide(1, paths, out=np.zeros_like(paths), where=paths > 0)
    inverse = np.linalg.inv(np.diag((pull**2).sum(axis=1)) - pull**2 + 1 / len(paths))
    for _ in range(int(min(_WORK / paths.size, 200))):
        points = positions[:, 0] + 1j * positions[:, 1]
        push = pull / np.abs(points[:, None] - points).clip(min=1e-9)
        positions = inverse @ (push.sum(axis=1, keepdims=True) * positions - push @ positions)
    return positions
