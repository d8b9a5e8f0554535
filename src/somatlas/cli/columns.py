"""Which columns shape the map."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.cli.numbers import DATE_LIKE, Numbers
from somatlas.cli.sheet import NO_LABEL
from somatlas.plot.canvas import MOST_CLASSES

_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid)|id (number|no|nr)|index|idx|row|row (number|no|nr)|"
    r"unnamed \d+|index level \d+|#"
)
_COUNTER_NAME = re.compile(
    r"(.* )?(no|nr|num|number|code|key|serial)|sample|record|obs|observation|subject|case"
)
_YEAR_NAME = re.compile(r"(?!.*\bper )(.* )?(year|yr|jahr|ann[eé]e|a[nñ]o)( .*)?")
_MOST_GRADES = 10
IN_DAYS = " (days since 1970)"
_DATE_NAME = re.compile(r"(?!.*\bto )(.* )?(date|datum|datetime|timestamp)( .*)?")


class Selection(NamedTuple):
    """The columns to map, as numbers, and why each other one was left out."""

    features: pl.DataFrame
    left_out: dict[str, str]


def select_features(
    numbers: Numbers, ruled_out: dict[str, str], forced: Collection[str]
) -> Selection:
    """Choose among the columns that are not `ruled_out`; the `forced` ones are always taken."""
    features, left_out = [], {}
    for name in numbers.sheet.cells.columns:
        if name in forced:
            features.append(read_feature(numbers, name))
            continue
        reason = ruled_out.get(name) or _reason_by_kind(numbers, name)
        values = pl.Series() if reason else numbers.read(name)
        if reason := reason or _reason_by_values(name, values):
            left_out[name] = reason
        else:
            features.append(values)
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:6])
        raise ValueError(
            f"No column of numbers is left to map ({reasons}). See --use and --separator."
        )
    return Selection(pl.DataFrame(features), left_out)


def read_feature(numbers: Numbers, name: str) -> pl.Series:
    """Return a column as numbers. Dates count in days, under a name that says so."""
    if _holds_dates(numbers, name):
        return numbers.read_dates(name).alias(name + IN_DAYS)
    return numbers.read(name)


def read_like(numbers: Numbers, feature: str) -> pl.Series:
    """Return the column that `read_feature` made a model's `feature` from."""
    name = feature if feature in numbers.sheet.cells.columns else feature.removesuffix(IN_DAYS)
    read = numbers.read if name == feature else numbers.read_dates
    return read(numbers.sheet.find(name, "which the model needs")).alias(feature)


def read_target(numbers: Numbers, name: str) -> pl.Series:
    """Return a column as numbers if it holds them, and otherwise as labels."""
    share = numbers.share(name)
    graded = share < 1 and numbers.text(name).n_unique() <= _MOST_GRADES  # such as 1, 2 and 3+
    if share > 0.5 and not graded and not _has_leading_zeros(numbers, name):
        return numbers.read(name)
    labels = numbers.sheet.cells[name].cast(pl.String).str.strip_chars()
    labels = labels.set(labels.str.to_lowercase().is_in(NO_LABEL).fill_null(True), None)
    if not 0 < (count := labels.drop_nulls().n_unique()) <= MOST_CLASSES:
        raise ValueError(
            f"The target {name!r} has {count:,} different labels; it needs 1 to {MOST_CLASSES}."
        )
    return labels


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=I[Dd]$|[A-Z][a-z]{2})", " ", name)
    return " ".join(re.split(r"[\s_.:\-()\[\]]+", spaced.lower())).strip()


def _holds_dates(numbers: Numbers, name: str) -> bool:
    kind = numbers.sheet.cells[name].dtype
    if kind != pl.String:
        return kind in (pl.Date, pl.Datetime)
    sample = numbers.sample(name)
    return 2 * sample.str.contains(DATE_LIKE).sum() > len(sample) and numbers.share(name) <= 0.5


def _has_leading_zeros(numbers: Numbers, name: str) -> bool:
    if numbers.sheet.cells[name].dtype != pl.String:
        return False
    sample = numbers.sample(name)
    return sample.str.contains(r"^0\d").any() and not sample.str.contains(r"[.,]").any()


def _reason_by_kind(numbers: Numbers, name: str) -> str | None:
    typed = numbers.sheet.cells[name].dtype.is_numeric()
    if not typed and not len(numbers.sample(name)):
        return "empty"
    if _holds_dates(numbers, name):
        return "a date"
    if (share := numbers.share(name)) <= 0.5:
        sample = numbers.sample(name)
        if not share:
            return "text"
        word = sample.filter(~sample.str.contains(r"^[-+\d.,]+$")).first()
        return f"text such as {word!r}, though {share:.0%} of it is numbers"
    if _has_leading_zeros(numbers, name):
        return "an id"
    named_id = _ID_NAME.fullmatch(_words(name)) and not typed
    return "an id" if named_id and not numbers.sample(name).str.contains(r"[.,]").any() else None


def _reason_by_values(name: str, column: pl.Series) -> str | None:
    values, words = column.drop_nulls().to_numpy(), _words(name)
    if not len(values):
        return "empty"
    whole = not (values % 1).any()
    if whole and _YEAR_NAME.fullmatch(words) and values.min() >= 1000 and values.max() <= 2200:
        return "a year"
    if _DATE_NAME.fullmatch(words) and values.min() > 10_000:
        return "a date"
    if values.min() == values.max():
        return "the same in every row"
    if not whole:
        return None
    distinct = len(values) == len(np.unique(values))
    rising = (np.diff(values) > 0).all()
    if distinct and len(values) >= (5 if rising else 20) and np.ptp(values) == len(values) - 1:
        return "a row number"
    # "NO" is also a gas, and "number" may end the name of a count: those must never repeat.
    counter = rising and _COUNTER_NAME.fullmatch(words)
    return "an id" if counter or _ID_NAME.fullmatch(words) else None
