"""The estimators in saved/. Run this file to write those of a new format version."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone

from somatlas import (
    SOM,
    GrowingSOM,
    HierarchicalSOM,
    JITLRegressor,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
)
from somatlas.storage import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"
# Made by formula, so that the files in saved/ can be checked against them under any NumPy.
STEPS = np.arange(60.0)
X = pd.DataFrame({"a": np.sin(STEPS), "é b": 100 * np.cos(STEPS / 3), "c": STEPS % 7})
X.iloc[::9, 2] = np.nan
MAP = SOM((4, 3), topology="hexagonal", pbc=True, scale="robust", feature_weights=[1, 2, 0.5])
CASES = {
    "SOM": (MAP, None),
    "GrowingSOM": (GrowingSOM(0.4, scale="robust", topology="hexagonal"), None),
    "HierarchicalSOM": (HierarchicalSOM(min_samples=8, scale="standard"), None),
    "SOMClustering": (SOMClustering(MAP, "ward", 3), None),
    "SOMClassifier": (SOMClassifier(MAP), np.where(X["a"] > 0, "high", "low")),
    "JITLRegressor": (JITLRegressor(MAP, n_neighbors=9), np.c_[X["a"] ** 2, STEPS]),
    "SOMOutlierDetector": (SOMOutlierDetector(MAP), None),
}


def answers(model):
    calls = ("predict", "predict_proba", "decision_function", "bmu_distances", "paths")
    som = model.maps_[()] if isinstance(model, HierarchicalSOM) else getattr(model, "som_", model)
    results = {call: getattr(model, call)(X[:12]) for call in calls if hasattr(model, call)}
    results |= {"names": model.feature_names_in_, "labels": som.labels_, **som.history_}
    results["centers"] = som.cluster("ward", 2).centers
    results["blended"] = som.partial_fit(X[:5] + 1).codebook_
    return {key: values.tolist() for key, values in results.items()}


def write_files(folder):
    """Save every case in a new `folder`, and what each should answer."""
    folder.mkdir()  # files that exist stand for what users have saved, and are never rewritten
    expected = {}
    for name, (estimator, y) in CASES.items():
        model = clone(estimator).fit(X, y)
        model.save(folder / f"{name}.som")
        expected[name] = answers(model)
    (folder / "answers.json").write_text(json.dumps(expected) + "\n", "utf-8")


if __name__ == "__main__":
    write_files(SAVED / f"v{FORMAT_VERSION}")
