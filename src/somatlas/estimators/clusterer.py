"""Clustering rows through a map."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import torch
from sklearn.base import ClusterMixin

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.stream import read_in_order
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.som import SOM
from somatlas.grid import Indices
from somatlas.resources import own_threads


class SOMClustering(ClusterMixin, MetaEstimator):  # type: ignore[misc]
    """Fit a map, then cluster its neurons.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit. The default is ``SOM("clusters", sigma_final=0.3)``.
    method : {"auto", "kmeans", "gmm", "hdbscan", "ward", "average"}, default="auto"
    n_clusters : int, optional
    feature_space : {"weights", "positions", "combined"}, default="weights"
    weighting : {"hits", "equal"}, default="hits"
    max_clusters : int, optional
        These five are as in `SOM.cluster`.

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters.
    cluster_centers_ : ndarray of shape (n_clusters, d)
        The mean of each cluster's rows.
    clustering_ : Clustering
        The clusters on the map, with their scores.
    som_ : SOM
        The fitted map.
    """

    clustering_: Clustering
    _default_map: ClassVar[dict[str, Any]] = {"shape": "clusters", "sigma_final": 0.3}

    def __init__(
        self,
        som: SOM | None = None,
        method: str = "auto",
        n_clusters: int | None = None,
        *,
        feature_space: str = "weights",
        weighting: str = "hits",
        max_clusters: int | None = None,
    ) -> None:
        self.som = som
        self.method = method
        self.n_clusters = n_clusters
        self.feature_space = feature_space
        self.weighting = weighting
        self.max_clusters = max_clusters

    @property
    def labels_(self) -> Indices:
        """The cluster of each training row; -1 for noise, gross outliers and rows without a BMU.

        After a fit on a stream that shuffles, reading it is an error: call `predict`.
        """
        return self.clustering_.labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, errors: Any = None) -> Self:
        """Fit the map to `X` and cluster it.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored
        sample_weight : array of shape (n,), optional
        errors : table of shape (n, d), optional
            As in `SOM.fit`.

        Returns
        -------
        self
        """
        som = self._new_map().fit(X, sample_weight=sample_weight, errors=errors)
        how = self.method, self.n_clusters, self.feature_space, self.weighting
        found = som.cluster(*how, max_clusters=self.max_clusters)
        self.__restore_state__({"map": som, "clustering": found})
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the cluster of each row.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored
        sample_weight : array of shape (n,), optional

        Returns
        -------
        array of shape (n,)
        """
        table = read_in_order(X, "the result of fit_predict", repeatedly=True)
        return table.result(torch.from_numpy(self.fit(table, None, sample_weight).labels_.copy()))

    @own_threads()
    def predict(self, X: Any, *, errors: Any = None) -> Any:
        """Return the cluster of each row.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            As in `SOM.fit`.

        Returns
        -------
        array of shape (n,)
        """
        table = self._read(X)
        neurons = None if errors is None else self.som_.predict(table, errors=errors)
        return self.clustering_.predict(table, neurons)

    def __saved_state__(self) -> dict[str, Any]:
        return {"map": self.som_, "clustering": self.clustering_}

    def __restore_state__(self, state: dict[str, Any]) -> None:
        found = Clustering(**vars(state["clustering"]) | {"som": state["map"].map_})
        self._keep(
            state["map"],
            clustering_=found,
            n_clusters_=found.n_clusters,
            cluster_centers_=found.centers,
        )
