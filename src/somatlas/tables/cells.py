"""What each cell of a column could mean, under either decimal mark."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from somatlas.tables.batches import Batch
from somatlas.tables.options import Mask, Options
from somatlas.tables.spelling import CURRENCIES, DECORATION, GROUPING, LIMIT, MISSING, NO_LABEL

Floats = NDArray[np.float64]
MARKS = ".,"
_SIGNS = {"%": "%$", "limit": LIMIT} | {currency: f"[{currency}]" for currency in CURRENCIES}


class Parsed(NamedTuple):
    """A batch of one column. The `signs` say which cells show each of these things.

    - "number", "infinite", and "word" for what is neither that nor a gap.
    - "." and ",": a number only under that decimal mark.
    - "doubt." and "doubt,": a number with that mark in it, either for decimals or for thousands.
    - "%", "no %", a currency, "limit", "exponent" for 1e-3, and "padded" for an id's digits.
    """

    values: tuple[Floats, ...]  # under each of the `MARKS`; NaN where there is no number
    signs: dict[str, Mask]


def parse(batch: Batch, place: int, options: Options) -> Parsed:
    """Return what a column could mean. It is kept with the batch, to be parsed only once."""
    if place not in batch.parsed:
        cells = batch.cells[place] = batch.cells[place].rechunk()
        batch.parsed[place] = (_text if cells.dtype == pl.String else _typed)(cells, options)
    parsed: Parsed = batch.parsed[place]
    return parsed


def labels(cells: pl.Series, options: Options, gaps: list[str] = NO_LABEL) -> pl.Series:
    """Return cells as trimmed text, with null for a gap."""
    text, gaps = cells.cast(pl.String).str.strip_chars(), [*gaps, *options.missing_words]
    distinct = text.filter(text.str.len_bytes() <= 2 * max(map(len, gaps)) + 2).unique()
    marked = distinct.str.to_lowercase().str.replace_all(r"\s+", " ").is_in(gaps)
    marked |= distinct.cast(pl.Float64, strict=False).is_in(options.missing_numbers)
    marks = distinct.filter(marked).to_list()
    return text.set(text.is_in(marks).fill_null(False), None) if marks else text


def without(values: Floats, cells: pl.Series, marks: list[float]) -> Floats:
    """Return `values` with NaN for `marks`, as `cells` hold them: float32 has no exact -999.9."""
    stored = pl.Series(marks, dtype=cells.dtype if cells.dtype.is_float() else pl.Float64)
    return np.where(np.isin(values, stored.to_numpy()), np.nan, values) if marks else values


def _typed(cells: pl.Series, options: Options) -> Parsed:
    if not cells.dtype.is_numeric():
        kinds = {"word": cells.is_not_null().to_numpy(), "number": np.zeros(len(cells), bool)}
        return Parsed((np.full(len(cells), np.nan),) * 2, kinds)
    values = (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
    values = without(values, cells, options.missing_numbers)
    finite = np.isfinite(values)
    signs = {"number": finite, "infinite": np.isinf(values), "no %": finite & (values != 0)}
    return Parsed((values, values), signs | {".": finite} if cells.dtype.is_float() else signs)


def _text(cells: pl.Series, options: Options) -> Parsed:
    text = cells.str.strip_chars()
    point, comma = np.full((2, len(text)), np.nan)
    signs = {"word": np.zeros(len(text), bool), "padded": _having(text, r"^(0\d+|\d{16,})$")}
    # Numbers with one mark and nothing else need none of the slow patterns.
    for mark, this, other in ((".", point, comma), (",", comma, point)):
        found = _as_floats(text.str.replace(mark, ".", literal=True))
        if (new := ~np.isnan(found) & np.isnan(this) & np.isnan(other)).any():
            grouped = _having(text, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
            this[new], unmarked = found[new], np.where(_having(text, f"[{mark}]"), np.nan, found)
            other[new] = np.where(grouped, np.round(1000 * found), unmarked)[new]
    others = np.flatnonzero(np.isnan(point) & np.isnan(comma) & text.is_not_null().to_numpy())
    rest = labels(text.gather(others), options, MISSING)
    signs["word"][others] = rest.is_not_null().to_numpy()
    maybe = _having(rest, r"^[^:/A-Za-z]*[0-9]([eE][+-]?[0-9]+)?[^:/A-Za-z]*$")
    if len(rest := rest.filter(pl.Series(maybe))):
        point[others[maybe]] = _decorated(rest, ".", ",")
        comma[others[maybe]] = _decorated(rest, ",", ".")
        signs |= {sign: _having(text, pattern) for sign, pattern in _SIGNS.items()}
    under_point, under_comma = ~np.isnan(point), ~np.isnan(comma)
    signs["word"] &= ~(under_point | under_comma)
    doubt, smaller = under_point & under_comma & (point != comma), np.abs(point) < np.abs(comma)
    marked = np.isin([point, comma], options.missing_numbers).any(axis=0) & ~doubt
    point[marked] = comma[marked] = np.nan
    number = np.isfinite(point) | np.isfinite(comma)
    signs |= {"number": number, ".": number & ~under_comma, ",": number & ~under_point}
    signs |= {"doubt.": doubt & smaller, "doubt,": doubt & ~smaller, "infinite": np.isinf(point)}
    signs["exponent"] = (np.floor(point) < point) & (point == comma)
    signs["no %"] = number & (point != 0) & (comma != 0) & ~signs.get("%", np.False_)
    return Parsed((point, comma), signs)


def _decorated(text: pl.Series, mark: str, other: str) -> Floats:
    """Read cells with thousands, a currency, a percent sign or a limit, under a decimal `mark`."""
    bare = text.str.replace_all(DECORATION, "").str.replace("\u2212", "-", literal=True)
    thousands = f"(?:{GROUPING}|[{other}])"
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
    valid = _having(bare, rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$")
    values = _as_floats(bare.str.replace_all(thousands, "").str.replace(mark, ".", literal=True))
    values = np.where(valid, values, np.nan) / np.where(_having(text, "%$"), 100, 1)
    return np.where(_having(text, "^[<≤]") & (values > 0), values / 2, values)


def _having(text: pl.Series, pattern: str) -> Mask:
    return text.str.contains(pattern).fill_null(False).to_numpy()


def _as_floats(text: pl.Series) -> Floats:
    return text.cast(pl.Float64, strict=False).to_numpy()
