"""Merging cells into clusters along the graph, the most closely touching first."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from somatlas.analysis.clustering.cells import CellGraph
from somatlas.grid import Indices


def renumbered(labels: Indices) -> Indices:
    """Return the same partition with labels from 0, without a gap."""
    numbers: Indices = np.unique(labels, return_inverse=True)[1]
    return numbers


def members(labels: Indices) -> list[Indices]:
    """Return the cells of each cluster, in rising order."""
    return np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])


def agglomerate(
    graph: CellGraph, keeps_apart: Callable[[Indices, Indices, float], bool], fewest: int = 1
) -> Indices:
    """Merge the closest first, until `fewest` clusters are left or all the rest are kept apart.

    Closeness is the affinity between two clusters, over the geometric mean of their volumes.
    `keeps_apart` gets the cells of two clusters, and the share of the smaller one's affinity that
    goes to the other. It is asked again whenever one of them has grown.
    """
    links, volumes = graph.links, graph.volumes.tolist()
    cells = dict(enumerate(np.arange(len(graph))[:, None]))
    ends, weights, starts = links.indices.tolist(), links.data.tolist(), links.indptr.tolist()
    cuts = {
        cell: dict(zip(ends[start:stop], weights[start:stop], strict=True))
        for cell, (start, stop) in enumerate(pairwise(starts))
    }
    queue = [
        (-cut / math.sqrt(volumes[a] * volumes[b]), a, b)
        for a, others in cuts.items()
        for b, cut in others.items()
        if a < b
    ]
    heapq.heapify(queue)
    while queue and len(cells) > fewest:
        _, a, b = heapq.heappop(queue)
        if a not in cells or b not in cells:
            continue
        if keeps_apart(cells[a], cells[b], cuts[a][b] / min(volumes[a], volumes[b])):
            continue
        merged, joined = len(volumes), cuts.pop(a)
        volumes.append(volumes[a] + volumes[b])
        cells[merged] = np.sort(np.concatenate([cells.pop(a), cells.pop(b)]))
        for other, cut in cuts.pop(b).items():
            joined[other] = joined.get(other, 0.0) + cut
        del joined[a], joined[b]
        cuts[merged] = joined
        for other, cut in joined.items():
            theirs = cuts[other]
            theirs.pop(a, None)
            theirs.pop(b, None)
            theirs[merged] = cut
            heapq.heappush(
                queue, (-cut / math.sqrt(volumes[merged] * volumes[other]), other, merged)
            )
    labels = np.empty(len(graph), np.int64)
    for number, own in enumerate(cells.values()):
        labels[own] = number
    return labels


def lower_normalized_cut(graph: CellGraph, pieces: Indices, groups: Indices, count: int) -> Indices:
    """Merge `pieces` within their `groups` down to `count`, lowering the normalised cut the most.

    That is the sum over the clusters of the share of their affinity that leaves them. One row's
    worth is added to each, so that a few stray rows are no cluster.
    """
    cuts, volumes = graph.contacts(pieces)
    labels, group = np.arange(len(cuts)), np.empty(len(cuts), np.int64)
    group[pieces] = groups
    allowed = (group[:, None] == group) & ~np.eye(len(cuts), dtype=bool)
    for _ in range(len(cuts) - count):
        leaving = cuts.sum(axis=1) + 1
        merged = (leaving[:, None] + leaving - 2 * cuts - 1) / (volumes[:, None] + volumes)
        gains = (leaving / volumes)[:, None] + leaving / volumes - merged
        touching = allowed & (cuts > 0)
        gains[~(touching if touching.any() else allowed)] = -np.inf
        kept, gone = np.unravel_index(gains.argmax(), gains.shape)
        labels[labels == gone], volumes[kept] = kept, volumes[kept] + volumes[gone]
        cuts[kept] = cuts[:, kept] = cuts[kept] + cuts[gone]
        cuts[gone] = cuts[:, gone] = cuts[kept, kept] = 0
        allowed[gone] = allowed[:, gone] = False
    return renumbered(labels[pieces])
