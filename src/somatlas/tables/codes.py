"""No-data codes: numbers such as -999 that stand for a missing value."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from somatlas.tables.batches import Batch
from somatlas.tables.cells import parse
from somatlas.tables.options import Options
from somatlas.tables.readings import Column

_MOST = 4  # codes at each end of a column
_FAR = 2  # how many times the other values' range lies between them and a code
_FEWEST_REPEATS = 3


def find_codes(columns: list[Column], batches: Iterable[Batch], options: Options) -> None:
    """Note the codes of each column, or ask about a value that may be one."""
    doubtful: list[tuple[Column, list[float], Counter[float]]] = []
    for column in columns:
        column.range = [float(column.low[column.mark]), float(column.high[column.mark])]
        inner = np.unique(column.sample[column.mark])[_MOST:-_MOST].tolist()
        if not inner or column.before.codes or any(_is_far(end, inner) for end in column.range):
            doubtful.append((column, inner[:1] + inner[-1:], Counter()))
    for batch in batches if doubtful else ():
        for column, inner, outer in doubtful:
            values = parse(batch, column.place, options).values[column.mark]
            low, high = inner or (np.inf, -np.inf)
            found, counts = np.unique(values[(values < low) | (values > high)], return_counts=True)
            ends = np.r_[: min(_MOST + 1, len(found)), -min(_MOST + 1, len(found)) : 0]
            outer.update(dict(zip(found[ends].tolist(), counts[ends].tolist(), strict=True)))
    for column, inner, outer in doubtful:
        _judge(column, inner, outer, options)


def _judge(column: Column, inner: list[float], outer: Counter[float], options: Options) -> None:
    """Judge a column's `outer` values by the rest, which span `inner` and the fit's range."""
    kept = {*options.kept_numbers, *column.limits}
    codes = {*column.before.codes, *options.missing_numbers} - kept
    usual = {value for value in outer if _is_usual_code(value)} - kept - codes
    rest = [*(outer.keys() - usual - codes), *inner, *column.before.range]
    proof = inner or column.before.range  # a few values are none against a price of 99.99
    for value in sorted(usual, key=abs):  # one that is no code widens the column for the next
        others = _unrelated(value, rest, inner)
        striking = value < 0 or value > 900 or (len(set(others)) > 1 and (proof or not value % 1))
        if others and striking and _is_far(value, others):
            codes.add(value)
        else:
            rest.append(value)
    column.codes, column.range = sorted(codes), [min(rest), max(rest)] if rest else []
    if counted := [f"{code:g} ({outer[code]:,})" for code in column.codes if outer[code]]:
        column.notes.append(f"No-data codes in {column.name!r}, now missing: {', '.join(counted)}")
    for value in set(column.range) - kept:
        others = [o for o in _unrelated(value, rest, inner) if o != value or o in inner]
        others += column.before.range
        repeated = outer[value] >= _FEWEST_REPEATS or any(_is_sibling(value, c) for c in codes)
        if not (repeated and len(others) > 2 and _is_far(value, others)):
            continue
        # An idle plant's readings fall toward zero, and a few levels, as of doses, lie far apart.
        if not min(0, *others) <= value / (1 if inner else 15) <= max(0, *others):
            column.problem = column.problem or (
                f"Column {column.name!r} has {value:.15g} in {outer[value]:,} rows, far from its "
                f"other values. Pass --missing {value:.15g} if that means no value, or "
                f"--keep-values {value:.15g} if it is one."
            )


def _unrelated(code: float, values: list[float], inner: list[float]) -> list[float]:
    """Return `values` without the siblings of `code`, which would hide it. The `inner` all stay."""
    return [value for value in values if value in inner or not _is_sibling(value, code)]


def _is_sibling(value: float, code: float) -> bool:
    """Return whether `value` is like the 998 or 8888 that surveys use beside a `code` of nines."""
    return bool(re.fullmatch(r"-?(9*[78]|88+|77+)", f"{value:g}") and 1 < code / value < 1.3)


def _is_usual_code(value: float) -> bool:
    """Return whether a number is all nines, such as -99 or 999.9, or a huge fill value."""
    digits = f"{abs(value):.7g}" if value % 1 else f"{abs(value):.0f}"
    return abs(value) >= 9.9e29 or bool(re.fullmatch(r"99+(\.9+)?", digits))


def _is_far(value: float, others: list[float]) -> bool:
    """Return whether `value` lies far outside the `others`. Below 0 is far from positive ones."""
    low, high = min(others), max(others)
    gap, width = max(low - value, value - high), high - low
    return gap > (width / 20 if value <= -9 and low >= 0 else max(_FAR * width, abs(value) / 8))
