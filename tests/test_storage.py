import errno
import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from saved_cases import CASES, INPUTS, SAVED, X, answers, input_answers, write_files
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from somatlas import SOM, SOMClassifier, SOMClustering, load


def test_every_estimator_survives_a_new_process(tmp_path):
    write_files(folder := tmp_path / "new")
    for name, (estimator, _) in CASES.items():
        assert repr(load(folder / f"{name}.som")) == repr(estimator)
    code = "from saved_cases import *\nfrom somatlas import load\n"
    code += "print(json.dumps({n: answers(load(n + '.som')) for n in CASES}))"
    paths = [str(SAVED.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    found = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=env)
    assert json.loads(found) == json.loads((folder / "answers.json").read_text("utf-8"))


@pytest.mark.parametrize("version", sorted(folder.name for folder in SAVED.glob("v*")))
@pytest.mark.parametrize("name", CASES)
def test_files_of_every_format_version_open(name, version, tmp_path):
    """Never rewrite these files: they stand for what users have saved."""
    expected = json.loads((SAVED / version / "answers.json").read_text("utf-8"))[name]
    load(SAVED / version / f"{name}.som").save(tmp_path / "again.som")
    found = answers(load(SAVED / version / f"{name}.som"))
    assert_equal(answers(load(tmp_path / "again.som")), found)
    for key, values in found.items():
        compare = assert_array_equal if np.array(values).dtype.kind == "U" else assert_allclose
        # A soft sensor's answers for rows with gaps depend on the release, not the file.
        whole = X[:12].notna().all(axis=1) if (name, key) == ("JITLRegressor", "predict") else ...
        compare(np.array(values)[whole], np.array(expected[key])[whole])


@pytest.mark.parametrize("folder", sorted(SAVED.glob("inputs-v*")), ids=lambda path: path.name)
@pytest.mark.parametrize("name", INPUTS)
def test_files_of_categories_fields_and_series_open(name, folder):
    expected = json.loads((folder / "answers.json").read_text("utf-8"))[name]
    found = input_answers(load(folder / f"{name}.som"), INPUTS[name][1])
    assert found["form"] == expected["form"]
    assert_allclose(found["distances"], expected["distances"], atol=1e-12)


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


def test_metadata_requests_come_back(tmp_path):
    with config_context(enable_metadata_routing=True):
        som = SOM().set_fit_request(sample_weight="w").set_partial_fit_request(sample_weight=False)
        model = SOMClassifier(som).set_score_request(sample_weight=True)
    model.fit([[0], [1]], [0, 1]).save(tmp_path / "m.som")
    loaded = clone(load(tmp_path / "m.som"))
    assert loaded.get_metadata_routing().score.requests == {"sample_weight": True}
    assert loaded.som.get_metadata_routing().fit.requests["sample_weight"] == "w"
    assert str(loaded.som.get_metadata_routing()) == str(som.get_metadata_routing())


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
        (lambda good: good.replace(b'"format_version":"1"', b'"format_version":"9"'), "upgrade"),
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
