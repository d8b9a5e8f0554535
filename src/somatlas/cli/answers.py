"""What a saved estimator says about rows, as columns. A row with no values gets empty cells."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas import HierarchicalSOM, JITLRegressor, SOMClassifier, SOMOutlierDetector


def answers(model: Any, X: Any, neurons: NDArray[np.int64]) -> dict[str, pl.Series]:
    """Return what `model` knows of the rows `X` besides their `neurons`; a plain map, nothing."""
    if isinstance(model, JITLRegressor):
        found = _predictions(model, X)
    elif isinstance(model, SOMClassifier):
        found = _classes(model, X)
    elif isinstance(model, SOMOutlierDetector):
        found = _outliers(model, X)
    else:
        return {}
    unplaced = np.flatnonzero(neurons < 0)
    return {name: pl.Series(values).scatter(unplaced, None) for name, values in found.items()}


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


def _outliers(model: SOMOutlierDetector, X: Any) -> dict[str, Any]:
    deviations = np.asarray(model.contributions(X))
    worst = np.nan_to_num(deviations, nan=-1.0).argmax(axis=1)
    return {
        "outlier": model.predict(X) < 0,
        "outlier_score": np.fmax.reduce(deviations, axis=1),
        "outlier_feature": pl.Series(model.som_.map_.schema.names).gather(worst),
    }
