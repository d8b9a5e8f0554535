import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from somatlas import (
    SOM,
    GrowingSOM,
    HierarchicalSOM,
    JITLRegressor,
    SOMClassifier,
    SOMClustering,
    SOMOutlierDetector,
    load,
)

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


def test_every_estimator_survives_a_new_process(tmp_path):
    expected = {}
    for name, (estimator, y) in CASES.items():
        model = clone(estimator).fit(X, y)
        model.save(tmp_path / f"{name}.som")
        assert repr(load(tmp_path / f"{name}.som")) == repr(model)
        expected[name] = answers(model)
    code = "from test_storage import *\n"
    code += "print(json.dumps({n: answers(load(n + '.som')) for n in CASES}))"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env))
        == expected
    )


@pytest.mark.parametrize("name", CASES)
def test_files_of_format_version_1_open(name):
    """Never rewrite these files: they stand for what users have saved."""
    expected = json.loads((SAVED / "v1" / "answers.json").read_text("utf-8"))[name]
    for key, values in answers(load(SAVED / "v1" / f"{name}.som")).items():
        compare = assert_array_equal if np.array(values).dtype.kind == "U" else assert_allclose
        # A soft sensor's answers for rows with gaps depend on the release, not the file.
        whole = X[:12].notna().all(axis=1) if (name, key) == ("JITLRegressor", "predict") else ...
        compare(np.array(values)[whole], np.array(expected[key])[whole])


@pytest.mark.parametrize(
    "params",
    [
        {"init": np.ones((2, 3, 3)), "metric": "cosine", "sigma": np.float32(2)},
        {"feature_weights": pd.Series({"c": 0.0}), "device": torch.device("cpu")},
        {"random_state": np.random.default_rng(1), "init": "random"},
        {"random_state": np.random.RandomState(1), "algorithm": "minibatch", "n_epochs": 2},
    ],
    ids=list,
)
def test_parameters_come_back(params, tmp_path):
    som = SOM(scale="standard", **params).set_output(transform="pandas").fit(X)
    som.save(tmp_path / "m.som")
    loaded = load(tmp_path / "m.som")
    assert loaded.transform(X).equals(som.transform(X))
    assert_equal(loaded.history_, som.history_)
    assert_array_equal(loaded.fit(X).codebook_, som.fit(X).codebook_)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([1, "a"], object),
        np.array(["2020", "2021"], "M8[ns]"),
        np.array([b"a", b"b"]),
        np.array([True, False]),
    ],
    ids=str,
)
def test_labels_of_any_type_come_back(labels, tmp_path):
    SOMClassifier().fit([[0], [1]], labels).save(tmp_path / "m.som")
    predicted = load(tmp_path / "m.som").predict([[0], [1]])
    assert_array_equal(predicted, labels, strict=True)


def test_a_map_from_a_gpu_or_a_codebook_loads_here(tmp_path):
    SOM.from_codebook(np.eye(3)[None]).set_params(device="cuda:99").save(tmp_path / "m.som")
    assert load(tmp_path / "m.som").predict([[0, 1, 0]]) == 1


def test_what_cannot_be_saved(tmp_path):
    with pytest.raises(ValueError, match="callback is a custom callable"):
        SOMClustering(SOM(callback=bool)).fit(np.eye(3)).save(tmp_path / "m.som")
    with pytest.raises(NotFittedError):
        SOM().save(tmp_path / "m.som")
    with pytest.raises(FileNotFoundError, match="folder"):
        SOM().fit(np.eye(3)).save(tmp_path / "no" / "m.som")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[:-9], "truncated"),
        (lambda good: good[:200], "truncated"),
        (lambda good: b"", "not a somatlas model"),
        (lambda good: b"a,b\n1,2\n" * 9, "not a somatlas model"),
        (lambda good: safetensors.numpy.save({"w": np.ones(2)}), "not a somatlas model"),
        (lambda good: good.replace(b'"format_version":"1"', b'"format_version":"2"'), "upgrade"),
        (lambda good: good[:-1] + bytes([good[-1] ^ 1]), "damaged"),
    ],
)
def test_bad_files(spoil, message, tmp_path):
    (tmp_path / "m.som").write_bytes(spoil((SAVED / "v1" / "SOM.som").read_bytes()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.som")


def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "m.som").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        SOM().fit(np.eye(3)).save(path)
    assert list(tmp_path.iterdir()) == [path]
    code = "import os, somatlas\nos.fsync = lambda _: os.kill(os.getpid(), 9)\n"
    code += "somatlas.SOM().fit([[1]]).save('m.som')"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    assert path.read_bytes() == b"old"
