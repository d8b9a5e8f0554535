"""`predict` writes what the saved estimator says in Python."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from somatlas import HierarchicalSOM, JITLRegressor, SOMClassifier, SOMOutlierDetector
from somatlas.cli import app
from somatlas.tables import batches


@pytest.fixture
def X(rng):
    return pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "=c"])


@pytest.fixture
def predicted(tmp_path, monkeypatch):
    """Return the command's table for some rows, and the added cells of an empty row after them."""
    monkeypatch.setattr(batches, "BATCH_CELLS", 150)

    def run(model, rows):
        model.save(tmp_path / "m.som")
        rows.reindex(range(len(rows) + 1)).to_parquet(tmp_path / "t.parquet")
        result = CliRunner().invoke(app, ["predict", f"{tmp_path}/m.som", f"{tmp_path}/t.parquet"])
        assert result.exit_code == 0, result.output
        *lines, empty = result.stdout.splitlines()
        table = pd.read_csv(io.StringIO("\n".join(lines)), dtype={"path": str})
        return table, empty.strip(",")

    return run


@pytest.mark.parametrize(("targets", "suffixes"), [("a", [""]), (["a", "b"], ["_1", "_2"])])
def test_a_regressor(targets, suffixes, X, predicted):
    model = JITLRegressor().fit(X, X[targets] ** 2)
    table, empty = predicted(model, X)
    for name, values in zip(("prediction", "std"), model.predict(X, return_std=True), strict=True):
        assert_allclose(table[[name + s for s in suffixes]], values.reshape(200, -1), atol=1e-6)
    assert list(table.columns[3:7]) == ["neuron", "som_x", "som_y", "distance"]
    assert empty == "-1"


def test_a_classifier(X, predicted):
    model = SOMClassifier().fit(X, np.where(X["a"] > 0, "=high", "low"))
    table, empty = predicted(model, X.assign(probability=7))
    assert list(table["class"]) == [label.replace("=", "'=") for label in model.predict(X)]
    assert_allclose(table["som_probability"], model.predict_proba(X).max(axis=1))
    assert empty == "-1"


@pytest.mark.parametrize(("named", "blamed"), [(True, "'=c"), (False, 2)])
def test_a_detector(named, blamed, X, predicted):
    model = SOMOutlierDetector().fit(X if named else X.to_numpy())
    X.iloc[7] = [np.nan, 0, 30]
    table, empty = predicted(model, X)
    assert empty.startswith("-1,,,,true,")
    assert empty.endswith(",a; b; =c" if named else ",0; 1; 2")
    rows = X if named else X.to_numpy()
    assert list(table["outlier"]) == list(model.predict(rows) == -1)
    assert_allclose(table["outlier_score"], -model.score_samples(rows), atol=1e-6)
    assert (table["outlier"][7], table["outlier_feature"][7]) == (True, blamed)


def test_a_tree(X, predicted):
    tree = HierarchicalSOM(max_depth=2, max_neurons=4).fit(X)
    table, empty = predicted(tree, X)
    assert list(table["leaf"]) == list(tree.labels_)
    paths = [tuple(map(int, path.split(">"))) for path in table["path"]]
    assert paths == [tree.leaves_[leaf] for leaf in tree.labels_]
    assert (max(map(len, paths)), empty) == (2, "-1")
