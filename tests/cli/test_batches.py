"""A table that is read in batches gives what it gives when read whole."""

import re
import tracemalloc

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from somatlas import SOM, plot
from somatlas.cli import app, listing, pictures
from somatlas.cli.columns import read_target, select_features
from somatlas.explorer import page
from somatlas.tables import Options, Table, batches

N = 300
ROW = np.arange(N)
LAST = ROW == N - 1


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def select(path, use=()):
    table = Table(path, Options(use=use))
    return select_features(table, np.ones(table.length, bool), {}, use)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 100)
    monkeypatch.setattr("somatlas.tables.table.KEPT_CELLS", 100)


@pytest.fixture
def table(rng):
    kind = rng.integers(0, 3, N)
    X = rng.normal(size=(N, 3)) + 4 * kind[:, None]
    X[5], X[200, 1] = np.nan, np.nan
    labels = pl.Series(["b", "a", None]).gather(kind)
    return pl.DataFrame(X, schema=["x", "y", "z"]).with_columns(kind=labels, n=ROW)


def test_columns_are_judged_on_all_their_rows(tmp_path, rng, small_batches):
    shuffled = rng.permutation(N)
    kept = {
        "constant at first": LAST * 1,
        "empty at first": np.where(ROW < N - 2, np.nan, ROW / 7),
        "running at first": ROW + LAST,
        "whole at first": ROW - LAST / 2,
        "repeats once": np.where(shuffled == 7, 8, shuffled),
        "rising in each batch no": ROW % 7 * 2,
        "year": 2000 + ROW % 5 + 900 * LAST,
        "late numbers": [None] * (N - 2) + ["1.5", "2"],
        "late comma": ["1.250"] * (N - 1) + ["0,5"],
    }
    left = {
        "n": (ROW, "a row number"),
        "shuffled": (shuffled, "a row number"),
        "level": (np.where(ROW < 100, np.nan, 5), "only one value"),
        "blank": (pl.Series([None] * N, dtype=pl.String), "empty"),
        "words": (["1"] * 30 + ["w"] * (N - 30), "text such as 'w', though 10% of it is numbers"),
    }
    columns = kept | {name: values for name, (values, _) in left.items()}
    pl.DataFrame(columns).write_parquet(tmp_path / "t.parquet")
    features, left_out, missing = select(tmp_path / "t.parquet")
    assert len(list(features)) > 20
    assert pl.concat(features).columns == list(kept)
    assert pl.concat(features)["late comma"][[0, -1]].to_list() == [1250, 0.5]
    assert left_out == {name: reason for name, (_, reason) in left.items()}
    assert missing["empty at first"] == N - 2


def test_a_late_date_settles_the_early_ones(tmp_path, small_batches):
    early = ["02/01/1970"] * (N - 1)
    pl.DataFrame({"d": [*early, "13/01/1970"]}).write_parquet(tmp_path / "t.parquet")
    assert pl.concat(select(tmp_path / "t.parquet", ["d"]).features)[0, 0] == 1
    pl.DataFrame({"d": [*early, "01/01/1970"]}).write_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="two ways"):
        select(tmp_path / "t.parquet", ["d"])


def test_a_targets_labels_come_from_every_batch(tmp_path, small_batches):
    labels = ["2"] * (N - 2) + ["3+", None]
    pl.DataFrame({"t": labels}).write_parquet(tmp_path / "t.parquet")
    assert read_target(Table(tmp_path / "t.parquet", Options()), "t").to_list() == labels


@pytest.mark.parametrize("bad", [np.inf, "oops"])
def test_a_late_bad_cell_is_named_and_nothing_changes(bad, table, tmp_path, small_batches):
    SOM((3, 3)).fit(table["x", "y"]).save(tmp_path / "m.som")
    y = table["y"].cast(pl.Series([bad]).dtype).scatter([170, 290], bad)
    table.with_columns(y).write_parquet(path := tmp_path / "t.parquet")
    before = set(tmp_path.iterdir())
    for command in (
        ["fit", path, "--out", tmp_path / "out"],
        ["predict", tmp_path / "m.som", path, "--out", tmp_path / "out.csv"],
        ["predict", tmp_path / "m.som", path],
    ):
        result = run(*command)
        assert result.exit_code == 1
        assert f"Row 171, column 'y': {str(bad)!r} (and 1 more)" in result.stderr
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("order", "CF")
def test_an_array_comes_back_whole(order, tmp_path, rng, small_batches):
    np.save(tmp_path / "t.npy", np.asarray(X := rng.random((N, 3), np.float32), order=order))
    np.testing.assert_array_equal(pl.concat(select(tmp_path / "t.npy").features), X)


def test_an_array_is_never_held_whole(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 20_000)
    monkeypatch.setattr("somatlas.tables.table.KEPT_CELLS", 20_000)
    np.save(tmp_path / "t.npy", X := rng.random((200_000, 4)))
    tracemalloc.start()
    try:
        assert sum(map(len, select(tmp_path / "t.npy").features)) == len(X)
        assert tracemalloc.get_traced_memory()[1] < X.nbytes / 4
    finally:
        tracemalloc.stop()


def test_batches_and_a_sample_change_only_the_pictures(table, tmp_path, monkeypatch):
    table.write_parquet(path := tmp_path / "t.parquet")
    pages, hit_maps = [], []
    monkeypatch.setattr(page, "render", lambda content, _: pages.append(content) or "")

    def save_all(som, X, *_, **__):
        hit_maps.append(plot.hit_map(som, X).collections[0].get_array().sum())
        return []

    monkeypatch.setattr(plot, "save_all", save_all)
    whole = run("fit", path, "--target", "kind", "--out", tmp_path / "whole")
    monkeypatch.setattr(batches, "BATCH_CELLS", 100)
    monkeypatch.setattr(pictures, "MOST_ROWS", 50)
    monkeypatch.setattr(listing, "MOST_ROWS", 50)
    parts = run("fit", path, "--target", "kind", "--out", tmp_path / "parts")
    assert (whole.exit_code, parts.exit_code) == (0, 0), whole.output + parts.output
    for name in ("rows.csv", "neurons.csv"):
        assert (tmp_path / "parts" / name).read_text() == (tmp_path / "whole" / name).read_text()
    rows = pl.read_csv(tmp_path / "parts/rows.csv")
    assert_frame_equal(rows[table.columns], table)
    assert (
        run("predict", tmp_path / "parts", path).stdout == (tmp_path / "parts/rows.csv").read_text()
    )
    for neuron, majority in pl.read_csv(tmp_path / "parts/neurons.csv")[
        "neuron", "majority_kind"
    ].rows():
        assert majority in (
            rows.filter(neuron=neuron)["kind"].drop_nulls().mode().to_list() or [None]
        )

    summaries = [re.sub(r"[\d.]+ s\n", "", r.stdout).split("Wrote")[0] for r in (whole, parts)]
    said = "an even sample of 50 of the 300 rows"
    assert said in summaries[1].removeprefix(summaries[0]).splitlines()[0]
    assert said in pages[1].notes[-2]
    assert "sample" not in " ".join(pages[0].notes)
    assert hit_maps == [N - 1, N - 1]
    np.testing.assert_array_equal(pages[1].hits, pages[0].hits)
    shown = pages[1].table
    listed_rows = shown["numbers"] - pages[0].table["numbers"][0]
    assert set(listed_rows // 6) == set(range(50))
    cells = {column["name"]: column["cells"] for column in shown["columns"]}
    np.testing.assert_array_equal(cells["x"], table["x"].gather(listed_rows))
    np.testing.assert_array_equal(shown["neurons"], rows["neuron"].gather(listed_rows))
