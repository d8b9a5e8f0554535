"""The self-organizing map as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from somatlas.analysis.retrieval import LazyRowIndex
from somatlas.data.devices import CPU, Work, named_device
from somatlas.data.parameters import Reader
from somatlas.data.rows import Rows
from somatlas.data.statistics import Bounds
from somatlas.data.stream import read_in_order, read_input
from somatlas.data.table import Table
from somatlas.data.team import ALONE, Ranks, Team
from somatlas.estimators.inputs import (
    commit,
    describe_features,
    read_checked,
    read_rows,
)
from somatlas.estimators.reading import MapReading
from somatlas.estimators.saving import Saveable
from somatlas.estimators.shards import read_shard
from somatlas.grid import Floats, Grid, Indices
from somatlas.metrics import Metric
from somatlas.resources import own_threads
from somatlas.training.initialization import auto_neurons
from somatlas.training.kernels import KernelFunction
from somatlas.training.loop import blend, train
from somatlas.training.schedules import DecayFunction
from somatlas.training.settings import Settings, read_codebook
from somatlas.training.trained import Memory, Record, Trained, make_history


class SOM(MapReading, Saveable):
    """A self-organizing map: a grid of prototypes that follows the data.

    Arrays, lists, pandas and Polars frames and tensors all go in, with NaN for a missing value.
    A tensor gets tensors back. A row that has no value in any feature of positive weight, or no
    direction under the cosine metric, has no best matching unit (BMU): its label is -1, its
    outputs are NaN, and it is left out of training and of the errors.

    Parameters
    ----------
    shape : (int, int) or "auto", default="auto"
        Rows and columns, up to 1,000,000 neurons. "auto" takes about ``5 sqrt(n)`` neurons (at
        most 10,000), with sides in the ratio of the two leading principal deviations (at most 3).
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        The shape of the cells.
    pbc : bool, default=False
        Wrap the grid into a torus. A hexagonal torus needs an even number of rows.
    metric : {"euclidean", "manhattan", "cosine", "chebyshev"}, default="euclidean"
        The distance between a row and a prototype.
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
    sigma_final : float or "auto", default="auto"
        Its last width: narrow for a low quantization error, wide for a low topographic error.
        "auto" is 1 (bubble 1.5, triangle 2). On a map of under 900 neurons, the automatic plan
        narrows it as far as the data needs.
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
        standardises a frame with named columns if their spreads lie far apart, except under the
        cosine metric. It takes other rows as given, with a `ScaleWarning` if some columns drown
        others. None takes them as given, in silence.
    feature_weights : array of shape (d,), or dict by column name, optional
        Multiplies each feature's term in the distance. A feature of weight 0 is learned, but
        never decides a match.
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
        The prototypes, in the units of the data.
    labels_ : ndarray of shape (n,)
        The neuron of each training row under the final codebook, as ``row * cols + col``.
    gross_outliers_ : ndarray of int
        The training rows with a value so far from all others that it was kept from shaping the
        map. They have a neuron all the same.
    scale_ : str or None
        The scaling that was applied.
    grid_ : Grid
        The map's geometry.
    history_ : dict of ndarray
        For each epoch, its "quantization_error", "topographic_error" and "sigma" (and
        "learning_rate", under a rule that has one), with the grid "shape" and the "n_samples"
        that they were measured on. The last record is the final map's.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of str
        The column names, if the map was fitted on a frame.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> som = SOM((6, 8), scale="standard").fit(load_wine().data)
    >>> som.codebook_.shape
    (6, 8, 13)
    """

    scale_: str | None
    gross_outliers_: Indices
    _sigma_final: float | None
    _smooth = False  # see `Settings.smooth`

    def __init__(
        self,
        shape: tuple[int, int] | str = "auto",
        *,
        topology: str = "rectangular",
        pbc: bool = False,
        metric: str = "euclidean",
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
        distributed : bool, default=False
            Fit one map with the other ranks of a torch.distributed job. `X` is this rank's shard,
            and may be empty. Every rank gets the same map, and the `labels_` of its own rows.

        Returns
        -------
        self
        """
        if Reader(locals()).flag("distributed"):
            team: Team = Ranks(named_device(self.device, X))
            table, features, empty = read_shard(X, self._map_params() | self.get_params(), team)
        else:
            team, table = ALONE, read_input(X, repeatedly=True)
            features, empty = describe_features(table), False
        columns = table.values.shape[1], table.columns or ()
        settings = team.each(lambda: self._settings(*columns))
        weights = [0] if empty else sample_weight
        rows = team.each(lambda: self._training_rows(table, weights, settings, settings.grid, team))
        with own_threads():
            trained = replace(train(settings, rows), in_order=team.each(table.in_order))
            self._store(replace(trained, labels=trained.labels[:0]) if empty else trained, features)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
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
        forgetting : float, default=0.0
            The share of the gathered weight to drop first, from 0 to 1, to follow a drift.

        Returns
        -------
        self
        """
        if not isinstance(forgetting, Real) or not 0 <= forgetting <= 1:
            raise ValueError(f"forgetting must be a number from 0 to 1, got {forgetting!r}.")
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        table = read_checked(self, X, repeatedly=True)
        settings = self._settings(self.n_features_in_, self._feature_names())
        rows = self._training_rows(table, sample_weight, settings, self.grid_)
        with own_threads():
            trained = blend(settings, self._trained(), rows, float(forgetting))
            self._store(replace(trained, in_order=table.in_order()), self._features())
        return self

    @classmethod
    def from_codebook(cls, codebook: ArrayLike, **params: Any) -> Self:
        """Return a fitted map with the given prototypes, such as another library's.

        Parameters
        ----------
        codebook : array of shape (rows, cols, d)
            The prototypes. In `partial_fit`, each counts as one row already seen.
        **params
            Parameters of `SOM`, other than `scale`.

        Returns
        -------
        SOM
        """
        values = read_codebook(codebook, "codebook")
        som = cls(**{"shape": values.shape[:2], **params})
        settings = Settings.parse(vars(som), values.shape[2])
        grid = settings.grid or Grid(values.shape[:2], settings.topology, settings.pbc)
        if grid.shape != values.shape[:2]:
            raise ValueError(f"shape={grid.shape} does not match the codebook's {values.shape}.")
        if settings.scale not in (None, "auto"):
            raise ValueError(
                "from_codebook has no rows to learn `scale` from. Scale the rows as they were for "
                "this codebook, or pass feature_weights."
            )
        weights = torch.from_numpy(settings.feature_weights)
        metric = Metric.build(settings.metric, weights, weights * 0, torch.ones_like(weights))
        prototypes = torch.from_numpy(values).flatten(0, 1)
        with own_threads():
            memory = Memory.assumed(metric.prepare_codebook(prototypes))
            trained = Trained(
                grid, metric, prototypes, memory, np.empty(0, np.int64), make_history([])
            )
            som._adopt(values, trained, {"n_features_in_": values.shape[2]})
        return som

    def fit_predict(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Any:
        """Train the map and return each row's BMU."""
        table = read_in_order(X, "the result of fit_predict", repeatedly=True)
        self.fit(table, sample_weight=sample_weight)
        return table.result(torch.from_numpy(self.labels_.copy()))

    def _map_params(self) -> dict[str, Any]:
        """Return the parameters of the `SOM` that trains like this map."""
        return {name: getattr(self, name, default) for name, default in _DEFAULTS.items()}

    def _settings(self, n_features: int, names: Sequence[Any] = ()) -> Settings:
        settings = Settings.parse(self._map_params(), n_features, names)
        return replace(settings, smooth=True) if self._smooth else settings

    def _training_rows(
        self, table: Table, weights: Any, settings: Settings, grid: Grid | None, team: Team = ALONE
    ) -> Rows:
        guess = round(auto_neurons(len(table.values) * team.size))
        n_neurons = grid.n_neurons if grid and not settings.growth else guess
        # The step rules take a few rows at a time, which no GPU repays.
        movable = settings.algorithm == "batch" and settings.search_backend == "auto"
        work = Work(n_neurons, (settings.n_epochs or 2) + 1) if movable else None
        return read_rows(table, self.device, weights, work, team)

    def _trained(self) -> Trained:
        return replace(super()._trained(), scale=self.scale_, sigma_final=self._sigma_final)

    def _store(self, trained: Trained, features: dict[str, Any]) -> None:
        codebook = trained.metric.restore_codebook(trained.prototypes).contiguous().cpu().numpy()
        self._adopt(codebook, trained, features)

    def _adopt(self, codebook: Floats, trained: Trained, features: dict[str, Any]) -> None:
        fitted = {
            "codebook_": codebook.reshape(*trained.grid.shape, -1),
            "labels_": trained.labels,
            "grid_": trained.grid,
            "history_": trained.history,
            "scale_": trained.scale,
            "gross_outliers_": trained.gross_outliers,
            "_labels_in_order": trained.in_order,
            "_sigma_final": trained.sigma_final,
            "_metric": trained.metric.to(CPU),
            "_memory": trained.memory.to(CPU),
            "_row_index": LazyRowIndex(),
        }
        commit(self, fitted | features)

    def _state(self) -> dict[str, Any]:
        metric, memory = self._metric, self._memory
        return {
            "codebook": np.asarray(self.codebook_, np.float64),
            "topology": self.grid_.topology,
            "pbc": self.grid_.pbc,
            "metric": metric.name,
            "feature_names": getattr(self, "feature_names_in_", None),
            "column_labels": getattr(self, "column_labels_in_", None),
            "feature_weights": metric.weights,
            "origin": metric.origin,
            "unit": metric.unit,
            "labels": self.labels_,
            "in_order": self._labels_in_order,
            "history": self.history_,
            "totals": memory.totals,
            "hits": memory.hits,
            "low": memory.bounds.low,
            "high": memory.bounds.high,
            "scale": self.scale_,
            "gross_outliers": self.gross_outliers_,
            "sigma_final": self._sigma_final,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        def tensors(*names: str) -> list[torch.Tensor]:
            return [torch.from_numpy(state[name]) for name in names]

        codebook = read_codebook(state["codebook"], "the codebook")
        grid = Grid(codebook.shape[:2], state["topology"], state["pbc"])
        metric = Metric.build(state["metric"], *tensors("feature_weights", "origin", "unit"))
        totals, hits = tensors("totals", "hits")
        memory = Memory(totals, hits, Bounds(*tensors("low", "high")))
        prototypes = metric.prepare_codebook(torch.from_numpy(codebook).flatten(0, 1))
        features = {"n_features_in_": codebook.shape[2]}
        names = {f"{key}_in_": state[key] for key in ("feature_names", "column_labels")}
        features |= {key: value for key, value in names.items() if value is not None}
        kept = "labels", "in_order", "history", "scale", "gross_outliers", "sigma_final"
        trained = Trained(grid, metric, prototypes, memory, **{key: state[key] for key in kept})
        self._adopt(codebook, trained, features)


_DEFAULTS = vars(SOM())
