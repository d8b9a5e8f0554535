"""What `fit` prints about the table, the map and the clusters."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection

import numpy as np
import polars as pl

from somatlas import Clustering, SOMClustering
from somatlas.cli.columns import Selection
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.tables import listed

_MOSTLY_EMPTY = 0.8
_NOTABLE = 0.5  # standard deviations, for a further feature to be worth naming
_MOST_DESCRIBED = 20


def describe_table(selection: Selection, also_read: Collection[str], trains: bool = False) -> None:
    """Print which rows and columns shape the map, how they were read, and what they lack.

    With `trains`, the words are those for a sensor or a monitor.
    """
    features, left_out, missing = selection
    table, count = features.table, int(features.chosen.sum())
    say(f"Read {table.length:,} rows.")
    for note in table.notes_on(dict.fromkeys([*features.columns.values(), *also_read])):
        say(note)
    if count < table.length and trains:
        say(f"{count:,} rows meet --where, and are learned from. All rows get an answer.")
    elif count < table.length:
        say(f"{count:,} rows meet --where, and shape the map. The others are only placed on it.")
    print_list(f"Columns used ({len(features.columns)})", list(features.columns))
    print_list("Left out", [f"{name} ({reason})" for name, reason in left_out.items()])
    print_list("Missing values", [f"{name} ({n:,})" for name, n in missing.items() if n])
    if sparse := [
        f"{features.columns[name]} ({100 * n // count}% empty)"
        for name, n in missing.items()
        if n / count > _MOSTLY_EMPTY
    ]:
        print_list(f"Mostly empty, yet {'used' if trains else 'shaping the map'}", sparse)
        shown = "" if trains else "--target COL shows such a column on the map instead; "
        say(f"  {shown}--ignore COL leaves it out.")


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


def describe_clusters(
    model: SOMClustering, regions: Clustering | None, portraits: pl.DataFrame
) -> None:
    """Print whether there are groups, and what sets each cluster or region apart."""
    found, noun = regions or model.clustering_, "region" if regions else "cluster"
    say(model.clustering_.verdict)
    if regions:
        say(f"To describe it, it is cut into {found.n_clusters} regions. The figures show those.")
    noise, *sizes = np.bincount(found.labels + 1, minlength=found.n_clusters + 1)
    if found.n_clusters > 1:
        title = f"Rows in the {found.n_clusters} {noun}s ({found.method})"
        print_list(title, [f"{size:,}" for size in sizes])
    if noise := noise - int((model.som_.labels_ < 0).sum()):
        say(f"Rows that are noise, in no {noun} (-1): {noise:,}")
    if model.n_clusters is None:
        option = "--method auto --clusters N" if model.method == "hdbscan" else "--clusters N"
        found_how = "The number of clusters was found automatically; "
        say(
            f"{option} cuts it into N clusters."
            if regions
            else f"{found_how}{option} asks for another."
        )
    if found.n_clusters > 1:
        say(f"What sets each apart: its mean, and in brackets those of the other {noun}s")
        for number in range(min(found.n_clusters, _MOST_DESCRIBED)):
            traits = _traits(portraits.filter(cluster=number))
            print_list(f"  {noun.capitalize()} {number}", traits, indent=4)
    if found.n_clusters > _MOST_DESCRIBED:
        say("  clusters.csv has the means of all.")


def _traits(portrait: pl.DataFrame) -> list[str]:
    """Return the two or three features in which a cluster differs most from the others."""
    traits = []
    for place, row in enumerate(portrait.drop_nulls().head(3).iter_rows(named=True)):
        if place and row["separation"] < _NOTABLE:
            break
        values = [row[key] for key in ("mean", "others_low", "others_high")]
        mean, low, high = _rounded(values, row["std"])
        traits.append(f"{row['feature']} {mean} ({low if low == high else f'{low} to {high}'})")
    return traits


def _rounded(values: list[float], deviation: float) -> list[str]:
    """Return the `values` with enough digits to tell the first from the others."""
    nearest = min(abs(values[0] - other) for other in values[1:])
    step = max(min(nearest, abs(values[0])) or nearest, deviation, nearest / 100) or 1
    decimals = 1 - math.floor(math.log10(step))
    if abs(decimals) > 9:
        return [f"{value:.4g}" for value in values]
    return [f"{value:z.{max(decimals, 0)}f}" for value in values]


def print_list(title: str, items: list[str], indent: int = 2) -> None:
    """Print a title and its items, on as many lines as they need."""
    text = "".join(c if c.isprintable() else " " for c in ", ".join(items) or "none")
    lines = textwrap.TextWrapper(100, subsequent_indent=" " * indent, break_on_hyphens=False)
    say(lines.fill(f"{title}: {text}"))
