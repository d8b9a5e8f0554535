"""A small map fits as closely as its data asks, and gives each group a neuron."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import somatlas
from somatlas import SOM

import reference


def groups(count, width, seed, size=40):
    """Return groups of spread 1 round points of a lattice whose step is 12."""
    rng = np.random.default_rng(seed)
    sites = rng.choice(8 ** min(width, 5), count, replace=False)
    centres = 12.0 * (sites[:, None] // 8 ** np.arange(min(width, 5)) % 8)
    centres = np.pad(centres, ((0, 0), (0, width - centres.shape[1])))
    return make_blobs(size * count, centers=centres, random_state=seed)


def last_sigma(som):
    return som.history_["sigma"][-1]


@pytest.mark.parametrize("seed", range(5))
def test_nine_blobs_on_nine_neurons(seed):
    X, y = make_blobs(900, 16, centers=9, random_state=seed)
    som = SOM((3, 3)).fit(X)
    assert adjusted_rand_score(y, som.labels_) == 1
    assert som.quantization_error(X) < 4.1


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("shape", [(2, 2), (1, 6), (3, 4), (4, 5)])
def test_each_far_group_gets_a_neuron(shape, width, topology):
    for seed in range(5):
        X, y = groups(shape[0] * shape[1], width, seed)
        assert adjusted_rand_score(y, SOM(shape, topology=topology, scale=None).fit(X).labels_) == 1


@pytest.mark.parametrize(
    "params",
    [
        {"metric": "manhattan"},
        {"metric": "chebyshev"},
        {"pbc": True},
        {"sigma_final": 0.2},
        {"neighborhood": "bubble"},
        {"init": "random", "random_state": 0},
    ],
    ids=str,
)
def test_under_other_settings_and_with_gaps(params, rng):
    X, y = make_blobs(1200, 16, centers=12, random_state=3)
    som = SOM((3, 4), **params).fit(reference.with_gaps(X, rng, 0.05))
    assert adjusted_rand_score(y, som.predict(X)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_small_groups_beside_large_ones(seed):
    X, y = make_blobs([1500] * 3 + [150] * 5 + [20] * 4, 16, random_state=seed)
    assert adjusted_rand_score(y, SOM((3, 4)).fit(X).labels_) == 1


def test_moved_neurons_are_put_back_in_order():
    centres = 12.0 * np.indices((4, 5)).reshape(2, -1).T
    sizes = np.where(np.arange(20) % 5 < 2, 300, 30).tolist()  # the left draws too many neurons
    X, y = make_blobs(sizes, centers=centres, random_state=0)
    som = SOM((4, 5)).fit(X)
    assert adjusted_rand_score(y, som.labels_) == 1
    assert som.topographic_error(X) < 0.1


def test_a_larger_map_fits_better(rng):
    X = rng.normal(size=(1000, 2))
    shapes = [(5, 5), (5, 6), (5, 7), (5, 8), (8, 8), (12, 12), (16, 16), (22, 22), (30, 30)]
    assert (np.diff([SOM(shape).fit(X).quantization_error(X) for shape in shapes]) < 0).all()


@pytest.mark.parametrize("shape", [(4, 5), (10, 10)])
def test_the_error_is_near_that_of_k_means(shape, rng):
    X, _ = make_blobs(8000, 8, centers=6, random_state=0)
    X = X @ (rng.normal(size=(8, 8)) * 0.7 ** np.arange(8))
    means = KMeans(shape[0] * shape[1], n_init=1, random_state=0).fit(X[:6000])
    som = SOM(shape, scale=None).fit(X[:6000])
    assert som.quantization_error(X[6000:]) < 1.15 * means.transform(X[6000:]).min(axis=1).mean()
    assert som.topographic_error(X[6000:]) < 0.15


def test_the_last_width_follows_the_data(rng):
    apart, noise = groups(64, 3, 0)[0], rng.normal(size=(2000, 100))
    assert last_sigma(SOM((8, 8)).fit(apart)) < 0.35
    assert last_sigma(SOM((8, 8)).fit(noise)) == pytest.approx(0.6)
    assert last_sigma(SOM((30, 30)).fit(apart)) == 1


def test_partial_fit_goes_on_at_that_width(tmp_path):
    X, _ = groups(64, 3, 0)
    som = SOM((8, 8)).fit(X)
    chosen, error = last_sigma(som), som.quantization_error(X)
    som.save(tmp_path / "saved")
    for model in (som, somatlas.load(tmp_path / "saved")):
        assert_allclose(last_sigma(model.partial_fit(X, forgetting=1)), chosen)
        assert model.quantization_error(X) < 1.02 * error
