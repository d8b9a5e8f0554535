"""Cells that --missing names read as empty ones do."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from somatlas import plot
from somatlas.cli import app, batches
from somatlas.cli.columns import read_target, select_features
from somatlas.cli.numbers import Numbers
from somatlas.cli.sources import open_table

MARKERS = ["Bad Input", "i/o timeout", "-9999", "-999,9", "inf"]


def values(path, missing=MARKERS, use=()):
    numbers = Numbers(open_table(path, missing=missing))
    return pl.concat(select_features(numbers, {}, use).features)


@pytest.mark.parametrize("marker", ["BAD\xa0INPUT ", "I/O Timeout", "-9999", "-9999,00", "-999,90"])
@pytest.mark.parametrize("places", [[0], [11], [5], range(2, 12)], ids=str)
def test_a_row_of_markers_is_a_row_of_gaps_anywhere(marker, places, tmp_path):
    rows = [f"{marker};{marker}" if i in places else f"{i},5;{i * i},25" for i in range(12)]
    (path := tmp_path / "t.csv").write_text("\n".join(["x;y", *rows]), "utf-8")
    expected = [(None, None) if i in places else (i + 0.5, i * i + 0.25) for i in range(12)]
    assert values(path).rows() == expected


def test_files_with_types(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_CELLS", 4)
    floats = np.array([1.5, -999.9, 3, np.inf, -9999], np.float32)
    np.save(tmp_path / "t.npy", floats)
    whole, words = [1, -9999, 7, -9999, -9999], ["2", "bad input", "5", "-9999.0", "inf"]
    pl.DataFrame({"f": floats, "i": whole, "s": words}).write_parquet(tmp_path / "t.parquet")
    assert values(tmp_path / "t.npy").to_series().to_list() == [1.5, None, 3, None, None]
    gap = (None,) * 3
    assert values(tmp_path / "t.parquet").rows() == [(1.5, 1, 2), gap, (3, 7, 5), gap, gap]


def test_a_marker_is_no_label(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,t\n1,a\n2,Bad input\n4,-9999.0\n3,b\n")
    target = read_target(Numbers(open_table(path, missing=MARKERS)), "t")
    assert target.to_list() == ["a", None, None, "b"]


def test_errors_lead_to_the_option(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n1,1\n2,Off\n4,Off\n3,Off\nBad,7\nShut,Off\n9,2\n")
    with pytest.raises(ValueError, match=r"not a number.* --missing 'Bad' --missing 'Shut' "):
        values(path)
    with pytest.raises(ValueError, match=r"'y' is text such as 'Off'.* --missing"):
        values(path, ["Bad", "Shut"], use=["y"])


def test_both_commands_take_it_and_keep_the_cells(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(plot, "save_all", lambda *_, **__: [])
    monkeypatch.chdir(tmp_path)
    lines = ["x,y", "Bad Input,-9999", *(f"{x},{y}" for x, y in rng.random((30, 2)))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    options = ["--missing", "bad input", "--missing", "-9999"]
    CliRunner().invoke(app, ["fit", "t.csv", "--out", "out", *options])
    placed = CliRunner().invoke(app, ["predict", "out", "t.csv", *options]).stdout
    assert placed == (tmp_path / "out/rows.csv").read_text()
    assert placed.splitlines()[1] == "Bad Input,-9999,-1,,,-1,"
