"""Deciding how each column is read: on its own evidence, or else not without a word."""

import re
from dataclasses import dataclass, field

import numpy as np

from somatlas.tables.cells import MARKS
from somatlas.tables.dates import numeric_layout
from somatlas.tables.options import Options, is_named
from somatlas.tables.spelling import CURRENCIES, is_named_as_date, listed
from somatlas.tables.survey import Evidence


@dataclass
class Reading:
    """How a column is read. A model remembers this."""

    kind: str = ""  # "number", "date", "text", "id" or "empty"
    decimal: str | None = None  # None if no cell has a mark
    grouped: bool = False  # whether the other mark parts thousands
    percent: bool | None = None  # None where that is not known
    currency: str | None = None
    dates: str | None = None
    codes: list[float] = field(default_factory=list)
    range: list[float] = field(default_factory=list)  # of the values, without the codes


class Column(Reading, Evidence):
    """A column of one file, which was read as `before` for a model if that has a kind."""

    def __init__(self, name: str, place: int, before: Reading) -> None:
        Reading.__init__(self)
        Evidence.__init__(self, name, place)
        self.before = before
        self.problem: str | None = None  # raised only if the column is needed
        self.notes: list[str] = []

    @property
    def mark(self) -> int:
        """Which of the `MARKS` it is read under."""
        return MARKS.index(self.decimal or ".")

    @property
    def is_whole(self) -> bool:
        """Whether it is written as whole numbers."""
        signs = *MARKS, f"doubt{self.decimal}", "%", "limit", "exponent"
        small = max(-self.low[self.mark], self.high[self.mark]) < 2**53
        return small and not any(self.counts[sign] for sign in signs)


def decide(columns: list[Column], options: Options, separator: str | None) -> None:
    """Settle how each of `columns` is read. Without a `separator`, numbers were stored as such."""
    numeric = [column for column in columns if column.share > 0.5]
    witnesses = {mark: [c.name for c in numeric if c.counts[mark]] for mark in MARKS}
    for column in columns:
        column.kind = "text" if is_named(column.name, options.ignore) else _kind(column, options)
        mark = _decide_mark(column, options.decimal, witnesses, separator)
        if column.kind == "number":
            column.problem = _not_numbers(column) or mark or _decide_units(column, not separator)
        elif column.kind == "date" and not column.dates and (column.words or column.share):
            unclear = f"The dates in column {column.name!r} are unclear, or read in two ways"
            column.problem = f"{unclear}. Write them as 2024-01-31."


def _kind(column: Column, options: Options) -> str:
    wanted, layouts, counts = column.before.kind, column.layouts, column.counts
    used = is_named(column.name, options.use)
    if wanted in ("number", "text") or not counts:
        return wanted or "empty"
    if column.share <= 0.5 and layouts and layouts.likely:
        column.dates = layouts.only(column.before.dates)
        return "date"
    if column.share == 1 and (wanted or (used and is_named_as_date(column.name))):
        column.dates = numeric_layout(column.low[0], column.high[0])
    if wanted or column.dates or any(dtype.is_temporal() for dtype in column.dtypes):
        return "date"
    if counts["word"] >= counts["number"] + counts["infinite"]:
        return "text"
    # An hour or an angle may have leading zeros too, but it is short and comes again.
    padded = counts["padded"] and not counts["."] + counts[","]
    digits = len(column.first["padded"][1]) if padded else 0
    is_id = digits > 3 or (digits == 3 and len(set(column.sample[0])) == column.sample.shape[1])
    return "id" if is_id and not used else "number"


def _not_numbers(column: Column) -> str | None:
    if not (sign := next((s for s in ("word", "infinite") if column.counts[s]), None)):
        return None
    (row, text), words = column.first[sign], column.words or [column.first[sign][1]]
    ways = [f"--skip-rows {row} to leave the row out"] if column.counts[sign] == 1 else []
    if re.match(r"(?i)<|n\.?d\.?$|bdl|lo[dq]", text):  # known to be small, which a gap is not
        ways.insert(0, "the limit in its place, such as <0.5")
    elif len(words) <= 3 and not re.search(r"\d\.\d|[($€£]\d", text):  # an amount is no gap
        ways.insert(0, " ".join(f"--missing {word!r}" for word in words) + " for no value")
    if not column.before.kind:
        ways.append(f"--ignore {column.name!r} to leave the column out")
    advice = f"Correct it, or give {', or '.join(ways)}." if ways else "Correct it."
    wanted = "a finite number" if sign == "infinite" else "a number"
    return f"{column.cell(sign)} is not {wanted}. {advice}"


def _decide_mark(
    column: Column, given: str | None, witnesses: dict[str, list[str]], separator: str | None
) -> str | None:
    """Set the decimal mark, or return why it cannot be known."""
    counts, before = column.counts, column.before
    doubted = "".join(mark for mark in MARKS if counts[f"doubt{mark}"])
    if counts["."] or counts[","]:
        column.decimal, other = sorted(MARKS, key=lambda mark: -counts[mark])
        if counts[other]:
            return f"{column.cell(other)} does not have the decimal mark {column.decimal!r}."
    elif doubted:
        remembered = before.decimal if before.grouped or before.decimal == doubted else None
        column.decimal = given or remembered or _lent_mark(column, doubted, witnesses, separator)
        if column.decimal is None:
            cell = column.cell(f"doubt{doubted[0]}")
            return f"{cell} could have decimals or thousands. Pass --decimal . or --decimal ,"
    column.grouped = bool(column.decimal and doubted.replace(column.decimal, ""))
    return None


def _lent_mark(
    column: Column, doubted: str, witnesses: dict[str, list[str]], separator: str | None
) -> str | None:
    """Return the mark of a column such as 1.250, 3.500 if nothing speaks against it."""
    point, comma = column.sample
    hundreds = (np.abs(point[point == comma]) >= 100).any()  # as in 950 and 1.250
    if not (marks := [mark for mark in MARKS if witnesses[mark]]):
        return "." if doubted == "." and separator in (",", None) and not hundreds else None
    names, decimals = witnesses[marks[0]], doubted == marks[0]
    # To make numbers 1,000 times larger takes more than one other column's word.
    if len(marks) > 1 or (hundreds if decimals else not hundreds and len(names) < 2):
        return None
    column.notes.append(
        f"Column {column.name!r} takes its decimal mark {marks[0]!r} from {listed(names, 2)}, so "
        f"{column.first[f'doubt{doubted[0]}'][1]} has {'decimals' if decimals else 'thousands'}."
    )
    return marks[0]


def _decide_units(column: Column, stored: bool) -> str | None:
    """Note percent, currency and limits, or return where they are at odds."""
    counts, before = column.counts, column.before
    currencies = [sign for sign in CURRENCIES if counts[sign]]
    column.percent, column.currency = bool(counts["%"]), next(iter(currencies), None)
    if counts["limit"]:
        column.notes.append(
            f"Column {column.name!r} has {counts['limit']:,} limits such as "
            f"{column.first['limit'][1]!r}: <x is read as half of x, and >x as x."
        )
    if len(mixed := ["%", "no %"] if counts["%"] and counts["no %"] else currencies) > 1:
        return f"{column.cell(mixed[0])} and {column.cell(mixed[1])} differ in their units."
    changed = []
    if before.percent and not stored:
        changed.append("no %")
    elif before.percent is False:
        changed.append("%")
    changed += [sign for sign in currencies if before.currency not in (None, sign)]
    was = "%" if before.percent else before.currency or "plain numbers"
    cell = next((column.cell(sign) for sign in changed if counts[sign]), None)
    return cell and f"{cell} is unlike the model's column, which was in {was}."
