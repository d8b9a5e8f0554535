"""The clusters of a map, as users get them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.clustering import portraits
from somatlas.data.rows import Chunk
from somatlas.data.stream import read_in_order
from somatlas.data.targets import as_array, read_labels
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.search.sweep import chunk_size

if TYPE_CHECKING:
    import polars as pl

METHODS = ("auto", "kmeans", "gmm", "hdbscan", "ward", "average")


class _RowLabels:
    """The field `Clustering.labels`, which is refused where the rows' order is unknown."""

    def __get__(self, clustering: Clustering | None, owner: type | None = None) -> Indices:
        if clustering is None:
            raise AttributeError("labels")  # tells dataclass that the field has no default
        if clustering.som is not None:
            clustering.som.ordered_labels("the clusters' labels", "Call predict(X)")
        labels: Indices = vars(clustering)["labels"]
        return labels

    def __set__(self, clustering: Clustering, labels: Indices) -> None:
        vars(clustering)["labels"] = labels


@dataclass(frozen=True, eq=False, repr=False)
class Clustering:
    """Clusters of a map's neurons, and so of its rows. The largest is 0, and noise is -1.

    Attributes
    ----------
    method : str
        How they were found.
    neuron_labels : ndarray of shape (rows, cols)
        The cluster of each neuron.
    labels : ndarray of shape (n,)
        The cluster of each training row; -1 also for a gross outlier and a row without a BMU.
        After a fit on a stream that shuffles, reading it is an error: call `predict`.
    n_clusters : int
        The number of clusters.
    n_groups : int
        How many groups the rows form that a gap or a valley keeps apart; 1 for a single cloud.
    verdict : str
        A sentence on whether the clusters are such groups, or only regions of one cloud.
    centers : ndarray of shape (n_clusters, d)
        The mean of each cluster's rows, in the data's units; under cosine, of their directions.
    scores : dict
        Estimates of the rows' "silhouette", "davies_bouldin", "calinski_harabasz" and "inertia",
        by Euclidean distance in scaled units, or under Bray-Curtis, Tanimoto, DTW or a metric of
        your own by that distance; and the mean of `connectedness`.
    connectedness : ndarray of shape (n_clusters,)
        The share of each cluster that lies in its largest piece on the grid.
    silhouettes : ndarray of shape (rows, cols)
        The silhouette of each neuron's rows; NaN where it is empty or noise.
    neuron_weights : ndarray of shape (rows, cols)
        What each neuron counted for.
    """

    METHODS: ClassVar[tuple[str, ...]] = METHODS

    method: str
    neuron_labels: Indices
    n_clusters: int
    centers: Floats
    scores: dict[str, float]
    connectedness: Floats
    silhouettes: Floats
    neuron_weights: Floats
    som: FittedMap  # the map as it was, whatever it has learned since
    labels: _RowLabels = _RowLabels()
    n_groups: int | None = None  # a file of format 1 has neither of these
    verdict: str = "Whether these clusters are separate groups was not tested."

    def predict(self, X: Any, neurons: Any = None) -> Any:
        """Return the cluster of each row of `X`; -1 for noise and for gross outliers.

        Parameters
        ----------
        X : table of shape (n, d)
        neurons : array of shape (n,), optional
            The rows' BMUs, if you have them already. It spares the search.

        Returns
        -------
        array of shape (n,)
        """
        with self.som.searching(X) as (search, rows):
            fences = self.som.noise_fences().to(rows.device)
            table = torch.from_numpy(np.append(self.neuron_labels, -1)).to(rows.device)
            known = None if neurons is None else torch.tensor(as_array(neurons), device=rows.device)

            def clusters(chunk: Chunk) -> Tensor:
                best = search.best(chunk) if known is None else known[chunk.span]
                return table[best].masked_fill_(chunk.rows_outside(*fences), -1)

            found = rows.gather(clusters, dtype=torch.int64, size=chunk_size(search, rows))
            return rows.table.result(found)

    def describe(self, X: Any = None) -> pl.DataFrame:
        """Say what sets each cluster apart from the others.

        Parameters
        ----------
        X : table of shape (n, d), optional
            The rows to describe. By default they are the training rows, from the map's sums.
            Under the cosine metric those sums are of directions, so pass `X` for your own units.
            A map from a codebook, a layer or a file of format 1 needs `X` for the deviations.

        Returns
        -------
        polars.DataFrame
            A line for each "cluster" and "feature", with the most telling features first. "mean"
            and "std" are of the cluster's rows. "others_low" and "others_high" are the range of
            the other clusters' means. "separation" is the typical distance to those means, in
            standard deviations within the two clusters.

            With categories there is also a column "level". A feature such as "island=Dream" has
            that level's share as its mean. An ordered category has its mean rank, and the level
            nearest to that. A logarithmic column has its geometric mean.
        """
        schema = self.som.schema
        if X is None:
            moments = portraits.of_neurons(self.som, self.neuron_labels.ravel(), self.n_clusters)
        else:
            table = schema.encode(read_in_order(X, "its rows' clusters", repeatedly=True))
            labels = as_array(self.predict(table))
            moments = portraits.of_rows(
                table, labels, schema.encoding.from_units(self.centers.copy())
            )
        return portraits.compare(*moments, schema.encoding)

    def abundance(self, groups: Any, X: Any = None) -> pl.DataFrame:
        """Return the share of each group's rows that lies in each cluster.

        Parameters
        ----------
        groups : array of shape (n,)
            A label for each row, such as its sample or its site, matched by position. Rows
            without one are left out.
        X : table of shape (n, d), optional
            The rows. By default they are those of `labels`.

        Returns
        -------
        polars.DataFrame
            A line for each "group": its number of "rows", then its shares "cluster_0",
            "cluster_1" and so on, and "noise" if there is any. The shares add up to 1.
        """
        import polars as pl

        labels = self.labels if X is None else as_array(self.predict(read_in_order(X, "groups")))
        names, codes = read_labels(groups, len(labels), "groups")
        width, named = self.n_clusters + 1, codes >= 0
        places = codes[named] * width + labels[named] % width  # noise goes last
        counts = np.bincount(places, minlength=len(names) * width).reshape(-1, width)
        shares = counts / counts.sum(axis=1, keepdims=True)
        columns = {f"cluster_{number}": shares[:, number] for number in range(self.n_clusters)}
        if counts[:, -1].any():
            columns["noise"] = shares[:, -1]
        group = pl.Series(names.tolist(), strict=False)
        return pl.DataFrame({"group": group, "rows": counts.sum(axis=1)} | columns)

    def __repr__(self) -> str:
        return f"Clustering(method={self.method!r}, n_clusters={self.n_clusters})"

    def __str__(self) -> str:
        return f"{self!r}: {self.verdict}"
