"""The thin estimators."""

import copy
import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from somatlas import SOM, JITLRegressor, SOMClassifier, SOMClustering, SOMOutlierDetector

import reference

ESTIMATORS = [SOMClustering(), SOMClassifier(), JITLRegressor(), SOMOutlierDetector()]


def unlike_scikit_learn(estimator):
    reason = "Repeated rows are evidence of a group, and one heavy row is not."
    if isinstance(estimator, SOMClustering):
        return {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    return {}


@pytest.mark.filterwarnings("ignore::somatlas.ScaleWarning")
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=unlike_scikit_learn)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("metric", reference.METRICS)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_gaps_tensors_and_any_map(estimator, metric, rng):
    X = reference.with_gaps(rng.normal(size=(200, 5)), rng)
    y = (X[:, 0] > 0).astype(int)
    som = SOM((6, 5), topology="hexagonal", pbc=True, metric=metric)
    model = clone(estimator).set_params(som=som).fit(torch.tensor(X), torch.tensor(y))
    assert not hasattr(som, "codebook_")
    predicted = model.predict(torch.tensor(X))
    assert isinstance(predicted, torch.Tensor)
    assert_array_equal(predicted, model.predict(X))
    assert np.isfinite(model.predict(X[model.som_.labels_ >= 0])).all()


def test_classifier_is_close_to_nearest_neighbours(digits):
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(model, digits.data, digits.target, cv=folds).mean()
        for model in (SOMClassifier(), KNeighborsClassifier())
    )
    assert ours > theirs - 0.03


@pytest.mark.parametrize(
    "y", [["b", "a"], [True, False], np.float32([9, 7]), np.array([9, 7], object)], ids=str
)
def test_an_empty_neuron_borrows_from_the_nearest_that_had_rows(y):
    som = SOM(init=[[[0], [5], [10]]], sigma=0, n_epochs=1)
    model = SOMClassifier(som).fit([[0], [10]], y)
    assert_array_equal(model.som_.predict([[4], [6]]), [1, 1])
    assert_array_equal(model.predict([[4], [6]]), y)
    assert model.predict([[4]]).dtype == np.asarray(y).dtype
    assert_allclose(model.predict_proba([[4], [np.nan]]), [[0, 1], [0.5, 0.5]])


def curved(X):
    return np.c_[np.sin(2 * X[:, 0]) + X[:, 1] ** 2, 1000 * X[:, 2]]


def test_jitl_follows_curves_and_lines_with_two_targets(rng):
    X, new = rng.uniform(-2, 2, (4000, 3)), rng.uniform(-1.8, 1.8, (200, 3))
    mean, std = JITLRegressor().fit(X, curved(X)).predict(new, return_std=True)
    assert mean.shape == std.shape == (200, 2)
    assert (np.abs(mean - curved(new)).mean(axis=0) < [0.1, 0.01]).all()


def test_jitl_equals_a_weighted_ridge_on_the_nearest_rows(rng):
    X, y, query = rng.normal(size=(80, 3)), rng.normal(size=80), rng.normal(size=3) / 2
    distances = np.linalg.norm(X - query, axis=1)
    near = distances.argsort()[:20]
    w = np.exp(-3 * (distances[near] / distances[near[-1]]) ** 2)
    w /= w.sum()
    A, offset = X[near] - w @ X[near], query - w @ X[near]
    covariance = A.T * w @ A
    penalty = 0.3 * (np.trace(covariance) / 3 + 1e-3 * offset @ offset)
    expected = w @ y[near] + offset @ np.linalg.solve(
        covariance + penalty * np.eye(3), A.T * w @ y[near]
    )
    model = JITLRegressor(SOM(), n_neighbors=20, alpha=0.3).fit(X, y)
    assert model.predict([query]) == pytest.approx(expected)


def test_jitl_std_follows_the_noise(rng):
    X = rng.uniform(-1, 1, (6000, 2))
    y = X[:, 1] + rng.normal(size=6000) * np.where(X[:, 0] > 0, 1, 0.1)
    mean, std = JITLRegressor().fit(X[:5000], y[:5000]).predict(X[5000:], return_std=True)
    assert 0.9 < (np.abs(y[5000:] - mean) < 2 * std).mean() < 0.98
    assert np.median(std[X[5000:, 0] < 0]) == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("n", [1, 2, 5, 300])
@pytest.mark.parametrize("alpha", ["auto", 0])
def test_jitl_is_never_wild(n, alpha, rng):
    X = np.outer(rng.integers(3, size=n), np.ones(8)) + rng.normal(0, 1e-9, (n, 8))
    model = JITLRegressor(alpha=alpha).fit(X, rng.random(n))
    mean, std = model.predict(rng.normal(0, 100, (50, 8)), return_std=True)
    assert ((mean >= -0.5) & (mean <= 1.5)).all()
    assert np.isfinite(std).all()


def test_jitl_history_grows_and_forgets(rng):
    def batch(n, level):
        return pd.DataFrame(rng.random((n, 2)), columns=["a", "b"]), np.full(n, level)

    model, queries = JITLRegressor(max_history=200).fit(*batch(300, 0.0)), batch(5, 0)[0]
    assert model.n_history_ == 200
    first, twin = model.som_, copy.copy(model.partial_fit(*batch(10, 0.0)))
    model.partial_fit(*batch(20, 1.0))
    expected = model.predict(queries)
    twin.partial_fit(*batch(20, 9.0))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(queries), expected)
    assert model.som_ is first
    for _ in range(9):
        model.partial_fit(*batch(20, 1.0))
    assert model.som_ is not first
    assert model.n_history_ == 200
    assert_allclose(model.predict(queries), 1)
    with pytest.raises(ValueError, match="2 targets"):
        model.partial_fit(queries, np.ones((5, 2)))


def plant(rng, modes):
    """Eight sensors driven by two hidden variables, about each row's operating point."""
    fixed = np.random.default_rng(5)
    levels, mixing = fixed.normal(0, 8, (4, 8)), fixed.normal(size=(2, 8))
    return (
        modes @ levels
        + rng.normal(size=(len(modes), 2)) @ mixing
        + rng.normal(0, 0.2, (len(modes), 8))
    )


@pytest.mark.parametrize("shares", [[1, 1, 1, 1], [10, 10, 10, 1]])
def test_detector_flags_rows_between_modes_that_ran_one_after_another(shares, rng):
    modes = np.eye(4).repeat(np.array(shares) * 3000 // sum(shares), axis=0)
    detector = SOMOutlierDetector(contamination=0.02).fit(plant(rng, modes))
    assert 0.003 < (detector.predict(plant(rng, modes)) < 0).mean() < 0.05
    between = (modes + np.roll(modes, 1, axis=1)) / 2
    assert (detector.predict(plant(rng, between)) < 0).mean() > 0.97


def test_contributions_name_the_faulty_sensor(rng):
    modes = np.eye(4)[rng.integers(4, size=2000)]
    frame = pd.DataFrame(plant(rng, modes), columns=list("abcdefgh")).assign(fixed=0.1)
    detector = SOMOutlierDetector(contamination=0.01).fit(frame)
    fresh = frame.assign(**dict(zip("abcdefgh", plant(rng, modes).T, strict=True)))
    for name, shift in (("c", 3), ("fixed", 0.01)):
        faulty = fresh.assign(**{name: fresh[name] + shift})
        parts = detector.contributions(faulty)
        assert (parts.idxmax(axis=1) == name).mean() > 0.95
        assert (detector.predict(faulty) < 0).mean() > 0.95
        assert_allclose(parts.max(axis=1), -detector.score_samples(faulty))
    gapped = fresh.mask(rng.random(fresh.shape) < 0.15)
    assert (detector.predict(gapped) < 0).mean() < 0.03
    assert detector.contributions(gapped).isna().equals(gapped.isna())


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SOMClassifier(som=3), "som must be"),
        (JITLRegressor(n_neighbors=0), "n_neighbors must be"),
        (JITLRegressor(alpha=-1), "alpha must be"),
        (SOMOutlierDetector(contamination=0), "above 0"),
        (SOMOutlierDetector(contamination=0.7), "0 to 0.5"),
    ],
    ids=str,
)
def test_bad_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.eye(4), [0, 1, 0, 1])


def test_one_short_episode_does_not_blind_the_detector(rng):
    X, fresh = rng.normal(size=(2, 2000, 5)) * [0, 1, 1, 1, 1]
    X[500:580, 0] = fresh[:100, 0] = 1
    detector = SOMOutlierDetector(contamination=0.01).fit(X.astype(">f8"))
    assert (detector.predict(fresh) < 0).mean() < 0.04
    fresh[:, 1] = 5
    assert (detector.predict(fresh) < 0).mean() > 0.9


def test_jitl_doubts_itself_between_set_points(rng):
    X = rng.integers(0, 3, (3000, 2)).astype(float)
    model = JITLRegressor().fit(X, X.sum(axis=1) + rng.normal(0, 0.01, 3000))
    mean, std = model.predict([[1, 1], [1.4, 1.4]], return_std=True)
    assert std[0] < 0.02
    assert abs(mean[1] - 2.8) < 2 * std[1]


def test_a_crowded_neuron_lends_its_latest_rows(rng):
    X = np.r_[np.zeros((30_000, 3)), rng.normal(5, 1, (3000, 3))]
    model = JITLRegressor(n_neighbors=50).fit(X, np.arange(33_000) >= 28_000)
    assert model.predict([[0, 0, 0]]) == pytest.approx(1)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_feature_weights_by_name(estimator, rng):
    X, y = pd.DataFrame(rng.random((99, 3)), columns=list("abc")), rng.integers(2, size=99)
    named, placed = (
        clone(estimator).set_params(som=SOM(feature_weights=weights)).fit(X, y)
        for weights in (pd.Series({"c": 0, "a": 2}), [2, 1, 0])
    )
    if hasattr(estimator, "partial_fit"):
        named.partial_fit(X + 1, y), placed.partial_fit(X + 1, y)
    assert_array_equal(named.predict(X), placed.predict(X))
    with pytest.raises(ValueError, match="'z', which is no column"):
        SOM(feature_weights={"z": 1}).fit(X)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_a_forked_child_gets_the_same_answers(estimator, rng):
    X, y = torch.tensor(rng.normal(size=(40_000, 4))), rng.integers(2, size=10_000)
    torch.ones(10**6).sum()  # starts torch's own threads, which a child then waits on for ever

    def answers():
        return clone(estimator).fit(X[:10_000], y).predict(X).numpy()

    expected = answers()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(answers(), expected)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_accuracy_takes_labels_of_any_type():
    X = np.repeat([[0.0], [5.0], [9.0]], 10, axis=0)
    y = np.repeat([3, 4, 5], 10).astype(object)
    model = SOMClassifier().fit(X, y)
    y[:10], y[10:15] = 7, 5
    assert model.score(X, y) == 0.5
    assert model.score(X, y, sample_weight=np.arange(30) >= 10) == 0.75
    with pytest.raises(ValueError, match="y holds text"):
        model.score(X, y.astype(str))
    y[4] = None
    assert model.score(X, y) == 15 / 29


def test_a_soft_sensor_s_std_counts_what_a_missing_sensor_would_have_explained(rng):
    X = rng.normal(size=(3300, 3))
    y = X[:, 0] + 2 * X[:, 1] + rng.normal(0, 0.1, len(X))
    sensor, queries = JITLRegressor().fit(X[:3000], y[:3000]), X[3000:].copy()
    whole = sensor.predict(queries)
    queries[100:, 1] = np.nan
    mean, std = sensor.predict(queries, return_std=True)
    assert_allclose(mean[:100], whole[:100])
    assert np.median(std[:100]) < 0.15
    assert np.median(std[100:]) == pytest.approx(2, rel=0.2)
    assert (np.abs(mean - y[3000:]) < 2 * std).mean() > 0.88


def test_slips_with_one_row_or_a_column_s_name(wine):
    X, y = wine.data, wine.target
    sensor = JITLRegressor().fit(X, y)
    assert sensor.partial_fit(X.iloc[[0]], 1.5).n_history_ == len(X) + 1
    with pytest.raises(ValueError, match=r"frame.iloc\[\[i\]\]"):
        sensor.predict(X.iloc[5])
    for kind in ("metric", "classification"):
        with pytest.raises(ValueError, match=r"table\['ash'\]"):
            sensor.som_.build_map(kind, X, "ash")
