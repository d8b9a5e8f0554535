"""Which columns shape the map."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from somatlas.cli.categories import MOST_LEVELS, Category, count_levels
from somatlas.cli.features import IN_DAYS, Features, find_all, rows_where
from somatlas.cli.profiles import Profile, distinct, profile_columns
from somatlas.cli.relations import FEW_LEVELS, columns_to_leave
from somatlas.plot import MOST_CLASSES
from somatlas.tables import Column, Mask, Table, is_named_as_date, labels, name_words

_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid)|id (number|no|nr)|index|idx|row|row (number|no|nr|name)|"
    r"unnamed \d+|index level \d+|#"
)
_COUNTER_NAME = re.compile(
    r"(.* )?(no|nr|num|number|code|key|serial)|sample|record|obs|observation|subject|case"
)
_YEAR_NAME = re.compile(r"(?!.*\bper )(.* )?(year|yr|jahr|ann[eé]e|a[nñ]o)( .*)?")
_ADDED = re.compile(
    r"(som_)*(neuron|x|y|cluster|region|distance|off_map|(prediction|std)(_\d+)?|class|probability"
    r"|held_out_(prediction|std)|outlier(_score|_limit|_feature)?|(dead|frozen)_instruments)"
)
_MOST_GRADES = 10
_NEVER_IDS = 10  # so few different texts, if some come twice
_IDS = "ids or free text"
_MOST_COUNTED = 100_000  # different labels
_MISSING_HINT = " If its words stand for no value, name each with --missing."


class Selection(NamedTuple):
    """The columns to map, why each other one was left out, and how many values the first lack."""

    features: Features
    left_out: dict[str, str]
    missing: dict[str, int]


def choose_columns(
    table: Table,
    roles: dict[str, str],
    ignore: list[str] | None,
    use: list[str] | None,
    where: str | None,
    text_by_rule: bool = True,
) -> tuple[Selection, list[str]]:
    """Apply the options to the columns without other `roles`; also return those --where names."""
    ruled_out = dict.fromkeys(find_all(table, ignore, "--ignore"), "ignored") | roles
    forced = find_all(table, use, "--use")
    if both := [name for name in forced if name in ruled_out]:
        raise ValueError(
            f"--use {both[0]!r} conflicts with --ignore or --target. Drop one of them."
        )
    chosen, tested = rows_where(table, where)
    return select_features(table, chosen, ruled_out, forced, text_by_rule), tested


def select_features(
    table: Table,
    chosen: Mask,
    ruled_out: dict[str, str],
    forced: Collection[str],
    text_by_rule: bool = True,
) -> Selection:
    """Choose among the columns that are not `ruled_out`; the `forced` ones are always taken.

    Without `text_by_rule`, no other text is.
    """
    reasons = dict.fromkeys(_added_by_us(list(table.columns)), "added by somatlas") | ruled_out
    candidates = {}
    for name, column in table.columns.items():
        if name in forced:
            reasons.pop(name, None)
        elif reason := reasons.get(name) or _reason_by_kind(column):
            reasons[name] = reason
            continue
        candidates[name + IN_DAYS if column.kind == "date" else name] = name
    table.require_readable(candidates.values())
    texts = [name for name in candidates.values() if table.columns[name].kind == "text"]
    levels = count_levels(table, texts, chosen)
    numbers = Features(table, {f: n for f, n in candidates.items() if f not in levels}, chosen)
    profiles = profile_columns(numbers)
    for feature, name in candidates.items():
        if name in levels:
            reason = _reason_by_levels(table.columns[name], levels[name], name in forced)
        else:
            alone = replace(numbers, columns={feature: name})
            reason = None if name in forced else _reason_by_values(name, alone, profiles[feature])
        if reason:
            reasons[name] = reason

    def remaining() -> Features:
        columns = {feature: name for feature, name in candidates.items() if name not in reasons}
        categories = {name: Category(sorted(levels[name])) for name in texts if name in columns}
        return Features(table, columns, chosen, categories)

    few = [name for name in texts if name not in reasons and len(levels[name]) <= FEW_LEVELS]
    unwanted = columns_to_leave(remaining(), few) if text_by_rule else dict.fromkeys(few, "text")
    for feature, reason in unwanted.items():
        if (name := candidates[feature]) not in forced:
            reasons[name] = _as_text(table.columns[name]) if reason == "text" else reason
    left_out = {name: reasons[name] for name in table.columns if name in reasons}
    features = remaining()
    if not features.columns:
        why = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:6])
        raise ValueError(f"No column of numbers is left to map ({why}). See --use and --separator.")
    filled = {f: each.count for f, each in profiles.items()}
    filled |= {name: counts.total() for name, counts in levels.items()}
    count = int(chosen.sum())
    return Selection(features, left_out, {f: count - filled[f] for f in features.columns})


def is_usable_text(table: Table, name: str, reason: str) -> bool:
    """Return whether a column that was left out for `reason` is text that --use could take."""
    return table.columns[name].kind == "text" and reason.startswith(("text", "few values"))


def read_target(table: Table, name: str) -> pl.Series:
    """Return a column as numbers if it holds them, and otherwise as an Enum of sorted labels."""
    column = table.columns[name]
    # Grades such as 1, 2 and 3+ are labels.
    graded = column.share < 1 and len({*column.sample[0], *column.words}) <= _MOST_GRADES
    if column.kind == "number" and not graded:
        table.require_readable([name])
        return pl.concat(table.values(batch, name).cast(pl.Float64) for batch in table.batches())
    batches = table.batches(as_typed=column.share > 0)
    text = [labels(b.cells[column.place], table.options).cast(pl.Categorical) for b in batches]
    classes = distinct((part.cast(pl.String).drop_nulls() for part in text), _MOST_COUNTED)
    if not 0 < len(classes) <= MOST_CLASSES:
        count = f"{'over ' * (len(classes) > _MOST_COUNTED)}{min(len(classes), _MOST_COUNTED):,}"
        raise ValueError(
            f"The target {name!r} has {count} different labels; it needs 1 to {MOST_CLASSES}."
            + _MISSING_HINT * (0 < column.share < 1)
        )
    return pl.concat(part.cast(pl.String).cast(pl.Enum(sorted(classes))) for part in text)


def _added_by_us(names: list[str]) -> list[str]:
    """Return the columns that `fit` or `predict` has added: from "neuron", "som_x", "som_y" on."""
    found, ours = [], False
    for place, name in enumerate(names):
        begins = re.fullmatch(
            r"(som_)*neuron (som_)+x (som_)+y", " ".join(names[place : place + 3])
        )
        if ours := bool(begins or (ours and _ADDED.fullmatch(name))):
            found.append(name)
    return found


def _as_text(column: Column) -> str:
    if not column.share:
        return "text"
    example = f" such as {column.words[0]!r}" if column.words else ""
    return f"text{example}, though {column.share:.0%} of it is numbers"


def _reason_by_levels(column: Column, levels: Counter[str], forced: bool) -> str | None:
    """Return why a text column cannot be used. If it is `forced`, raise that instead."""
    count, rows = len(levels), levels.total()
    if count > min(MOST_LEVELS, max(rows / 2, _NEVER_IDS)):
        if forced:
            raise ValueError(
                f"Column {column.name!r} has too many different values to shape the map, such as "
                f"{min(levels)[:60]!r}: it may have {MOST_LEVELS:,}, and one for every two rows. "
                "Drop --use for it, or merge its rare levels." + _MISSING_HINT * bool(column.share)
            )
        return _as_text(column) if column.share else _IDS
    if not count:
        return "empty"
    if forced:
        return None
    if count == 1:
        return "only one value"
    if count == rows:
        return _IDS
    if count > FEW_LEVELS:
        return _as_text(column) if column.share else f"text with {count:,} levels"
    return None


def _reason_by_kind(column: Column) -> str | None:
    if column.kind == "text":
        return None
    if column.kind == "number":
        named = _ID_NAME.fullmatch(name_words(column.name))
        return "an id" if named and column.is_whole and column.problem else None
    return {"date": "a date", "id": "an id", "empty": "empty"}[column.kind]


def _reason_by_values(name: str, alone: Features, values: Profile) -> str | None:
    words = name_words(name)
    if not values.count:
        return "empty"
    if values.whole and _YEAR_NAME.fullmatch(words) and values.low >= 1000 and values.high <= 2200:
        return "a year"
    if is_named_as_date(name) and values.low > 10_000:
        return "a date"
    if values.low == values.high:
        return "only one value"
    if not values.whole:
        return None
    if not alone.chosen.all():  # row numbers run on in the whole table only
        alone = Features.of_all_rows(alone.table, alone.columns)
        values = profile_columns(alone)[name] if values.rising else values
    if values.count >= (5 if values.rising else 20) and values.runs_without_gap(alone):
        return "a row number"
    # "NO" is also a gas, and "number" may end the name of a count: those must never repeat.
    counter = values.rising and _COUNTER_NAME.fullmatch(words)
    return "an id" if counter or _ID_NAME.fullmatch(words) else None
