"""The fault detector on histories as a plant gives them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from saved_cases import SAVED
from saved_cases import X as SAVED_ROWS
from scipy.signal import lfilter

from somatlas import SOM, Chunks, SOMOutlierDetector, load
from somatlas.analysis.faults import history
from somatlas.analysis.faults.hotelling import hotelling


def fitted(X, **params):
    return SOMOutlierDetector(contamination=0.01, **params).fit(X)


def alarms(detector, X):
    return (detector.predict(X) < 0).mean()


@pytest.fixture
def noise(rng):
    return lambda count, width=5: rng.normal(size=(count, width))


@pytest.mark.parametrize("lags", [None, [1, 2]])
@pytest.mark.parametrize("flaw", ["cell", "spikes", "start-up", "slow start-up", "shutdown"])
def test_flaws_in_the_history_do_not_blind_it(flaw, lags, noise):
    X = 1000 + noise(3000)
    if flaw == "cell":
        X[50, 2] = 0
    elif flaw == "spikes":
        X[::35, 2] += 12
    elif flaw == "shutdown":
        X[1000:1600] = 0
    else:
        count = 12 if flaw == "start-up" else 200
        X[:count] *= np.linspace(0, 1, count)[:, None]
    detector = fitted(X, lags=lags)
    assert alarms(detector, 1000 + noise(2000)) < 0.025
    for shift in (-10, 10):
        assert alarms(detector, 1000 + noise(300) + [0, 0, shift, 0, 0]) == 1


@pytest.mark.parametrize("count", [150, 400])
def test_each_mode_is_judged_by_its_own_spread(count, noise):
    X = noise(4000)
    X[1000 : 1000 + count] = 50 + 10 * noise(count)
    detector = fitted(X)
    assert 0.002 < alarms(detector, noise(4000)) < 0.025
    assert 0.001 < alarms(detector, 50 + 10 * noise(4000)) < 0.03
    assert alarms(detector, noise(500) + np.eye(5)[0] * 6) > 0.98
    assert alarms(detector, 50 + 10 * (noise(500) + np.eye(5)[0] * 6)) > 0.9


def test_a_shutdown_in_a_short_wide_history_does_not_blind_it(noise):
    X = 1000 + noise(600, 50)
    X[250:350] = 0
    assert alarms(fitted(X), 1002 + noise(300, 50)) == 1


def test_heavy_tails_are_not_taken_for_spikes(rng):
    X, new = rng.standard_t(3, (2, 5000, 10))
    assert alarms(fitted(X), new) < 0.02


def test_a_curved_relation_is_followed(rng, noise):
    def ring(radius):
        angle = rng.uniform(0, 2 * np.pi, 3000)
        return radius * np.c_[np.cos(angle), np.sin(angle)] + 0.03 * noise(3000, 2)

    detector = fitted(ring(1))
    assert alarms(detector, ring(1)) < 0.025
    assert alarms(detector, ring(0.7)) > 0.98


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_relation_broken_in_many_sensors_is_found_as_t2_finds_it(gaps, rng, noise):
    mixing = noise(3, 30)
    X, new = (noise(3000, 3) @ mixing + 0.1 * noise(3000, 30) for _ in range(2))
    faulty = new + 0.1 * rng.choice([-1, 1], new.shape)
    t2, limit = hotelling(X, faulty, 0.01)
    detector = fitted(np.where(rng.random(X.shape) < gaps, np.nan, X))
    assert alarms(detector, new) < 0.025
    assert alarms(detector, faulty) > (t2 > limit).mean() - 0.1 > 0.5


def test_lags_show_a_broken_delay(noise):
    def plant(delay):
        X = noise(2000, 3)
        X[:, 1] = np.roll(X[:, 0], delay) + 0.05 * X[:, 1]
        return X

    X = plant(2)
    assert alarms(fitted(X), plant(5)) < 0.03
    detector = fitted(X, lags=[1, 2])
    assert alarms(detector, plant(2)) < 0.025
    assert alarms(detector, plant(5)) > 0.85
    assert detector.som_.n_features_in_ == 3


def test_lags_blame_the_column_and_not_the_start_of_the_table(noise):
    detector = fitted(pd.DataFrame(noise(2000), columns=list("abcde")), lags=[1, 20])
    new = pd.DataFrame(noise(60), columns=list("abcde"))
    new.loc[30, "d"] = 12
    parts = detector.contributions(new)
    assert list(parts.loc[[30, 31, 50]].idxmax(axis=1)) == ["d"] * 3
    assert_allclose(parts.max(axis=1), -detector.score_samples(new))
    assert (detector.instrument_faults(new) == "").all()
    assert alarms(detector, new[:20]) < 0.11


def test_a_row_that_lost_most_sensors_names_them(noise):
    detector, new = fitted(noise(2000, 8)), 0.3 * noise(4, 8)
    new[0, 1:] = new[2, 3] = np.nan
    assert_array_equal(detector.predict(new), [-1, 1, 1, 1])
    assert detector.instrument_faults(new).tolist() == [[""] + ["dead"] * 7] + [[""] * 8] * 3
    parts = detector.contributions(new)[0]
    assert (parts[1:] > parts[0]).all()


@pytest.mark.parametrize("lags", [None, [1, 2]])
@pytest.mark.parametrize(("value", "name"), [(0.1, "frozen"), (np.nan, "dead")])
def test_a_failed_instrument_is_reported_and_blamed(value, name, lags, noise):
    X, new = noise(3000), noise(400)
    X[1000:1500] = -30  # all sensors stand still in a shutdown, which excuses none outside it
    new[100:300, 3] = value
    detector, expected = fitted(X, lags=lags), np.full(new.shape, "", "U6")
    expected[107:300, 3] = name
    assert_array_equal(detector.instrument_faults(new), expected)
    assert (detector.predict(new)[107:300] == -1).all()
    assert (np.nanargmax(detector.contributions(new)[107:300], axis=1) == 3).all()
    assert alarms(detector, X[1000:1500][10:]) < 0.01


def test_what_is_usual_for_a_column_is_no_fault(rng, noise):
    def plant(count):
        X = noise(count, 6)
        X[:, 0] = 7  # a set point
        X[:, 1] = X[::20, 1].repeat(20)  # an analyser that holds its value
        X[np.arange(count) % 50 > 0, 2] = np.nan  # a laboratory value
        X[rng.random(count) < 0.3, 3] = np.nan
        return X

    detector, new = fitted(plant(3000)), plant(12_000)
    assert (detector.instrument_faults(new) == "").all()
    assert alarms(detector, new) < 0.03
    new[:200, 1] = 0
    assert detector.instrument_faults(new)[199, 1] == "frozen"


def test_a_column_of_weight_0_is_not_watched(noise):
    detector = fitted(noise(1000, 3), som=SOM(feature_weights=[1, 0, 1]), lags=[1])
    new = noise(100, 3)
    expected = detector.score_samples(new)
    new[:50, 1], new[50:, 1] = 1e6, np.nan
    assert_allclose(detector.score_samples(new), expected)
    assert np.isnan(detector.contributions(new)[:, 1]).all()


def test_lags_and_runs_reach_across_chunks(noise):
    detector, new = fitted(noise(1000, 40), lags=[1, 7]), noise(30_000, 40)
    new[100:29_000, 2] = 0.5
    whole = detector.score_samples(new)
    assert (whole[107:29_000] < detector.offset_).all()
    assert_allclose(detector.score_samples(iter(Chunks(np.array_split(new, 7)))), whole)
    for start in range(0, 30_000, 2000):
        part = detector.score_samples(new[start : start + 2100])
        assert_allclose(part[10:], whole[start + 10 : start + 2100])


def test_partial_fit_learns_a_new_mode_and_keeps_the_old(noise, tmp_path):
    def frame(rows):
        return pd.DataFrame(rows, columns=list("abcde"))

    fitted(frame(noise(2000)), lags=[1]).set_params(save_rows=True).save(tmp_path / "saved")
    detector = load(tmp_path / "saved")
    assert alarms(detector, frame(20 + noise(500))) == 1
    detector.partial_fit(frame(20 + noise(500)))
    assert max(alarms(detector, frame(level + noise(2000))) for level in (0, 20)) < 0.03
    assert alarms(detector, frame(10 + noise(500))) == 1
    assert list(detector.feature_names_in_) == list(detector.som_.feature_names_in_)
    bad = frame(noise(9))
    bad.loc[4, "b"] = np.inf
    with pytest.raises(ValueError, match="row 4, column 'b'"):
        detector.partial_fit(bad)


def test_a_long_history_is_kept_in_stretches(noise, monkeypatch):
    monkeypatch.setattr(history, "_MOST_ROWS", 2000)
    X = lfilter([1], [1, -0.9], noise(24_000), axis=0)
    detector = fitted(X[:20_000], lags=[1, 3])
    assert 0.002 < alarms(detector, X[20_000:]) < 0.03
    detector.set_params(save_rows=True)
    assert len(detector.partial_fit(X[20_000:]).__saved_state__()["history"]["values"]) == 2000


def test_validation_shows_a_change_at_the_end(noise):
    X = noise(3000)
    assert max(fitted(X).validation_.values()) < 0.03
    X[2400:] += 6
    assert min(fitted(X).validation_.values()) > 0.95
    assert np.isnan(list(fitted(X[:50]).validation_.values())).all()


def test_a_saved_detector_answers_the_same(noise, tmp_path):
    detector, new = fitted(np.r_[noise(500), 9 + noise(500)], lags=[2]), noise(50)
    new[20:, 0] = 1
    detector.save(tmp_path / "saved")
    loaded = load(tmp_path / "saved")
    assert_array_equal(loaded.contributions(new), detector.contributions(new))
    assert_equal(loaded.validation_, detector.validation_)
    assert isinstance(loaded.instrument_faults(torch.tensor(new)), np.ndarray)


def test_a_file_without_rows_cannot_take_more():
    detector = load(SAVED / "v1" / "SOMOutlierDetector.som")
    assert np.isnan(detector.validation_["false_alarms"])
    assert (detector.instrument_faults(SAVED_ROWS) == "").all()
    with pytest.raises(ValueError, match="saved without its rows"):
        detector.partial_fit(SAVED_ROWS)


@pytest.mark.parametrize("shape", [(3, 1), (6, 4), (40, 100), (120, 1100)])
def test_short_and_wide_tables(shape, noise):
    detector = fitted(noise(*shape), lags=[1])
    assert alarms(detector, noise(5, shape[1]) + 1e4) == 1


@pytest.mark.parametrize(("lags", "message"), [([-1], "lags must be"), ([99], "shorter lags")])
def test_bad_lags(lags, message, noise):
    with pytest.raises(ValueError, match=message):
        fitted(noise(100), lags=lags)


def test_a_saved_file_holds_the_rows_only_if_asked(rng, tmp_path):
    X, path = rng.normal(size=(2000, 4)), tmp_path / "detector.som"
    detector = SOMOutlierDetector().fit(X)
    detector.save(path)
    assert X[100:110].tobytes() not in path.read_bytes()
    np.testing.assert_array_equal(load(path).score_samples(X), detector.score_samples(X))
    with pytest.raises(ValueError, match="save_rows=True"):
        load(path).partial_fit(X)
    detector.set_params(save_rows=True).save(path)
    assert X[100:110].tobytes() in path.read_bytes()
    assert load(path).partial_fit(X[:500]).offset_ == detector.partial_fit(X[:500]).offset_
