"""The soft sensor on a plant's rows: in time order, with lags, gaps and spikes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from somatlas import Chunks, JITLRegressor, load
from somatlas.analysis.sensor.global_models import Inputs
from somatlas.data.lags import with_lags


def slow(rng, n, d, memory):
    """Return AR(1) series of variance 1."""
    noise = rng.normal(size=(n + 500, d))
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)[500:]


def plant(seed, n=4000):
    rng = np.random.default_rng(seed)
    X = slow(rng, n, 10, 0.99)
    return X, X[:, 0] + 0.5 * slow(rng, n, 1, 0.95)[:, 0]


def ridge():
    return make_pipeline(StandardScaler(), Ridge())


def forward(X, y, known):
    """Fit 3,000 rows and predict the rest. Return the RMSE over a ridge's, and the band's share."""
    mean, std = JITLRegressor().fit(X[:3000], known[:3000]).predict(X[3000:], return_std=True)
    plain = ridge().fit(X[:3000], known[:3000]).predict(X[3000:])
    return rmse(y[3000:], mean) / rmse(y[3000:], plain), np.mean(abs(y[3000:] - mean) < 1.96 * std)


def test_neighbours_in_time_do_not_vouch_for_each_other():
    ratio, held = np.mean([forward(X, y, y) for X, y in map(plant, range(5))], axis=0)
    assert ratio < 1.02
    assert 0.9 < held < 0.98


def test_a_target_that_is_held_gets_an_honest_band():
    held_from = np.arange(4000) // 240 * 240
    ratio, held = np.mean([forward(X, y, y[held_from]) for X, y in map(plant, range(4))], axis=0)
    assert ratio < 1.02
    assert held > 0.85


@pytest.mark.parametrize("n_features", [5, 10])
def test_it_is_local_where_that_pays(n_features):
    X, y = make_friedman1(4000, n_features, noise=0.3, random_state=0)
    ratio, held = forward(X, y, y)
    assert ratio < 0.3
    assert 0.9 < held < 0.98


def test_the_validation_is_forward_in_time_and_names_the_tables_rows():
    X, y = plant(0, 1200)
    sparse = np.where(np.arange(1200) % 4, np.nan, y)
    sensor = JITLRegressor().fit(X, sparse)
    found, labelled = sensor.validation_, np.arange(0, 1200, 4)
    assert sensor.n_history_ == 300
    assert_array_equal(found["rows"], labelled[120:])
    ridges, means = [], []
    for start in range(120, 300, 15):
        past, stretch = labelled[:start], labelled[start : start + 15]
        ridges += list(ridge().fit(X[past], y[past]).predict(X[stretch]))
        means += [y[past].mean()] * 15
    true = y[found["rows"]]
    expected = [rmse(true, each) for each in (found["predictions"], ridges, means)]
    assert_allclose([found[key] for key in ("rmse", "ridge_rmse", "mean_rmse")], expected)
    assert sum(found["shares"].values()) - found["shares"]["drift"] == pytest.approx(1)
    assert sensor.score(X, sparse) == sensor.score(X[::4], y[::4])
    assert JITLRegressor().fit(X[:10], y[:10]).validation_ is None


@given(n=st.integers(1, 12), lags=st.sets(st.integers(1, 15), max_size=3))
def test_lags_are_earlier_rows(n, lags):
    values, lags = np.arange(2.0 * n).reshape(n, 2), (0, *sorted(lags))
    expected = [
        [values[row - lag, j] if row >= lag else np.nan for lag in lags for j in range(2)]
        for row in range(n)
    ]
    assert_array_equal(with_lags(values, lags), expected)


def test_lags_find_a_delay_also_across_chunks_and_in_a_file(rng, tmp_path):
    X = rng.normal(size=(1500, 3))
    y = np.roll(X[:, 0], 4) + rng.normal(0, 0.05, 1500)
    sensor = JITLRegressor(lags=[0, 2, 4]).fit(X[:1000], y[:1000])
    mean, std = sensor.predict(X[1000:], return_std=True)
    assert rmse(y[1004:], mean[4:]) < 0.06
    assert_allclose(std[:4], 1, rtol=0.15)  # what went before the table is missing
    assert std[4:].max() < 0.1
    assert_allclose(sensor.predict(Chunks(np.split(X[1000:], 5))), mean)
    sensor.save(tmp_path / "sensor.som")
    again = load(tmp_path / "sensor.som")
    assert_array_equal(again.predict(X[1000:], return_std=True), (mean, std))
    assert again.validation_["shares"] == sensor.validation_["shares"]


@pytest.mark.parametrize("dirt", ["gaps", "codes", "spikes", "wrong targets"])
def test_a_dirty_history_costs_little(dirt, rng):
    X = rng.normal(size=(3000, 5)) @ (np.eye(5) + 0.5)
    y = X @ [1, -1, 0.5, 0, 0] + rng.normal(0, 0.3, 3000)
    past, known = X[:2500].copy(), y[:2500].copy()
    if dirt == "wrong targets":
        known[rng.random(2500) < 0.01] = 500
    else:
        share, value = {"gaps": (0.1, np.nan), "codes": (0.002, -9999), "spikes": (0.003, 15)}[dirt]
        past[rng.random(past.shape) < share] = value
    assert rmse(y[2500:], JITLRegressor().fit(past, known).predict(X[2500:])) < 0.34


def test_recent_values_correct_a_drift(rng):
    X = rng.normal(size=(3000, 3))
    y = X[:, 0] + np.arange(3000) / 500 + rng.normal(0, 0.1, 3000)
    sensor, errors = JITLRegressor().fit(X[:2000], y[:2000]), []
    for day in np.split(np.arange(2000, 3000), 20):
        errors += list(y[day] - sensor.predict(X[day]))
        sensor.partial_fit(X[day], y[day])
    assert np.sqrt(np.mean(np.square(errors))) < 0.3  # a ridge is 2.5 behind


def test_each_target_may_have_its_own_rows(rng):
    X = rng.normal(size=(600, 2))
    Y = X * [1, 100]
    Y[::2, 0] = Y[1::2, 1] = np.nan
    sensor = JITLRegressor().fit(X, Y)
    assert_allclose(sensor.predict([[0.5, -1]]), [[0.5, -100]], rtol=0.01)
    assert [set(found["rows"] % 2) for found in sensor.validation_] == [{1}, {0}]
    assert sensor.partial_fit(X[:3], np.full((3, 2), np.nan)).n_history_ == 600


@given(seed=st.integers(0, 999))
def test_a_gap_is_filled_by_its_expectation_given_the_row(seed):
    rng = np.random.default_rng(seed)
    inputs = Inputs.fit(rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4)) + 7, np.ones(4))
    row, slopes, gaps = rng.normal(7, 1, 4), rng.normal(size=4), rng.permutation(4) < 2
    gapped = np.where(gaps, np.nan, row)[None]
    filled, doubt = inputs.fill(gapped), inputs.doubt(gapped, slopes)
    covariance = np.linalg.inv(inputs.precision)
    effect = covariance[gaps][:, ~gaps] @ np.linalg.inv(covariance[~gaps][:, ~gaps])
    assert_allclose(inputs.standardise(filled[0])[gaps], effect @ inputs.standardise(row)[~gaps])
    left = covariance[gaps][:, gaps] - effect @ covariance[~gaps][:, gaps]
    assert_allclose(doubt, slopes[gaps] @ left @ slopes[gaps])


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"lags": 3}, 1, "lags must be"),
        ({"lags": [-1]}, 1, "lags must be"),
        ({}, np.nan, "no value"),
    ],
)
def test_bad_requests(params, y, message):
    with pytest.raises(ValueError, match=message):
        JITLRegressor(**params).fit(np.eye(4), np.full(4, y))


def test_a_code_in_a_query_is_a_gap(rng):
    X = rng.normal(size=(500, 3))
    sensor = JITLRegressor().fit(X, X.sum(axis=1))
    assert_array_equal(
        *(sensor.predict([[cell, 1, 1]], return_std=True) for cell in (-9999, np.nan))
    )


def test_later_codes_do_no_harm_and_a_new_state_is_learned(rng):
    X = rng.normal(size=(1000, 3))
    sensor = JITLRegressor().fit(X[:500], X[:500, 0])
    sensor.partial_fit(np.full((3, 3), -9999), np.zeros(3)).partial_fit(X[500:600], X[500:600, 0])
    assert rmse(X[600:, 0], sensor.predict(X[600:])) < 0.02
    X[600:, 0] += 500
    for row in X[600:680]:
        sensor.partial_fit([row], row[0])
    assert rmse(X[680:, 0], sensor.predict(X[680:])) < 1


def test_whole_rows_of_codes_in_the_history(rng):
    X = rng.normal(size=(1000, 3))
    past = np.where(np.arange(500)[:, None] % 150, X[:500], -9999)
    assert rmse(X[500:, 0], JITLRegressor().fit(past, X[:500, 0]).predict(X[500:])) < 0.02


def test_later_targets_do_not_reach_earlier_held_out_predictions():
    X, y = make_friedman1(1000, 5, noise=0.5, random_state=0)
    first, second = (JITLRegressor().fit(X, t).validation_ for t in (y, np.r_[y[:800], -y[800:]]))
    for key in ("predictions", "std"):
        assert_array_equal(*(found[key][found["rows"] < 800] for found in (first, second)))


def test_rows_added_one_by_one_keep_their_lags(rng, tmp_path):
    X = rng.normal(size=(400, 2))
    y = np.roll(X[:, 0], 2) + rng.normal(0, 0.05, 400)
    JITLRegressor(lags=[2]).fit(X[:100], y[:100]).save(tmp_path / "sensor.som")
    sensor = load(tmp_path / "sensor.som")
    for row in range(100, 300):
        sensor.partial_fit(X[[row]], y[row])
    assert rmse(y[302:], sensor.predict(X[300:])[2:]) < 0.07


def test_one_wild_value_is_no_drift(rng):
    X = rng.normal(size=(51, 2))
    sensor = JITLRegressor().fit(X[:50], X[:50, 0] + np.arange(50) / 10)
    before = sensor.predict(X)
    assert_allclose(sensor.partial_fit(X[50:], -9999).predict(X), before, atol=0.5)


@pytest.mark.parametrize("n", [5, 10, 19])
def test_the_band_of_a_few_rows_is_wide(n):
    held = []
    for rng in map(np.random.default_rng, range(20)):
        X = rng.normal(size=(n + 50, 8))
        y = X[:, 0] + rng.normal(0, 0.5, n + 50)
        mean, std = JITLRegressor().fit(X[:n], y[:n]).predict(X[n:], return_std=True)
        held.append(np.mean(abs(y[n:] - mean) < 1.96 * std))
    assert np.mean(held) > 0.85
