"""Checks of the input that every estimator makes."""

from __future__ import annotations

from typing import Any

import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from somatlas.data.rows import CPU, Rows
from somatlas.data.table import Table, read_table, read_weights


def read_rows(X: Any, device: Any, sample_weight: Any = None) -> Rows:
    """Return `X` as rows on the device that the `device` parameter asks for."""
    table = read_table(X)
    weights = None
    if sample_weight is not None:
        weights = read_weights(sample_weight, len(table.values), "sample_weight", "row")
    return Rows(table, _choose_device(device, table), weights)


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


def commit(estimator: Any, fitted: dict[str, Any]) -> None:
    """Replace an estimator's fit in one step, so that no interruption can leave half of it."""
    kept = {name: value for name, value in vars(estimator).items() if not name.endswith("_")}
    estimator.__dict__ = kept | fitted


def is_available(device: Any) -> bool:
    """Return whether the parameter `device` names something that this machine can compute on."""
    try:
        _choose_device(device, Table(None, torch.empty(0, 0)))
    except ValueError:
        return False
    return True


def _choose_device(device: Any, table: Table) -> torch.device:
    if isinstance(device, str) and device == "auto":
        values = table.values
        return values.device if isinstance(values, torch.Tensor) and values.is_cuda else CPU
    try:
        chosen = torch.device(device)
        return torch.zeros(1, dtype=torch.float64, device=chosen).add_(1).nonzero().device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={device!r} is not available for float64 work: {str(error).splitlines()[0]}. "
            "Use device='auto' or 'cpu'."
        ) from error
