"""What every fitted map can say about its neurons: maps, clusters, retrieval and quality."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from somatlas.analysis import maps, projection, retrieval
from somatlas.analysis.clustering import MAX_CLUSTERS, ClusterFinder, Clustering
from somatlas.analysis.errors import neighbor_distances
from somatlas.analysis.quality import quality
from somatlas.data.devices import as_tensor
from somatlas.data.parameters import Reader, is_whole
from somatlas.data.rows import Chunk
from somatlas.data.stream import read_in_order, read_input
from somatlas.data.table import Table, as_one_row, read_table
from somatlas.data.targets import as_array
from somatlas.estimators.queries import MapQueries
from somatlas.grid import Indices
from somatlas.resources import own_threads

_MAP_OPTIONS: dict[str, dict[str, Any]] = {
    "component": {"feature": None},
    "metric": {"reduction": "mean"},
    "rank": {"by": "mean"},
}


class MapReading(MapQueries):
    """The methods that read a fitted map as a whole."""

    _row_index: retrieval.LazyRowIndex

    def quality(self, X: Any) -> dict[str, float]:
        """Measure the map on the rows `X`.

        Returns
        -------
        dict
            "quantization_error" (and "euclidean_quantization_error" under another metric),
            "topographic_error", "explained_variance" (by the BMUs' prototypes, in scaled units),
            "kaski_lagus_error", "trustworthiness" (of `embed`, with 5 neighbours, on an even
            sample of 2,000 rows) and "empty_share" (of the neurons).
        """
        with self._query(read_input(X, repeatedly=True)) as (search, rows):
            return quality(search, rows.resident())

    @own_threads()
    def build_map(self, kind: str, X: Any = None, y: Any = None, **options: Any) -> Any:
        """Return a value for each neuron, as a (rows, cols) array.

        Parameters
        ----------
        kind : str
            - "distance": the U-matrix, the mean distance from a prototype to its neighbours'.
            - "hit": the number of rows.
            - "component": the prototypes' values of ``feature=``, an index or a name.
            - "classification": the majority label of `y`, masked where there is none. The
              neighbours break a tie.
            - "metric": the ``reduction=`` "mean", "std", "median", "min" or "max" of `y`.
            - "score": ``std / sqrt(n) * ln(N / n)`` of a neuron's n targets among N; lower is
              more reliable.
            - "rank": the place of the mean of `y`, or of ``by="std"``; 1 is the lowest.
        X : table, optional
            The rows. By default they are those of `labels_`.
        y : array, optional
            A label or target for each row, matched by position. Missing ones are left out.
            Rows that come in another order on each pass are refused.

        Returns
        -------
        array of shape (rows, cols), or (rows, cols, k) for k columns of targets
            NaN where a neuron has too few rows.
        """
        check_is_fitted(self)
        Reader({"kind": kind}).choice("kind", maps.KINDS)
        defaults = _MAP_OPTIONS.get(kind, {})
        if unknown := sorted(options.keys() - defaults.keys()):
            raise TypeError(f"The {kind!r} map takes no option {unknown[0]!r}.")
        options = defaults | options
        values: Any
        if kind == "component":
            values = self.codebook_[..., self._feature_index(options["feature"])].ravel().copy()
        elif kind == "distance":
            state = self._trained()
            steps = neighbor_distances(state.metric, state.prototypes, self.grid_.adjacent)
            values = steps.nanmean(dim=1).numpy()
        else:
            labels = self._neurons_of(X, with_y=y is not None and kind != "hit")
            values = maps.summarise(self.grid_, kind, labels, y, **options)
        values = values.reshape(*self.grid_.shape, *values.shape[1:])
        return (
            values
            if kind == "classification"
            else Table(X, values).result(torch.from_numpy(values))
        )

    def cluster(
        self,
        method: str = "kmeans",
        n_clusters: int | None = None,
        feature_space: str = "weights",
        weighting: str = "hits",
        **options: Any,
    ) -> Clustering:
        """Cluster the neurons that hold rows, and give each empty one a neighbour's cluster.

        Parameters
        ----------
        method : {"kmeans", "gmm", "hdbscan", "ward"}, default="kmeans"
            "ward" merges only along the grid, so each cluster is one region. "hdbscan" finds
            clusters of any shape, and their number.
        n_clusters : int, optional
            By default the clearest number from 2 to ``max_clusters=12``.
        feature_space : {"weights", "positions", "combined"}, default="weights"
            Cluster neurons by the scaled mean of their rows, by their place on the grid, or both.
        weighting : {"hits", "equal"}, default="hits"
            Count neurons by their rows, or alike, which gives rare populations more say.
            "hdbscan" always counts them alike.
        **options
            `max_clusters`, `random_state` (default 0), and parameters of scikit-learn's `KMeans`,
            `GaussianMixture` or `HDBSCAN`.

        Returns
        -------
        Clustering
        """
        most = options.pop("max_clusters", MAX_CLUSTERS)
        finder = self._cluster_finder(feature_space, weighting, **options)
        return finder.cluster(method, n_clusters, most)

    def collect_samples(
        self,
        queries: Any,
        *,
        retrieval_mode: str = "bmu_neighborhood_knn",
        neighborhood_order: int = 1,
        min_samples: int = 50,
        labels: Any = None,
    ) -> list[Any]:
        """Find past rows like each query, for just-in-time learning.

        Parameters
        ----------
        queries : table of shape (n, d), or one row of shape (d,)
            The rows to find the like of.
        retrieval_mode : str, default="bmu_neighborhood_knn"
            "bmu_only" takes the rows of the query's BMU, and "bmu_neighborhood" adds those of its
            neighbours. "bmu_neighborhood_knn" then adds further neurons' rows, nearest prototype
            first, until there are `min_samples` or no more.
        neighborhood_order : int, default=1
            The order of that neighbourhood.
        min_samples : int, default=50
            See `retrieval_mode`.
        labels : array of shape (m,), optional
            ``predict(history)``, to retrieve from other rows than those of `labels_`.

        Returns
        -------
        list of arrays
            The row numbers for each query, those of its BMU first. Where they would take over
            256 MB, the arrays are read-only, and queries that retrieve the same rows share one.
        """
        read = Reader(locals())
        mode = retrieval.MODES.index(read.choice("retrieval_mode", retrieval.MODES))
        order = read.whole("neighborhood_order", 0) * (mode > 0)
        least = read.whole("min_samples", 0) * (mode > 1)
        with self._query(as_one_row(queries)) as (search, rows):
            index = self._index_of(labels)

            def retrieve(chunk: Chunk) -> Indices:
                return retrieval.retrieve_neurons(search, chunk, index, order, least)

            size = retrieval.query_chunk_size(order, least, self.grid_.n_neurons)
            return retrieval.collect_rows(index, rows.map(retrieve, size), rows.table)

    def _neurons_of(self, X: Any, with_y: bool) -> Indices:
        """Return the BMU of each row of `X` or training row; `with_y`, only in a known order."""
        if X is not None:
            return as_array(self.predict(read_in_order(X, "y") if with_y else X))
        if with_y:
            self._require_labels_in_order("y", "Pass X as well as y")
        return self.labels_

    def _index_of(self, labels: Any) -> retrieval.RowIndex:
        n_neurons = self.grid_.n_neurons
        if labels is None:
            if not len(self.labels_):
                raise ValueError("This map has seen no rows. Pass labels=som.predict(history).")
            self._require_labels_in_order("row numbers", "Pass labels=som.predict(history)")
            return self._row_index.of(self.labels_, n_neurons)
        labels = as_array(labels)
        whole = labels.ndim == 1 and labels.dtype.kind in "iu"
        if not whole or labels.min(initial=0) < -1 or labels.max(initial=0) >= n_neurons:
            raise ValueError("labels must be this map's neuron for each row: som.predict(history).")
        return retrieval.RowIndex.of(labels.astype(np.int64, copy=False), n_neurons)

    def _cluster_finder(
        self, feature_space: str = "weights", weighting: str = "hits", **options: Any
    ) -> ClusterFinder:
        return ClusterFinder(copy.copy(self), self._trained(), feature_space, weighting, **options)

    def _bmus_and_distances(self, X: Any, known: Indices | None = None) -> tuple[Any, Any]:
        """Return `predict` and `bmu_distances` from one search; from none if BMUs are `known`."""
        with self._query(read_table(X)) as (search, rows):
            if known is None:
                bmus = torch.empty(len(rows), dtype=torch.int64, device=rows.home)
                distances = projection.bmu_distances(search, rows, bmus)
            else:
                bmus = as_tensor(known, rows.device)
                distances = projection.distances_to(search, rows, bmus)
            return rows.table.result(bmus), rows.table.result(distances)

    def _feature_index(self, feature: Any) -> int:
        if is_whole(feature) and -self.n_features_in_ <= feature < self.n_features_in_:
            return int(feature)
        names = self._feature_names()
        for spelling in (str(feature), f"{feature}.0"):
            if spelling in names:
                return names.index(spelling)
        raise ValueError(
            f"feature must be an index below {len(names)} or a column's name, such as "
            f"{names[0]!r}; got {feature!r}."
        )
