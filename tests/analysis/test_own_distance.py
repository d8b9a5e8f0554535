"""Analyses go by the map's own distance, or refuse it by name."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_score

import somatlas
from somatlas import SOM, Clustering, explore, plot
from somatlas.analysis.clustering import own_distance
from somatlas.nn import SOMLayer


def species(count, n=300):
    rng = np.random.default_rng(0)
    y, shares = rng.integers(count, size=n), rng.dirichlet(np.full(40, 0.4), count)
    totals = rng.lognormal(5, 0.4, n).astype(int)
    rows = [
        rng.multinomial(t, rng.dirichlet(40 * shares[i] + 1e-3))
        for i, t in zip(y, totals, strict=True)
    ]
    return np.array(rows, float), y


def fingerprints(count, n=400):
    rng = np.random.default_rng(0)
    y, cores = rng.integers(count, size=n), rng.random((count, 256)) < 0.12
    return 1.0 * (cores[y] & (rng.random((n, 256)) < 0.7) | (rng.random((n, 256)) < 0.03)), y


def shapes(count, n=90):
    rng = np.random.default_rng(0)
    y, time = rng.integers(count, size=n), np.arange(40) - 20 - rng.integers(-2, 3, (n, 1))
    peaks = np.array([1.0, -1.0, 3.0])[y, None] * np.exp(-(time**2) / 4)
    return peaks + rng.normal(0, 0.05, peaks.shape), y


def lines(count, n=300):
    """Groups that only the first column parts, beside a column of far larger noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(count, size=n)
    return rng.normal(size=(n, 3)) * [1, 1, 100] + np.c_[12 * y, 0 * y, 0 * y], y


def without_the_last(rows, prototypes):
    return (rows[:, None, :2] - prototypes[:, :2]).norm(dim=-1)


CASES = [(species, "braycurtis"), (fingerprints, "tanimoto"), (shapes, "dtw")]
CASES += [(lines, without_the_last)]
each_case = pytest.mark.parametrize(("make", "metric"), CASES)


@each_case
def test_every_method_finds_the_groups(make, metric):
    X, y = make(3)
    som = SOM(metric=metric, random_state=0).fit(X)
    assert "3 clusters are separate groups" in som.cluster().verdict
    for method in Clustering.METHODS:
        assert adjusted_rand_score(y, som.cluster(method).labels) > 0.9, method


@pytest.mark.parametrize(("make", "metric"), [*CASES[:2], CASES[3]])
def test_noise_is_one_cloud(make, metric):
    assert SOM(metric=metric, random_state=0).fit(make(1)[0]).cluster().n_clusters == 1


@pytest.mark.parametrize("anchors", [1300, 20])
@pytest.mark.parametrize(("make", "metric"), CASES[:2])
def test_the_silhouette_is_by_the_distance(make, metric, anchors, monkeypatch):
    monkeypatch.setattr(own_distance, "_MOST_ANCHORS", anchors)
    X, y = make(4)
    found = SOM(metric=metric, random_state=0).fit(X).cluster("kmeans", 4)
    table = cdist(X, X, metric.replace("tanimoto", "jaccard"))
    assert adjusted_rand_score(y, found.labels) > 0.9
    expected = silhouette_score(table, found.labels, metric="precomputed")
    assert found.scores["silhouette"] == pytest.approx(expected, abs=0.05)


def test_the_rows_distances_are_saved_and_follow_partial_fit(tmp_path):
    X, _ = species(3)
    som = SOM(metric="braycurtis").fit(X)
    assert som.map_.stats.distances.sum().item() == pytest.approx(som.bmu_distances(X).sum())
    som.partial_fit(X).save(tmp_path / "map.som")
    loaded = somatlas.load(tmp_path / "map.som")
    assert_array_equal(loaded.map_.stats.distances, som.map_.stats.distances)
    assert loaded.cluster().scores == pytest.approx(som.cluster().scores)


@pytest.mark.parametrize("metric", ["braycurtis", "tanimoto", "dtw"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3)])
def test_equal_rows_are_one_cluster(metric, shape):
    assert SOM(shape, metric=metric).fit(np.ones((20, 5))).cluster().n_clusters == 1


@each_case
def test_the_other_analyses_run(make, metric, tmp_path):
    X, y = make(3)
    som = SOM((4, 4), metric=metric).fit(X)
    quality = som.quality(X)
    assert "explained_variance" not in quality
    assert np.isfinite([*quality.values(), som.score(X)]).all()
    assert_allclose(som.place(X).distances, som.bmu_distances(X))
    assert "U-matrix" in explore(som, X).html
    plt.switch_backend("agg")
    assert plot.save_all(som, X, y, folder=tmp_path, dpi=20)
    for model in (somatlas.GrowingSOM, somatlas.HierarchicalSOM):
        fitted = model(metric=metric, random_state=0).fit(X)
        assert_array_equal(fitted.predict(X), fitted.labels_)


@each_case
def test_linear_models_refuse_it_by_name(make, metric):
    X, y = make(3)
    name = getattr(metric, "__name__", metric)
    for model in (somatlas.JITLRegressor, somatlas.SOMOutlierDetector):
        with pytest.raises(ValueError, match=f"metric='{name}' does not describe"):
            model(SOM(metric=metric)).fit(X, y)


@pytest.mark.parametrize(("make", "metric"), [*CASES[:2], CASES[3]])
def test_the_layers_loss_is_the_mean_distance(make, metric):
    X, _ = make(3)
    som, x = SOM((4, 4), metric=metric).fit(X), torch.tensor(X, requires_grad=True)
    loss = SOMLayer.from_som(som)(x).loss
    loss.backward()
    assert loss.item() == pytest.approx(som.bmu_distances(X).mean())
    assert x.grad.isfinite().all()
    assert x.grad.any()
