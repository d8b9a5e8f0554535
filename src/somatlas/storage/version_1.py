"""The dtypes and shapes that format version 1 wrote. Its checksum does not cover them."""

from __future__ import annotations

from typing import Any

import numpy as np

from somatlas.storage.descriptions import Description

_FLOAT, _INT = "float64", "int64"


def check_tensors(description: Description) -> None:
    """Raise `ValueError` if a fitted tensor cannot be as version 1 wrote it."""
    kind, fitted = description["class"], description["fitted"]
    if fitted is None:
        return
    if kind in ("SOM", "GrowingSOM"):
        _check_map(fitted)
    elif kind == "SOMClustering":
        _check_clustering(vars(fitted["clustering"]), *fitted["map"].codebook_.shape)
    elif kind == "SOMClassifier":
        _check_classifier(fitted)
    elif kind == "JITLRegressor":
        (count,) = _require(fitted, "neurons", _INT, None)
        _require(fitted, "rows", _FLOAT, count, fitted["map"].n_features_in_)
        _require(fitted, "targets", _FLOAT, count, None)
    elif kind == "SOMOutlierDetector":
        (d,) = _require(fitted, "spread", _FLOAT, fitted["map"].n_features_in_)
        if fitted["precision"] is not None:
            _require(fitted, "precision", _FLOAT, d, d)


def _check_map(fitted: dict[str, Any]) -> None:
    rows, cols, d = _require(fitted, "codebook", _FLOAT, None, None, None)
    for key in ("feature_weights", "origin", "unit", "low", "high"):
        _require(fitted, key, _FLOAT, d)
    _require(fitted, "labels", _INT, None)
    _require(fitted, "hits", _FLOAT, rows * cols)
    _require(fitted, "totals", _FLOAT, rows * cols, None)
    history = fitted["history"]
    records, _ = _require(history, "shape", _INT, None, 2)
    for key in history.keys() - {"shape"}:
        _require(history, key, _INT if key == "n_samples" else _FLOAT, records)
    if records:  # the last record is of the map as it is
        _require(fitted, "codebook", _FLOAT, *history["shape"][-1], d)


def _check_clustering(clustering: dict[str, Any], rows: int, cols: int, d: int) -> None:
    _require(clustering, "labels", _INT, None)
    _require(clustering, "neuron_labels", _INT, rows, cols)
    _require(clustering, "neuron_weights", _FLOAT, rows, cols)
    _require(clustering, "silhouettes", _FLOAT, rows, cols)
    _require(clustering, "centers", _FLOAT, clustering["n_clusters"], d)
    _require(clustering, "connectedness", _FLOAT, clustering["n_clusters"])


def _check_classifier(fitted: dict[str, Any]) -> None:
    classes = fitted["classes"]
    (count,) = _require(fitted, "neurons", _INT, None)
    _require(fitted, "probabilities", _FLOAT, count + 1, len(classes))
    # Any dtype may be right. But integers that are read as floats are not whole, as classes are.
    if classes.ndim != 1 or (classes.dtype.kind == "f" and (classes != np.round(classes)).any()):
        raise ValueError("its 'classes' are not as they were written")


def _require(tensors: dict[str, Any], key: str, dtype: str, *shape: int | None) -> tuple[int, ...]:
    """Return the shape of a tensor, which must have `dtype` and `shape`. None is any length."""
    found: tuple[int, ...] = tensors[key].shape
    fits = len(found) == len(shape) and all(
        length in (None, actual) for length, actual in zip(shape, found, strict=True)
    )
    if not fits or tensors[key].dtype != dtype:
        raise ValueError(f"its {key!r} cannot be {tensors[key].dtype} of shape {found}")
    return found
