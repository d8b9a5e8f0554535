"""From a fitted map and a method to a `Clustering`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from somatlas.analysis.clustering import portraits
from somatlas.analysis.clustering.cells import CellGraph
from somatlas.analysis.clustering.groups import GroupFinder
from somatlas.analysis.clustering.models import average_linkage, hdbscan, kmeans, mended, mixtures
from somatlas.analysis.clustering.neurons import FEATURE_SPACES, WEIGHTINGS, Neurons
from somatlas.analysis.clustering.result import METHODS, Clustering
from somatlas.analysis.clustering.scores import cluster_sums, connectedness
from somatlas.analysis.clustering.ward import ONE_BY_ONE, ward
from somatlas.analysis.one_thread import on_this_thread
from somatlas.data.parameters import Parameters
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.resources import require_memory

_SCORES = ("silhouette", "davies_bouldin", "calinski_harabasz", "inertia", "connectedness")
_NEARLY_ALL = 0.9
_MOST_LINKED = 4000  # neurons. Average linkage keeps a table of all pairs


class ClusterFinder:
    """Cuts the neurons of a map in several ways, and each way once.

    `options` go to scikit-learn.
    """

    @on_this_thread()
    def __init__(
        self,
        fitted: FittedMap,
        feature_space: str = "weights",
        weighting: str = "hits",
        random_state: Any = 0,
        **options: Any,
    ) -> None:
        read = Parameters(feature_space=feature_space, weighting=weighting)
        self._neurons = Neurons(
            fitted,
            read.choice("feature_space", FEATURE_SPACES),
            read.choice("weighting", WEIGHTINGS),
        )
        if isinstance(random_state, np.random.Generator):  # which scikit-learn does not take
            random_state = int(random_state.integers(2**31))
        self._fitted, self._seed, self._options = fitted, random_state, options
        self._tuned = bool(options) or (feature_space, weighting) != ("weights", "hits")
        self._found: dict[tuple[str, int], Indices] = {}

    @on_this_thread()
    def cluster(
        self, method: str = "auto", n_clusters: int | None = None, max_clusters: int | None = None
    ) -> Clustering:
        """Return `n_clusters` clusters, or as many as the rows have groups."""
        read = Parameters(method=method, n_clusters=n_clusters, max_clusters=max_clusters)
        method, distinct = self._resolve(read.choice("method", METHODS)), self._neurons.distinct
        count, most = read.whole("n_clusters", 1, None), read.whole("max_clusters", 1, None)
        if method == "hdbscan":
            if count is not None:
                raise ValueError(
                    "hdbscan finds the number of clusters itself. Leave n_clusters=None, or use "
                    "method='auto'."
                )
            return self._described(method, self._hdbscan(most))
        if count is not None and most is not None and count > most:
            raise ValueError(f"n_clusters={count} is more than max_clusters={most}. Pass only one.")
        if count is not None and count > distinct:
            raise ValueError(
                f"n_clusters={count} is more than the {distinct} distinct neurons that hold rows. "
                "Ask for fewer clusters, or fit a larger map."
            )
        count = count or min(int(self._groups.max()) + 1, most or distinct, distinct)
        return self._described(method, self._partitions(method, [count])[0])

    @on_this_thread()
    def inertias(self, method: str, max_clusters: int) -> Floats:
        """Return the inertia of ``cluster(method, k)`` for k = 1, 2 and so on."""
        read, neurons = Parameters(method=method, max_clusters=max_clusters), self._neurons
        if (method := self._resolve(read.choice("method", METHODS))) == "hdbscan":
            raise ValueError("hdbscan finds the number of clusters itself, so it has no elbow.")
        counts = range(1, min(read.whole("max_clusters", 1), neurons.distinct) + 1)
        # Ward passes through the same partitions whichever count it aims for, but only so far up.
        found = self._partitions(method, counts[:ONE_BY_ONE])
        for count in counts[ONE_BY_ONE:]:
            found += self._partitions(method, [count])
        scores = (neurons.dispersion_scores(labels[neurons.occupied]) for labels in found)
        return np.array([each["inertia"] for each in scores])

    def _resolve(self, method: str) -> str:
        """Take settings to mean k-means, since the automatic method has none."""
        return "kmeans" if method == "auto" and self._tuned else method

    @cached_property
    def _group_finder(self) -> GroupFinder:
        return GroupFinder(CellGraph(self._neurons.evidence, self._neurons.dimensions))

    @cached_property
    def _groups(self) -> Indices:
        """The separate group of each occupied neuron."""
        pools = self._neurons.pools
        return self._group_finder.groups[pools] if pools.max() > 0 else pools

    def _partitions(self, method: str, counts: Sequence[int]) -> list[Indices]:
        self._found[method, 1] = np.zeros(len(self._neurons.points), np.int64)
        if new := [count for count in counts if (method, count) not in self._found]:
            for count, labels in zip(new, self._cut(method, new), strict=True):
                self._found[method, count] = self._by_size(labels)
        return [self._found[method, count] for count in counts]

    def _cut(self, method: str, counts: list[int]) -> Iterable[Indices]:
        neurons, seed, options = self._neurons, self._seed, self._options
        if options and method in ("ward", "average"):
            raise TypeError(f"method={method!r} takes no option {next(iter(options))!r}.")
        if method == "ward":
            merged = ward(self._fitted.grid, neurons.points, neurons.weights, counts)
            return (merged[count] for count in counts)
        found: Iterable[Indices]
        if method == "auto":
            found = map(self._automatic, counts)
        elif method == "average":
            found = self._average(counts)
        elif method == "gmm":
            found = mixtures(*neurons.held, counts, seed, options)
        else:
            found = (kmeans(*neurons.held, count, seed, options) for count in counts)
        return (labels[neurons.nearest_held] for labels in found)

    def _automatic(self, count: int) -> Indices:
        cells, pools = self._neurons.evidence, self._neurons.pools
        if count > max(self._groups.max() + 1, len(cells) // 3):  # too fine to have a shape
            return kmeans(*self._neurons.held, count, self._seed, {})

        by_kmeans = partial(kmeans, cells.means, cells.counts, count, self._seed, {})
        return self._group_finder.exactly(count, by_kmeans)[pools]

    def _average(self, counts: list[int]) -> Iterable[Indices]:
        points, pools = self._neurons.held[0], self._neurons.pools
        if (table := self._neurons.between_rows()) is not None:
            return average_linkage(table[np.triu_indices(len(table), 1)], counts)
        if len(points) <= _MOST_LINKED or max(counts) > pools.max():
            require_memory(8 * len(points) ** 2, "Average linkage", "Fit a smaller map.")
            return average_linkage(points, counts)
        pooled = cluster_sums(pools, points, pools.max() + 1) / np.bincount(pools)[:, None]
        return (labels[pools] for labels in average_linkage(pooled, counts))

    def _hdbscan(self, most: int | None) -> Indices:
        neurons = self._neurons
        labels = hdbscan(neurons.held[0], self._options)
        if not self._options:
            labels = mended(labels, self._groups, neurons.held[0])
        labels = self._by_size(labels[neurons.nearest_held])
        return labels if most is None else np.where(labels < most, labels, -1)  # the lightest go

    def _by_size(self, labels: Indices) -> Indices:
        """Renumber the clusters from the heaviest down."""
        masses = np.bincount(labels + 1, self._neurons.weights)[1:]
        order = np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]
        renamed = np.full(len(masses) + 1, -1)
        renamed[order] = np.arange(len(order))
        return renamed[labels]

    def _described(self, method: str, labels: Indices) -> Clustering:
        fitted, neurons = self._fitted, self._neurons
        grid, count = fitted.grid, int(labels.max()) + 1
        clustered = labels[neurons.occupied] >= 0
        held = labels[neurons.occupied]
        hits, own = neurons.cells.counts[clustered], held[clustered]
        widths = np.full(len(labels), np.nan)
        connected = connectedness(grid, labels, neurons.weights, count)
        scores = dict.fromkeys(_SCORES, np.nan)
        if count:
            widths[neurons.occupied & (labels >= 0)] = found = neurons.silhouettes(held)
            scores |= neurons.dispersion_scores(held)
            scores["silhouette"] = float(np.average(found, weights=hits))
            scores["connectedness"] = float(connected.mean())
        row_labels = np.append(labels, -1)[fitted.labels]
        if any(end.isfinite().any() for end in fitted.noise_fences()):
            row_labels[fitted.gross_outliers] = -1
        n_groups = int(self._groups.max()) + 1
        shared = np.zeros((count, n_groups))
        np.add.at(shared, (own, self._groups[clustered]), hits)
        return Clustering(
            method=method,
            neuron_labels=labels.reshape(grid.shape),
            labels=row_labels,
            n_clusters=count,
            n_groups=n_groups,
            verdict=_verdict(shared) if grid.n_neurons > 1 else "One neuron cannot show groups.",
            centers=fitted.schema.encoding.to_units(portraits.of_neurons(fitted, labels, count)[0]),
            scores=scores,
            connectedness=connected,
            silhouettes=widths.reshape(grid.shape),
            neuron_weights=neurons.weights.reshape(grid.shape).copy(),
            som=fitted,
        )


def _verdict(shared: Floats) -> str:
    """Say how clusters relate to the separate groups, given the rows that each two share."""
    count, n_groups = shared.shape
    if n_groups == 1:
        subject = f"The {count} clusters are only regions of" if count > 1 else "The rows form"
        return f"{subject} one cloud: no gap or valley parts them."
    groups = f"The rows form {n_groups} separate groups"
    if count < 2:
        return f"{groups}, which are not told apart here."
    within_groups, whole_groups = (
        shared.max(axis=axis).sum() >= _NEARLY_ALL * shared.sum() for axis in (1, 0)
    )
    if count == n_groups == len(set(shared.argmax(axis=1))) and within_groups and whole_groups:
        return (
            f"The {count} clusters are separate groups: a gap or a valley parts each from the rest."
        )
    if (lost := np.count_nonzero(~shared.any(axis=0))) and within_groups:
        return f"{groups}, and {lost} of them {'is' if lost == 1 else 'are'} in no cluster."
    if count < n_groups and whole_groups:
        return f"{groups}, so some of the {count} clusters hold several."
    if within_groups:
        return f"{groups}, so some of the {count} clusters are only regions of one."
    return f"{groups}, and the {count} clusters cut across them."
