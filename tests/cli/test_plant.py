"""`sensor` and `monitor` give what the estimators give in Python, and `predict` carries it on."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from somatlas import JITLRegressor, SOMOutlierDetector, load, plot
from somatlas.cli import app
from somatlas.tables import batches

INPUTS = ["flow", "heat", "level"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def plant(rng, tmp_path, monkeypatch):
    """A table whose laboratory value follows the flow of two rows before."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(rng.normal(size=(600, 3)).round(4), columns=INPUTS)
    table.insert(0, "stamp", pd.date_range("2024-01-01", periods=600, freq="h"))
    lab = (3 * table["flow"].shift(2) + rng.normal(0, 0.1, 600)).round(4)
    return table.assign(lab=lab[::2], state=np.where(table.index // 100 == 2, "off", "on"))


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])


def train(command, table, *options):
    table.to_csv("t.csv", index=False)
    result = run(command, "t.csv", "--out", "out", "--force", *options)
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split()), pd.read_csv("out/rows.csv")


def predicted(table):
    table.to_csv("new.csv", index=False)
    result = run("predict", "out", "new.csv")
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout))


def written():
    return {path.stem for path in Path("out").iterdir()} - {"cluster_map", "component_planes"}


def test_sensor(plant, monkeypatch):
    printed, rows = train("sensor", plant, "--target=lab", "--lags=2", "--where=state = 'on'")
    y = plant["lab"].where(plant["state"] == "on")
    inputs = plant[INPUTS].copy()
    inputs[200:298] = np.nan  # neither chosen, nor within the lags of a chosen row
    model = JITLRegressor(lags=[0, 2]).fit(inputs, y)
    found = model.validation_
    assert found["rmse"] < 0.2 * found["mean_rmse"]
    for text in (
        "Columns used (3): flow, heat, level",
        "stamp (the time)",
        f"this sensor {found['rmse']:.4g}",
        f"(ridge) {found['ridge_rmse']:.4g}",
        f"history {found['mean_rmse']:.4g}",
        f"band: {found['coverage']:.1%}",
    ):
        assert text in printed
    assert written() == {"model", "rows", "predictions", "timeline"}
    assert list(pd.to_datetime(rows["stamp"])) == list(plant["stamp"])
    assert_allclose(rows["prediction"], model.predict(plant[INPUTS]), atol=1e-6)
    assert list(rows["held_out_prediction"].dropna().index) == list(found["rows"])
    assert_allclose(rows["held_out_prediction"].dropna(), found["predictions"], atol=1e-6)
    monkeypatch.setattr(batches, "BATCH_CELLS", 150)
    again = predicted(plant.drop(columns="lab"))
    assert_allclose(again[["prediction", "std"]], rows[["prediction", "std"]], atol=1e-6)
    plant[::-1].to_csv("new.csv", index=False)
    assert "not in time order" in run("predict", "out", "new.csv").output


def test_monitor(plant, monkeypatch):
    plant = plant.drop(columns="lab")
    plant.loc[210:219, "heat"] += 30
    printed, rows = train("monitor", plant, "--lags=0,3", "--where=state = 'on'")
    X = plant[INPUTS]
    model = SOMOutlierDetector(contamination=0.01, lags=[0, 3])
    model.fit(X.where(plant["state"] == "on"))
    assert_allclose(rows["outlier_score"], -model.score_samples(X), rtol=1e-6)
    assert_allclose(rows["outlier_limit"], -model.offset_)
    assert list(rows["outlier"]) == list(model.predict(X) < 0)
    assert list(rows["outlier_feature"].notna()) == list(rows["outlier"])
    assert set(rows["outlier_feature"][210:220]) == {"heat"}
    for text in (
        f"this monitor {model.validation_['false_alarms']:.2%}",
        f"T2 {model.validation_['t2_false_alarms']:.2%}",
        f"100 rows outside --where: {rows['outlier'][200:300].sum()} ",
        "Most often to blame: heat",
    ):
        assert text in printed
    assert written() == {"model", "rows", "control_chart", "contributions", "timeline"}

    plant.loc[300:449, "flow"], plant.loc[400:549, "level"] = 0.25, np.nan
    monkeypatch.setattr(batches, "BATCH_CELLS", 200)
    new, faults = predicted(plant), np.asarray(model.instrument_faults(plant[INPUTS]))
    assert_allclose(new["outlier_score"], -model.score_samples(plant[INPUTS]), rtol=1e-6)
    assert list(new["frozen_instruments"] == "flow") == list(faults[:, 0] == "frozen")
    assert list(new["dead_instruments"] == "level") == list(faults[:, 2] == "dead")
    assert (new["frozen_instruments"][449], new["dead_instruments"][549]) == ("flow", "level")


@pytest.mark.usefixtures("no_figures")
def test_a_normal_period_is_tested_on_its_own_end(plant):
    printed, _ = train("monitor", plant, "--ignore=lab", "--where=stamp < DATE '2024-01-11'")
    found = SOMOutlierDetector(contamination=0.01).fit(plant[INPUTS][:240]).validation_
    assert load("out/model.som").validation_ == found
    assert "Alarms in the 360 rows outside --where" in printed


@pytest.mark.usefixtures("no_figures")
def test_its_own_output_adds_no_inputs(plant):
    _, rows = train("sensor", plant, "--target=lab")
    _, rows = train("monitor", rows, "--ignore=lab")
    train("monitor", rows, "--ignore=lab")
    assert list(load("out/model.som").feature_names_in_) == INPUTS


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("name", "options"), [("age", ["--time=AGE"]), ("Time", [])])
def test_numbers_as_the_time(name, options, plant):
    table = plant[INPUTS].assign(**{name: np.arange(600) / 4})
    printed, _ = train("monitor", table, *options)
    assert f"Time: {name}, from 0 to 149.75" in printed
    assert list(load("out/model.som").feature_names_in_) == INPUTS


@pytest.mark.usefixtures("no_figures")
def test_the_end_of_summer_time_is_no_disorder(plant):
    stamps = pd.date_range("2024-10-25", periods=600, freq="10min", tz="Europe/Berlin")
    train("monitor", plant[INPUTS].assign(stamp=stamps.tz_localize(None)))


@pytest.mark.usefixtures("no_figures")
def test_too_few_values_to_test(plant):
    printed, rows = train("sensor", plant[:12], "--target=lab")
    assert "too few values" in printed
    assert rows["held_out_prediction"].isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["sensor", "--target=state"], "must hold numbers, but it has text such as 'on'"),
        (["sensor", "--target=lab", "--target=heat"], "only one --target"),
        (["sensor", "--target=lab", "--where=lab IS NULL"], "no value in the rows that meet"),
        (["sensor", "--target=lab", "--lags=-1"], "--lags must be numbers of rows"),
        (["sensor", "--target=lab", "--time=lab"], "--time 'lab' conflicts"),
        (["monitor", "--time=state"], "--time needs dates or numbers"),
        (["monitor", "--time=flow"], "not in time order: 'flow' goes back"),
        (["monitor", "--false-alarms=1"], "as 0.01 for 1%"),
    ],
)
def test_refusals(options, message, plant):
    plant.to_csv("t.csv", index=False)
    result = run(*options, "t.csv", "--out=out")
    assert (result.exit_code, Path("out").exists()) == (1, False)
    assert message in result.output


def test_rows_out_of_order_are_named(plant):
    plant.iloc[np.r_[0:10, 20:30, 10:20]].to_csv("t.csv", index=False)
    assert "to 2024-01-01 10:00:00 in row 22" in run("monitor", "t.csv", "--out=out").output


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    ("kind", "column"), [("JITLRegressor", "prediction"), ("SOMOutlierDetector", "outlier_score")]
)
def test_old_models_still_answer(version, kind, column, rng, tmp_path):
    model = load(path := Path(__file__).parents[1] / "saved" / version / f"{kind}.som")
    names = getattr(model, "feature_names_in_", None)
    X = pd.DataFrame(rng.normal(size=(20, model.n_features_in_)), columns=names)
    X.rename(columns=str).to_parquet(tmp_path / "t.parquet")
    result = run("predict", path, tmp_path / "t.parquet")
    assert result.exit_code == 0, result.output
    expected = model.predict(X) if column == "prediction" else -model.score_samples(X)
    found = pd.read_csv(io.StringIO(result.stdout)).filter(regex=f"^{column}(_\\d)?$")
    assert_allclose(found, expected.reshape(20, -1), rtol=1e-5)
