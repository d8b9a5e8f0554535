"""Missing values by word and by code, and values at a limit."""

import numpy as np
import polars as pl
import pytest

from somatlas import read_table
from somatlas.tables import batches

MARKERS = ["Bad Input", "i/o timeout", "-9999", "-999,9", "inf"]


def values(path, missing=MARKERS):
    return read_table(path, missing=missing)


def column(folder, cells, **options):
    (folder / "t.csv").write_text(
        "".join(f"{c};{i or 'n'}\n" for i, c in enumerate(["x", *cells])), "utf-8"
    )
    return read_table(folder / "t.csv", header=True, **options)["x"].to_list()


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
    cells = ["a", "Bad input", "-9999.0", "None", "-", "NA"]
    assert column(tmp_path, cells, missing=MARKERS) == ["a", None, None, "None", "-", None]


def test_errors_lead_to_the_option(tmp_path):
    with pytest.raises(ValueError, match=r"not a number.* missing='Bad' missing='Shut' "):
        column(tmp_path, [1, 2, "Bad", 4, "Shut"])


FLOWS = np.random.default_rng(0).normal(40, 10, 60).round(2).tolist()


@pytest.mark.parametrize("count", [1, 5, 200])
@pytest.mark.parametrize("code", [-999, -9999, -999.9, -99, 9999, 999999999, 1e30, -3.4e38])
def test_usual_codes_are_missing_values_and_listed(code, count, tmp_path, caplog):
    assert column(tmp_path, [*FLOWS, *[code] * count]) == [*FLOWS, *[None] * count]
    assert f"{code:g} ({count})" in caplog.text
    assert column(tmp_path, [*FLOWS, code], keep_values=code)[-1] == code


def test_several_codes_in_one_column(tmp_path):
    assert column(tmp_path, [-999, -9999, 1e30, *FLOWS]) == [None] * 3 + FLOWS
    assert column(tmp_path, [1, 3, 2, 99, 5, 4, -99]) == [1, 3, 2, None, 5, 4, None]
    assert column(tmp_path, [2700, -999, 6300, 4000]) == [2700, None, 6300, 4000]


@pytest.mark.parametrize(
    "cells",
    [
        [999, 99, *range(0, 900, 7)],
        [-999, *range(-2000, 2000, 99)],
        [0] * 9 + [1000 + flow for flow in FLOWS],
        [20] * 9 + [1000 + flow for flow in FLOWS],
        [0, 100, 0, 0, 100, 100],
        [-200, *FLOWS],
    ],
    ids=["nines inside", "negative", "zero", "idle", "two values", "once"],
)
def test_values_that_are_no_codes(cells, tmp_path):
    assert column(tmp_path, cells) == cells


@pytest.mark.parametrize("code", [-200, 65535])
def test_another_repeated_value_far_outside_is_asked_about(code, tmp_path):
    cells = [*FLOWS, *[code] * 4]
    with pytest.raises(ValueError, match=f"in 4 rows.* missing='{code}' .* keep_values='{code}'"):
        column(tmp_path, cells)
    assert column(tmp_path, cells, missing=code) == [*FLOWS, *[None] * 4]
    assert column(tmp_path, cells, keep_values=code) == cells


def test_limits_are_values_and_listed(tmp_path, caplog):
    cells = ["<0,5", "< 0,5", "≤2", "<0,5", "3,5", *[">999"] * 4, "<-5"]
    assert column(tmp_path, cells) == [0.25, 0.25, 1, 0.25, 3.5, *[999] * 4, -5]
    assert "9 limits such as '<0,5'" in caplog.text
    with pytest.raises(ValueError, match=r"'n.d.' is not a number.* the limit in its place"):
        column(tmp_path, [1, 2, "n.d.", 4])
