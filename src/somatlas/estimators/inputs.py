"""Checks of the input that every estimator makes."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from somatlas.data.devices import Work, choose_device
from somatlas.data.rows import Rows
from somatlas.data.stream import read_input
from somatlas.data.stream_rows import StreamRows
from somatlas.data.table import Table, read_weights
from somatlas.data.team import ALONE, Team


def read_rows(
    X: Any, device: Any, sample_weight: Any = None, work: Work | None = None, team: Team = ALONE
) -> Rows:
    """Return `X` as rows on the device that the parameter `device` asks for.

    "auto" weighs moving them against the `work`, if there is any that a GPU could speed up.
    """
    table = read_input(X)
    whole = table.stream is None or table.stream.length == len(table.values)
    weights = None
    if sample_weight is not None:
        count = len(table.values) if whole else np.prod(np.shape(sample_weight), dtype=int)
        weights = read_weights(sample_weight, count, "sample_weight", "row", team.size > 1)
        if whole and table.stream is not None:
            table.stream.require_order()
    chosen = choose_device(device, table.values, work)
    return (Rows if whole else StreamRows)(table, chosen, weights, team=team)


def describe_features(table: Table) -> dict[str, Any]:
    """Return ``n_features_in_`` and any ``feature_names_in_``, without touching an estimator."""
    if table.columns is None:
        return {"n_features_in_": table.values.shape[1]}
    notes = BaseEstimator()
    validate_data(notes, table.source, skip_check_array=True)
    if not hasattr(notes, "feature_names_in_"):  # scikit-learn keeps names only if they are text
        return dict(vars(notes)) | {"column_labels_in_": list(map(str, table.columns))}
    return dict(vars(notes))


def check_features(estimator: Any, table: Table) -> None:
    """Refuse a table whose features are not those that `estimator` was fitted on."""
    names = getattr(estimator, "feature_names_in_", None)
    same_names = table.columns == (None if names is None else names.tolist())
    if not same_names or table.values.shape[1] != estimator.n_features_in_:
        source = table.values if table.columns is None else table.source
        validate_data(estimator, source, reset=False, skip_check_array=True)
    labels = getattr(estimator, "column_labels_in_", None)
    if labels and table.columns:
        for place, (fitted, given) in enumerate(zip(labels, table.columns, strict=True)):
            if fitted != str(given) and not isinstance(given, str):
                raise ValueError(
                    f"Column {place} of X is {given}, but was {fitted} in fit. Pass the same "
                    "columns in the same order."
                )


def read_checked(estimator: Any, X: Any, repeatedly: bool = False) -> Table:
    """Return `X`, read once for all that follows, if it has a fitted estimator's features."""
    check_is_fitted(estimator)
    table = read_input(X, repeatedly)
    check_features(estimator, table)
    return table


def commit(estimator: Any, fitted: dict[str, Any]) -> None:
    """Replace an estimator's fit in one step, so that no interruption can leave half of it."""
    kept = {name: value for name, value in vars(estimator).items() if not name.endswith("_")}
    estimator.__dict__ = kept | fitted
