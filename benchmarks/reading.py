"""How long a text file takes to read, beside Polars alone."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import read_table


def reading(options):
    """`read_table` beside `polars.read_csv`, on 1,000,000 x 20."""
    rng = np.random.default_rng(0)
    numbers = pl.DataFrame(rng.normal(50, 10, (1_000_000, 20)))
    stamps = pl.from_epoch(pl.int_range(pl.len()) * 60).dt.to_string("%Y-%m-%d %H:%M:%S")
    units = pl.Series(rng.choice(["north", "south", "east"], len(numbers)))
    labelled = numbers.with_columns(column_0=stamps, column_1=units)
    files = {
        "numbers in full": (numbers, None, {}),
        "numbers with 4 decimals": (numbers, 4, {}),
        "with a timestamp and a label column": (labelled, 4, {}),
        "with decimal commas": (numbers, 4, {"separator": ";", "decimal_comma": True}),
    }
    heading("Reading", "File", "Polars, ms", "read_table, ms", "Times as long")
    with TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (frame, decimals, dialect) in files.items():
            frame.write_csv(path, float_precision=decimals, **dialect)
            theirs, ours = side_by_side(
                lambda dialect=dialect: pl.read_csv(path, try_parse_dates=True, **dialect),
                lambda: read_table(path),
                repeats=5,
            )
            row(name, ms(theirs), ms(ours), times(ours / theirs))
