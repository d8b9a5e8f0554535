"""Maps within maps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from somatlas.analysis.projection import rebuild
from somatlas.data.decoding import like_input
from somatlas.data.devices import CPU, as_tensor
from somatlas.data.rows import Chunk
from somatlas.data.table import Table, as_table
from somatlas.estimators.base import Estimator
from somatlas.estimators.growing import GrowingSOM
from somatlas.estimators.som import som_params
from somatlas.grid import Floats, Grid, Indices
from somatlas.resources import own_threads
from somatlas.search.contract import Search
from somatlas.search.generic import GenericSearch
from somatlas.training.hierarchy import Depth, Path, grow_tree
from somatlas.training.job import Job

_OF_THE_TREE = ("tau_depth", "max_depth", "min_samples", "split_groups")


class HierarchicalSOM(Estimator):
    """A tree of small maps: each neuron whose rows are still too varied has a map of its own.

    This is the growing hierarchical SOM of Rauber, Merkl and Dittenbach. Each map finds its size
    as a `GrowingSOM` does, shares the top map's scaling, and is oriented like its parent's
    neighbourhood. A neuron without a child map is a leaf.

    Parameters
    ----------
    tau : float, default=0.25
        Each map grows until its quantization error is this share of a one-neuron map's.
    tau_depth : float, default=0.02
        A neuron's rows are too varied if the sum of their distances to their mean is above this
        share of all rows' distances to their median, with the furthest 1% clipped.
    split_groups : bool, default=True
        They are also too varied, however close, if they fall into groups with a gap between them.
    max_depth : int, default=4
        The most levels.
    min_samples : int, default=20
        The fewest rows that get a child map.
    max_neurons : int, default=16
        The most neurons in one map.
    min_gain : float, default=0.2
        As in `GrowingSOM`.
    sigma_final : float, default=0.25
        As in `SOM`. It is narrow, so that each neuron can be a cluster.
    topology, metric, metric_params, scale, feature_weights, layers, layer_weights, log
        As in `SOM`.
    search_backend, device, random_state
        As in `SOM`.

    Attributes
    ----------
    maps_ : dict of GrowingSOM
        Each fitted map by the path to its parent neuron: ``()`` is the top map, ``(3,)`` the child
        of its neuron 3. A map's `labels_` are of the rows that reached it, in their order.
    leaves_ : list of tuple
        The path of each leaf, depth first.
    prototypes_ : ndarray of shape (n_leaves, d)
        The prototype of each leaf, in the units of the data.
    labels_ : ndarray of shape (n,)
        The leaf of each training row; -1 for a row without a BMU.
    depth_ : int
        The number of levels.
    scale_, gross_outliers_
        As in `SOM`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> tree = HierarchicalSOM(max_depth=2).fit(X)
    >>> tree.paths(X).shape
    (150, 2)
    """

    maps_: dict[Path, GrowingSOM]
    leaves_: list[Path]
    prototypes_: Floats
    labels_: Indices
    depth_: int
    scale_: str | None
    gross_outliers_: Indices
    _leaf_of: dict[Path, Indices]  # for each neuron of each map; -1 where it has a child

    def __init__(
        self,
        tau: float = 0.25,
        tau_depth: float = 0.02,
        *,
        split_groups: bool = True,
        max_depth: int = 4,
        min_samples: int = 20,
        max_neurons: int = 16,
        min_gain: float = 0.2,
        sigma_final: float = 0.25,
        topology: str = "rectangular",
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        scale: str | None = "auto",
        feature_weights: ArrayLike | Mapping[Any, float] | None = None,
        layers: Mapping[str, Any] | None = None,
        layer_weights: Mapping[str, float] | None = None,
        log: Any = None,
        search_backend: str = "auto",
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.tau = tau
        self.tau_depth = tau_depth
        self.split_groups = split_groups
        self.max_depth = max_depth
        self.min_samples = min_samples
        self.max_neurons = max_neurons
        self.min_gain = min_gain
        self.sigma_final = sigma_final
        self.topology = topology
        self.metric = metric
        self.metric_params = metric_params
        self.scale = scale
        self.feature_weights = feature_weights
        self.layers = layers
        self.layer_weights = layer_weights
        self.log = log
        self.search_backend = search_backend
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the tree. If that fails or is interrupted, the previous fit stays whole.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored

        Returns
        -------
        self
        """
        depth, job = Depth.parse(vars(self)), Job.check(som_params(self._new_map()), as_table(X))
        maps = {path: self._new_map().set_map(m) for path, m in grow_tree(job, depth).items()}
        self.__restore_state__({"paths": list(maps), "maps": list(maps.values())})
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Grow the tree, and return each row's leaf.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored

        Returns
        -------
        array of shape (n,)
        """
        table = as_table(X)
        return table.result(torch.from_numpy(self.fit(table).labels_.copy()))

    def predict(self, X: Any) -> Any:
        """Return each row's leaf, as its place in `leaves_`; -1 for a row without a BMU.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        table = self._read(X)
        return table.result(self._per_leaf(table, lambda _, __, leaves: leaves, (), torch.int64))

    def paths(self, X: Any) -> Any:
        """Return each row's neuron at each of the `depth_` levels, and -1 below its leaf.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n, depth)
        """
        table = self._read(X)
        padded = [(*path, *[-1] * (self.depth_ - len(path))) for path in (*self.leaves_, ())]
        leaves = torch.as_tensor(self.predict(table), device=CPU)
        return table.result(torch.tensor(padded, device=CPU)[leaves])

    def quantize(self, X: Any) -> Any:
        """Return the prototype of each row's leaf, like `SOM.quantize`.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        table of shape (n, d)
        """
        table = as_table(self._read(X))
        shape = (table.values.shape[1],)
        return like_input(
            table, self._per_leaf(table, lambda s, c, n: rebuild(s, c.values, n), shape)
        )

    def quantization_error(self, X: Any) -> float:
        """Return the mean distance from a row to its leaf's prototype, in scaled units.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        float
        """

        def distance(search: Search, raw: Chunk, leaves: Tensor) -> Tensor:
            rows = search.distance.prepare_rows(raw.values)
            found = search.distance.measure(rows, search.prototypes[leaves], raw.gaps)
            return found.masked_fill_(leaves < 0, torch.nan)

        with own_threads():
            return self._per_leaf(self._read(X), distance, ()).nanmean().item()

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the quantization error.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored

        Returns
        -------
        float
        """
        return -self.quantization_error(X)

    def _new_map(self) -> GrowingSOM:
        params = self.get_params()
        return GrowingSOM(
            **{k: v for k, v in params.items() if k not in _OF_THE_TREE}, verbose=False
        )

    def _per_leaf(
        self,
        table: Table,
        task: Callable[[Search, Chunk, Tensor], Tensor],
        shape: tuple[int, ...],
        dtype: torch.dtype = torch.float64,
    ) -> Tensor:
        """Return what `task` makes of a search of all leaves, the user's rows and their leaves."""
        top = replace(self.maps_[()].map_, device=self.device, search_backend=self.search_backend)
        with top.searching(table) as (first, rows):
            distance = first.distance

            @cache
            def search(path: Path) -> Search:
                own = self.maps_[path].map_
                return type(first)(own.grid, distance, own.prototypes(rows.device), len(rows))

            def descend(path: Path, chunk: Chunk) -> Indices:
                best = (search(path) if path else first).match(chunk).best.cpu().numpy()
                leaves = np.where(best < 0, -1, self._leaf_of[path][best])
                for neuron in np.flatnonzero(self._leaf_of[path] < 0).tolist():
                    if len(index := np.flatnonzero(best == neuron)):
                        part = chunk._replace(values=chunk.values[torch.from_numpy(index)])
                        leaves[index] = descend((*path, neuron), part)
                return leaves

            features = top.schema.encoding.from_units(self.prototypes_.copy())
            points = distance.prepare_codebook(as_tensor(features, rows.device))
            among = GenericSearch(Grid((1, len(points))), distance, points, 0)

            def run(raw: Chunk) -> Tensor:
                return task(
                    among, raw, as_tensor(descend((), raw.prepared(rows.prepare)), rows.device)
                )

            return rows.raw().gather(run, shape, dtype, max(2**21 // rows.n_features, 1))

    def __saved_state__(self) -> dict[str, Any]:
        return {"paths": list(self.maps_), "maps": list(self.maps_.values())}

    def __restore_state__(self, state: dict[str, Any]) -> None:
        maps = dict(zip(state["paths"], state["maps"], strict=True))
        neurons = ((*path, n) for path, som in maps.items() for n in range(som.grid_.n_neurons))
        leaves = sorted(path for path in neurons if path not in maps)
        leaf_of = {path: np.full(som.grid_.n_neurons, -1) for path, som in maps.items()}
        for number, leaf in enumerate(leaves):
            leaf_of[leaf[:-1]][leaf[-1]] = number

        def labels(path: Path) -> Indices:
            own = maps[path].labels_
            found: Indices = np.where(own < 0, -1, leaf_of[path][own])
            for neuron in np.flatnonzero(leaf_of[path] < 0).tolist():
                found[own == neuron] = labels((*path, neuron))
            return found

        codebooks = {
            path: som.codebook_.reshape(som.grid_.n_neurons, -1) for path, som in maps.items()
        }
        self._commit(
            maps[()].map_.schema,
            maps_=maps,
            leaves_=leaves,
            prototypes_=np.array([codebooks[leaf[:-1]][leaf[-1]] for leaf in leaves]),
            labels_=labels(()),
            depth_=max(map(len, leaves)),
            scale_=maps[()].scale_,
            gross_outliers_=maps[()].gross_outliers_,
            _leaf_of=leaf_of,
        )
