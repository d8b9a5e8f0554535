"""Sentences on what was done to the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from somatlas.estimators.som import SOM
from somatlas.plot.inputs import PlacedRows

_MOST_NAMED = 12


def notes_on_map(som: SOM, n_planes: int) -> list[str]:
    """Return what the map does with its columns."""
    encoding, notes = som.map_.schema.encoding, []
    for places, what in (
        (list(encoding.floors), "Matched by their logarithms, so their means are geometric"),
        (list(encoding.levels), "Used as categories"),
        (encoding.empty, "Without any value, so they take no part"),
    ):
        if places and encoding.field:
            notes.append(f"{what}: {len(places):,} cells of the field.")
        elif places:
            notes.append(f"{what}: {_some([encoding.column_names[place] for place in places])}.")
    if n_planes < (filled := encoding.n_columns - len(encoding.empty)):
        notes.append(f"Of {filled:,} columns, the {n_planes:,} that vary most have planes.")
    return notes


def notes_on_rows(placed: PlacedRows, table: dict[str, Any] | None) -> list[str]:
    """Return which rows the page holds. The page itself counts their outliers."""
    notes = [f"Means and majorities are of {placed.sample_note}"] if placed.sample_note else []
    if table is None:
        if lost := int(np.count_nonzero(placed.neurons < 0)):
            notes.append(f"Rows with no value to place them by: {lost:,}.")
        return [*notes, "The rows are left out of this page. Neurons are compared by prototypes."]
    if table["isSample"]:
        notes.append(
            f"The table holds a sample: {len(table['neurons']):,} of the {placed.total:,} rows, "
            "with outliers taken first."
        )
    return notes


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
