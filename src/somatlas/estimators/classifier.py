"""Classifying rows by the labels on their neuron."""

from __future__ import annotations

from numbers import Number
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from somatlas.analysis.maps import class_counts
from somatlas.data.stream import read_in_order
from somatlas.data.table import Table, as_table
from somatlas.data.targets import as_array, read_labels, row_weights
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices
from somatlas.resources import own_threads, require_memory
from somatlas.search.sweep import best_neurons

_NEIGHBORS_SAY = 0.5  # in rows: enough to break a tie, never to overrule a majority


class SOMClassifier(ClassifierMixin, MetaEstimator):  # type: ignore[misc]
    """Give a row the majority label of the nearest neuron that held labelled rows.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit. The default is ``SOM(sigma_final=0.3)``: a narrow map keeps
        classes apart.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns.
    som_ : SOM
        The fitted map.
    """

    classes_: NDArray[Any]
    _labelled: Indices  # the neurons that held rows
    _probabilities: Floats  # a row for each of those, then the classes' overall shares
    _default_map: ClassVar[dict[str, Any]] = {"sigma_final": 0.3}

    def __init__(self, som: SOM | None = None) -> None:
        self.som = som

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the map to `X`, and count the labels `y`, of any type, on each neuron.

        A row whose label is None, NaN or masked shapes the map, and has no vote.

        Parameters
        ----------
        X : table of shape (n, d)
        y : array of shape (n,)

        Returns
        -------
        self
        """
        self._require_y(y)
        table, labels = as_table(X), as_array(y)
        labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
        classes, codes = _read_classes(y if np.ma.isMaskedArray(y) else labels, len(table.values))
        som = self._new_map().fit(table)
        remedy = "Are the labels row ids? Use fewer classes."
        require_memory(32 * som.grid_.n_neurons * len(classes), f"{len(classes):,} classes", remedy)
        codes[som.gross_outliers_] = -1  # their nearest neuron says nothing about its class
        counts, around = (
            c.toarray() for c in class_counts(som.grid_, som.labels_, codes, len(classes))
        )
        labelled = np.flatnonzero(counts.any(axis=1))
        if not len(labelled):
            raise ValueError(
                "Every labelled row of X is empty or a gross outlier, so no neuron has a class."
            )
        nearby = (counts + around)[labelled]
        votes = counts[labelled] + _NEIGHBORS_SAY * nearby / nearby.sum(axis=1, keepdims=True)
        votes = np.vstack([votes, counts.sum(axis=0)])
        shares = votes / votes.sum(axis=1, keepdims=True)
        self.__restore_state__(
            {"map": som, "classes": classes, "neurons": labelled, "probabilities": shares}
        )
        return self

    @own_threads()
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability; for a row without a BMU, its share of all rows.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n, n_classes)
        """
        table, voters = self._voters(X)
        return table.result(torch.from_numpy(self._probabilities[voters]))

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        table, voters = self._voters(X)
        labels = self.classes_[self._probabilities.argmax(axis=1)[voters]]
        if isinstance(table.source, torch.Tensor) and labels.dtype.kind in "biuf":
            return table.result(torch.from_numpy(labels))
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose predicted class is `y`, among those that have a label.

        Parameters
        ----------
        X : table of shape (n, d)
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        voters = self._voters(read_in_order(X, "y"))[1]
        classes, codes = _read_classes(y, len(voters))
        _require_comparable(classes, self.classes_)
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        truth = np.array([places.get(label, -1) for label in classes.tolist()])[codes]
        right = self._probabilities.argmax(axis=1)[voters] == truth
        given = row_weights(sample_weight, len(voters))
        weights = np.where(codes < 0, 0.0, 1.0 if given is None else given)
        if not weights.any():
            raise ValueError("sample_weight is zero for every row that has a label.")
        return float(np.average(right, weights=weights))

    def _voters(self, X: Any) -> tuple[Table, Indices]:
        table = self._read(X)
        fitted = self.som_.map_
        with fitted.searching(table, among=fitted.prototypes()[self._labelled]) as (search, rows):
            return table, best_neurons(search, rows).cpu().numpy()

    def __saved_state__(self) -> dict[str, Any]:
        return {
            "map": self.som_,
            "classes": self.classes_,
            "neurons": self._labelled,
            "probabilities": self._probabilities,
        }

    def __restore_state__(self, state: dict[str, Any]) -> None:
        self._keep(
            state["map"],
            classes_=state["classes"],
            _labelled=state["neurons"],
            _probabilities=state["probabilities"],
        )


def _read_classes(y: Any, count: int) -> tuple[NDArray[Any], Indices]:
    classes, codes = read_labels(y, count)
    if not len(classes):
        raise ValueError("y contains NaN, None or a mask in every row. Label at least one.")
    if classes.dtype == object and (codes < 0).any() and _kinds(classes) == {"numbers"}:
        classes = np.array(classes.tolist())  # only the gaps had made objects of them
    if classes.dtype.kind == "f":
        assert_all_finite(classes, input_name="y")
        check_classification_targets(classes[codes[codes >= 0]])
    return classes, codes


def _require_comparable(given: NDArray[Any], fitted: NDArray[Any]) -> None:
    """Refuse labels of a kind that no class has, which would all count as wrong."""
    if foreign := _kinds(given) - _kinds(fitted):
        raise ValueError(
            f"y holds {' and '.join(sorted(foreign))}, but the classes are "
            f"{' and '.join(sorted(_kinds(fitted)))}, such as {fitted.tolist()[0]!r}. Convert y to "
            "the type of classes_."
        )


def _kinds(classes: NDArray[Any]) -> set[str]:
    names = {Number: "numbers", np.bool_: "numbers", str: "text", bytes: "bytes"}
    return {
        next((name for kind, name in names.items() if isinstance(label, kind)), "other objects")
        for label in classes.tolist()
    }
