"""Files whose columns have types, Parquet and .npy, read a part at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl

from somatlas.cli.batches import Source
from somatlas.cli.damage import readable
from somatlas.cli.sheet import listed, unique_names


def open_parquet(path: Path) -> Source:
    """Return the table in a Parquet file."""
    with readable(path):
        scan = pl.scan_parquet(path, glob=False)
        stored, length = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    places = {name: place for place, name in enumerate(unique_names(stored))}

    def read(start: int, count: int, columns: list[str]) -> pl.DataFrame:
        # A slice decodes only its own rows, where collect_batches holds whole row groups.
        chosen = (pl.nth(places[name]).alias(name) for name in columns)
        with readable(path):
            return _plain_types(scan.slice(start, count).select(chosen).collect())

    return Source.sliced(list(places), length, read)


def open_array(path: Path) -> Source:
    """Return the table in a .npy file, through a memory map."""
    with readable(path):
        try:
            array = np.load(path, mmap_mode="r")
        except ValueError as error:
            raise ValueError(f"{path} is not a .npy file of numbers, or is truncated.") from error
    if array.dtype.names and array.ndim == 1:
        stored, views = array.dtype.names, [array[name] for name in array.dtype.names]
    elif array.ndim in (1, 2) and array.dtype.kind in "biuf" and array.size:
        views = list(array.reshape(len(array), -1).T)
        stored = [""] * len(views)
    else:
        raise ValueError(
            f"{path} must hold rows of numbers, not {array.dtype} of shape {array.shape}."
        )
    kind = None
    if not array.dtype.names:
        kind = np.promote_types(array.dtype, np.float32 if array.dtype.kind == "f" else np.uint8)
    named = dict(zip(unique_names(stored), views, strict=True))

    def read(start: int, count: int, columns: list[str]) -> pl.DataFrame:
        cells = {name: np.array(named[name][start : start + count], kind) for name in columns}
        with readable(path):
            return _plain_types(pl.DataFrame(cells))

    return Source.sliced(list(named), len(array), read)


def _plain_types(frame: pl.DataFrame) -> pl.DataFrame:
    if nested := [
        name for name, kind in frame.schema.items() if kind.is_nested() or kind == pl.Binary
    ]:
        raise ValueError(f"Column {listed(nested)} holds lists or bytes. Save it as plain columns.")
    worded = [c.cast(pl.String) for c in frame if c.dtype in (pl.Categorical, pl.Enum, pl.Boolean)]
    worded += [c.dt.total_microseconds() / 1e6 for c in frame if c.dtype == pl.Duration]
    return frame.with_columns(worded)
