"""Correlation, Bray-Curtis, Tanimoto, a callable, and values with error bars."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import somatlas
from somatlas import SOM, Chunks, SOMClustering

import reference

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.gamma(0.6, 6, (5, 12))[np.arange(300) % 5]).astype(float)
BLOBS, GROUPS = make_blobs(3000, 6, centers=6, cluster_std=0.3, center_box=(-3, 3), random_state=0)
ERRORS = 0.4 * 10 ** RNG.random(BLOBS.shape)
NOISY = BLOBS + ERRORS * RNG.normal(size=BLOBS.shape)


@pytest.mark.parametrize("metric", reference.OTHER_METRICS)
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("weights", [None, np.arange(12) % 4 / 2])
def test_neurons_are_those_of_the_definition(metric, gaps, weights, either_path, rng, tmp_path):
    X = reference.with_gaps(COUNTS, rng) if gaps else COUNTS.copy()
    X[5], X[6] = 0, 0.1
    som = SOM((4, 5), metric=metric, feature_weights=weights).fit(X)
    D = reference.distances(X, som.codebook_, metric, weights)
    assert_array_equal(som.labels_, reference.best_two(D)[0])
    assert_allclose(som.distances(X), D, atol=1e-12)
    expected = reference.errors(D, (4, 5), "rectangular", False)
    assert (som.quantization_error(X), som.topographic_error(X)) == pytest.approx(expected)
    som.save(tmp_path / "map.som")
    assert_array_equal(somatlas.load(tmp_path / "map.som").predict(X), som.labels_)


@pytest.mark.parametrize(
    ("metric", "theirs"), [("correlation",) * 2, ("braycurtis",) * 2, ("tanimoto", "jaccard")]
)
def test_the_definitions_are_scipys(metric, theirs):
    X = (COUNTS > 2) * 1.0 if metric == "tanimoto" else COUNTS
    som = SOM.from_codebook(X[:6].reshape(2, 3, -1), metric=metric)
    assert_allclose(som.distances(X[:50]), cdist(X[:50], X[:6], theirs), atol=1e-12)


@pytest.mark.parametrize("metric", reference.OTHER_METRICS)
@pytest.mark.parametrize("algorithm", ["minibatch", "online"])
def test_the_step_rules_take_them(metric, algorithm):
    batch = SOM((4, 4), metric=metric).fit(COUNTS).quantization_error(COUNTS)
    som = SOM((4, 4), metric=metric, algorithm=algorithm, random_state=0).fit(COUNTS)
    assert som.quantization_error(COUNTS) < 1.3 * batch


def test_correlation_ignores_level_and_spread_and_fills_gaps_at_the_rows_own():
    som = SOM((3, 3), metric="correlation").fit(COUNTS)
    assert_allclose(
        SOM((3, 3), metric="correlation").fit(COUNTS * 7 - 100).codebook_, som.codebook_
    )
    row = 5 + 3 * som.codebook_[1, 1]
    assert_allclose(som.impute([np.where(np.arange(12) < 3, np.nan, row)])[0], row)


def test_bray_curtis_refuses_negative_amounts():
    som, X = SOM(metric="braycurtis").fit(COUNTS), COUNTS.copy()
    X[7, 2] = -1
    for call in (som.fit, som.predict, som.partial_fit, lambda X: som.fit(Chunks([X]))):
        with pytest.raises(ValueError, match=r"'braycurtis'.*-1 in row 7, column 2"):
            call(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, p: torch.cdist(x, w, p=p),
        lambda x, w, p: (x - w).abs().pow(p).sum(-1) ** (1 / p),
    ],
    ids=["table", "broadcast"],
)
def test_a_callable(function, tmp_path):
    X = pd.DataFrame(COUNTS * np.arange(1, 25, 2)).add_prefix("c")
    som = SOM((4, 5), metric=function, metric_params={"p": 3}).fit(X)
    D = cdist(X, som.codebook_.reshape(20, -1), "minkowski", p=3)
    assert_array_equal(som.labels_, D.argmin(axis=1))
    assert_allclose(som.bmu_distances(X), D.min(axis=1))
    assert np.isfinite(som.build_map("distance")).all()
    assert np.isfinite(som.embed(X)).all()
    with pytest.raises(ValueError, match="cannot be saved"):
        som.save(tmp_path / "map.som")
    with pytest.raises(ValueError, match="NaN marks a missing value"):
        som.predict(X.mask(X == 0))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"metric": lambda x, w: x.sum(-1)}, "must return each row's distance"),
        ({"metric_params": {"window": 3}}, "takes no metric_params"),
        ({"metric": "jaccard"}, "'tanimoto'"),
    ],
)
def test_mistakes_in_the_metric(params, message):
    with pytest.raises(ValueError, match=message):
        SOM(**params).fit(COUNTS)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_errors_match_by_chi_square(scale, dtype, either_path, rng):
    X, errors = (
        reference.with_gaps(NOISY[:400].astype(dtype), rng, 0.05),
        ERRORS[:400].astype(dtype),
    )
    errors[::9, 1], errors[::7, 2], errors[3] = np.inf, np.nan, 0
    som = SOM((5, 5), scale=scale).fit(X, errors=errors)
    D = reference.chi_distances(X.astype(float), errors.astype(float), som.codebook_)
    assert_array_equal(som.labels_, reference.best_two(D)[0])
    assert_array_equal(som.predict(X, errors=errors), som.labels_)
    assert_allclose(som.distances(X, errors=errors), D, rtol=1e-12)
    assert_allclose(som.bmu_distances(X, errors=errors), D.min(axis=1), rtol=1e-12)


def test_prototypes_are_means_weighted_by_precision(either_path):
    start = NOISY[:4].reshape(2, 2, 6)
    som = SOM(init=start, sigma=0, n_epochs=1).fit(NOISY, errors=ERRORS)
    best = reference.chi_distances(NOISY, ERRORS, start).argmin(axis=1)
    means = [
        np.average(NOISY[best == n], axis=0, weights=ERRORS[best == n] ** -2) for n in range(4)
    ]
    assert_allclose(som.codebook_.reshape(4, 6), means)


@pytest.mark.parametrize("count", [300, 21_000])
@pytest.mark.parametrize("errors", [0.37, np.full(6, 250.0)])
def test_equal_errors_are_none(count, errors):
    X = make_blobs(count, 6, random_state=0)[0]
    with_errors, plain = SOM((6, 7)).fit(X, errors=errors), SOM((6, 7)).fit(X)
    assert_allclose(with_errors.codebook_, plain.codebook_, atol=1e-9)
    assert_array_equal(with_errors.labels_, plain.labels_)


def test_errors_halve_the_rows_in_the_wrong_group():
    def wrong(errors):
        som = SOM().fit(NOISY[:2000], errors=None if errors is None else errors[:2000])
        groups = som.build_map("classification", y=GROUPS[:2000]).filled(-1).ravel()
        return (
            groups[som.predict(NOISY[2000:], errors=None if errors is None else errors[2000:])]
            != GROUPS[2000:]
        ).mean()

    assert wrong(ERRORS) < wrong(None) / 2


def test_a_clusterer_takes_errors():
    model = SOMClustering(n_clusters=6).fit(NOISY, errors=ERRORS)
    assert_array_equal(model.predict(NOISY, errors=ERRORS), model.labels_)


@pytest.mark.parametrize(
    ("params", "errors", "message"),
    [
        ({}, np.where(np.arange(6) == 4, 0, ERRORS), "above 0, got 0 in row 0, column 4"),
        ({}, -1, "above 0"),
        ({}, ERRORS[:5], "shape of X"),
        ({"metric": "cosine"}, 1, "needs metric='euclidean', not 'cosine'"),
        ({"algorithm": "online"}, 1, "needs algorithm='batch'"),
    ],
)
def test_mistakes_in_the_errors(params, errors, message):
    with pytest.raises(ValueError, match=message):
        SOM(**params).fit(NOISY, errors=errors)


def test_errors_of_a_frame_go_by_name_and_give_its_scale():
    X, errors = (
        pd.DataFrame(BLOBS[:300, :2] * [1, 1000], columns=["a", "b"]),
        {"b": 500.0, "a": 0.1},
    )
    som = SOM((4, 4)).fit(X, errors=pd.Series(errors))
    assert som.scale_ == "errors"
    for given in (None, [0.1, 500], errors, pd.DataFrame(errors, X.index)):
        assert_array_equal(som.predict(X, errors=given), som.labels_)
    with pytest.raises(ValueError, match="not 'b'"):
        som.predict(X, errors={"a": 1})
    plain = SOM((4, 4)).fit(X, errors=errors).partial_fit(X[:50] + 1)
    assert_allclose(som.partial_fit(X[:50] + 1, errors=errors).codebook_, plain.codebook_)


def test_levels_and_logarithms_under_other_metrics():
    group = np.arange(300) % 3
    X = pd.DataFrame(20 * np.eye(3)[group] + 1 + RNG.random((300, 3)), columns=list("abc"))
    X = X.assign(site=np.array(list("xyz"))[group], big=group == 2)
    som = SOM((3, 3), metric="cosine", log=["a"], sigma_final=0.2).fit(X)
    own = som.prototypes().iloc[som.labels_].reset_index(drop=True)
    assert own["big"].equals(X["big"])
    assert som.build_map("component", feature="site", level="x").max() > 0.99
    with pytest.raises(ValueError, match=r"'correlation'.*category 'site'"):
        SOM(metric="correlation").fit(X)
    with pytest.raises(ValueError, match="log1p"):
        SOM(metric="braycurtis", log=[0]).fit(COUNTS)
