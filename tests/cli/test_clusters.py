"""What `fit` writes and prints about its clusters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from somatlas import load, plot
from somatlas.cli import app
from somatlas.tables import batches

FEATURES = ["level", "rows", "noise"]


@pytest.fixture
def table(rng):
    kind = np.repeat([0, 1, 2], [150, 100, 50])
    X = rng.normal(size=(300, 3)) + np.c_[1e6 + 30 * (kind == 1), -30 * (kind == 2), 0 * kind]
    lab = np.where((np.arange(300) % 5 == 0) & (kind < 2), kind + rng.random(300), np.nan)
    return pd.DataFrame(X, columns=FEATURES).assign(lab=lab, kind=np.array(["a", "=b", "c"])[kind])


@pytest.fixture
def fit(table, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 400)
    monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])
    monkeypatch.chdir(tmp_path)
    table.to_parquet("t.parquet")

    def run(options):
        result = CliRunner().invoke(app, f"fit t.parquet --out out {options}".split())
        assert result.exit_code == 0, result.output
        groups = pd.read_csv("out/rows.csv").groupby("cluster")
        return result.stdout, pd.read_csv("out/clusters.csv"), groups

    return run


def test_clusters_are_described_by_their_centres(fit, table):
    printed, clusters, groups = fit("--target lab --clusters 3")
    assert list(clusters.columns) == ["cluster", "som_rows", "mean_lab", *FEATURES]
    assert list(clusters["som_rows"]) == list(groups.size())
    assert_allclose(clusters["mean_lab"], groups["lab"].mean())
    centres = load("out/model.som").cluster_centers_
    assert_allclose(clusters[FEATURES], centres, atol=1e-4)
    shifts = (clusters[FEATURES] - table[FEATURES].mean()) / table[FEATURES].std(ddof=0)
    for cluster, shift in shifts.iterrows():
        first, second = shift.abs().nlargest(2).index
        assert f"{cluster}: {first} {shift[first]:+.1f}, {second} {shift[second]:+.1f}" in printed
    assert "automatically" not in printed
    assert "Mostly empty" not in printed


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_means_are_of_the_values_that_the_rows_have(metric, fit):
    printed, clusters, groups = fit(f"--target kind --metric {metric}")
    assert_allclose(clusters[[*FEATURES, "lab"]], groups[[*FEATURES, "lab"]].mean())
    assert list(clusters["majority_kind"]) == [kinds.mode()[0] for _, kinds in groups["kind"]]
    assert "automatically; --clusters N" in printed
    assert "shaping the map: lab (83% empty)\n  --target" in printed
    assert "nan" not in printed


def test_hdbscan_takes_no_number_of_clusters(fit):
    assert "automatically; --method kmeans --clusters N" in fit("--method hdbscan")[0]
