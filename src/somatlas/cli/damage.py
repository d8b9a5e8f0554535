"""Telling a damaged file by its name, whichever library found the damage."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polars.exceptions import PolarsError
from python_calamine import CalamineError


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turn a failure to unpack `path` into a ValueError."""
    try:
        yield
    except (PolarsError, CalamineError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        cause, suffix = str(error).partition("\n")[0], path.suffix.lower()
        raise ValueError(f"{path} cannot be read as a {suffix} file: {cause}") from error
