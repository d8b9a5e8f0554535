"""Rows that sum up the others. Arithmetic proves one; a label only says where to look."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas.tables.batches import Batch
from somatlas.tables.cells import Floats, parse
from somatlas.tables.options import DoubtError, Options, among
from somatlas.tables.readings import Column
from somatlas.tables.spelling import plain, shown

_LABEL = (
    r"(?i)(^|[\W_])((sub|grand)?total[es]?|totaal|gesamt\w*|\w*summe|summ?a?|somme|mean|average|avg"
    r"|median|mittelwert|moyenne|variance|std?(dev)?|sd|standard dev\w*|min(imum)?|max(imum)?|count"
    r"|limite?s?|tolerances?|thresholds?|spec|[lu]?lo[dq]|mdl|[lu][sc]l|guideline|set ?point"
    r"|\w*grenze|grenzwerte?|sollwerte?)($|[\W_])|^\s*(n|rows)\s*$"
)
_PROSE = re.compile(r":\s|^\s*[#*`~©]|(\S+\s+){3}\S")
_FOOTER_ROWS, _MOST_LABELLED = 10, 2000  # more labelled rows are a category
# How unlikely a match must be by chance: to prove a summary, and to raise the question.
_LABELLED_ODDS, _UNLABELLED_ODDS = (1e-4, 5e-3), (1e-7, 1e-5)


class Candidate(NamedTuple):
    """A row that could be a summary."""

    cells: list[Any]  # None where empty
    values: Floats  # (mark, column)
    label: str | None


def add_candidates(found: dict[int, Candidate], batch: Batch, options: Options) -> None:
    """Add a batch's first row, its last few, and those with a label such as "Total", by number."""
    parsed = [parse(batch, place, options) for place in range(len(batch.cells))]
    chosen = np.zeros(len(batch.rows), bool)
    for cells, (_, signs) in zip(batch.cells, parsed, strict=True):
        if (
            cells.dtype == pl.String
            and signs["word"].any()
            and cells.str.contains("[a-zA-SU-Y]").any()
        ):
            chosen |= cells.str.contains(_LABEL).fill_null(False).to_numpy()
    chosen &= len(found) + chosen.sum() <= _MOST_LABELLED
    chosen[0] = chosen[-_FOOTER_ROWS:] = True
    places = np.flatnonzero(chosen)
    rows = pl.DataFrame({str(i): cells for i, cells in enumerate(batch.cells)})[places].rows()
    values = np.array([[marked[places] for marked in each.values] for each in parsed]).T
    for number, row, numbers in zip(batch.rows[places].tolist(), rows, values, strict=True):
        cells = [cell.strip() or None if isinstance(cell, str) else cell for cell in row]
        labels = (cell for cell in cells if isinstance(cell, str) and re.search(_LABEL, cell))
        found[number] = Candidate(cells, numbers, next(labels, None))


def find_summaries(
    rows: dict[int, Candidate], columns: list[Column], length: int, options: Options
) -> dict[int, str]:
    """Return a note for each row that is proved to be no data, or ask about a suspect one."""
    numeric = [column for column in columns if column.share > 0.5 and column.kind != "date"]
    index = [c.mark for c in numeric], [c.place for c in numeric]
    terms = {
        n: np.c_[np.nan_to_num(r.values[index]), np.isfinite(r.values[index])]
        for n, r in rows.items()
    }
    total = np.reshape([(c.total[c.mark], c.counts["number"]) for c in numeric], (-1, 2))
    labelled, footer = {n for n in rows if rows[n].label}, list(rows)[-_FOOTER_ROWS:]
    repeats = Counter(plain(str(rows[n].label)) for n in labelled)
    unlabelled = total - sum(terms[n] for n in labelled)
    proved, suspects = {}, {}
    asked = sorted({*labelled, *footer, next(iter(rows))})
    asked = np.compress(~among(np.array(asked), options.keep_rows), asked).tolist()
    for n in reversed(asked):
        at_end = all(m in labelled or m in proved for m in footer if m > n) and n in footer
        if (
            at_end
            and _is_remark(rows[n], columns)
            and proved.keys() >= {m for m in footer if m > n}
        ):
            proved[n] = "a remark"
        if n in proved or not (at_end or n in labelled or n == next(iter(rows))):
            continue
        # "The others" are all of them, those above, or those without such a label.
        above = total - sum(terms[m] for m in {n, *footer} if m >= n)
        groups = total - terms[n], above, unlabelled - terms[n] * (n not in labelled)
        chance = min(_chance(rows[n], numeric, sums) for sums in groups)
        proof, question = (
            np.divide(_LABELLED_ODDS, len(labelled)) if n in labelled else _UNLABELLED_ODDS
        )
        if chance < proof:
            proved[n] = "the sum or mean of the others"
        elif chance < question:
            suspects[n] = "it seems to be the sum or mean of the others"
    apart = [rows[n].cells for n in labelled | proved.keys()]
    # Columns of text that only such rows leave empty.
    always = [
        c
        for c in columns
        if c.counts["word"] + sum(r[c.place] is None for r in apart) == length > 2 * len(apart)
    ]
    for n in set(asked) - proved.keys():
        row, first = rows[n], next(cell for cell in [*rows[n].cells, ""] if cell is not None)
        alone, sparse = (
            repeats[plain(str(row.label))] == 1,
            row.cells.count(None) * 2 >= len(columns),
        )
        signs = {
            "it reads like a remark": n in footer and sparse and str(first).endswith(":"),
            "its label stands among numbers": first == row.label
            and columns[row.cells.index(first)].share > 0.5,
            "it lacks text that all other rows have": row.label
            and any(row.cells[c.place] is None for c in always),
            "it stands beside a total or mean": alone and {n - 1, n + 1} & proved.keys(),
            "its values are unlike the others": row.label and _is_unusual(row, numeric, alone),
        }
        if sign := next(filter(signs.get, signs), None):
            suspects[n] = sign
    if doubted := sorted(suspects.keys() - proved.keys()):
        listing, first = ",".join(map(str, doubted[:40])), doubted[0]
        raise DoubtError(
            f"Row {first} ({shown(rows[first].cells)!r}) may not be data: {suspects[first]}. Pass "
            f"--skip-rows {listing} to leave such rows out, or --keep-rows {listing} to keep them."
        )
    return {n: f"Skipped row {n} ({shown(rows[n].cells)!r}): {proved[n]}." for n in sorted(proved)}


def _beside_others(row: Candidate, numeric: list[Column]) -> list[tuple[int, float, Floats]]:
    """Return each number of `row`, with its place in `numeric` and a sample of the other rows'."""
    found = []
    for i, column in enumerate(numeric):
        value, sample = row.values[column.mark, column.place], column.sample[column.mark]
        others = np.delete(sample, np.flatnonzero(sample == value)[:1])
        found += [(i, value, others)] * bool(
            np.isfinite(value) and np.isfinite(others).all() and len(others) > 1
        )
    return found


def _chance(row: Candidate, numeric: list[Column], sums: Floats) -> float:
    """Return the chance that a row of data matches these sums, or means, as well as `row` does."""
    chances, compared = [], _beside_others(row, numeric)
    for i, value, others in compared:
        (total, count), column = sums[i], numeric[i]
        digits = re.search(rf"[{column.decimal or '.'}](\d+)", str(row.cells[column.place]))
        step = 10.0 ** -(
            len(digits[1].removesuffix("0")) + 2 * bool(column.percent) if digits else 0
        )
        # The terms of a sum may have been rounded too, after it was taken.
        misses = abs(value - total) / (1 + count**0.5), abs(value - total / max(count, 1))
        if count > 1 and min(misses) <= 0.51 * step + 1e-12 * abs(value):
            error = min(abs(value - total), misses[1])
            reach = max(2.5 * others.std(), abs(value - others.mean()), 1e-300)
            met = np.mean(others == value)  # among grades, the average one is also the commonest
            chances.append(
                max(max(2 * error, step) / reach, 1.0 if met and len(set(others)) < 20 else met)
            )
    return float(np.minimum(chances, 1).prod()) if 4 * len(chances) >= 3 * len(compared) else 1.0


def _is_remark(row: Candidate, columns: list[Column]) -> bool:
    """Return whether a row is only a sentence, unlike the other cells of its column."""
    filled = [(c, cell) for c, cell in zip(columns, row.cells, strict=True) if cell is not None]
    if len(filled) != 1 or len(columns) < 3 or not _PROSE.search(str(filled[0][1])):
        return False
    column = filled[0][0]
    return column.share > 0.5 or sum(map(bool, map(_PROSE.search, column.words))) * 2 <= len(
        column.words
    )


def _is_unusual(row: Candidate, numeric: list[Column], alone: bool) -> bool:
    """Return whether values lie far out; or, under a label that is `alone`, are all statistics."""
    found = [(v, o) for _, v, o in _beside_others(row, numeric) if len(o) > 3 and np.ptp(o)]
    gaps = np.array([max(o.min() - v, v - o.max()) / np.ptp(o) for v, o in found])
    if not found or np.mean(gaps > (1 if len(found) > 2 else 3)) > 0.5:
        return bool(found)
    lowest, highest = (
        np.prod([(1 + np.sum(s * o <= s * v)) / (len(o) + 1) for v, o in found]) for s in (1, -1)
    )
    extreme = (gaps >= 0).all() and min(lowest, highest) < _LABELLED_ODDS[1]
    near = (
        all(abs(v - f(o)) < 0.1 * o.std() and len(set(o)) > 7 for v, o in found)
        for f in (np.mean, np.median, np.std)
    )
    return alone and (extreme or (len(found) > 2 and any(near)))
