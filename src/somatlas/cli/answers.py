"""What a saved estimator says about rows, as columns. A row without an answer gets empty cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas import HierarchicalSOM, JITLRegressor, SOMClassifier, SOMOutlierDetector
from somatlas.cli.inputs import encoding_of

_FROZEN_ROWS = 1000  # enough to know a frozen instrument by


def rows_remembered(model: Any) -> int:
    """Return how many of the rows before a row bear on the model's answer."""
    lags = getattr(model, "lags", None)
    longest = 0 if lags is None else int(max(lags, default=0))
    return longest + (_FROZEN_ROWS if isinstance(model, SOMOutlierDetector) else 0)


def answers(model: Any, X: Any, neurons: NDArray[np.int64]) -> dict[str, pl.Series]:
    """Return what `model` knows of the rows `X` besides their `neurons`; a plain map, nothing.

    `X` may begin with earlier rows, which have no neurons here and get no answers.
    """
    unplaced = neurons < 0
    if isinstance(model, JITLRegressor):
        found = _predictions(model, X)
    elif isinstance(model, SOMClassifier):
        found = _classes(model, X)
    elif isinstance(model, SOMOutlierDetector):
        found = _outliers(model, X)
        unplaced = np.isnan(found["outlier_score"][-len(neurons) :])  # dead instruments score
    else:
        return {}
    return {
        name: pl.Series(values).tail(len(neurons)).scatter(np.flatnonzero(unplaced), None)
        for name, values in found.items()
    }


def leaves(tree: HierarchicalSOM, X: Any) -> dict[str, Any]:
    """Return each row's leaf, and the neurons that lead to it from the top map."""
    found = tree.predict(X)
    # A spreadsheet would read 3/1 or 3-1 as a date, and 3.10 as 3.1.
    paths = pl.Series([*(">".join(map(str, path)) for path in tree.leaves_), None])
    return {"leaf": found, "path": paths.gather(found)}


def _predictions(model: JITLRegressor, X: Any) -> dict[str, Any]:
    means, stds = (part.reshape(len(X), -1).T for part in model.predict(X, return_std=True))
    found: dict[str, Any] = {}
    for number, (mean, std) in enumerate(zip(means, stds, strict=True), 1):
        suffix = f"_{number}" if len(means) > 1 else ""
        found |= {f"prediction{suffix}": mean, f"std{suffix}": std}
    return found


def _classes(model: SOMClassifier, X: Any) -> dict[str, Any]:
    names = [f"{each:.15g}" if isinstance(each, float) else str(each) for each in model.classes_]
    shares = model.predict_proba(X)
    winners = pl.Series(names).gather(shares.argmax(axis=1))
    return {"class": winners, "probability": shares.max(axis=1)}


def most_to_blame(model: SOMOutlierDetector, X: Any) -> NDArray[np.int64]:
    """Return the column that contributes most to each row's score."""
    parts = np.nan_to_num(np.asarray(model.contributions(X)), nan=-1.0)
    return np.asarray(parts.argmax(axis=1))


def _outliers(model: SOMOutlierDetector, X: Any) -> dict[str, Any]:
    names, scores = encoding_of(model).column_names, model.score_samples(X)
    alarms, faults = scores < model.offset_, np.asarray(model.instrument_faults(X))
    blamed = pl.Series(names).gather(most_to_blame(model, X))
    return {
        "outlier": alarms,
        "outlier_score": -scores,
        "outlier_limit": np.full(len(X), -model.offset_),
        "outlier_feature": blamed.scatter(np.flatnonzero(~alarms), None),
        "dead_instruments": _named(faults == "dead", names),
        "frozen_instruments": _named(faults == "frozen", names),
    }


def _named(flags: NDArray[np.bool_], names: Sequence[Any]) -> pl.Series:
    """Return the names of each row's flagged columns, as one text."""
    text = np.full(len(flags), "", object)
    for column in np.flatnonzero(flags.any(axis=0)).tolist():
        text[flags[:, column]] += f"{names[column]}; "
    return pl.Series(text.tolist(), dtype=pl.String).str.strip_suffix("; ")
