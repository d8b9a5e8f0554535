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
    assert "The 3 clusters are separate groups" in printed
    assert "Cluster 1: level 1000030 (1000000)" in printed
    assert "Cluster 2: rows -30 (0)" in printed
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
    assert "automatically; --method auto --clusters N" in fit("--method hdbscan")[0]


@pytest.mark.parametrize("method", ["auto", "hdbscan"])
def test_noise_is_counted(method, fit, table):
    table.loc[:2, "noise"] = [-900, 4000, 7000]
    table.to_parquet("t.parquet")
    printed, clusters, groups = fit(f"--ignore lab --method {method}")
    assert dict(clusters[["cluster", "som_rows"]].to_numpy()) == groups.size().to_dict()
    assert groups.size()[-1] >= 3
    assert f"noise, in no cluster (-1): {groups.size()[-1]}\n" in printed


def test_a_single_cloud_is_named_and_its_regions_are_described(fit, rng):
    pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc")).to_parquet("t.parquet")
    printed, clusters, _ = fit("")
    assert "The rows form one cloud" in printed
    assert "Region 3: " in printed
    assert clusters[["cluster", "rows"]].to_numpy().tolist() == [[0, 400]]
    rows, regions = pd.read_csv("out/rows.csv"), pd.read_csv("out/regions.csv")
    assert_allclose(regions[list("abc")], rows.groupby("region")[list("abc")].mean())
    CliRunner().invoke(app, ["predict", "out", "t.parquet", "--out", "again.csv"])
    assert pd.read_csv("again.csv").equals(rows)
