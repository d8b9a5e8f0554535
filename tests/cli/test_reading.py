"""How the command reads a table, what a model remembers of that, and how results are written."""

import datetime
import io
import os
import pathlib
import signal
import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from typer.testing import CliRunner

from somatlas import SOM, load, plot, read_table
from somatlas.cli import app

RNG = np.random.default_rng(0)
PLANT = pl.DataFrame(
    {
        "pH": RNG.integers(6001, 8999, 80) / 1000,
        "flow": RNG.normal(40, 5, 80).round(1),
        "power": RNG.normal(100, 10, 80).round(1),
        "kind": RNG.choice(["a", "b"], 80),
    }
)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "figures" not in request.node.name:
        monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])


def write(table, name="t.csv", **options):
    text = table if isinstance(table, str) else table.write_csv(**options)
    pathlib.Path(name).write_text(text, "utf-8")
    return name


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments))
    assert result.exit_code == status, result.output
    return result


def fit(table, *options):
    return " ".join(run("fit", write(table), "--out", "out", "--force", *options).stdout.split())


def predict(table, **options):
    printed = run("predict", "out", write(table, "new.csv", **options)).stdout
    return pl.read_csv(io.StringIO(printed), infer_schema_length=None)


def neurons():
    return pl.read_csv("out/rows.csv", infer_schema=False)["neuron"].cast(int).to_list()


def test_another_column_cannot_change_how_a_model_s_column_is_read():
    fit(PLANT.write_csv(float_precision=3))
    cells = PLANT.with_columns(
        pl.Series("pH", [f"{value:.3f}" for value in PLANT["pH"]]),
        pl.col("flow", "power").cast(pl.String).str.replace(".", ",", literal=True),
    )
    assert predict(cells, separator=";")["neuron"].to_list() == neurons()
    like = read_table("new.csv", like=load("out/model.som"))
    assert like["pH"].equals(PLANT["pH"])


def test_a_model_remembers_marks_codes_and_answers():
    rows = PLANT[:, 1:3].cast(pl.String)
    rows[0, 0], rows[1, 1], rows[2, 0], rows[3, 1] = "Bad Input", "-200", "-999", "<5"
    printed = fit(rows, "--missing", "bad input", "--missing", "-200")
    assert "Missing values: flow (2), power (1)" in printed
    assert "-999 (1)" in printed
    for row in range(4):
        assert predict(rows[row])["neuron"].to_list() == neurons()[row : row + 1]
    assert predict("flow,power\n-9999,-999\n")["neuron"].to_list() == [-1]
    ratings = "1,2,3,4,5\n" + "".join(
        f"{','.join(map(str, r))}\n" for r in RNG.integers(1, 6, (40, 5))
    )
    assert "--no-header" in run("fit", write(ratings), "--out", "other", status=1).stderr
    fit(ratings, "--no-header")
    assert predict(ratings)["neuron"].to_list() == neurons()


def test_percent_cannot_come_or_go():
    fit(PLANT.with_columns(pl.format("{}%", "flow").alias("flow")))
    assert "was in %" in run("predict", "out", write(PLANT), status=1).stderr
    PLANT.with_columns(pl.col("flow") / 100).write_parquet("t.parquet")
    placed = pl.read_csv(io.StringIO(run("predict", "out", "t.parquet").stdout))
    assert placed["neuron"].to_list() == neurons()


def test_bookkeeping_columns_do_not_shape_the_map():
    rows = (
        f"{i},{900 + i * i},00{i},{2000 + i % 3},{13 + i}/02/2024,{45_000 + i},5,,"
        f"{i * i % 11},{i / 7},{i % 3},0{i * i % 7}\n"
        for i in range(6)
    )
    text = "n,SampleID,tag,Year,when,Date,level,blank,NO,refractive index,years,hour\n" + "".join(
        rows
    )
    printed = fit(text)
    assert (
        "(4): NO, refractive index, years, hour Left out: n (a row number), SampleID (an id), "
        in printed
    )
    assert "tag (an id), Year (a year), when (a date), Date (a date), level (only one" in printed
    fit(text, "--use", "Year,when,Date")
    days = pl.read_csv("out/neurons.csv")["Date (days since 1970)"]
    assert days.is_between(45_000 - 25_569, 45_005 - 25_569).all()
    assert predict(text[: text.index("\n1,")].replace("13/02", "12/02"))["off_map"].to_list() == [
        False
    ]


def test_a_column_with_a_problem_can_be_ignored():
    table = PLANT.with_columns(place=pl.Series([f"{'=' * (i % 9 == 0)}{i}" for i in range(80)]))
    assert "--ignore 'place'" in run("fit", write(table), "--out", "out", status=1).stderr
    assert "place (ignored)" in fit(table, "--ignore", "place")


def test_its_own_rows_can_be_mapped_again():
    fit(PLANT.rename({"pH": "=1+1", "flow": "^x$", "power": "distance"}), "--target", "kind")
    first, text = neurons(), pathlib.Path("out/rows.csv").read_text()
    assert predict(text)["som_neuron"].to_list() == first
    assert "Columns used (3): =1+1, ^x$, distance Left" in fit(text)
    assert "(the target)" in fit(text, "--target", "^x$")


def test_where_picks_the_rows_that_shape_the_map():
    table = pl.concat([PLANT, PLANT[:20].with_columns(power=0.0, flow=0.0)]).sample(
        fraction=1, shuffle=True, seed=0
    )
    printed = fit(table, "--where", "POWER > 50 AND kind IN ('a', 'b')", "--target", "kind")
    assert "80 rows meet --where" in printed
    running = table.filter(pl.col("power") > 50)[:, :3]
    expected = SOM(topology="hexagonal", scale="standard").fit(running)
    assert neurons() == expected.predict(table[:, :3]).tolist()
    assert pl.read_csv("out/rows.csv")["off_map"].to_list() == (table["power"] == 0).to_list()


def test_several_targets_in_the_tables_and_figures():
    fit(PLANT, "--target", "kind", "--target", "pH")
    assert {"majority_kind", "mean_pH"} <= set(pl.read_csv("out/clusters.csv").columns)
    assert {"classification_map.png", "metric_map_2.png"} <= set(os.listdir("out"))
    assert "Mean pH" in pathlib.Path("out/map.html").read_text("utf-8")
    assert list(load("out/model.som").feature_names_in_) == ["flow", "power"]


def test_gross_outliers_are_named_by_their_row_in_the_file():
    table = PLANT.clone()
    table[10, "flow"] = 41_250.0
    printed = fit("Title\n\n" + table.write_csv(), "--where", "pH > 0")
    assert "do not shape the map: 1, in row 14 " in printed
    assert pl.read_csv("out/clusters.csv")["flow"].max() < 60


def test_a_column_in_other_units_is_named():
    fit(PLANT)
    assert not run("predict", "out", "t.csv").stderr
    result = run("predict", "out", write(PLANT.with_columns(pl.col("flow") * 60)))
    assert "80 of 80 rows lie off the map" in result.stderr
    assert "'flow'" in result.stderr
    assert pl.read_csv(io.StringIO(result.stdout))["off_map"].all()


def test_rows_have_one_decimal_mark_and_keep_their_midnight():
    fit(PLANT.with_columns(pl.col("power") * 10).write_csv(separator=";", decimal_comma=True))
    assert pl.read_csv("out/rows.csv")["flow"].equals(PLANT["flow"])
    book = openpyxl.Workbook()
    book.active.append(["time", "a", "b"])
    for hour in range(12):
        book.active.append([datetime.datetime(2024, 1, 1, hour), *RNG.random(2)])
    book.save("t.xlsx")
    run("fit", "t.xlsx", "--out", "out", "--force")
    assert pl.read_csv("out/rows.csv")["time"][0] == "2024-01-01 00:00:00"


def test_results_are_written_whatever_the_console_does():
    write(PLANT.rename({"flow": "Δp"}))
    code = "from somatlas import cli, plot; plot.save_all = lambda *a, **k: []; cli.app()"
    command = [sys.executable, "-c", code, "fit", "t.csv", "--out", "out"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.stdout.close()
    assert rb"\u0394p" in lines[1]
    assert (process.returncode, len(neurons())) == (0, 80)


@pytest.mark.parametrize("fault", ["terminated", "open elsewhere"])
def test_results_are_replaced_whole_or_not_at_all(fault, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in pathlib.Path().rglob("*")}

    def replace(path, target, replace=pathlib.Path.replace):
        if (path.parent.name, path.name) == ("out", "rows.csv"):
            if fault == "terminated":
                signal.raise_signal(signal.SIGTERM)
            raise PermissionError
        return replace(path, target)

    fit(PLANT)
    before = contents()
    monkeypatch.setattr(pathlib.Path, "replace", replace)
    status = 143 if fault == "terminated" else 1
    result = run("fit", "t.csv", "--out", "out", "--force", "--shape", "3x3", status=status)
    assert contents() == before
    assert fault == "terminated" or "rows.csv. Is it open elsewhere?" in result.stderr


def test_python_takes_up_the_command_s_model_from_its_folder():
    table = PLANT.with_columns(
        grade=pl.Series(np.where(PLANT["flow"] > PLANT["flow"].median(), "High", "Low"))
    )
    fit(table, "--use", "grade")
    model = load("out")
    write(table.with_columns(pl.col("grade").str.to_uppercase(), note=pl.lit("x")), "new.csv")
    frame = read_table("new.csv", like=model)
    assert frame["grade"].equals(table["grade"])
    with pytest.raises(ValueError, match=r"also has \['kind', 'note'\]. Pass X\[list"):
        model.predict(frame)
    assert model.som_.predict(frame[list(model.feature_names_in_)]).tolist() == neurons()
