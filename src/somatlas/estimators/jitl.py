"""A soft sensor by just-in-time learning."""

from __future__ import annotations

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from somatlas.analysis.one_thread import one_blas_thread
from somatlas.analysis.sensor.blend import Blend, Method, predict, validate
from somatlas.analysis.sensor.global_models import GlobalModels, Inputs
from somatlas.analysis.sensor.history import (
    first_entries,
    later_entries,
    unless_far,
    without_spikes,
)
from somatlas.analysis.sensor.neighbours import Past
from somatlas.data.lags import Lags, read_lags
from somatlas.data.parameters import Parameters
from somatlas.data.row_log import RowLog
from somatlas.data.rows import spans
from somatlas.data.stream import read_in_order
from somatlas.data.stream_rows import open_rows
from somatlas.data.table import Table, as_table
from somatlas.data.targets import as_array, read_targets, row_weights
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.metrics import require_points
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices
from somatlas.resources import own_threads

_HISTORY = ("rows", "targets", "neurons")
_VALIDATIONS_A_REFIT = 8
_GLOBAL_FITS_A_REFIT = 200
_FAR_ROWS_A_REFIT = 20
_QUERY_VALUES = 2**21


class _Tuning(NamedTuple):
    """What the stretches held out in time have shown, for each target."""

    method: Method
    blends: list[Blend]
    reports: list[dict[str, Any] | None]
    until_next: int  # rows


class JITLRegressor(RegressorMixin, MetaEstimator):  # type: ignore[misc]
    """A soft sensor: a global ridge regression, corrected by local ones on the most similar rows.

    Give it the rows in time order. It predicts stretches of them from the rows before, and blends
    the models by how they did there. The same stretches calibrate its standard deviation. A
    prediction never leaves the targets' range by more than half of it.

    **The estimator keeps its history of rows and targets**, and so does a saved copy.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit, which retrieves the similar rows. The default is
        ``SOM(scale="standard")``.
    n_neighbors : int or "auto", default="auto"
        A number asks for one local model of so many rows, and no blend.
    alpha : float or "auto", default="auto"
        The local models' ridge penalty, relative to the variance of their rows.
    max_history : int, optional
        Keep only so many of the latest rows that have a target.
    lags : list of int, optional
        Rows are consecutive in time, and each also sees those so many rows before it. What lies
        before a table's start is a missing value.

    Attributes
    ----------
    validation_ : dict, a list of them for several targets, or None under 20 rows
        How it did on the stretches held out: its "rmse", beside a plain ridge's "ridge_rmse" and
        the past mean's "mean_rmse"; the "coverage" of its 95% band; and the models' "shares". The
        "n_rows" held out have the numbers "rows", and got these "predictions" and "std". After
        `partial_fit`, those numbers count the rows of the history.
    n_history_ : int
        The number of rows kept.
    som_ : SOM
        The fitted map, of the rows without their lags.
    """

    n_history_: int
    validation_: Any
    _history: RowLog  # rows with their lags and with their gaps filled, targets, neurons
    _lags: Lags
    _pasts: list[Past]  # one for each target, like the next
    _models: list[GlobalModels]
    _tuning: _Tuning
    _one_target: bool
    _until_refit: int
    _takes_sparse = False
    _default_map: ClassVar[dict[str, Any]] = {"scale": "standard"}

    def __init__(
        self,
        som: SOM | None = None,
        *,
        n_neighbors: int | str = "auto",
        alpha: float | str = "auto",
        max_history: int | None = None,
        lags: Any = None,
    ) -> None:
        self.som = som
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_history = max_history
        self.lags = lags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the map, keep the rows that have a target, and choose how local to be.

        Parameters
        ----------
        X : table of shape (n, d)
            The rows, oldest first.
        y : array of shape (n,) or (n, k)
            Their targets, with NaN where there is none.

        Returns
        -------
        self
        """
        most, lags, table = self._settings()[1], read_lags(self.lags), self._accepted(as_table(X))
        targets = self._targets(y, len(table.values))
        one_target, targets = targets.ndim == 1, targets.reshape(len(targets), -1)
        labelled = np.flatnonzero(~np.isnan(targets).all(axis=1))[-most if most else 0 :]
        first = max(int(labelled[0]) - lags[-1], 0) if most and len(labelled) else 0
        table, targets = as_table(table.select(slice(first, None))), targets[first:]
        som = self._new_map().fit(table)
        values = _values(som.map_.schema.encode(table))
        with one_blas_thread(), own_threads():
            kept, entries = first_entries(som.map_, values, targets, lags)
        latest = slice(-most if most else 0, None)
        history = RowLog(*(column[latest] for column in entries))
        after = Lags.after(lags, values)
        self._store(som, history, after, one_target, len(history), numbers=kept[latest] + first)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add the rows that follow the earlier ones to the history, or fit if there is none.

        The map is fitted anew each time that as many rows have come as it was last fitted on.
        The blend is chosen anew 8 times as often, and the global models 200 times. The latest
        rows correct a drift, and serve as neighbours, at once. A row with a gross outlier waits
        for the next map, and 20 of them call for one.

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
        most = self._settings()[1]
        table, som = as_table(self._read(X)), self.som_
        targets = self._targets(y, len(table.values)).reshape(len(table.values), -1)
        if targets.shape[1] != (expected := len(self._pasts)):
            raise ValueError(f"y has {targets.shape[1]} targets, but the history has {expected}.")
        neurons, (rows, lags) = as_array(som.predict(table)), self._lags.extend(_values(table))
        with one_blas_thread(), own_threads():
            entries = later_entries(som.map_, rows, targets, neurons, self._models[0].inputs)
        history, added = self._history.appended(entries, most), len(entries[2])
        tuning = self._tuning._replace(until_next=self._tuning.until_next - added)
        set_aside = np.count_nonzero(entries[2] < 0)
        until_refit = (
            self._until_refit - added - int(set_aside) * (len(history) // _FAR_ROWS_A_REFIT)
        )
        if until_refit <= 0:
            som, history = self._mapped_anew(history)
            tuning, until_refit = tuning._replace(until_next=0), len(history)
        still_valid = tuning if tuning.until_next > 0 else None
        step = len(history) // _GLOBAL_FITS_A_REFIT + 1
        fresh = still_valid and until_refit // step == self._until_refit // step
        models = self._models if fresh else None
        self._store(som, history, lags, self._one_target, until_refit, still_valid, models)
        return self

    @one_blas_thread()
    @own_threads()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the targets of each row, NaN for one without a BMU.

        With `return_std`, also return the standard deviation of each prediction's error, calibrated
        on the stretches held out in time. It grows where a row has gaps, or lies far out.

        Parameters
        ----------
        X : table of shape (n, d)
        return_std : bool, default=False

        Returns
        -------
        array of shape (n,) or (n, k), or with `return_std` two of them
        """
        table, method = self._read(X), self._tuning.method
        sensors = list(zip(self._pasts, self._models, self._tuning.blends, strict=True))
        fences = self.som_.map_.noise_fences()
        parts, lags = [], Lags(self._lags.steps, self._lags.before[:0])
        for block in open_rows(table, "cpu").blocks():
            for span in spans(len(block), max(_QUERY_VALUES // self._pasts[0].rows.shape[1], 1)):
                values = without_spikes(fences, block.read(span).values.double().numpy())
                queries, lags = lags.extend(values)
                parts.append(
                    np.stack([predict(*each, method, queries) for each in sensors], axis=2)
                )
        both = torch.from_numpy(np.concatenate(parts))
        both = both[..., 0] if self._one_target else both
        mean, std = (table.result(part.contiguous()) for part in both.unbind(dim=1))
        return (mean, std) if return_std else mean

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R squared, where there are inputs and a target.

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
        weights, targets = (
            row_weights(sample_weight, len(predicted)),
            self._targets(y, len(predicted)),
        )
        scores = []
        for true, found in zip(
            *(a.reshape(len(a), -1).T for a in (targets, predicted)), strict=True
        ):
            known = ~np.isnan(true) & ~np.isnan(found)
            own = None if weights is None else weights[known]
            scores.append(r2_score(true[known], found[known], sample_weight=own))
        return float(np.mean(scores))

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
            "lags": self._lags.steps,
            "latest_rows": self._lags.before,
            "method": tuple(self._tuning.method),
            "models": [(tuple(models.inputs), *models[1:]) for models in self._models],
            "blends": [tuple(blend) for blend in self._tuning.blends],
            "validation": self._tuning.reports,
            "until_validation": self._tuning.until_next,
        }

    def __restore_state__(self, state: dict[str, Any]) -> None:
        history, count = RowLog(*(state[name] for name in _HISTORY)), state["targets"].shape[1]
        # Format 1 has one local model, and none of the keys that are asked for by `get`.
        blends = [Blend(*fields) for fields in state.get("blends", [Blend.untested()] * count)]
        method = Method(*state["method"]) if "method" in state else self._settings()[0]
        reports = state.get("validation", [None] * count)
        tuning = _Tuning(method, blends, reports, state.get("until_validation", 0))
        models = [GlobalModels(Inputs(*own), *rest) for own, *rest in state.get("models", [])]
        before = state.get("latest_rows", state["rows"][:0])
        lags, one_target = Lags(state.get("lags", (0,)), before), state["one_target"]
        self._store(state["map"], history, lags, one_target, state["until_refit"], tuning, models)

    def _new_map(self) -> SOM:
        som = super()._new_map()
        require_points(som, "JITLRegressor fits linear models", 'SOM.build_map("metric", X, y)')
        return som

    def _settings(self) -> tuple[Method, int | None]:
        read = Parameters(
            n_neighbors=self.n_neighbors, alpha=self.alpha, max_history=self.max_history
        )
        method = Method(
            read.whole("n_neighbors", 1, "auto"), read.number("alpha", math.inf, "auto")
        )
        return method, read.whole("max_history", 1, None)

    def _targets(self, y: Any, count: int) -> Floats:
        self._require_y(y)
        return read_targets(y, count)

    def _mapped_anew(self, history: RowLog) -> tuple[SOM, RowLog]:
        rows, targets, _ = history.columns
        som = self._map_of_history(rows[:, : self._schema.n_features])
        return som, RowLog(rows, targets, unless_far(som.map_, rows, som.labels_))

    @one_blas_thread()
    @own_threads()
    def _store(
        self,
        som: SOM,
        history: RowLog,
        lags: Lags,
        one_target: bool,
        until_refit: int,
        tuning: _Tuning | None = None,
        models: list[GlobalModels] | None = None,
        numbers: Indices | None = None,
    ) -> None:
        """Keep the history, and find whichever of its `tuning` and global `models` is not given."""
        rows, targets, neurons = history.columns
        pasts = [Past.of(som.map_, rows, column, neurons) for column in targets.T]
        if not all(map(len, pasts)):
            raise ValueError(
                "y has no value in any row that has inputs, so there is nothing to learn."
            )
        if tuning is None:
            method = self._settings()[0]
            blends, reports = zip(*(validate(past, method) for past in pasts), strict=True)
            numbers = np.arange(len(history)) if numbers is None else numbers
            for report, column in zip(reports, targets.T, strict=True):
                if report:
                    report["rows"] = numbers[~np.isnan(column) & (neurons >= 0)][report["rows"]]
            tuning = _Tuning(method, [*blends], [*reports], len(history) // _VALIDATIONS_A_REFIT)
        if models:
            models = [m.following(p.rows, p.targets) for m, p in zip(models, pasts, strict=True)]
        self._keep(
            som,
            n_history_=len(history),
            validation_=tuning.reports[0] if len(pasts) == 1 else tuning.reports,
            _history=history,
            _lags=lags,
            _pasts=pasts,
            _models=models
            or [GlobalModels.fit(past.rows, past.targets, past.gain) for past in pasts],
            _tuning=tuning,
            _one_target=one_target,
            _until_refit=until_refit,
        )


def _values(table: Table) -> Floats:
    return as_array(table.values).astype(np.float64)
