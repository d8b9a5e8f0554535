"""Fault detection: rows unlike any state that the map has seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray

from somatlas.analysis.faults.history import NormalRows, steps_to_keep
from somatlas.analysis.faults.instruments import FAULT_NAMES
from somatlas.analysis.faults.monitor import (
    Monitor,
    NeuronMonitor,
    Verdict,
    unknown_validation,
    validate,
)
from somatlas.analysis.one_thread import on_this_thread
from somatlas.analysis.residuals import largest_of_row
from somatlas.data.decoding import by_column
from somatlas.data.lags import read_lags
from somatlas.data.parameters import Parameters
from somatlas.data.table import Table, as_table
from somatlas.data.targets import as_array
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.metrics import require_points
from somatlas.estimators.som import SOM
from somatlas.resources import own_threads


class SOMOutlierDetector(MetaEstimator):
    """A novelty detector: fit it on normal rows, in time order, and ask it about new ones.

    The map tells which operating mode a row is in. The row is then judged by that mode's own
    covariance: by Hotelling's T2 and by its largest single deviation, whichever is rarer. The modes
    and the limit come from contiguous held-out folds, because rows that are close in time flatter
    each other. A dead or frozen instrument raises an alarm too.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit. The default is ``SOM(scale="standard")``.
    contamination : float, default=0.05
        The share of new normal rows that may raise an alarm, above 0 and at most 0.5.
    lags : list of int, optional
        Judge each row together with the rows so many steps before it, such as ``[1, 2]``.
    save_rows : bool, default=False
        The detector keeps up to 50,000 of its rows in memory, for `partial_fit`. This puts them in
        a saved file too, so that a loaded detector can go on learning.

    Attributes
    ----------
    offset_ : float
        The threshold on `score_samples`, which is the same in every mode.
    som_ : SOM
        The map of the columns of `X`, without lags.
    validation_ : dict
        The share of alarms in the last fifth of the history, when the modes and the limit are
        learned from the rows before it. "false_alarms" is this detector's, and "t2_false_alarms"
        that of plain Hotelling's T2. They are NaN for under 100 rows.
    """

    novelty = True  # scikit-learn's mark of a detector for new rows, which has no fit_predict
    offset_: float
    validation_: dict[str, float]
    _monitor: Monitor | NeuronMonitor
    _history: NormalRows | None
    _takes_sparse = False
    _default_map: ClassVar[dict[str, Any]] = {"scale": "standard"}

    def __init__(
        self,
        som: SOM | None = None,
        *,
        contamination: float = 0.05,
        lags: Any = None,
        save_rows: bool = False,
    ) -> None:
        self.som = som
        self.contamination = contamination
        self.lags = lags
        self.save_rows = save_rows

    @own_threads()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the operating modes of `X`, and the threshold.

        Parameters
        ----------
        X : table of shape (n, d)
            Normal rows, in time order.
        y : ignored

        Returns
        -------
        self
        """
        lags, contamination = self._settings()
        som = self._new_map().fit(table := self._accepted(as_table(X)))
        history = _rows_to_keep(som.map_.schema.encode(table), lags)
        return self._learn(som, history, _sound_rows(som)[history.steps], lags, contamination)

    @own_threads()
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add normal rows to those that the detector has kept, and learn from all of them anew.

        Each call costs as much as a fit. Beyond 50,000 rows, the oldest are forgotten.

        Parameters
        ----------
        X : table of shape (n, d)
            Normal rows, in time order, that follow the earlier ones.
        y : ignored

        Returns
        -------
        self
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        lags, contamination = self._settings()
        table, fitted = as_table(self._read(X)), self.som_.map_
        if self._history is None:
            raise ValueError(
                "This detector was saved without its rows, so partial_fit cannot add to them. "
                "Call fit with the old and the new rows, and set save_rows=True before you save."
            )
        fitted.predict(table)  # a bad cell is reported by its place in X, not in the history
        history = self._history.extended(_rows_to_keep(table, lags))
        som = self._map_of_history(history.values)
        return self._learn(som, history, _sound_rows(som), lags, contamination)

    @own_threads()
    def contributions(self, X: Any) -> Any:
        """Return each column's part in each row's score, in about standard deviations.

        The largest in a row is minus its `score_samples`. A dead or frozen instrument has the
        largest. A frame gets a frame back.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        table of shape (n, d)
            NaN for a column of weight 0, and for a gap that is no fault.
        """
        table = as_table(self._read(X))
        parts = self._judge(table, lambda verdict: verdict.contributions)
        return by_column(table, torch.from_numpy(self._schema.encoding.largest_by_column(parts)))

    def instrument_faults(self, X: Any) -> NDArray[np.str_]:
        """Return which instruments have stopped reporting, or repeat one value.

        That is a fault once it has lasted far longer than is usual for the column, and at least 8
        rows of `X`. A row that lacks most of its usual values is a fault at once.

        Parameters
        ----------
        X : table of shape (n, d)
            Consecutive rows.

        Returns
        -------
        ndarray of shape (n, d)
            "dead", "frozen", or "" for a sound instrument.
        """
        faults = self._judge(self._read(X), lambda verdict: verdict.faults)
        names: NDArray[np.str_] = FAULT_NAMES[self._schema.encoding.largest_by_column(faults)]
        return names

    @own_threads()
    def score_samples(self, X: Any) -> Any:
        """Return minus each row's largest contribution: the lower, the more abnormal.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        table = self._read(X)
        scores = self._judge(table, lambda verdict: -largest_of_row(verdict.contributions))
        return table.result(torch.from_numpy(scores))

    @own_threads()
    def decision_function(self, X: Any) -> Any:
        """Return ``score_samples - offset_``, which is negative for an outlier.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return self.score_samples(X) - self.offset_

    @own_threads()
    def predict(self, X: Any) -> Any:
        """Return 1 for a normal row, and -1 for an outlier or a row without a BMU.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return 2 * (self.decision_function(X) >= 0) - 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags

    def __saved_state__(self) -> dict[str, Any]:
        state = {"map": self.som_, "offset": self.offset_}
        if isinstance(self._monitor, NeuronMonitor):
            return state | self._monitor.saved()
        history = self._history if Parameters(save_rows=self.save_rows).flag("save_rows") else None
        return state | {
            "monitor": self._monitor.saved(),
            "history": None if history is None else history._asdict(),
            "validation": self.validation_,
        }

    def __restore_state__(self, state: dict[str, Any]) -> None:
        monitor: Monitor | NeuronMonitor
        if "monitor" in state:
            monitor, rows = Monitor.restore(state["monitor"]), state["history"]
            history = None if rows is None else NormalRows(**rows)
        else:
            monitor, history = NeuronMonitor(state["spread"], state["precision"]), None
        self._keep(
            state["map"],
            offset_=state["offset"],
            validation_=state.get("validation", unknown_validation()),
            _monitor=monitor,
            _history=history,
        )

    def _settings(self) -> tuple[tuple[int, ...], float]:
        read = Parameters(contamination=self.contamination)
        if not (contamination := read.number("contamination", 0.5)):
            raise read.error("contamination", "above 0")
        return read_lags(self.lags), contamination

    def _new_map(self) -> SOM:
        """Keep a small map from fitting closely, so that each state has several rows."""
        som = super()._new_map()
        require_points(som, "SOMOutlierDetector judges rows by their covariance", "SOM.place")
        som.sigma_final = "wide" if som.sigma_final == "auto" else som.sigma_final
        return som

    def _learn(
        self,
        som: SOM,
        history: NormalRows,
        sound: NDArray[np.bool_],
        lags: tuple[int, ...],
        contamination: float,
    ) -> Self:
        if (count := history.with_whole_past(sound, lags).sum()) < 2:
            remedy = f" after the first {lags[-1]:,}. Use shorter lags" if lags[-1] else ""
            raise ValueError(
                f"X has {count} sample(s) to learn from; a threshold needs at least 2 rows{remedy}."
            )
        with on_this_thread():
            monitor = Monitor.learn(som.map_, history, sound, lags, contamination)
            validation = validate(som.map_, history, sound, lags, contamination)
        self._keep(
            som, offset_=-monitor.limit, validation_=validation, _monitor=monitor, _history=history
        )
        return self

    def _judge(self, table: Table, pick: Callable[[Verdict], NDArray[Any]]) -> NDArray[Any]:
        with on_this_thread():
            return np.concatenate(list(map(pick, self._monitor.judge(self.som_.map_, table))))


def _rows_to_keep(table: Table, lags: tuple[int, ...]) -> NormalRows:
    steps = steps_to_keep(len(table.values), table.values.shape[1], lags[-1])
    return NormalRows(as_array(table.values[steps]).astype(np.float64, order="C"), steps)


def _sound_rows(som: SOM) -> NDArray[np.bool_]:
    """Return which training rows have a BMU and are no gross outliers."""
    sound: NDArray[np.bool_] = som.labels_ >= 0
    sound[som.gross_outliers_] = False
    return sound
