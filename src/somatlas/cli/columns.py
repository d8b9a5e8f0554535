"""Which columns shape the map."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import polars as pl

from somatlas.cli.batches import Feature, Features
from somatlas.cli.numbers import DATE_LIKE, Numbers
from somatlas.cli.sheet import NO_LABEL
from somatlas.cli.survey import Profile, distinct, survey
from somatlas.plot.canvas import MOST_CLASSES

_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid)|id (number|no|nr)|index|idx|row|row (number|no|nr|name)|"
    r"unnamed \d+|index level \d+|#"
)
_COUNTER_NAME = re.compile(
    r"(.* )?(no|nr|num|number|code|key|serial)|sample|record|obs|observation|subject|case"
)
_YEAR_NAME = re.compile(r"(?!.*\bper )(.* )?(year|yr|jahr|ann[eé]e|a[nñ]o)( .*)?")
_MOST_GRADES = 10
_MOST_COUNTED = 100_000  # different labels
_MISSING_HINT = " If its words stand for no value, name each with --missing."
IN_DAYS = " (days since 1970)"
_DATE_NAME = re.compile(r"(?!.*\bto )(.* )?(date|datum|datetime|timestamp)( .*)?")


class Selection(NamedTuple):
    """The columns to map, why each other one was left out, and how many values the first lack."""

    features: Features
    left_out: dict[str, str]
    missing: dict[str, int]


def select_features(
    numbers: Numbers, ruled_out: dict[str, str], forced: Collection[str]
) -> Selection:
    """Choose among the columns that are not `ruled_out`; the `forced` ones are always taken."""
    source, candidates, reasons = numbers.source, [], {}
    for name in source.names:
        if name in forced:
            candidates.append(read_feature(numbers, name))
        elif reason := ruled_out.get(name) or _reason_by_kind(numbers, name):
            reasons[name] = reason
        else:
            candidates.append(numbers.feature(name))
    profiles, chosen = survey(Features(source, candidates)), []
    for feature in candidates:
        alone, profile = Features(source, [feature]), profiles[feature.name]
        if feature.column not in forced and (reason := _reason_by_values(alone, profile)):
            reasons[feature.column] = reason
        else:
            chosen.append(feature)
    left_out = {name: reasons[name] for name in source.names if name in reasons}
    if not chosen:
        why = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:6])
        raise ValueError(f"No column of numbers is left to map ({why}). See --use and --separator.")
    missing = {feature.name: source.length - profiles[feature.name].count for feature in chosen}
    return Selection(Features(source, chosen), left_out, missing)


def read_feature(numbers: Numbers, name: str) -> Feature:
    """Return a column as numbers. Dates count in days, under a name that says so."""
    if _holds_dates(numbers, name):
        return numbers.dates(name)._replace(name=name + IN_DAYS)
    if text := _as_text(numbers, name):
        raise ValueError(
            f"Column {name!r} is {text}, and text cannot shape the map. Drop --use for it; "
            f"--target shows labels on the map.{_MISSING_HINT * bool(numbers.share(name))}"
        )
    return numbers.feature(name)


def read_like(numbers: Numbers, feature: str) -> Feature:
    """Return the column that `read_feature` made a model's `feature` from."""
    name = feature if feature in numbers.source.schema else feature.removesuffix(IN_DAYS)
    read = numbers.feature if name == feature else numbers.dates
    return read(numbers.source.find(name, "which the model needs"))._replace(name=feature)


def read_target(numbers: Numbers, name: str) -> pl.Series:
    """Return a column as numbers if it holds them, and otherwise as an Enum of sorted labels."""
    source, share = numbers.source, numbers.share(name)
    # Grades such as 1, 2 and 3+ are labels.
    graded = share < 1 and len(distinct(numbers.text(name), _MOST_GRADES)) <= _MOST_GRADES
    if share > 0.5 and not graded and not _has_leading_zeros(numbers, name):
        return pl.concat(Features(source, [numbers.feature(name)])).to_series()

    def labels() -> Iterator[pl.Series]:
        for batch in source.batches([name]):
            text = batch.column(name).cast(pl.String).str.strip_chars()
            text = batch.markers.without_numbers(text, source.schema[name])
            yield text.set(text.str.to_lowercase().is_in(NO_LABEL).fill_null(True), None)

    classes = distinct((batch.drop_nulls() for batch in labels()), _MOST_COUNTED)
    if not 0 < len(classes) <= MOST_CLASSES:
        count = f"{'over ' * (len(classes) > _MOST_COUNTED)}{min(len(classes), _MOST_COUNTED):,}"
        raise ValueError(
            f"The target {name!r} has {count} different labels; it needs 1 to {MOST_CLASSES}."
            + _MISSING_HINT * (0 < share < 1)
        )
    kind = pl.Enum(sorted(classes))
    return pl.concat(batch.cast(kind) for batch in labels())


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=I[Dd]$|[A-Z][a-z]{2})", " ", name)
    return " ".join(re.split(r"[\s_.:\-()\[\]]+", spaced.lower())).strip()


def _holds_dates(numbers: Numbers, name: str) -> bool:
    kind = numbers.source.schema[name]
    if kind != pl.String:
        return kind in (pl.Date, pl.Datetime)
    sample = numbers.sample(name)
    return 2 * sample.str.contains(DATE_LIKE).sum() > len(sample) and numbers.share(name) <= 0.5


def _has_leading_zeros(numbers: Numbers, name: str) -> bool:
    if numbers.source.schema[name] != pl.String:
        return False
    sample = numbers.sample(name)
    return sample.str.contains(r"^0\d").any() and not sample.str.contains(r"[.,]").any()


def _as_text(numbers: Numbers, name: str) -> str | None:
    """Describe a column of which at most half is numbers; any other gets None."""
    if (share := numbers.share(name)) > 0.5 or not len(sample := numbers.sample(name)):
        return None
    word = sample.filter(~sample.str.contains(r"^[-+\d.,]+$")).first() or sample[0]
    return f"text such as {word!r}" + f", though {share:.0%} of it is numbers" * bool(share)


def _reason_by_kind(numbers: Numbers, name: str) -> str | None:
    typed = numbers.source.schema[name].is_numeric()
    if not typed and numbers.is_empty(name):
        return "empty"
    if _holds_dates(numbers, name):
        return "a date"
    if (share := numbers.share(name)) <= 0.5:
        return (_as_text(numbers, name) if share else None) or "text"
    if _has_leading_zeros(numbers, name):
        return "an id"
    named_id = _ID_NAME.fullmatch(_words(name)) and not typed
    return "an id" if named_id and not numbers.sample(name).str.contains(r"[.,]").any() else None


def _reason_by_values(alone: Features, values: Profile) -> str | None:
    words = _words(alone.each[0].name)
    if not values.count:
        return "empty"
    if values.whole and _YEAR_NAME.fullmatch(words) and values.low >= 1000 and values.high <= 2200:
        return "a year"
    if _DATE_NAME.fullmatch(words) and values.low > 10_000:
        return "a date"
    if values.low == values.high:
        return "the same in every row"
    if not values.whole:
        return None
    if values.count >= (5 if values.rising else 20) and values.runs_without_gap(alone):
        return "a row number"
    # "NO" is also a gas, and "number" may end the name of a count: those must never repeat.
    counter = values.rising and _COUNTER_NAME.fullmatch(words)
    return "an id" if counter or _ID_NAME.fullmatch(words) else None
