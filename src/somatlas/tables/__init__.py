"""People's files as typed frames, on one rule: act on proof, and otherwise stop and ask."""

import logging
import re
from pathlib import Path
from typing import Any

import polars as pl

from somatlas.files import PathLike
from somatlas.tables.batches import Batch
from somatlas.tables.cells import labels
from somatlas.tables.options import DoubtError, Mask, Options
from somatlas.tables.readings import Column, Reading
from somatlas.tables.spelling import FORMULA, GROUPING, is_named_as_date, listed, name_words, plain
from somatlas.tables.table import Table

__all__ = [
    "FORMULA",
    "GROUPING",
    "Batch",
    "Column",
    "Mask",
    "Options",
    "Reading",
    "Table",
    "is_named_as_date",
    "labels",
    "listed",
    "name_words",
    "plain",
    "read_table",
]


def read_table(path: PathLike, *, like: Any = None, **options: Any) -> pl.DataFrame:
    """Read a table as the command does. What that leaves out or converts is logged as warnings.

    Parameters
    ----------
    path : path
        CSV or TSV (also .gz), a workbook, Parquet, .npy, or a SOM_PAK, SOM Toolbox or ESOM file.
    like : estimator, optional
        A model from ``somatlas fit``. Its columns are read as they were for that fit.
    **options
        The command's `separator`, `decimal`, `encoding`, `header`, `sheet` and `skip_footer`, and
        one value or a list for `missing`, `keep_values`, `skip_rows`, `keep_rows` (row numbers,
        from 1), `ignore` (columns to leave as text) and `use` (ids to read as numbers).

    Returns
    -------
    polars.DataFrame
        Numbers, dates and text, with null for a missing value. A file that could be read in two
        ways raises a ValueError that names the place, and the option that settles it.
    """
    memory = getattr(like, "table_reading_", None)
    try:
        table = Table(Path(path).expanduser(), Options(**options), memory, keep=True)
        table.require_readable(n for n, column in table.columns.items() if column.kind != "date")
    except DoubtError as error:
        raise DoubtError(_with_keywords(str(error))) from None
    for note in table.notes_on(table.columns):
        logging.getLogger(__name__).warning(_with_keywords(note))
    frame = pl.concat([table.frame(batch, table.columns) for batch in table.batches()])
    return frame if memory is None else _with_levels_of(like, frame)


def _with_levels_of(model: Any, frame: pl.DataFrame) -> pl.DataFrame:
    """Spell each level as `model` does, where the file differs only in case or spacing."""
    encoding = getattr(model, "som_", model).map_.schema.encoding
    for column, levels in encoding.levels.items():
        name = encoding.column_names[column]
        if frame.schema.get(name) == pl.String:
            own = {plain(level): level for level in levels.values if isinstance(level, str)}
            cells = set(frame[name].drop_nulls().unique()) - set(levels.values)
            spellings = {cell: own.get(plain(cell), cell) for cell in cells}
            frame = frame.with_columns(pl.col(name).replace(spellings))
    return frame


def _with_keywords(message: str) -> str:
    """Spell the command's options in a message as `read_table` takes them."""
    message = message.replace("--no-header", "header=False").replace("--header", "header=True")
    option = r"--([a-z]+(?:-[a-z]+)?) (?:'(.*?)'|(\S+))"
    return re.sub(option, lambda m: f"{m[1].replace('-', '_')}={m[2] or m[3]!r}", message)
