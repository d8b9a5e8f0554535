"""Rows that sum up the others. Arithmetic proves one; a label only says where to look."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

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
_NAME = re.compile(r"([\w'-]+ ){3,4}[\w'-]+")  # could be a sentence, or name a row without values
_FOOTER_ROWS, _MOST_LABELLED = 10, 2000  # more labelled rows are a category
# How unlikely a match must be by chance: to prove a summary, and to raise the question.
_LABELLED_ODDS, _UNLABELLED_ODDS = (1e-4, 5e-3), (1e-7, 1e-5)


class Candidate(NamedTuple):
    """A row that could be a summary."""

    cells: list[str]
    values: Floats  # (mark, column)
    label: str
    section: Floats  # the sums and counts of the rows since the last label: (2, mark, column)


def add_candidates(found: dict[int, Candidate], batch: Batch, options: Options) -> None:
    """Add a batch's first row, its last few, and those with a label such as "Total", by number."""
    parsed = [parse(batch, place, options) for place in range(len(batch.cells))]
    chosen = np.zeros(len(batch.rows), bool)
    for cells, (_, signs) in zip(batch.cells, parsed, strict=True):
        if cells.dtype == pl.String and signs["word"].any():
            chosen |= cells.str.contains(_LABEL).fill_null(False).to_numpy()
    chosen &= len(found) + chosen.sum() <= _MOST_LABELLED
    sections, labelled = {}, np.flatnonzero(chosen)
    if len(labelled):
        table = np.array([each.values for each in parsed]).T
        for above, place in pairwise([-1, *labelled]):
            part = table[above + 1 : place]
            sections[place] = np.array([np.nansum(part, axis=0), np.isfinite(part).sum(axis=0)])
    chosen[0] = chosen[-_FOOTER_ROWS:] = True
    places = np.flatnonzero(chosen)
    rows = pl.DataFrame({str(i): cells for i, cells in enumerate(batch.cells)})[places].rows()
    values = np.array([[marked[places] for marked in each.values] for each in parsed]).T
    for place, row, numbers in zip(places, rows, values, strict=True):
        texts = ["" if cell is None else str(cell).strip() for cell in row]
        label = next((text for text in texts if re.search(_LABEL, text)), "")
        section = sections.get(place, np.zeros((2, *numbers.shape)))
        found[int(batch.rows[place])] = Candidate(texts, numbers, label, section)


def find_summaries(
    rows: dict[int, Candidate], columns: list[Column], length: int, options: Options
) -> dict[int, str]:
    """Return a note for each row that is proved to be no data, or ask about a suspect one."""
    numeric = [column for column in columns if column.share > 0.5 and column.kind != "date"]
    asked = [n for n in rows if rows[n].label or n in (next(iter(rows)), *[*rows][-_FOOTER_ROWS:])]
    asked = np.compress(~among(np.array(asked), options.keep_rows), asked).tolist()
    proved, suspects = _by_arithmetic(rows, asked, columns, numeric)
    repeats = Counter(plain(row.label) for row in rows.values())
    summed = {_word(rows[n].label) for n in proved if rows[n].label}
    parted = [n for n in [*rows][-_FOOTER_ROWS:][1:] if n - 1 not in rows and not rows[n].label]
    apart = [row.cells for n, row in rows.items() if row.label or n in proved]
    # The columns of text that only such rows leave empty.
    always = [c for c in columns if c.counts["word"] + sum(not r[c.place] for r in apart) == length]
    for n in set(asked) - proved.keys():
        (cells, _, label, _), alone = rows[n], repeats[plain(rows[n].label)] == 1
        first = next((place for place, cell in enumerate(cells) if cell), 0)
        lacking = 2 * len(apart) < length and not all(cells[c.place] for c in always)
        signs = {
            "it reads like a remark": cells[first][-1:] == ":" and cells.count("") > len(cells) / 3,
            "it is a part of a row, set apart": n in parted and 2 * cells.count("") >= len(cells),
            "its label stands among numbers": label == cells[first] and columns[first].share > 0.5,
            "it lacks text that all other rows have": label and lacking,
            "it stands beside a total or mean": label and alone and {n - 1, n + 1} & proved.keys(),
            "other rows with such a label are totals": label and _word(label) in summed,
            "its values are unlike the others": label and _is_unusual(rows[n], numeric, alone),
        }
        suspects |= dict.fromkeys([n] * any(signs.values()), next(filter(signs.get, signs), ""))
    if doubted := sorted(suspects.keys() - proved.keys()):
        listing, first = ",".join(map(str, doubted[:40])), doubted[0]
        raise DoubtError(
            f"Row {first} ({shown(rows[first].cells)!r}) may not be data: {suspects[first]}. Pass "
            f"--skip-rows {listing} to leave such rows out, or --keep-rows {listing} to keep them."
        )
    return {n: f"Skipped row {n} ({shown(rows[n].cells)!r}): {proved[n]}." for n in sorted(proved)}


def _word(label: str) -> str:
    """Return the word, such as "total", that makes text a label."""
    return str(re.findall(_LABEL, label)[0][1]).lower()


def _by_arithmetic(
    rows: dict[int, Candidate], asked: list[int], columns: list[Column], numeric: list[Column]
) -> tuple[dict[int, str], dict[int, str]]:
    """Return why some of the rows `asked` about are no data, and why others seem not to be."""
    at = [c.mark for c in numeric], [c.place for c in numeric]
    terms = {n: np.c_[np.nan_to_num(v[at]), np.isfinite(v[at])] for n, (_, v, *_) in rows.items()}
    total = np.reshape([(c.total[c.mark], c.counts["number"]) for c in numeric], (-1, 2))
    labelled = {n for n in rows if rows[n].label}
    unlabelled = total - sum(terms[n] for n in labelled)
    verdicts: tuple[dict[int, str], dict[int, str]] = {}, {}
    for n in reversed(asked):
        below = {m for m in [*rows][-_FOOTER_ROWS:] if m > n}
        if below <= verdicts[0].keys() and _is_remark(rows[n], columns):
            is_name = any(not c.share and _NAME.fullmatch(rows[n].cells[c.place]) for c in columns)
            verdicts[bool(is_name)][n] = "it reads like a remark"
        elif n in labelled or n == next(iter(rows)) or below <= labelled | verdicts[0].keys():
            # "The others" are all of them, those above, those without a label, or its section.
            groups = [total - terms[n], total - sum(terms[m] for m in {n, *below})]
            others = unlabelled if n in labelled else unlabelled - terms[n]
            groups += [others, rows[n].section[:, *at].T]
            chance, share = min(_chance(rows[n], numeric, sums) for sums in groups)
            odds = np.divide(_LABELLED_ODDS, len(labelled)) if n in labelled else _UNLABELLED_ODDS
            # An experiment's centre point has the mean of each factor, but not of the response.
            doubt = bool(chance >= odds[0] or share < (0.75 if n in labelled else 1))
            if chance < odds[1]:
                verdicts[doubt][n] = "it matches the sum or mean of the others"
    return verdicts


def _beside_others(row: Candidate, numeric: list[Column]) -> Iterator[tuple[int, float, Floats]]:
    """Yield each number of `row`, with its place in `numeric` and a sample of the other rows'."""
    for i, column in enumerate(numeric):
        value, sample = row.values[column.mark, column.place], column.sample[column.mark]
        others = np.delete(sample, np.flatnonzero(sample == value)[:1])
        if np.isfinite(value) and np.isfinite(others).all() and len(others) > 1:
            yield i, value, others


def _chance(row: Candidate, numeric: list[Column], sums: Floats) -> tuple[float, float]:
    """Return the chance that data match these sums or means as `row` does, and in what share."""
    chances, compared = [], [*_beside_others(row, numeric)]
    for i, value, others in compared:
        (total, count), column = sums[i], numeric[i]
        digits = re.search(rf"[{column.decimal or '.'}](\d*?)0?(?!\d)", row.cells[column.place])
        step = 0.1 ** (len(digits[1]) if digits else 0) / (100 if column.percent else 1)
        misses = abs(value - total), abs(value - total / max(count, 1))
        # The terms of a sum may have been rounded too, after it was taken.
        slack = 0.51 * step + 1e-12 * abs(value)
        if count > 1 and (misses[0] <= slack * (1 + count**0.5) or misses[1] <= slack):
            reach = max(2.5 * others.std(), abs(value - others.mean()), 1e-300)
            met = np.mean(others == value)  # among grades, the average one is also the commonest
            usual = 1.0 if met and len(set(others)) < 20 else met
            chances.append(max(2 * min(misses) / reach, step / reach, usual))
    share = len(chances) / max(len(compared), 1)
    return float(np.minimum(chances, 1).prod()) if share >= 0.5 else 1.0, share


def _is_remark(row: Candidate, columns: list[Column]) -> bool:
    """Return whether a row is only a sentence, unlike the other cells of its column."""
    filled = [column for column in columns if row.cells[column.place]]
    if len(filled) != 1 or len(columns) < 3 or not _PROSE.search("".join(row.cells)):
        return False
    alike = [word for word in filled[0].words if _PROSE.search(word)]
    return filled[0].share > 0.5 or 2 * len(alike) <= len(filled[0].words)


def _is_unusual(row: Candidate, numeric: list[Column], alone: bool) -> bool:
    """Return whether values lie far out; or, under a label that is `alone`, are all statistics."""
    found = [(v, o) for _, v, o in _beside_others(row, numeric) if len(o) > 3 and np.ptp(o)]
    gaps = np.array([max(o.min() - v, v - o.max()) / np.ptp(o) for v, o in found])
    if not found or np.mean(gaps > (1 if len(found) > 2 else 3)) > 0.5:
        return bool(found)
    ranks = np.array([[np.mean([*(o <= v), 1]), np.mean([*(o >= v), 1])] for v, o in found])
    extreme = (gaps >= 0).all() and ranks.prod(axis=0).min() < _LABELLED_ODDS[1]
    central = all(abs(v - np.median(o)) < 0.2 * o.std() and len(set(o)) > 7 for v, o in found)
    return bool(alone and (extreme or (central and len(found) > 3)))
