"""What `fit` prints about the table, the map and the clusters."""

from __future__ import annotations

import textwrap

from somatlas import SOMClustering
from somatlas.cli.batches import Source
from somatlas.cli.clusters import Portraits
from somatlas.cli.columns import Selection

_MOSTLY_EMPTY = 0.8


def describe_table(source: Source, selection: Selection) -> None:
    """Print which columns shape the map, and what they lack."""
    features, left_out, missing = selection
    print(f"Read {source.length:,} rows.", *source.notes, sep="\n")
    _print_list(f"Columns used ({len(features.each)})", [f.name for f in features.each])
    _print_list("Left out", [f"{name} ({reason})" for name, reason in left_out.items()])
    _print_list("Missing values", [f"{name} ({n:,})" for name, n in missing.items() if n])
    if sparse := [
        f"{f.column} ({100 * missing[f.name] // source.length}% empty)"
        for f in features.each
        if missing[f.name] / source.length > _MOSTLY_EMPTY
    ]:
        _print_list("Mostly empty, yet shaping the map", sparse)
        print("  --target COL shows such a column on the map instead; --ignore COL leaves it out.")


def describe_map(model: SOMClustering, seconds: float) -> None:
    """Print the map's size and errors."""
    som, (rows, cols) = model.som_, model.som_.grid_.shape
    if lost := int((som.labels_ < 0).sum()):
        print(f"Rows with no value to place them by: {lost:,} (neuron and cluster -1)")
    print(f"Map: {rows}x{cols} {som.topology}, fitted and clustered in {seconds:.2f} s")
    print(f"Quantization error (QE): {som.history_['quantization_error'][-1]:.4g}")
    print(f"Topographic error (TE): {som.history_['topographic_error'][-1]:.1%}")


def describe_clusters(model: SOMClustering, portraits: Portraits) -> None:
    """Print the clusters' sizes, and what sets each apart."""
    sizes = [f"{size:,}" for size in portraits.sizes]
    _print_list(f"Rows in the {model.n_clusters_} clusters ({model.method})", sizes)
    if model.n_clusters is None:
        option = "--method kmeans " * (model.method == "hdbscan") + "--clusters N"
        print(f"The number of clusters was found automatically; {option} asks for another.")
    if model.n_clusters_ > 1:
        print("What sets each apart, in standard deviations from the mean of all rows:")
        for cluster in range(model.n_clusters_):
            _print_list(f"  Cluster {cluster}", portraits.traits(cluster), indent=4)


def _print_list(title: str, items: list[str], indent: int = 2) -> None:
    text = "".join(c if c.isprintable() else " " for c in ", ".join(items) or "none")
    lines = textwrap.TextWrapper(100, subsequent_indent=" " * indent, break_on_hyphens=False)
    print(lines.fill(f"{title}: {text}"))
