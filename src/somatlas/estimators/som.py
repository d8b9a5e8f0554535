"""The self-organizing map as a scikit-learn estimator."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from somatlas.analysis import maps, off_map, projection, retrieval
from somatlas.analysis.clustering.finder import ClusterFinder
from somatlas.analysis.clustering.result import Clustering
from somatlas.analysis.errors import kaski_lagus_error, map_errors
from somatlas.analysis.quality import quality
from somatlas.data.chunks import is_stream
from somatlas.data.decoding import like_input, prototypes_like_input, with_gaps_filled
from somatlas.data.devices import CPU, as_tensor
from somatlas.data.parameters import Parameters
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.stream import read_in_order, read_input
from somatlas.data.table import Table, as_one_row, as_table, still_empty
from somatlas.data.table_rows import TableRows
from somatlas.distributed.shards import sharded_job
from somatlas.estimators.base import Estimator
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Grid, Indices
from somatlas.history import History, Record
from somatlas.neuron_stats import NeuronStats
from somatlas.resources import own_threads
from somatlas.search.contract import Search
from somatlas.search.sweep import best_neurons, per_row
from somatlas.storage.maps import map_from_fields, map_to_fields
from somatlas.training.job import Job
from somatlas.training.kernels import KernelFunction
from somatlas.training.loop import blend, train
from somatlas.training.schedules import DecayFunction
from somatlas.training.settings import Settings, read_codebook


class SOM(TransformerMixin, Estimator):  # type: ignore[misc]
    """A self-organizing map: a grid of prototypes that follows the data.

    Arrays, lists, pandas and Polars frames, tensors, DataArrays and AnnData all go in, with NaN for
    a missing value. A frame may have text, categorical and boolean columns, and an array of shape
    (n, ...) is n rows. A tensor gets tensors back.

    A row that has no value in any feature of positive weight, or no
    direction under the cosine metric, has no best matching unit (BMU): its label is -1, its
    outputs are NaN, and it is left out of training and of the errors.

    Parameters
    ----------
    shape : (int, int), "auto" or "clusters", default="auto"
        Rows and columns, up to 1,000,000 neurons. "auto" takes about ``5 sqrt(n)`` neurons (at
        most 10,000), with sides in the ratio of the two leading principal deviations (at most 3).
        "clusters" suits `cluster`: finer on a small table, and 400 to 1,200 neurons on a large one.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        The shape of the cells.
    pbc : bool, default=False
        Wrap the grid into a torus. A hexagonal torus needs an even number of rows.
    metric : str or callable, default="euclidean"
        The distance between a row and a prototype: "euclidean", "manhattan", "chebyshev", "cosine",
        "correlation", "braycurtis", "tanimoto" or "dtw". A callable takes (n, d) rows and (m, d)
        prototypes as tensors, and returns their (n, m) distances. A subclass of
        `somatlas.distances.Distance` serves too.
    metric_params : dict, optional
        For "dtw", the "window": the largest shift in steps, by default a tenth of the length. For
        a callable, its keyword arguments.
    neighborhood : {"gaussian", "mexican_hat", "bubble", "triangle"} or callable, default="gaussian"
        The kernel over the grid. A callable ``h(rho, sigma)`` takes and returns tensors.
    neighborhood_order : int, optional
        Let updates reach only the neighbourhood of this order.
    algorithm : {"batch", "minibatch", "online"}, default="batch"
        The update rule.
    n_epochs : int or "auto", default="auto"
        An integer is exactly that many passes over all rows on the full grid. Under the batch
        rule, "auto" trains on coarse grids and samples while sigma is wide. Under every rule, it
        keeps gross outliers from shaping the map.
    batch_size : int, default=256
        Rows in each step of the minibatch rule.
    shuffle : bool, default=True
        Shuffle the rows in each epoch of the minibatch and online rules.
    sigma : float or "auto", default="auto"
        The kernel's first width, in grid steps. 0 moves the winner alone, throughout.
    sigma_final : float, "auto" or "wide", default="auto"
        Its last width: narrow for a low quantization error, wide for a low topographic error.
        "wide" is 1 (bubble 1.5, triangle 2), or less on a map under 8 neurons long. So is "auto",
        but on a map of under 900 neurons the automatic plan narrows it as far as the data needs.
    sigma_decay : str or callable, default="exponential"
        "exponential", "linear", "inverse", "asymptotic", "constant", or a callable
        ``f(start, t, T)`` that takes and returns tensors.
    learning_rate : float, default=0.5
        The first step size of the minibatch and online rules, from 0 to 1.
    learning_rate_decay : str or callable, default="linear"
        "linear", "inverse", "asymptotic", "constant", or a callable like `sigma_decay`.
    init : {"pca", "random", "sample"} or array of shape (rows, cols, d), default="pca"
        The first prototypes. An array is in the units of the data.
    scale : {"auto", "standard", "minmax", "robust", None}, default="auto"
        Put the features on one scale for matching. The codebook stays in the data's units. "auto"
        standardises a frame with named columns if their spreads lie far apart or some are
        categories, under the first three metrics. It takes other rows as given, with a
        `ScaleWarning` if some columns drown others. None takes numbers as given, in silence.
    feature_weights : array of shape (d,), or dict by column name, optional
        Multiplies each feature's term in the distance. A feature of weight 0 is learned, but
        never decides a match.
    layers : dict from a name to a list of columns, optional
        Groups of columns that count equally, however many each has. The remaining columns form one
        more. New rows may lack a whole layer, which `impute` then predicts.
    layer_weights : dict by layer name, optional
        How much each layer counts; 1 by default.
    log : list of columns or "auto", optional
        Match these columns by their logarithms; zeros are allowed. "auto" takes the positive ones
        that are strongly skewed. Results stay in the data's units.
    search_backend : {"auto", "torch", "faiss"}, default="auto"
        How BMUs are found. All three give the same neurons.
    device : str or torch.device, default="auto"
        Where to compute. "auto" is the device of a CUDA tensor. For other input it is the CPU,
        unless a job is long enough to repay starting a GPU of compute capability 9.0.
    callback : callable, optional
        Gets each epoch's record of `history_` as a dict. Returning True stops training.
    random_state : int or NumPy generator, optional
        Seeds random starts, shuffling and the samples of ``n_epochs="auto"``. The default
        settings give the same map on every run without it.
    verbose : bool or "auto", default="auto"
        Show a progress bar; "auto" shows one once a fit has run for 1.5 s, in a terminal or a
        notebook.

    Attributes
    ----------
    codebook_ : ndarray of shape (rows, cols, d)
        The prototypes, in the units of the data. A category has a column of shares for each level,
        or if it is ordered, one of mean ranks. A column that never had a value is NaN.
    labels_ : ndarray of shape (n,)
        The neuron of each training row under the final codebook, as ``row * cols + col``.
    gross_outliers_ : ndarray of int
        The training rows with a value so far from all others that it was kept from shaping the
        map. They have a neuron all the same.
    scale_ : str or None
        The scaling that was applied. "errors" is by each column's median error.
    grid_ : Grid
        The map's geometry.
    history_ : dict of ndarray
        For each epoch, its "quantization_error", "topographic_error" and "sigma" (and
        "learning_rate", under a rule that has one), with the grid "shape" and the "n_samples"
        that they were measured on. The last record is the final map's.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        The column names, if the map was fitted on a frame.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> som = SOM((6, 8), scale="standard").fit(load_wine().data)
    >>> som.codebook_.shape
    (6, 8, 13)
    """

    codebook_: Floats
    labels_: Indices
    gross_outliers_: Indices
    scale_: str | None
    grid_: Grid
    history_: History
    _map: FittedMap
    _row_index: retrieval.LazyRowIndex

    def __init__(
        self,
        shape: tuple[int, int] | str = "auto",
        *,
        topology: str = "rectangular",
        pbc: bool = False,
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        neighborhood: str | KernelFunction = "gaussian",
        neighborhood_order: int | None = None,
        algorithm: str = "batch",
        n_epochs: int | str = "auto",
        batch_size: int = 256,
        shuffle: bool = True,
        sigma: float | str = "auto",
        sigma_final: float | str = "auto",
        sigma_decay: str | DecayFunction = "exponential",
        learning_rate: float = 0.5,
        learning_rate_decay: str | DecayFunction = "linear",
        init: str | ArrayLike = "pca",
        scale: str | None = "auto",
        feature_weights: ArrayLike | Mapping[Any, float] | None = None,
        layers: Mapping[str, Any] | None = None,
        layer_weights: Mapping[str, float] | None = None,
        log: Any = None,
        search_backend: str = "auto",
        device: str | torch.device = "auto",
        callback: Callable[[Record], Any] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.pbc = pbc
        self.metric = metric
        self.metric_params = metric_params
        self.neighborhood = neighborhood
        self.neighborhood_order = neighborhood_order
        self.algorithm = algorithm
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.sigma = sigma
        self.sigma_final = sigma_final
        self.sigma_decay = sigma_decay
        self.learning_rate = learning_rate
        self.learning_rate_decay = learning_rate_decay
        self.init = init
        self.scale = scale
        self.feature_weights = feature_weights
        self.layers = layers
        self.layer_weights = layer_weights
        self.log = log
        self.search_backend = search_backend
        self.device = device
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        errors: Any = None,
        distributed: bool = False,
    ) -> Self:
        """Train the map. If that fails or is interrupted, the previous fit stays whole.

        Parameters
        ----------
        X : table of shape (n, d), or chunks of one
            The rows. A memory map, or anything that yields the chunks again on each pass, such as
            a DataLoader, is read in bounded memory.
        y : ignored
        sample_weight : array of shape (n,), optional
            A row of weight k counts as k rows.
        errors : table of shape (n, d), optional
            Each value's standard deviation, or one for each column or row. The match then minimises
            ``sum(((x - w) / error)^2)``, and prototypes are means weighted by ``1 / error^2``. An
            infinite or missing error marks a missing value.
        distributed : bool, default=False
            Fit one map with the other ranks of a torch.distributed job. `X` is this rank's shard,
            and may be empty. Every rank gets the same map, and the `labels_` of its own rows.

        Returns
        -------
        self
        """
        job = self._check(X, sample_weight, errors, distributed)
        return self.set_map(train(job))

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        errors: Any = None,
        forgetting: float = 0.0,
    ) -> Self:
        """Blend new rows into the map at `sigma_final`, or fit it if it is unfitted.

        New rows pull against the weight that each neuron has gathered, so a few cannot undo what
        many have built. The shape and the scaling stay as they were first fitted. Afterwards
        `labels_` and `gross_outliers_` describe these rows.

        Parameters
        ----------
        X : table of shape (n, d)
            The new rows.
        y : ignored
        sample_weight : array of shape (n,), optional
            A row of weight k counts as k rows.
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.
        forgetting : float, default=0.0
            The share of the gathered weight to drop first, from 0 to 1, to follow a drift.

        Returns
        -------
        self
        """
        if not isinstance(forgetting, Real) or not 0 <= forgetting <= 1:
            raise ValueError(f"forgetting must be a number from 0 to 1, got {forgetting!r}.")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight, errors=errors)
        table = self._read(X, repeatedly=True)
        _warn_of_ignored(table)
        job = Job.check(som_params(self), table, sample_weight, errors, old=self.map_)
        return self.set_map(blend(job, self.map_, float(forgetting)))

    @classmethod
    def from_codebook(cls, codebook: ArrayLike, **params: Any) -> Self:
        """Return a fitted map with the given prototypes, such as another library's.

        Parameters
        ----------
        codebook : array of shape (rows, cols, d)
            The prototypes. In `partial_fit`, each counts as one row already seen.
        **params
            Parameters of `SOM`, other than `scale`, `layers` and `log`.

        Returns
        -------
        SOM
        """
        values = read_codebook(codebook, "codebook")
        som = cls(**{"shape": values.shape[:2], **params})
        schema = Schema.unnamed(values.shape[2], som.feature_weights)
        settings = Settings.parse(vars(som), schema.encoding)
        grid = settings.grid or Grid(values.shape[:2], settings.topology, settings.pbc)
        if grid.shape != values.shape[:2]:
            raise ValueError(f"shape={grid.shape} does not match the codebook's {values.shape}.")
        if settings.scale not in (None, "auto"):
            raise ValueError(
                "from_codebook has no rows to learn `scale` from. Scale the rows as they were for "
                "this codebook, or pass feature_weights."
            )
        if any(given is not None for given in (som.layers, som.layer_weights, som.log)):
            raise ValueError("from_codebook has no rows to learn `layers` or `log` from.")
        distance = settings.distance.with_scaling(schema.scaling)
        with own_threads():
            stats = NeuronStats.assumed(
                distance.prepare_codebook(torch.from_numpy(values).flatten(0, 1))
            )
        return som.set_map(FittedMap(grid, schema, distance, values, stats))

    def set_map(self, fitted: FittedMap) -> Self:
        """Become fitted with another estimator's `map_`. The parameters stay as they are.

        Parameters
        ----------
        fitted : FittedMap

        Returns
        -------
        self
        """
        self._commit(
            fitted.schema,
            codebook_=fitted.codebook,
            labels_=fitted.labels,
            gross_outliers_=fitted.gross_outliers,
            scale_=fitted.schema.scale,
            grid_=fitted.grid,
            history_=fitted.history,
            _map=fitted,
            _row_index=retrieval.LazyRowIndex(),
        )
        return self

    @property
    def map_(self) -> FittedMap:
        """All that the fit has learned, with any change that you have since made to `codebook_`."""
        self._require_fitted()
        now = {
            "codebook": self.codebook_,
            "device": self.device,
            "search_backend": self.search_backend,
        }
        if any(getattr(self._map, name) is not value for name, value in now.items()):
            self._map = replace(self._map, **now)  # type: ignore[arg-type]
        return self._map

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None, *, errors: Any = None
    ) -> Any:
        """Train the map and return each row's BMU.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored
        sample_weight : array of shape (n,), optional
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        array of shape (n,)
        """
        table = read_in_order(X, "the result of fit_predict", repeatedly=True)
        self.fit(table, sample_weight=sample_weight, errors=errors)
        return table.result(torch.from_numpy(self.labels_.copy()))

    def predict(self, X: Any, *, errors: Any = None) -> Any:
        """Return each row's BMU as ``row * cols + col``; ``grid_.coordinates`` splits it.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        array of shape (n,)
        """
        with self._searching(X, errors=errors) as (search, rows):
            return rows.table.result(best_neurons(search, rows))

    def bmu_distances(self, X: Any, *, errors: Any = None) -> Any:
        """Return each row's distance to its BMU, in scaled units.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        array of shape (n,)
        """
        with self._searching(X, errors=errors) as (search, rows):
            return rows.table.result(projection.bmu_distances(search, rows))

    def distances(self, X: Any, *, errors: Any = None) -> Any:
        """Return the (n, neurons) distances from each row to every neuron, in scaled units.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        array of shape (n, neurons)
        """
        with self._searching(as_table(X), errors=errors) as (search, rows):
            return rows.table.result(projection.all_distances(search, rows))

    def transform(self, X: Any, *, errors: Any = None) -> Any:
        """Return the (n, 2) planar position ``(x, y)`` of each row's BMU.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        array of shape (n, 2)
        """
        with self._searching(X, errors=errors) as (search, rows):
            positions = as_tensor(self.grid_.positions, rows.device)
            xy = per_row(search, rows, lambda _, m: projection.look_up(positions, m.best), (2,))
            return rows.table.result(xy)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Train the map and return the `transform` of its rows, which must keep their order.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored
        **fit_params
            As in `fit`.

        Returns
        -------
        array of shape (n, 2)
        """
        if is_stream(X):
            X = read_in_order(X, "the result of fit_transform", repeatedly=True)
        if fit_params.get("errors") is not None:
            return self.fit(X, y, **fit_params).transform(X, errors=fit_params["errors"])
        return super().fit_transform(X, y, **fit_params)

    def inverse_transform(self, X: Any) -> Any:
        """Return the prototype of the neuron nearest to each planar position ``(x, y)``.

        Parameters
        ----------
        X : table of shape (n, 2)

        Returns
        -------
        array of shape (n, d)
        """
        self._require_fitted()
        table = as_table(X, numbers_only=True)
        if table.values.shape[1] != 2:
            raise ValueError(f"Positions need 2 columns, x and y; got {table.values.shape[1]}.")
        with own_threads():
            labels = self.grid_.nearest(TableRows(table, CPU).read(slice(0, None)).values.numpy())
            codebook = as_tensor(self.codebook_, CPU).flatten(0, 1)
            return table.result(projection.look_up(codebook, torch.from_numpy(labels)))

    def prototypes(self) -> Any:
        """Return the codebook in the form of the training rows.

        Returns
        -------
        frame, or array or DataArray of shape (rows, cols, ...)
            A frame has a line for each neuron, and each category's commonest level.
        """
        return prototypes_like_input(self.map_.schema.encoding, self.codebook_)

    def transitions(self, X: Any = None, lag: int = 1) -> Any:
        """Count the moves between the neurons of rows that lie `lag` apart.

        Parameters
        ----------
        X : table of shape (n, d), optional
            Consecutive rows. By default they are those of `labels_`.
        lag : int, default=1

        Returns
        -------
        ndarray of shape (neurons, neurons), or over 2,500 neurons a SciPy ``csr_array``
            ``[i, j]`` counts the moves from neuron i to j. Rows without a BMU are in no move.
        """
        return maps.transitions(self.map_, X if X is None else self._read(X), lag)

    def embed(self, X: Any) -> Any:
        """Return a position inside each BMU's cell, drawn toward the neighbours a row resembles.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n, 2)
        """
        with self._searching(X) as (search, rows):
            return rows.table.result(projection.embed(search, rows))

    def quantize(self, X: Any, *, errors: Any = None) -> Any:
        """Return each row's prototype. A frame stays a frame.

        Under cosine it takes the row's length, and under DTW the row's timing.

        Parameters
        ----------
        X : table of shape (n, d)
        errors : table of shape (n, d), optional
            Each value's standard deviation, as in `fit`.

        Returns
        -------
        table of shape (n, d)
        """
        with self._searching(as_table(X), errors=errors) as (search, rows):
            return like_input(rows.table, projection.reconstruct(search, rows, gaps_only=False))

    def impute(self, X: Any) -> Any:
        """Return a copy of `X` with each gap, and each absent layer, filled from its prototype.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        table of shape (n, d)
        """
        with self._searching(as_table(X)) as (search, rows):
            return with_gaps_filled(
                rows.table, projection.reconstruct(search, rows, gaps_only=True)
            )

    def quantization_error(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean distance from a row to its BMU, in scaled units.

        Parameters
        ----------
        X : table of shape (n, d)
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        with self._searching(X, sample_weight) as (search, rows):
            return map_errors(search, rows, topographic=False)[0]

    def topographic_error(self, X: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of rows whose second-best neuron is no neighbour of their BMU.

        Parameters
        ----------
        X : table of shape (n, d)
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        with self._searching(X, sample_weight) as (search, rows):
            return map_errors(search, rows)[1]

    def score(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the Kaski-Lagus error, which grows with both distance and tearing.

        That error is the mean of a row's distance to its BMU plus the shortest path from there to
        its second-best neuron, stepping between adjacent neurons' prototypes.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        with self._searching(X, sample_weight) as (search, rows):
            return -kaski_lagus_error(search, rows)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the names of `transform`'s two columns.

        Parameters
        ----------
        input_features : array of str, optional
            If given, they must be the names of the columns in `fit`.

        Returns
        -------
        ndarray of str
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # checks the names
        return np.array(["som_x", "som_y"], dtype=object)

    def place(self, X: Any, neurons: ArrayLike | None = None) -> off_map.Placement:
        """Return each row's BMU and distance, and whether it is unlike all the training rows.

        Parameters
        ----------
        X : table of shape (n, d)
        neurons : array of shape (n,), optional
            ``predict(X)``, if you have it already. It spares the search.

        Returns
        -------
        Placement
        """
        known = None if neurons is None else np.asarray(neurons, np.int64)
        return off_map.place(self.map_, as_table(self._read(X)), known)

    def quality(self, X: Any) -> dict[str, float]:
        """Measure the map on the rows `X`.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        dict
            "quantization_error" (and "euclidean_quantization_error" under another metric),
            "topographic_error", "explained_variance" (by the BMUs' prototypes, in scaled units),
            "kaski_lagus_error", "trustworthiness" (of `embed`, with 5 neighbours, on an even
            sample of 2,000 rows) and "empty_share" (of the neurons). "explained_variance" is left
            out under Bray-Curtis, Tanimoto, DTW and a metric of your own, and
            "euclidean_quantization_error" under DTW.
        """
        with self._searching(read_input(X, repeatedly=True)) as (search, rows):
            return quality(search, rows.resident())

    def build_map(self, kind: str, X: Any = None, y: Any = None, **options: Any) -> Any:
        """Return a value for each neuron, as a (rows, cols) array.

        Parameters
        ----------
        kind : str
            - "distance": the U-matrix, the mean distance from a prototype to its neighbours'.
            - "hit": the number of rows. With ``groups=``, a label for each row, there is a count
              for each group, in sorted order.
            - "component": the prototypes' values of ``feature=``, an index or a name. A category
              gives its commonest level, or with ``level=`` that level's share.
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
        array of shape (rows, cols), or (rows, cols, k) for k targets or groups
            NaN where a neuron has too few rows.
        """
        return maps.build_map(self.map_, kind, X if X is None else self._read(X), y, **options)

    def cluster(
        self,
        method: str = "auto",
        n_clusters: int | None = None,
        feature_space: str = "weights",
        weighting: str = "hits",
        **options: Any,
    ) -> Clustering:
        """Cluster the neurons that hold rows, and give each empty one a neighbour's cluster.

        Parameters
        ----------
        method : {"auto", "kmeans", "gmm", "hdbscan", "ward", "average"}, default="auto"
            "auto" finds the groups that a gap or a valley keeps apart, of any shape and size.
            "ward" merges only along the grid, so each cluster is one region. "average" is average
            linkage of the neurons' means.
        n_clusters : int, optional
            By default it is the number of those groups, which may be 1.
        feature_space : {"weights", "positions", "combined"}, default="weights"
            Cluster neurons by the scaled mean of their rows, by their place on the grid, or both.
        weighting : {"hits", "equal"}, default="hits"
            Count neurons by their rows, or alike, which gives rare populations more say.
            "hdbscan" and "average" always count them alike.
        **options
            `max_clusters`, `random_state` (default 0), and parameters of scikit-learn's `KMeans`,
            `GaussianMixture` or `HDBSCAN`. With such a parameter, or another `feature_space` or
            `weighting`, "auto" means "kmeans".

        Returns
        -------
        Clustering
        """
        most = options.pop("max_clusters", None)
        finder = ClusterFinder(self.map_, feature_space, weighting, **options)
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
        table = self._read(as_one_row(queries))
        options = retrieval_mode, neighborhood_order, min_samples
        return retrieval.collect_samples(self.map_, table, self._row_index, labels, *options)

    def __saved_state__(self) -> dict[str, Any]:
        return map_to_fields(self.map_)

    def __restore_state__(self, state: dict[str, Any]) -> None:
        self.set_map(map_from_fields(state))

    def _check(self, X: Any, sample_weight: Any, errors: Any, distributed: bool) -> Job:
        params = som_params(self)
        if Parameters(distributed=distributed).flag("distributed"):
            return sharded_job(params, X, sample_weight, errors)
        return Job.check(params, read_input(X, repeatedly=True), sample_weight, errors)

    def _searching(
        self, X: Any, sample_weight: Any = None, errors: Any = None
    ) -> AbstractContextManager[tuple[Search, Rows]]:
        return self.map_.searching(self._read(X), sample_weight, errors=errors)


def _warn_of_ignored(table: Table) -> None:
    """Warn of values in a column that the map cannot learn, because it was empty at first."""
    assert table.encoding is not None
    empty = np.array(table.encoding.empty, np.int64)
    if len(filled := np.setdiff1d(empty, still_empty(table.all_columns, empty))):
        name = table.encoding.column_names[filled[0]]
        warnings.warn(
            f"Column {name!r} was empty when the map was first fitted, so partial_fit ignores its "
            "values. Call fit on rows that have some.",
            stacklevel=3,
        )


_DEFAULTS = vars(SOM())


def som_params(som: SOM) -> dict[str, Any]:
    """Return the parameters of `som`, with the default for each one of `SOM` that it lacks."""
    own = {name: value for name, value in vars(som).items() if "_" not in (name[0], name[-1])}
    return _DEFAULTS | own
