"""A saved classifier predicts the labels that it was given, in their own types."""

import enum
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.dtypes import StringDType
from numpy.testing import assert_array_equal

from somatlas import SOMClassifier, load
from somatlas.storage import labels as label_types
from somatlas.storage.encoding import Decoder

ROWS = [[0], [1]]
BERLIN = ZoneInfo("Europe/Berlin")
TWICE = datetime(2021, 10, 31, 2, 30, tzinfo=BERLIN)  # the clocks went back that night


def objects(*labels):
    return np.fromiter(labels, object)


def save(labels, path):
    (model := SOMClassifier().fit(ROWS, labels)).save(path)
    return model


@pytest.mark.parametrize(
    "labels",
    [
        objects(1, "a"),
        np.array([True, False]),
        np.array([1j, 2]),
        np.array([b"a", b"\xff\x00b"]),
        np.array(["2020", "2021"], "M8[ns]"),
        np.array([1, 2], "m8[h]"),
        np.array(["a", "é"], StringDType()),
        np.array(["a", "b"], StringDType(na_object=np.nan, coerce=False)),
        np.array(["a", "b"], StringDType(na_object=None)),
        np.array(["a", "b"], StringDType(na_object=pd.NA)),
        objects(date(2020, 1, 1), datetime(2020, 1, 1, 12)),
        objects(TWICE.replace(fold=1), datetime(2020, 1, 1, tzinfo=UTC)),
        objects(TWICE, datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=5.5)))),
        objects(time(6), timedelta(-1, 2, 3)),
        objects(np.datetime64(1, "ns"), "a"),
        objects(np.timedelta64(1, "ns"), np.timedelta64(2, "D")),
        objects(Decimal("1.50"), Fraction(1, 3)),
        objects(b"\xff", UUID(int=7)),
        objects(("a", 1), ("b", date(2020, 1, 1))),
        objects(pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(1)),
        pd.Series(pd.date_range(TWICE, periods=2, freq="h")),
        pd.Series(pd.date_range("2020", periods=2, tz="UTC")),
        pd.Series(pd.period_range("2020", periods=2, freq="Q")),
        pd.cut(pd.Series([0, 1]), [-np.inf, 0.5, 2]),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_of_any_type_come_back(labels, tmp_path):
    expected = save(labels, tmp_path / "m.som").predict(ROWS)
    predicted = load(tmp_path / "m.som").predict(ROWS)
    assert_array_equal(predicted, np.asarray(labels), strict=True)
    assert list(map(repr, predicted)) == list(map(repr, expected))


ZONES = st.sampled_from([None, UTC, BERLIN, ZoneInfo("Australia/Lord_Howe")])
LABELS = st.one_of(
    *(st.text(), st.binary(), st.integers(), st.floats(allow_nan=False), st.uuids()),
    *(st.decimals(allow_nan=False), st.fractions(), st.dates(), st.timedeltas()),
    *(st.datetimes(timezones=ZONES), st.times(timezones=ZONES)),
)


@given(label=LABELS)
def test_any_label_keeps_its_value_and_type(label, tmp_path):
    save(objects(label, label), tmp_path / "m.som")
    (found,) = load(tmp_path / "m.som").classes_
    assert (found, type(found), str(found)) == (label, type(label), str(label))


def test_a_zone_that_this_machine_lacks_becomes_its_offset(tmp_path, monkeypatch):
    def missing(key):
        raise ZoneInfoNotFoundError(key)

    summer = datetime(2021, 7, 1, tzinfo=BERLIN)
    save(objects(summer, summer), tmp_path / "m.som")
    monkeypatch.setattr(label_types, "ZoneInfo", missing)
    (found,) = load(tmp_path / "m.som").classes_
    assert (found, found.tzinfo) == (summer, timezone(timedelta(hours=2)))


def test_pandas_labels_ask_for_pandas(tmp_path, monkeypatch):
    save(pd.period_range("2020", periods=2, freq="D"), tmp_path / "m.som")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        load(tmp_path / "m.som")


@pytest.mark.parametrize("code", ["StringDType()", "|T16"])
def test_string_labels_of_version_1_open(code):
    found = Decoder(1, {}, {}).decode({"items": [code, ["a", "b"]]})
    assert_array_equal(found, np.array(["a", "b"], StringDType()), strict=True)


def test_labels_that_would_not_come_back_are_refused(tmp_path):
    red = enum.Enum("Colour", "RED").RED
    for labels in (objects(red, red), np.array([(0, 1), (1, 0)], "i8,i8")):
        with pytest.raises(ValueError, match=r"classes.* cannot be saved"):
            save(labels, tmp_path / "m.som")
