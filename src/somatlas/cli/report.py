"""What `fit` prints about the table, the map and the clusters."""

from __future__ import annotations

import textwrap
from collections.abc import Collection

import numpy as np
import polars as pl

from somatlas import SOMClustering
from somatlas.cli.columns import Selection
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.tables import listed

_MOSTLY_EMPTY = 0.8
_NOTABLE = 0.5  # standard deviations, for a third feature to be worth naming


def describe_table(selection: Selection, also_read: Collection[str]) -> None:
    """Print which rows and columns shape the map, how they were read, and what they lack."""
    features, left_out, missing = selection
    table, count = features.table, int(features.chosen.sum())
    say(f"Read {table.length:,} rows.")
    for note in table.notes_on(dict.fromkeys([*features.columns.values(), *also_read])):
        say(note)
    if count < table.length:
        say(f"{count:,} rows meet --where, and shape the map. The others are only placed on it.")
    _print_list(f"Columns used ({len(features.columns)})", list(features.columns))
    _print_list("Left out", [f"{name} ({reason})" for name, reason in left_out.items()])
    _print_list("Missing values", [f"{name} ({n:,})" for name, n in missing.items() if n])
    if sparse := [
        f"{features.columns[name]} ({100 * n // count}% empty)"
        for name, n in missing.items()
        if n / count > _MOSTLY_EMPTY
    ]:
        _print_list("Mostly empty, yet shaping the map", sparse)
        say("  --target COL shows such a column on the map instead; --ignore COL leaves it out.")


def describe_map(model: SOMClustering, features: Features, seconds: float) -> None:
    """Print the map's size and errors."""
    som, (rows, cols) = model.som_, model.som_.grid_.shape
    if lost := int((som.labels_ < 0).sum()):
        say(f"Rows with no value to place them by: {lost:,} (neuron and cluster -1)")
    if len(som.gross_outliers_):
        rows_in_file = features.table.row_numbers()[features.chosen][som.gross_outliers_]
        say(
            f"Gross outliers, which are placed but do not shape the map: {len(rows_in_file):,}, in "
            f"{'row' if len(rows_in_file) == 1 else 'rows'} {listed(rows_in_file.tolist(), 20)}"
        )
    say(f"Map: {rows}x{cols} {som.topology}, fitted and clustered in {seconds:.2f} s")
    say(f"Quantization error (QE): {som.history_['quantization_error'][-1]:.4g}")
    say(f"Topographic error (TE): {som.history_['topographic_error'][-1]:.1%}")


def describe_clusters(model: SOMClustering, portraits: pl.DataFrame) -> None:
    """Print the clusters' sizes, and what sets each apart."""
    sizes = [f"{size:,}" for size in np.bincount(model.labels_ + 1)[1:]]
    _print_list(f"Rows in the {model.n_clusters_} clusters ({model.method})", sizes)
    if model.n_clusters is None:
        option = "--method kmeans " * (model.method == "hdbscan") + "--clusters N"
        say(f"The number of clusters was found automatically; {option} asks for another.")
    if model.n_clusters_ > 1:
        say("What sets each apart, in standard deviations from the mean of all rows:")
        for cluster in range(model.n_clusters_):
            _print_list(
                f"  Cluster {cluster}", _traits(portraits.filter(cluster=cluster)), indent=4
            )


def _traits(portrait: pl.DataFrame) -> list[str]:
    """Return the two or three features in which a cluster differs most, with their shifts."""
    shifts = [row for row in portrait["feature", "shift"].rows() if np.isfinite(row[1])]
    shifts.sort(key=lambda row: -abs(row[1]))
    chosen = shifts[:2] + [row for row in shifts[2:3] if abs(row[1]) >= _NOTABLE]
    return [f"{name} {shift:+z.1f}" for name, shift in chosen]


def _print_list(title: str, items: list[str], indent: int = 2) -> None:
    text = "".join(c if c.isprintable() else " " for c in ", ".join(items) or "none")
    lines = textwrap.TextWrapper(100, subsequent_indent=" " * indent, break_on_hyphens=False)
    say(lines.fill(f"{title}: {text}"))
