"""A soft sensor by just-in-time learning."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from somatlas.analysis.local_models import predict_locally
from somatlas.analysis.projection import reconstruct
from somatlas.analysis.retrieval import RowIndex
from somatlas.data.parameters import Parameters
from somatlas.data.row_log import RowLog
from somatlas.data.schema import Schema
from somatlas.data.stream import read_in_order
from somatlas.data.table import as_table
from somatlas.data.targets import as_array, read_targets, row_weights
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.som import SOM
from somatlas.grid import Floats
from somatlas.resources import own_threads

_HISTORY = ("rows", "targets", "neurons")


class JITLRegressor(RegressorMixin, MetaEstimator):  # type: ignore[misc]
    """Predict each row by a small ridge regression on the past rows most like it.

    The map retrieves candidates, the nearest of them are kept, and nearer ones weigh more. A
    prediction never leaves their targets' range by more than half of it.

    **The estimator keeps its history of rows and targets**, and so does a saved copy.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit. The default is ``SOM(scale="standard")``.
    n_neighbors : int, default=50
        The rows in each local model.
    alpha : float or "auto", default="auto"
        The ridge penalty, relative to the variance of those rows. "auto" chooses it for each
        query and target, by leaving the neighbours out in turn.
    max_history : int, optional
        Keep only so many of the latest rows.

    Attributes
    ----------
    n_history_ : int
        The number of rows kept.
    som_ : SOM
        The fitted map.
    """

    n_history_: int
    _history: RowLog  # rows with their gaps filled, targets, neurons
    _index: RowIndex
    _one_target: bool
    _until_refit: int
    _default_map: ClassVar[dict[str, Any]] = {"scale": "standard"}

    def __init__(
        self,
        som: SOM | None = None,
        *,
        n_neighbors: int = 50,
        alpha: float | str = "auto",
        max_history: int | None = None,
    ) -> None:
        self.som = som
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_history = max_history

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the map, and keep the rows `X` with their targets `y`, of shape (n,) or (n, k).

        Parameters
        ----------
        X : table of shape (n, d)
        y : array of shape (n,) or (n, k)

        Returns
        -------
        self
        """
        most = self._settings()[2]
        table = as_table(X)
        targets = self._targets(y, len(table.values))
        latest = slice(-most if most else 0, None)
        self._start(self._new_map(), table.select(latest), targets[latest])
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows to the history, or fit if there is none.

        The map is fitted anew each time that as many rows have come as it was last fitted on.

        Parameters
        ----------
        X : table of shape (n, d)
        y : array of shape (n,) or (n, k)

        Returns
        -------
        self
        """
        if not hasattr(self, "som_"):
            return self.fit(X, y)
        most = self._settings()[2]
        table, som = as_table(self._read(X)), self.som_
        targets = self._targets(y, len(table.values)).reshape(len(table.values), -1)
        if targets.shape[1] != (expected := self._history.columns[1].shape[1]):
            raise ValueError(f"y has {targets.shape[1]} targets, but the history has {expected}.")
        history = self._history.appended(
            _entries(som, table, targets, as_array(som.predict(table))), most
        )
        if len(targets) < self._until_refit:
            self._store(som, history, self._one_target, self._until_refit - len(targets))
        else:
            rows, targets, _ = history.columns
            self._start(
                self._map_like(som.map_),
                rows,
                targets[:, 0] if self._one_target else targets,
                som.map_.schema,
            )
        return self

    @own_threads()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the targets of each row, NaN for one without a BMU.

        With `return_std`, also return the standard deviation of each prediction's error, estimated
        from how well the local model predicts its own rows when they are left out. It grows
        where a row lies beyond those in a direction that they say nothing about.

        Parameters
        ----------
        X : table of shape (n, d)
        return_std : bool, default=False

        Returns
        -------
        array of shape (n,) or (n, k), or with `return_std` two of them
        """
        table = self._read(X)
        n_neighbors, alpha, _ = self._settings()
        past, targets, _ = self._history.columns
        with self.som_.map_.searching(table) as (search, rows):
            both = predict_locally(search, rows, past, targets, self._index, n_neighbors, alpha)
        both = both[..., 0] if self._one_target else both
        mean, std = (table.result(part.contiguous()) for part in both.unbind(dim=1))
        return (mean, std) if return_std else mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R squared, of the predictions.

        Parameters
        ----------
        X : table of shape (n, d)
        y : array of shape (n,) or (n, k)
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        predicted = as_array(self.predict(read_in_order(X, "y")))
        weights = row_weights(sample_weight, len(predicted))
        return float(r2_score(self._targets(y, len(predicted)), predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def __saved_state__(self) -> dict[str, Any]:
        history = dict(zip(_HISTORY, self._history.columns, strict=True))
        return {
            "map": self.som_,
            **history,
            "one_target": self._one_target,
            "until_refit": self._until_refit,
        }

    def __restore_state__(self, state: dict[str, Any]) -> None:
        history = RowLog(*(state[name] for name in _HISTORY))
        self._store(state["map"], history, state["one_target"], state["until_refit"])

    def _settings(self) -> tuple[int, float | None, int | None]:
        read = Parameters(
            n_neighbors=self.n_neighbors, alpha=self.alpha, max_history=self.max_history
        )
        alpha = read.number("alpha", math.inf, "auto")
        return read.whole("n_neighbors", 1), alpha, read.whole("max_history", 1, None)

    def _targets(self, y: Any, count: int) -> Floats:
        self._require_y(y)
        targets = read_targets(y, count)
        if len(missing := np.nonzero(np.isnan(targets))[0]):
            raise ValueError(
                f"y contains NaN in row {missing[0]}, or is masked there. Drop rows without a "
                "target."
            )
        return targets

    def _start(self, som: SOM, X: Any, targets: Floats, schema: Schema | None = None) -> None:
        som.fit(table := as_table(X))
        history = RowLog(*_entries(som, table, targets.reshape(len(targets), -1), som.labels_))
        if schema is not None:  # the history is an array, but its columns have names
            named = replace(som.map_.schema, columns=schema.columns, named=schema.named)
            som.set_map(replace(som.map_, schema=named))
        self._store(som, history, targets.ndim == 1, len(history))

    def _store(self, som: SOM, history: RowLog, one_target: bool, until_refit: int) -> None:
        self._keep(
            som,
            n_history_=len(history),
            _history=history,
            _index=RowIndex.of(history.columns[2], som.grid_.n_neurons),
            _one_target=one_target,
            _until_refit=until_refit,
        )


def _entries(som: SOM, X: Any, targets: Floats, labels: Any) -> tuple[Any, ...]:
    """Return copies of what the history keeps of the rows that have a BMU."""
    with som.map_.searching(X) as (search, rows):
        filled = reconstruct(search, rows, gaps_only=True).cpu().numpy()
    return tuple(column[labels >= 0] for column in (filled, targets, labels))
