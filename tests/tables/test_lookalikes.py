"""Data that look like something else, and the reverse."""

import numpy as np
import pytest

from somatlas import SOM, read_table

GRADES = [1, 2, 3, 4, 5] * 20
FLOWS = np.random.default_rng(0).uniform(1, 50, 100).round(1).tolist()


@pytest.fixture
def read(tmp_path):
    def read(lines, **options):
        (tmp_path / "t.csv").write_text("\n".join(map(str, lines)) + "\n", encoding="utf-8")
        return read_table(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("label", ["2021 Q{}", "{} Jan 2024 10:00", "Lot 240{} A", "1{} Jan 2024"])
def test_spaces_in_labels_part_no_cells(read, label, separator):
    rows = [["wave", "q1", "q2"], *([label.format(i), str(i), str(7 - i)] for i in (3, 1, 4, 2))]
    frame = read(map(separator.join, rows))
    assert frame.columns == rows[0]
    assert frame["q2"].to_list() == [4, 6, 3, 5]


@pytest.mark.parametrize("label", ["Subtotal", "L{} Total"])
@pytest.mark.parametrize(("size", "grand"), [(2, False), (5, False), (3, True)])
def test_subtotals_are_left_out(read, label, size, grand):
    groups = np.random.default_rng(size).uniform(10, 500, (4, size, 2)).round(1)
    lines = ["line,a,b"]
    for i, group in enumerate(groups):
        lines += [f"L{i},{a},{b}" for a, b in group]
        lines += ["{},{:.1f},{:.1f}".format(label.format(i), *group.sum(axis=0))]
    lines += ["Grand Total,{:.1f},{:.1f}".format(*groups.sum(axis=(0, 1)))] * grand
    assert read(lines)["a"].to_list() == groups[..., 0].ravel().tolist()


@pytest.mark.parametrize(
    ("values", "code", "sibling"),
    [(FLOWS, -999, -998), (GRADES, 999, 998), (GRADES, 99, 98), (FLOWS, 9999, 8888)],
)
def test_two_codes_do_not_hide_each_other(read, values, code, sibling):
    lines = ["q", *values, *[code] * 10, sibling]
    with pytest.raises(ValueError, match=f"missing='{sibling}'"):
        read(lines)
    assert read(lines, missing=sibling)["q"].drop_nulls().to_list() == values


@pytest.mark.parametrize("codes", [[-200], [98], [-8, -9]])
def test_a_repeated_far_value_among_grades_is_asked_about(read, codes):
    with pytest.raises(ValueError, match=f"missing='{codes[-1]}'"):
        read(["q", *GRADES, *codes * 10])


@pytest.mark.parametrize(
    "values",
    [
        [95, 96, 95, 99] * 5,
        [*range(1010, 1015)] * 10 + [999],
        [9.99, 19.99, 14.99, 99.99],
        [0, 1, 10, 100] * 5,
    ],
)
def test_nines_near_their_column_and_doses_stay(read, values):
    assert read(["q", *values])["q"].to_list() == values


@pytest.mark.parametrize(
    "text",
    [
        "t,rpm,c,time,y/150,1000,0.25,30,61.2/250,1000,0.75,30,77.1/150,3000,0.75,90,88.8/"
        "250,3000,0.25,90,70.4/200,2000,0.5,60,95.1",
        "name,a,b,c/A,10.1,120.5,3/B,22.3,150.2,4/C,15.2,180.9,2/D,18.4,110.3,5/All,66.0,561.9,9.4",
        "name,a,b/A,1,1/B,3,2/C,2,5/D,4,1/Maria de la Cruz,,",
        "name,a,b,c/A,1,1,2/B,3,2,1/C,2,5,4//Exported,12",
    ],
    ids=["centre point", "total of some columns", "long name", "footer"],
)
def test_a_last_row_in_doubt_is_asked_about(read, text):
    with pytest.raises(ValueError, match="keep_rows='6'"):
        read(text.split("/"))
    assert len(read(text.split("/"), keep_rows=6)) == 5 - ("//" in text)


@pytest.mark.parametrize("cell", ["(300.00)", "($500.00)", "$1.2k", "$ -", "[n/a]"])
def test_an_amount_in_the_first_row_is_no_unit(read, cell):
    with pytest.raises(ValueError, match="Row 2, column 'profit'"):
        read(["month,profit", f"Jan,{cell}", "Feb,295.60", "Mar,801.90", "Apr,12.50"])


@pytest.mark.parametrize("names", ["2023,2024", "2010,2015,2018", "0.063,0.125,0.25,0.5,1,2"])
def test_years_and_sieve_sizes_are_not_taken_for_data(read, names):
    values = np.random.default_rng(1).uniform(0, 3000, (12, names.count(",") + 1)).round(1)
    lines = [f"Region,{names}", *(f"R{i}," + ",".join(map(str, v)) for i, v in enumerate(values))]
    with pytest.raises(ValueError, match="header=True"):
        read(lines)
    assert read(lines, header=True).columns[1:] == names.split(",")


def test_a_given_decimal_comma_holds_in_a_comma_separated_file(read):
    assert read(["name,n", "A,1.250", "B,2.500"], decimal=",")["n"].to_list() == [1250, 2500]


def test_a_model_fitted_in_python_has_nothing_to_remember(read):
    model = SOM((2, 2), random_state=0).fit(np.reshape(FLOWS, (-1, 1)))
    assert read(["q", *FLOWS], like=model)["q"].to_list() == FLOWS


def test_an_unknown_encoding_is_named(read):
    with pytest.raises(ValueError, match="no encoding 'ebcdick'"):
        read(["q", 1, 2], encoding="ebcdick")
