"""What `fit` prints about the table, the map and the clusters."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection

import numpy as np
import polars as pl

from somatlas import SOM, Clustering, SOMClustering
from somatlas.cli.columns import Selection, is_usable_text
from somatlas.cli.console import say
from somatlas.cli.features import Features
from somatlas.cli.inputs import encoding_of
from somatlas.tables import listed

_MOSTLY_EMPTY = 0.8
_NOTABLE = 0.5  # standard deviations, for a further feature to be worth naming
_MOST_DESCRIBED = 20
_MOST_LEVELS_NAMED = 6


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
    _describe_text(selection, trains)
    print_list("Missing values", [f"{name} ({n:,})" for name, n in missing.items() if n])
    if sparse := [
        f"{features.columns[name]} ({100 * n // count}% empty)"
        for name, n in missing.items()
        if n / count > _MOSTLY_EMPTY
    ]:
        print_list(f"Mostly empty, yet {'used' if trains else 'shaping the map'}", sparse)
        shown = "" if trains else "--target COL shows such a column on the map instead; "
        say(f"  {shown}--ignore COL leaves it out.")


def notes_on_table(
    selection: Selection, also_read: Collection[str], where: str | None
) -> list[str]:
    """Return the same for the explorer, whose reader may never have seen the command."""
    features, left_out, missing = selection
    table, notes = features.table, []
    if not features.chosen.all():
        count = int(features.chosen.sum())
        notes.append(f"This page has only the {count:,} of {table.length:,} rows where {where}.")
    for title, items in (
        (f"Columns that shape the map ({len(features.columns):,})", list(features.columns)),
        ("Left out", [f"{name} ({reason})" for name, reason in left_out.items()]),
        ("Missing values", [f"{name} ({n:,})" for name, n in missing.items() if n]),
    ):
        if items:
            more = len(items) - _MOST_DESCRIBED
            rest = f" and {more:,} more" if more > 0 else ""
            notes.append(f"{title}: {', '.join(items[:_MOST_DESCRIBED])}{rest}.")
    return notes + table.notes_on(dict.fromkeys([*features.columns.values(), *also_read]))


def _describe_text(selection: Selection, trains: bool) -> None:
    """Print the levels of the text that is used, and how to choose otherwise."""
    features, left_out, _ = selection
    if features.categories:
        used = [f"{name} ({_some(each.levels)})" for name, each in features.categories.items()]
        print_list("Text used, with its levels", used)
        say("  --ignore COL leaves such a column out.")
    if spare := [n for n, why in left_out.items() if is_usable_text(features.table, n, why)]:
        print_list("Text that could be used", spare)
        if trains:
            say("  --use COL makes such a column an input.")
        else:
            say("  --use COL lets such a column shape the map; --target COL only shows it there.")


def _some(levels: list[str]) -> str:
    more = len(levels) - _MOST_LEVELS_NAMED
    named = " | ".join(level[:30] for level in levels[:_MOST_LEVELS_NAMED])
    return f"{named} and {more:,} more" if more > 0 else named


def describe_logarithms(som: SOM) -> None:
    """Print the columns that are matched by their logarithms, if there are any."""
    encoding = encoding_of(som)
    if names := [encoding.column_names[place] for place in encoding.floors]:
        print_list("Matched by their logarithms", names)
        say("  Results are in your units, and these columns' means are geometric.")
        say("  --log none turns that off; --log COL chooses the columns.")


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
    traits: dict[str, str] = {}  # one for each column
    known = portrait.drop_nulls([name for name in portrait.columns if name != "level"])
    for row in known.iter_rows(named=True):
        if len(traits) == 3 or (traits and row["separation"] < _NOTABLE):
            break
        values = [row[key] for key in ("mean", "others_low", "others_high")]
        if (level := row.get("level")) is None:
            column = name = row["feature"]
            mean, low, high = _rounded(values, row["std"])
        else:
            column = row["feature"].removesuffix(f"={level}")
            name = f"{column} {level}"
            mean, low, high = (f"{share:z.0%}" for share in values)
        traits.setdefault(column, f"{name} {mean} ({low if low == high else f'{low} to {high}'})")
    return list(traits.values())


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
