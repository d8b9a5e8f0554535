"""What is data stays, whatever it is called and however the file is written."""

import csv
import datetime
import gzip
import io
import subprocess
import sys
from collections import Counter

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somatlas import read_table
from somatlas.tables import text

WORDS = ["total", "Total", "mean", "Average", "limit", "min", "Max", "Somme", "LOD", "sd", "n"]
NAMES = ["Ann", "north", "b-2", "x y", "1st", 'say "hi"', "a,b;c", "é"]


def read(folder, content, name="t.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(folder / name, **options)


def random_table(rng):
    count, columns = int(rng.integers(5, 80)), {}
    for place in range(rng.integers(1, 7)):
        kind, size = rng.integers(5), 10.0 ** rng.integers(-1, 5)
        values = [
            rng.normal(size, size / 3, count).round(rng.integers(1, 5)),
            (size * rng.lognormal(0, 1, count)).round(2),
            rng.normal(0, size, count),
            rng.integers(1, 6, count),
            rng.integers(0, 10 * size + 2, count),
        ][kind].tolist()
        columns[f"v{place}"] = [None if place and rng.random() < 0.05 else v for v in values]
    for place in range(rng.integers(1, 3)):
        labels = rng.choice(NAMES + WORDS * rng.integers(2), count).tolist()
        for row in rng.choice([0, 1, count // 2, -2, -1], rng.integers(1, 3)):
            labels[row] = str(rng.choice(WORDS))
        columns[f"label {place}"] = labels
    return {name: columns[name] for name in rng.permutation(list(columns)).tolist()}


def written(columns, rng):
    separator, mark = str(rng.choice([*",;\t|"])), str(rng.choice([*".,"]))
    grouping, gap = "," * (rng.random() < 0.2), str(rng.choice(["", "NA", "n/a"]))
    grouping *= (separator, mark) != (",", ",")  # there 1.250 is taken for what programs write
    marks = str.maketrans(".,", mark + ".,".replace(mark, ""))

    def cell(value):
        return (
            gap
            if value is None
            else value
            if isinstance(value, str)
            else f"{value:{grouping}}".translate(marks)
        )

    out, quoting = io.StringIO(), rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    writer = csv.writer(
        out, delimiter=separator, quoting=quoting, lineterminator=str(rng.choice(["\n", "\r\n"]))
    )
    writer.writerows([["A report"], []] * rng.integers(2) + [columns])
    writer.writerows(map(cell, row) for row in zip(*columns.values(), strict=True))
    return out.getvalue().encode(str(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))


def test_random_tables_are_read_back_equal_or_refused_with_a_way_out(tmp_path):
    outcomes = Counter()

    @settings(max_examples=400)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        columns = random_table(rng)
        try:
            found, refusal = read(tmp_path, written(columns, rng)), None
        except ValueError as error:
            refusal = str(error)
        outcomes[refusal is None] += 1
        if refusal is None:
            assert found.to_dict(as_series=False) == columns
        else:
            assert any(
                f"{option}=" in refusal for option in ("keep_rows", "keep_values", "decimal")
            )

    check()
    assert outcomes[True] >= 0.95 * outcomes.total(), outcomes


@pytest.mark.parametrize(
    "last", ["Somme,51,24.5,6", "Average,3,,", "\ntotal,40,,\nrevision,,22.5,"]
)
def test_a_label_alone_proves_nothing(last, tmp_path, rng):
    kinds = rng.choice(["partial", "total", "revision"], 60)
    rows = (
        f"{k},{rng.integers(1, 80)},{rng.normal(25, 4):.1f},{rng.integers(3, 12)}\n" for k in kinds
    )
    found = read(tmp_path, "surgery,age,bmi,stay\n" + "".join(rows) + last)
    assert found["surgery"].to_list() == [*kinds, *(row.split(",")[0] for row in last.split())]


def test_a_row_of_average_grades_is_no_mean(tmp_path):
    grades = np.random.default_rng(0).permuted(np.tile([1, 2, 3, 4, 5], (12, 20)), axis=1).T
    lines = [",".join(map(str, row)) for row in ([*"abcdefghijkl"], *grades, [3] * 12)]
    assert len(read(tmp_path, "\n".join(lines))) == 101


def test_columns_have_types(tmp_path):
    content = "id,hour,when,day,share,price,tiny,serial\n"
    content += "00417,00,2024-01-31 08:30,01/02/2024,5%,-$5.5,1e-3,12345678901234567891\n"
    content += "00023,18,2024-02-01,03/02/2024,0,$2,2e-3,12345678901234567892\n"
    assert read(tmp_path, content).row(1) == (
        *("00023", 18, datetime.datetime(2024, 2, 1), "03/02/2024"),  # that day may be in March
        *(0, 2, 0.002, "12345678901234567892"),
    )
    found = read(tmp_path, content, use="ID", ignore=["price"])
    assert found["id", "share", "price"].row(0) == (417, 0.05, "-$5.5")


@pytest.mark.parametrize("cell", [45322.5, datetime.datetime(2024, 1, 31, 12), 20240131])
def test_a_spreadsheet_s_dates(cell, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Date", "a"], [cell, 1], [cell, 2]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", use="Date")["Date"][0].date() == datetime.date(
        2024, 1, 31
    )


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("t.data", "2\n#n a b\n# made\n1.5 x red\n# more\n2.5  7\n", ["a", "b", "label"]),
        ("t.data", "#n a b\n#l kind\n1.5 NaN red\n2.5 7\n", ["a", "b", "kind"]),
        ("t.dat", "2\n1.5 x red\n2.5\t7\n", ["column_1", "column_2", "label"]),
        (
            "t.lrn",
            "# c\n% 2\n% 3\n% 1\t1\t9\n% a 1\tb\tKey\n1.5\tNaN\t1\n2.5\t7\t2\n",
            ["a 1", "b", "Key"],
        ),
        ("t.lrn", "%2\n%3\n%1 1 0\n%a b c\n1.5 NaN 4\n2.5 7 3\n", ["a", "b", "c"]),
    ],
)
def test_other_som_programs_files(name, content, columns, tmp_path):
    found = read(tmp_path, content, name)
    assert found.columns == columns
    assert [row[:2] for row in found.rows()] == [(1.5, None), (2.5, 7)]
    assert found.dtypes[2] == pl.String


def test_blocks_change_nothing(tmp_path, monkeypatch):
    rows = [f'{i},{i}.25,"line\n{i}"' for i in range(400)]
    rows[250], rows[300], rows[399] = '1.5,<2,5" wide', "n,x,note", "7, NaN ,last"
    content = "\n".join(["Title", "n,x,note", *rows[:100], "", *rows[100:]])
    whole = read(tmp_path, content)
    assert whole.shape == (399, 3)
    assert whole.row(250) == (1.5, 1, '5" wide')
    monkeypatch.setattr(text, "BLOCK_BYTES", 500)
    content = content.replace('5" wide', '"5"" wide"')
    assert read(tmp_path, gzip.compress(content.encode()), "t.csv.gz").equals(whole)
    with pytest.raises(ValueError, match=r"Row 354, column 'x': 'oops'"):
        read(tmp_path, content.replace("350.25", "oops"))


def test_short_rows_are_listed(tmp_path, caplog):
    assert read(tmp_path, "a,b,c\n1.5,2,3\n2.5,7\n3.5,1,\n")["c"].to_list() == [3, None, None]
    assert "Short rows end in missing values: 3." in caplog.text


def test_the_reader_knows_nothing_of_maps():
    code = "import sys, somatlas.tables; print(*(m for m in sys.modules if 'somatlas.' in m))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in loaded} == {"tables", "files", "version"}
