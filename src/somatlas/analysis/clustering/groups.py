"""The automatic method: the finest groups that valleys in the density keep apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from somatlas.analysis.clustering.cells import CellGraph
from somatlas.analysis.clustering.merging import (
    agglomerate,
    lower_normalized_cut,
    members,
    renumbered,
)
from somatlas.analysis.clustering.mixture import mixture_from
from somatlas.analysis.clustering.valleys import Valley, find_valley
from somatlas.grid import Indices

_ENTWINED = 0.2  # a cluster that has this share of its affinity with another is part of it
_DOUBT = 0.6  # how much evidence a valley may lack, until the borders have been straightened
_CLEAR = 0.6  # the evidence that the first valley needs, and any between large clusters
_MANY_ROWS = 250
_WEAK = 2.0  # evidence that still leaves doubt
_MOVES = 4
_COMPACT = 2.5  # how many times the lowest cut a compact partition may have, and be preferred


class GroupFinder:
    """Finds the groups among the cells of a `graph`. Each valley is measured once."""

    def __init__(self, graph: CellGraph) -> None:
        self._graph = graph
        self._valleys: dict[tuple[bytes, bytes], Valley] = {}

    @cached_property
    def groups(self) -> Indices:
        """The group of each cell."""
        labels = self.joined(self._straightened(self.joined(self._candidates)))
        # To say that there are groups at all takes more than to tell one more from the others.
        clear = any(self._valley(a, b).evidence > _CLEAR for a, b, _ in self._pairs(labels))
        return labels if clear else np.zeros_like(labels)

    def joined(self, labels: Indices, count: int | None = None) -> Indices:
        """Join the clusters that no valley parts, or else the least separate down to `count`."""
        while labels.max() + 1 > (count or 1):
            pairs = sorted(self._pairs(labels), key=lambda pair: -pair[2])  # the closest first
            chosen = next((pair for pair in pairs if self._margin(*pair[:2]) <= 0), None)
            if chosen is None:
                if count is None:
                    break
                weakest = min(pairs, key=lambda pair: self._margin(*pair[:2]))
                # Beyond doubt, more evidence only means more rows. Then the closest are joined.
                chosen = weakest if self._margin(*weakest[:2]) < _WEAK else pairs[0]
            kept, gone = (labels[cells[0]] for cells in chosen[:2])
            labels = renumbered(np.where(labels == gone, kept, labels))
        return labels

    def exactly(self, count: int, by_kmeans: Callable[[], Indices]) -> Indices:
        """Return `count` clusters: the groups, joined or parted further."""
        graph = self._graph
        for labels in (self.groups, self._candidates):
            if labels.max() + 1 >= count:
                return self.joined(labels, count)
        pieces = agglomerate(graph, lambda *_: False, max(4 * count, 40))
        pieces = renumbered(pieces * len(graph) + self._candidates)
        labels = self._straightened(lower_normalized_cut(graph, pieces, self._candidates, count))
        # Where groups overlap, the graph's border follows chance, and a plain one is nearer right.
        limit, plain = _COMPACT * graph.contacts(labels)[0].sum(), renumbered(by_kmeans())
        for other in (mixture_from(graph, plain), plain):
            if len(np.unique(other)) == count and graph.contacts(other)[0].sum() <= limit:
                return other
        return labels

    @cached_property
    def _candidates(self) -> Indices:
        def keeps_apart(a: Indices, b: Indices, share: float) -> bool:
            return share < _ENTWINED and self._valley(a, b).evidence > -_DOUBT

        return self._straightened(agglomerate(self._graph, keeps_apart))

    def _straightened(self, labels: Indices) -> Indices:
        """Move the cells at each border to their side of the valley, where that is a plane."""
        graph = self._graph
        for _ in range(_MOVES):
            moved = labels.copy()
            for a, b, share in self._pairs(labels):
                if share < 0.002 or (valley := self._valley(a, b)).direction is None:
                    continue
                for own, other, sign in ((a, b, 1), (b, a, -1)):
                    across = own[sign * (graph.means[own] @ valley.direction - valley.position) > 0]
                    touching = graph.affinity[np.ix_(across, other)].sum(axis=1)
                    moved[across[touching > 0.01 * graph.volumes[across]]] = labels[other[0]]
            if (moved == labels).all() or len(np.unique(moved)) <= labels.max():
                break
            labels = moved
        return labels

    def _margin(self, a: Indices, b: Indices) -> float:
        """Return the evidence to spare. Many rows can show a valley clearly, so they must."""
        rows = min(self._graph.counts[a].sum(), self._graph.counts[b].sum())
        return self._valley(a, b).evidence - _CLEAR * min(float(rows) / _MANY_ROWS, 1)

    def _pairs(self, labels: Indices) -> list[tuple[Indices, Indices, float]]:
        """Return the cells of each two touching clusters, and the smaller's share of affinity."""
        (cuts, volumes), cells = self._graph.contacts(labels), members(labels)
        return [
            (cells[a], cells[b], cuts[a, b] / min(volumes[a], volumes[b]))
            for a, b in np.argwhere(cuts)
            if cells[a][0] < cells[b][0]
        ]

    def _valley(self, a: Indices, b: Indices) -> Valley:
        a, b = (a, b) if a[0] < b[0] else (b, a)
        if (key := (a.tobytes(), b.tobytes())) not in self._valleys:
            self._valleys[key] = find_valley(self._graph, a, b)
        return self._valleys[key]
