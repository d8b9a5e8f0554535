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


class Parsed(NamedTuple):
    """A batch of one column. The `signs` say which cells show each of these things.

    - "number", "infinite", and "word" for what is neither that nor a gap.
    - "." and ",": a number only under that decimal mark.
    - "doubt." and "doubt,": a number with that mark in it, either for decimals or for thousands.
    - "%", "no %", a currency, "limit", "exponent" for 1e-3, and "padded" for an id's digits.
    """

    values: tuple[Floats, Floats]  # under each of the `MARKS`; NaN where there is no number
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


def stored_like(cells: pl.Series, numbers: list[float]) -> Floats:
    """Return `numbers` as a column holds them: float32 has only a neighbour of -999.9."""
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float32 if cells.dtype == pl.Float32 else float).astype(float)


def _typed(cells: pl.Series, options: Options) -> Parsed:
    if not cells.dtype.is_numeric():
        nothing = np.full(len(cells), np.nan)
        return Parsed((nothing, nothing), {"word": cells.is_not_null().to_numpy()})
    values = (cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)).to_numpy()
    if options.missing_numbers:
        values = np.where(
            np.isin(values, stored_like(cells, options.missing_numbers)), np.nan, values
        )
    signs = {"number": np.isfinite(values), "infinite": np.isinf(values)}
    signs["no %"] = signs["number"] & (values != 0)
    if cells.dtype.is_float():
        signs["."] = signs["number"]
    return Parsed((values, values), signs)


def _text(cells: pl.Series, options: Options) -> Parsed:
    def having(part: pl.Series, pattern: str) -> Mask:
        return part.str.contains(pattern).fill_null(False).to_numpy()

    text = cells.str.strip_chars()
    point, comma = np.full((2, len(text)), np.nan)
    signs = {"word": np.zeros(len(text), bool)}
    # Numbers with one mark and nothing else need none of the slow patterns.
    for mark, this, other in ((".", point, comma), (",", comma, point)):
        if mark == "," and not having(text, ",").any():
            break
        found = text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False).to_numpy()
        if (new := ~np.isnan(found) & np.isnan(this) & np.isnan(other)).any():
            marked, grouped = (
                having(text, f"[{mark}]"),
                having(text, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"),
            )
            this[new], other[new] = (
                found[new],
                np.where(grouped, np.round(1000 * found), np.where(marked, np.nan, found))[new],
            )
            signs["padded"] = having(text, r"^(0\d+|\d{16,})$")
    others = np.flatnonzero(np.isnan(point) & np.isnan(comma) & text.is_not_null().to_numpy())
    rest = labels(text.gather(others), options, MISSING)
    signs["word"][others] = rest.is_not_null().to_numpy()
    maybe = having(rest, r"^[^:/A-Za-z]*[0-9]([eE][+-]?[0-9]+)?[^:/A-Za-z]*$")
    if len(rest := rest.filter(pl.Series(maybe))):
        point[others[maybe]], comma[others[maybe]] = _decorated(rest)
        for sign, pattern in {
            "%": "%$",
            "limit": LIMIT,
            **{c: f"[{c}]" for c in CURRENCIES},
        }.items():
            signs[sign] = np.zeros(len(text), bool)
            signs[sign][others[maybe]] = having(rest, pattern)
    signs["exponent"] = (np.floor(point) < point) & (point == comma)
    under_point, under_comma = ~np.isnan(point), ~np.isnan(comma)
    signs["word"] &= ~(under_point | under_comma)
    doubt = under_point & under_comma & (point != comma)
    for values in (point, comma):
        marked = np.isin(values, options.missing_numbers) & ~doubt
        point[marked] = comma[marked] = np.nan
    signs["number"] = np.isfinite(point) | np.isfinite(comma)
    signs["infinite"] = np.isinf(point)
    signs["."], signs[","] = signs["number"] & ~under_comma, signs["number"] & ~under_point
    smaller = np.abs(point) < np.abs(comma)
    signs["doubt."], signs["doubt,"] = doubt & smaller, doubt & ~smaller
    signs["no %"] = signs["number"] & (point != 0) & (comma != 0) & ~signs.get("%", np.False_)
    return Parsed((point, comma), signs)


def _decorated(text: pl.Series) -> list[Floats]:
    """Read cells with thousands, a currency, a percent sign or a limit, under each mark."""
    bare = text.str.replace_all(DECORATION, "").str.replace("\u2212", "-", literal=True)
    percent, below = (text.str.contains(sign).to_numpy() for sign in ("%$", "^[<≤]"))
    readings = []
    for mark, other in ((".", ","), (",", ".")):
        thousands = f"(?:{GROUPING}|[{other}])"
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)"
        valid = bare.str.contains(
            rf"^[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"
        )
        digits = bare.str.replace_all(thousands, "").str.replace(mark, ".", literal=True)
        values = np.where(
            valid.to_numpy(), digits.cast(pl.Float64, strict=False).to_numpy(), np.nan
        )
        values = np.where(percent, values / 100, values)  # as a spreadsheet holds it
        readings.append(np.where(below & (values > 0), values / 2, values))
    return readings
