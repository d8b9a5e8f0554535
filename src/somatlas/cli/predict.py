"""The command `predict`. It draws nothing, so it does not wait for matplotlib."""

from __future__ import annotations

import sys
import warnings
from pathlib import Path
from typing import Any

from somatlas import load
from somatlas.cli import folder, results
from somatlas.cli.console import say, warnings_as_lines
from somatlas.cli.inputs import read_for
from somatlas.cli.partitions import partitions_of
from somatlas.cli.series import read_times
from somatlas.files import replacing
from somatlas.tables import Options, plain


def predict(model: Path, table: Path, out: Path | None, force: bool, **reading: Any) -> None:
    """Place a table's rows on a saved model, and add its answers."""
    model = model / "model.som" if model.is_dir() else model
    if out is not None:
        folder.require_free(out, [model, table], force)
    saved = load(model)
    features = read_for(saved, table, Options(**reading))
    source, memory = features.table, getattr(saved, "table_reading_", None) or {}
    if memory.get("time") and max(saved.lags or [0]):  # lags mean nothing in another order
        for name in source.columns:
            if plain(name) == plain(memory["time"]):
                read_times(source, name)
    for note in source.notes_on(features.columns.values()):
        say(note, sys.stderr)
    rows = results.placed_rows(features, saved, partitions_of(saved))
    with warnings_as_lines():
        # Only a frame can hold categories, also for a model whose columns have no names.
        warnings.filterwarnings("ignore", "X has feature names")
        if out is None:
            results.write_csv(rows, sys.stdout.buffer, source)
            sys.stdout.buffer.flush()
        else:
            with replacing(out) as file:
                results.write_csv(rows, file, source)
