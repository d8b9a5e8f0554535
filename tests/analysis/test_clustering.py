import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from somatlas import SOM, Clustering, Grid
from somatlas.analysis.clustering.scores import connectedness
from somatlas.analysis.clustering.ward import ward

import reference

METHODS = Clustering.METHODS


def blobs(count, n=600):
    centres = [(12 * (i % 3) + i, 12 * (i // 3), i % 2) for i in range(count)]
    return make_blobs(n, centers=centres, random_state=count)


@pytest.mark.parametrize("count", [2, 3, 5, 8])
@pytest.mark.parametrize("method", METHODS)
def test_separate_blobs_and_their_number(method, count):
    X, y = blobs(count, 1000)
    found = SOM().fit(X).cluster(method)
    assert found.n_clusters == count
    assert adjusted_rand_score(y, found.labels) > 0.97


@pytest.mark.parametrize(
    "data",
    [
        make_moons(1000, noise=0.05, random_state=0),
        make_circles(1000, noise=0.05, factor=0.5, random_state=0),
    ],
)
def test_hdbscan_follows_any_shape(data):
    assert adjusted_rand_score(data[1], SOM().fit(data[0]).cluster("hdbscan").labels) > 0.95


def test_ward_on_the_digits_is_as_good_as_kmeans_on_the_rows(digits):
    plain = [KMeans(10, random_state=seed).fit_predict(digits.data) for seed in range(10)]
    found = SOM().fit(digits.data).cluster("ward", 10)
    expected = np.mean([adjusted_rand_score(digits.target, labels) for labels in plain])
    assert adjusted_rand_score(digits.target, found.labels) > expected - 0.03
    assert (found.connectedness == 1).all()


@pytest.mark.parametrize("space", ["weights", "positions", "combined"])
@pytest.mark.parametrize(("topology", "pbc"), reference.LAYOUTS)
@pytest.mark.parametrize("method", METHODS)
def test_a_clustering_describes_its_rows(method, topology, pbc, space, rng):
    X = pd.DataFrame(reference.with_gaps(blobs(3, 200)[0], rng, 0.05), index=rng.permutation(200))
    som = SOM((8, 9), topology=topology, pbc=pbc, scale="standard").fit(X)
    found = som.cluster(method, None if method == "hdbscan" else 3, space)
    assert found.labels[3] == -1
    assert found.neuron_labels.shape == (8, 9)
    assert method == "hdbscan" or set(found.neuron_labels.ravel()) == {0, 1, 2}
    groups = X[found.labels >= 0].groupby(found.labels[found.labels >= 0])
    assert_allclose(found.centers, groups.mean())
    assert groups.size().is_monotonic_decreasing
    som.fit(X[:50] + 9)
    assert_array_equal(pickle.loads(pickle.dumps(found)).predict(X), found.labels)


@pytest.mark.parametrize("shape", ["auto", (4, 5)])
@pytest.mark.parametrize(
    ("n", "d", "centres", "spread"),
    [(100, 20, 1, 1), (400, 3, 4, 3), (3000, 2, 4, 1), (3000, 40, 4, 9)],
)
def test_scores_are_those_of_the_rows(n, d, centres, spread, shape):
    X, _ = make_blobs(n, d, centers=centres, cluster_std=spread, random_state=0)
    found = SOM(shape).fit(X).cluster("kmeans", 4)
    expected = {
        name: getattr(metrics, f"{name}_score")(X, found.labels)
        for name in ("silhouette", "davies_bouldin", "calinski_harabasz")
    }
    assert found.scores["silhouette"] == pytest.approx(expected["silhouette"], abs=0.05)
    assert found.scores["davies_bouldin"] == pytest.approx(expected["davies_bouldin"], rel=0.05)
    assert found.scores["calinski_harabasz"] == pytest.approx(expected["calinski_harabasz"])
    assert found.scores["inertia"] == pytest.approx(((X - found.centers[found.labels]) ** 2).sum())


def test_average_is_scipys_linkage_of_the_neurons_means(rng):
    X = rng.lognormal(size=(2000, 4))
    som = SOM((10, 10), n_epochs=10).fit(X)
    means = pd.DataFrame(X).groupby(som.labels_).mean()
    expected = fcluster(linkage(means, "average"), 7, "maxclust")
    found = som.cluster("average", 7).neuron_labels.ravel()[means.index]
    assert adjusted_rand_score(expected, found) == 1


@pytest.mark.parametrize(("pbc", "expected"), [(False, [0.75, 1]), (True, [1, 1])])
def test_connectedness(pbc, expected):
    labels, weights = np.array([0, 1, 1, 0, 0]), np.array([1.0, 1, 1, 1, 2])
    assert_allclose(connectedness(Grid((1, 5), pbc=pbc), labels, weights, 2), expected)


@given(layout=st.sampled_from(reference.LAYOUTS), count=st.integers(1, 9), seed=st.integers(0, 999))
def test_ward_makes_the_cheapest_merge_along_the_grid(layout, count, seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.normal(size=(20, 2)), rng.integers(1, 9, 20).astype(float)
    near = reference.within_order((4, 5), *layout, 1)
    labels = np.arange(20)

    def squares(members):
        centre = np.average(points[members], axis=0, weights=weights[members])
        return weights[members] @ ((points[members] - centre) ** 2).sum(axis=1)

    def cost(pair):
        a, b = labels == pair[0], labels == pair[1]
        return squares(a | b) - squares(a) - squares(b)

    for _ in range(20 - count):
        a, b = min({(a, b) for a, b in labels[np.argwhere(near)].tolist() if a < b}, key=cost)
        labels[labels == b] = a
    assert (
        adjusted_rand_score(labels, ward(Grid((4, 5), *layout), points, weights, [count])[count])
        == 1
    )


def test_equal_weighting_finds_a_rare_population(rng):
    X = np.r_[rng.normal(size=(20_000, 2)) * [2, 1], rng.normal([0, 14], 1, (150, 2))]
    som = SOM((15, 15)).fit(X)
    assert set(som.cluster("kmeans", 3, weighting="equal").labels[-150:]) == {2}
    assert som.cluster("kmeans", 3, weighting="equal").neuron_weights.max() == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("X", [np.ones((9, 2)), [[0, 1]], [[0, 1], [5, 1]], np.eye(5)], ids=str)
def test_next_to_no_data(X, method):
    found = SOM().fit(X).cluster(method)
    assert set(found.labels) == set(range(found.n_clusters))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["dbscan"], {}, "method must be"),
        (["kmeans", 0], {}, "n_clusters must be"),
        (["ward", 500], {}, "distinct neurons"),
        (["hdbscan", 2], {}, "finds the number"),
        (["kmeans", 2, "grid"], {}, "feature_space must be"),
        (["kmeans"], {"max_clusters": 0}, "max_clusters must be"),
        (["ward"], {"n_init": 1}, "no option 'n_init'"),
    ],
)
def test_bad_requests(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SOM().fit(blobs(2, 50)[0]).cluster(*arguments, **options)


def test_a_mixture_of_very_wide_rows():
    X, y = make_blobs(90, 20_000, centers=3, random_state=0)
    assert adjusted_rand_score(y, SOM().fit(X).cluster("gmm", 3).labels) == 1
