"""Figures over time draw what the estimators say, at the rows' times."""

import datetime as dt

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from somatlas import SOM, JITLRegressor, SOMOutlierDetector, plot

HOURS = pd.date_range("2024-03-01", periods=400, freq="h")


@pytest.fixture(scope="module")
def plant():
    """Three sensors in two modes, and a target in every second row."""
    rng, mode = np.random.default_rng(0), np.arange(400) // 50 % 2
    X = pd.DataFrame(rng.normal(size=(400, 3)) + 12 * mode[:, None], HOURS, ["a", "$b^$", "_c"])
    y = (X["a"] + rng.normal(0, 0.1, 400)).where(np.arange(400) % 2 == 0).rename("$y^$")
    return X, y, mode


@pytest.fixture(scope="module")
def sensor(plant):
    return JITLRegressor().fit(*plant[:2])


@pytest.fixture(scope="module")
def detector(plant):
    return SOMOutlierDetector(contamination=0.01).fit(plant[0])


def points(axes, label):
    axes.figure.canvas.draw()  # users' text that is read as mathematics would fail here
    (line,) = (line for line in axes.lines if line.get_label().startswith(label))
    return line.get_xydata().T


def test_predictions_of_new_rows(plant, sensor):
    X, y = plant[0][:100] + 0.1, plant[1][:100]
    axes, (mean, std) = plot.predictions(sensor, X, y), sensor.predict(X, return_std=True)
    assert_allclose(points(axes, "predicted"), [mdates.date2num(X.index), mean])
    assert_allclose(points(axes, "measured"), [mdates.date2num(X.index[::2]), y[::2]])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose([band.min(), band.max()], [min(mean - 1.96 * std), max(mean + 1.96 * std)])
    assert f"Predictions: RMSE {np.sqrt(np.mean((y - mean) ** 2)):.3g}" in axes.get_title("left")
    assert axes.get_ylabel() == "$y^$"


def test_training_rows_get_the_held_out_predictions(plant, sensor):
    (X, y, _), found = plant, sensor.validation_
    axes = plot.predictions(sensor, X, y, time=np.arange(400))
    assert_allclose(points(axes, "predicted"), [found["rows"], found["predictions"]])
    assert f"forward in time: RMSE {found['rmse']:.3g}" in axes.get_title("left")
    axes = plot.predictions(sensor, X, y, held_out=False)
    assert_allclose(points(axes, "predicted")[1], sensor.predict(X))
    with pytest.raises(ValueError, match="the table that the model was fitted on"):
        plot.predictions(sensor, X[:9], held_out=True)


def test_a_short_history_still_knows_its_table(plant):
    X, y, _ = plant
    model = JITLRegressor(max_history=100).fit(X, y)
    x, _ = points(plot.predictions(model, X, y, time=np.arange(400)), "predicted")
    assert_array_equal(x, model.validation_["rows"])


def test_many_predictions_are_averaged(plant, sensor):
    X = pd.concat([plant[0]] * 10, ignore_index=True)
    x, y = points(plot.predictions(sensor, X), "predicted")
    assert_allclose(x, np.arange(500) * 8 + 3.5)
    assert_allclose(y, sensor.predict(X).reshape(500, 8).mean(axis=1))


def test_one_of_several_targets(plant, tmp_path):
    X = plant[0]
    model = JITLRegressor().fit(X, y := X[["a", "_c"]] * 2)
    axes = plot.predictions(model, X[:50], y[:50], target=1)
    assert_allclose(points(axes, "predicted")[1], model.predict(X[:50])[:, 1])
    assert axes.get_ylabel() == "_c"
    paths = plot.save_all(model, X, y, folder=tmp_path, only=["predictions"], dpi=20)
    assert [path.stem for path in paths] == ["predictions", "predictions_2"]


def test_control_chart(plant, detector):
    X = plant[0].copy()
    X.iloc[70, 1] += 1e4
    axes = plot.control_chart(detector, X, time=np.arange(400))
    alarms = np.flatnonzero(detector.predict(X) < 0)
    assert_allclose(points(axes, "score")[1], -detector.score_samples(X))
    assert_allclose(points(axes, "limit")[1], -detector.offset_)
    assert_array_equal(points(axes, "alarm")[0], alarms)
    assert 70 in alarms
    assert axes.get_title("left").startswith(f"Alarms in {len(alarms)} of 400 rows")
    assert (axes.get_yscale(), plot.control_chart(detector, X[:60]).get_yscale()) == (
        "log",
        "linear",
    )


def test_contributions(plant, detector):
    axes = plot.contributions(detector, X := plant[0])
    axes.figure.canvas.draw()
    assert_allclose(axes.collections[0].get_array(), detector.contributions(X).T)
    assert [label.get_text() for label in axes.get_yticklabels()] == list(X.columns)


def test_a_spike_among_many_rows_is_kept(plant, detector):
    X = pd.concat([plant[0]] * 100, ignore_index=True)
    X.iloc[20_010, 2] += 500
    mesh = plot.contributions(detector, X).collections[0]
    assert mesh.get_array().shape == (3, 500)
    assert np.unravel_index(mesh.get_array().argmax(), (3, 500)) == (2, 20_010 // 80)


def test_of_many_sensors_the_strongest_are_drawn(rng):
    detector = SOMOutlierDetector(SOM((3, 3))).fit(X := rng.normal(size=(200, 40)))
    X[:, 38] += 20
    names = [label.get_text() for label in plot.contributions(detector, X).get_yticklabels()]
    assert (len(names), "38" in names) == (30, True)


def test_timeline(plant, detector):
    (X, _, mode), found = plant, detector.som_.cluster("ward", 2)
    axes = plot.timeline(detector, X, found)
    lane = axes.patches[found.predict(X)[50]].get_data()
    assert_allclose((lane.baseline - lane.values) / 0.9, mode, atol=1e-12)
    assert_allclose(lane.edges[:-1], mdates.date2num(HOURS))
    assert [label.get_text() for label in axes.get_yticklabels()] == ["0 (50.0%)", "1 (50.0%)"]


@pytest.mark.parametrize(
    "time",
    [
        HOURS.to_numpy(),
        HOURS.to_series(),
        list(HOURS.to_pydatetime()),
        HOURS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        pl.Series(HOURS.to_numpy()).dt.replace_time_zone("UTC"),
    ],
)
def test_kinds_of_dates(time, plant, detector):
    axes = plot.control_chart(detector, plant[0].reset_index(drop=True), time=time)
    assert_allclose(points(axes, "score")[0], mdates.date2num(HOURS), rtol=0, atol=1e-8)


def test_rows_are_drawn_in_time_order_and_a_pause_is_blank(plant, detector):
    X, time = plant[0][:6], [3, 1, 2, np.nan, 100, 101]
    scores = -detector.score_samples(X)
    x, y = points(plot.control_chart(detector, X, time=time), "score")
    assert_allclose(y, [*scores[[1, 2, 0]], np.nan, *scores[4:]])
    assert_array_equal(x[~np.isnan(y)], [1, 2, 3, 100, 101])
    cells = plot.contributions(detector, X, time=time).collections[0].get_array()
    assert list(cells.mask[0]) == [False, False, False, True, False, False]


def test_one_row(plant, sensor, detector):
    X, time = plant[0][:1], [dt.date(2024, 1, 1)]
    plot.predictions(sensor, X, time=time).figure.canvas.draw()
    for draw in (plot.control_chart, plot.contributions, plot.timeline):
        draw(detector, X, time=time).figure.canvas.draw()


def test_refusals(plant, sensor, detector):
    X = plant[0]
    with pytest.raises(TypeError, match="fitted SOMOutlierDetector; got JITLRegressor"):
        plot.control_chart(sensor, X)
    with pytest.raises(NotFittedError):
        plot.predictions(JITLRegressor(), X)
    with pytest.raises(ValueError, match="one value per row"):
        plot.contributions(detector, X, time=HOURS[:5])
    with pytest.raises(ValueError, match="dates or numbers"):
        plot.timeline(detector, X, time=["Monday"] * 400)
    assert not plt.get_fignums()


def test_save_all_draws_what_fits_the_model(plant, sensor, detector, tmp_path):
    only = ["predictions", "control_chart", "contributions", "timeline"]

    def names(model, X, **options):
        paths = plot.save_all(model, X, folder=tmp_path, only=only, dpi=20, **options)
        return [path.stem for path in paths]

    X = plant[0].reset_index(drop=True)
    assert names(sensor, X) == ["predictions", "timeline"]
    assert names(detector, X) == only[1:]
    assert (names(sensor.som_, X), names(sensor.som_, X, time=HOURS)) == ([], ["timeline"])
    with pytest.raises(ValueError, match="only must name figures"):
        plot.save_all(sensor, X, folder=tmp_path, only=["prediction"])
