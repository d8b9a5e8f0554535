"""What each command does."""

from __future__ import annotations

import re
import sys
import textwrap
import time
import warnings
from pathlib import Path
from typing import Any

import polars as pl

from somatlas import SOM, ScaleWarning, SOMClustering, explore, load, plot
from somatlas.analysis.clustering import METHODS
from somatlas.cli import results
from somatlas.cli.columns import read_like, read_target, select_features
from somatlas.cli.numbers import Numbers
from somatlas.cli.sheet import Sheet
from somatlas.cli.sources import read_sheet
from somatlas.data.parameters import Reader
from somatlas.data.statistics import SCALES
from somatlas.files import replacing
from somatlas.plot.gallery import FORMATS

_PATIENCE = 2.0  # seconds before each step is announced


class _Steps:
    """Tells standard error what is going on, once the run has proved to be a long one."""

    def __init__(self, long: bool = False) -> None:
        self._due = time.monotonic() + (0 if long else _PATIENCE)

    def __call__(self, step: str) -> None:
        if time.monotonic() >= self._due:
            print(f"{step} ...", file=sys.stderr, flush=True)


def fit(
    table: Path,
    out: Path,
    target: str | None,
    ignore: list[str] | None,
    use: list[str] | None,
    clusters: int | None,
    method: str,
    shape: str,
    topology: str,
    torus: bool,
    metric: str,
    scale: str,
    sigma_final: float | None,
    format: str,
    decimal: str | None,
    force: bool,
    **layout: Any,
) -> None:
    """Map a table."""
    read = Reader({f"--{name}": value for name, value in locals().items()})
    read.choice("--method", METHODS)
    read.choice("--format", FORMATS)
    read.choice("--scale", (*SCALES, "none"))
    som = SOM(
        _parse_shape(shape),
        topology=topology,
        pbc=torus,
        metric=metric,
        scale=None if scale == "none" else scale,
        sigma_final="auto" if sigma_final is None else sigma_final,
    )
    earlier = results.earlier_results(out, table, force)
    step = _Steps(table.is_file() and table.stat().st_size > 2e7)
    step(f"Reading {table}")
    sheet = read_sheet(table, **layout)
    numbers = Numbers(sheet, decimal)
    ruled_out = dict.fromkeys(_find_all(sheet, ignore, "--ignore"), "ignored")
    if target is not None:
        ruled_out[target := sheet.find(target, "--target")] = "the target"
    forced = _find_all(sheet, use, "--use")
    if both := [name for name in forced if name in ruled_out]:
        raise ValueError(
            f"--use {both[0]!r} conflicts with --ignore or --target. Drop one of them."
        )
    features, left_out = select_features(numbers, ruled_out, forced)
    y = None if target is None else read_target(numbers, target)
    _describe_table(sheet, features, left_out)
    model = SOMClustering(som, method, clusters)
    _map_and_write(model, sheet.cells, features, y, out, earlier, format, table.name, step)


def predict(
    model: Path, table: Path, out: Path | None, decimal: str | None, force: bool, **layout: Any
) -> None:
    """Place a table's rows on a saved map."""
    model = model / "model.som" if model.is_dir() else model
    if out is not None:
        results.require_free(out, [model, table], force)
    saved = load(model)
    som = getattr(saved, "som_", saved)
    sheet = read_sheet(table, **layout)
    for note in sheet.notes:
        print(note, file=sys.stderr)
    numbers = Numbers(sheet, decimal)
    features: Any
    if hasattr(som, "feature_names_in_"):
        features = pl.DataFrame([read_like(numbers, name) for name in som.feature_names_in_])
    elif sheet.cells.width == som.n_features_in_:
        features = pl.DataFrame([numbers.read(name) for name in sheet.cells.columns]).to_numpy()
    else:
        raise ValueError(
            f"The model's {som.n_features_in_} features have no names, so the table needs exactly "
            f"that many columns, in order. It has {sheet.cells.width}."
        )
    rows = results.rows_table(sheet.cells, features, som, getattr(saved, "clustering_", None))
    if out is None:
        results.write_csv(rows, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    else:
        with replacing(out) as file:
            results.write_csv(rows, file)


def demo(out: Path, force: bool) -> None:
    """Map scikit-learn's digits."""
    from sklearn.datasets import load_digits

    earlier, digits = results.earlier_results(out, None, force), load_digits()
    features, y = (
        pl.DataFrame(digits.data, schema=digits.feature_names),
        pl.Series("digit", digits.target),
    )
    print(f"Mapping {len(y):,} handwritten digits of 8x8 pixels.")
    model = SOMClustering(SOM(topology="hexagonal"), "ward", 10)
    _map_and_write(
        model, features.with_columns(y), features, y, out, earlier, "png", "Digits", _Steps(True)
    )


def _map_and_write(
    model: SOMClustering,
    cells: pl.DataFrame,
    features: pl.DataFrame,
    y: pl.Series | None,
    out: Path,
    earlier: list[Path],
    format: str,
    title: str,
    step: _Steps,
) -> None:
    with results.staged(out, earlier) as draft, warnings.catch_warnings():
        warnings.simplefilter("ignore", ScaleWarning)  # only with --scale none, which was asked for
        warnings.showwarning = lambda message, *_, **__: print(
            f"Warning: {message}", file=sys.stderr
        )
        step("Fitting the map and finding clusters")
        start = time.perf_counter()
        som, found = model.fit(features).som_, model.clustering_
        _describe_map(model, time.perf_counter() - start)
        step("Writing the model and the tables")
        model.save(draft / "model.som")
        with replacing(draft / "rows.csv") as file:
            results.write_csv(results.rows_table(cells, features, som, found), file)
        with replacing(draft / "neurons.csv") as file:
            results.write_csv(results.neurons_table(som, found, y), file)
        step("Drawing the figures and the explorer")
        figures = plot.save_all(som, features, y, folder=draft, format=format, clustering=found)
        explore(som, features, y, clustering=found, title=title).save(draft / "map.html")
    print(f"Wrote model.som, rows.csv, neurons.csv, {len(figures)} figures and map.html to {out}")
    print(f"Open {out / 'map.html'} in a browser to explore the map.")


def _describe_table(sheet: Sheet, features: pl.DataFrame, left_out: dict[str, str]) -> None:
    print(f"Read {len(features):,} rows.", *sheet.notes, sep="\n")
    _print_list(f"Columns used ({features.width})", features.columns)
    _print_list("Left out", [f"{name} ({reason})" for name, reason in left_out.items()])
    _print_list(
        "Missing values", [f"{c.name} ({c.null_count():,})" for c in features if c.null_count()]
    )


def _describe_map(model: SOMClustering, seconds: float) -> None:
    som, (rows, cols) = model.som_, model.som_.grid_.shape
    if lost := int((som.labels_ < 0).sum()):
        print(f"Rows with no value to place them by: {lost:,} (neuron and cluster -1)")
    print(f"Map: {rows}x{cols} {som.topology}, fitted and clustered in {seconds:.2f} s")
    print(f"Quantization error (QE): {som.history_['quantization_error'][-1]:.4g}")
    print(f"Topographic error (TE): {som.history_['topographic_error'][-1]:.1%}")
    sizes = [f"{int((model.labels_ == number).sum()):,}" for number in range(model.n_clusters_)]
    _print_list(f"Rows in the {model.n_clusters_} clusters ({model.method})", sizes)


def _print_list(title: str, items: list[str]) -> None:
    text = "".join(c if c.isprintable() else " " for c in ", ".join(items) or "none")
    print(textwrap.fill(f"{title}: {text}", 100, subsequent_indent="  ", break_on_hyphens=False))


def _parse_shape(text: str) -> tuple[int, int] | str:
    if text == "auto":
        return text
    if match := re.fullmatch(r"\s*(\d+)\s*[xX,\u00d7]\s*(\d+)\s*", text):
        return int(match[1]), int(match[2])
    raise ValueError(f"--shape must be rows x columns, such as 20x15; got {text!r}.")


def _find_all(sheet: Sheet, names: list[str] | None, option: str) -> list[str]:
    """Return the columns that an option names; commas part several, unless a name has one."""
    columns = sheet.cells.columns
    parts = (
        part for name in names or [] for part in ([name] if name in columns else name.split(","))
    )
    return [sheet.find(part, option) for part in parts]
