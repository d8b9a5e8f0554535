"""The estimators in saved/. Run this file to write those of a new format version."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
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


KINDS = np.array(["low", "high", "é"])[STEPS.astype(int) % 3]
MIXED = X.assign(
    amount=np.exp(STEPS % 9) - 1,
    kind=KINDS,
    grade=pd.Categorical(KINDS[::-1], ["low", "é", "high"], ordered=True),
    wet=STEPS % 4 == 0,
    never=np.nan,
)
WAVES = np.sin(STEPS[:, None, None] + np.arange(24).reshape(12, 2) / 3)
FIELD = xr.DataArray(
    WAVES, {"lat": np.arange(12) / 4, "depth": ("lon", [5, 7])}, ["t", "lat", "lon"]
)
# Maps of other input than plain numbers, which format 1 cannot hold.
INPUTS = {
    "mixed": (SOM((3, 3), log=["amount"], layers={"said": ["kind", "grade"]}), MIXED),
    "field": (SOM((3, 3), metric="correlation"), FIELD),
    "series": (SOM((3, 3), metric="dtw", metric_params={"window": 3}), WAVES),
}


def input_answers(som, rows):
    shown = som.prototypes()
    shown = shown.astype(str).iloc[:, 4:7] if isinstance(shown, pd.DataFrame) else shown.shape
    return {"distances": som.bmu_distances(rows[:12]).tolist(), "form": np.asarray(shown).tolist()}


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


def write_input_files(folder):
    """Do the same for the `INPUTS`."""
    folder.mkdir()
    expected = {}
    for name, (estimator, rows) in INPUTS.items():
        (som := clone(estimator).fit(rows)).save(folder / f"{name}.som")
        expected[name] = input_answers(som, rows)
    (folder / "answers.json").write_text(json.dumps(expected) + "\n", "utf-8")


if __name__ == "__main__":
    write_input_files(SAVED / f"inputs-v{FORMAT_VERSION}")
    write_files(SAVED / f"v{FORMAT_VERSION}")
