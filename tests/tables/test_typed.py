"""Parquet columns that come with a type other than a number."""

from datetime import date, datetime, time, timedelta

import polars as pl
import pytest

from somatlas import read_table


@pytest.mark.parametrize(
    "value",
    [date(2024, 1, 2), datetime(2024, 1, 2, 3), time(3), timedelta(1), True],
    ids=str,
)
def test_they_do_not_stop_the_numbers_beside_them(value, tmp_path):
    table = pl.DataFrame({"other": [value] * 5, "x": [1.5, 2.5, 0.5, 7.0, 3.0]})
    table.write_parquet(tmp_path / "t.parquet")
    found = read_table(tmp_path / "t.parquet")
    assert found.columns == ["other", "x"]
    assert found["x"].equals(table["x"])
