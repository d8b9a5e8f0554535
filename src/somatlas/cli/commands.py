"""What each command does."""

from __future__ import annotations

import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import polars as pl

from somatlas import SOM, SOMClustering, load
from somatlas.analysis.clustering import METHODS
from somatlas.cli import pictures, report, results
from somatlas.cli.batches import Features, Source
from somatlas.cli.clusters import portray
from somatlas.cli.columns import read_like, read_target, select_features
from somatlas.cli.numbers import Numbers
from somatlas.cli.sheet import Sheet
from somatlas.cli.sources import open_table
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
    source = open_table(table, **layout)
    numbers = Numbers(source, decimal)
    ruled_out = dict.fromkeys(_find_all(source, ignore, "--ignore"), "ignored")
    if target is not None:
        ruled_out[target := source.find(target, "--target")] = "the target"
    forced = _find_all(source, use, "--use")
    if both := [name for name in forced if name in ruled_out]:
        raise ValueError(
            f"--use {both[0]!r} conflicts with --ignore or --target. Drop one of them."
        )
    selection = select_features(numbers, ruled_out, forced)
    y = None if target is None else read_target(numbers, target)
    report.describe_table(source, selection)
    model = SOMClustering(som, method, clusters)
    _map_and_write(model, selection.features, y, out, earlier, format, table.name, step)


def predict(
    model: Path, table: Path, out: Path | None, decimal: str | None, force: bool, **layout: Any
) -> None:
    """Place a table's rows on a saved model, and add its answers."""
    model = model / "model.som" if model.is_dir() else model
    if out is not None:
        results.require_free(out, [model, table], force)
    saved = load(model)
    source = open_table(table, **layout)
    for note in source.notes:
        print(note, file=sys.stderr)
    numbers = Numbers(source, decimal)
    if hasattr(saved, "feature_names_in_"):
        each = [read_like(numbers, name) for name in saved.feature_names_in_]
    elif len(source.names) == saved.n_features_in_:
        each = [numbers.feature(name) for name in source.names]
    else:
        raise ValueError(
            f"The model's {saved.n_features_in_} features have no names, so the table needs "
            f"exactly that many columns, in order. It has {len(source.names)}."
        )
    rows = results.placed_rows(Features(source, each), saved)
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
    y = pl.Series("digit", digits.target)
    cells = pl.DataFrame(digits.data, schema=digits.feature_names).with_columns(y)
    numbers = Numbers(Source.whole(Sheet(cells, pl.Series(range(1, len(y) + 1)))))
    features = Features(numbers.source, [numbers.feature(name) for name in digits.feature_names])
    print(f"Mapping {len(y):,} handwritten digits of 8x8 pixels.")
    model = SOMClustering(SOM(topology="hexagonal"), "ward", 10)
    _map_and_write(model, features, y, out, earlier, "png", "Digits", _Steps(True))


def _map_and_write(
    model: SOMClustering,
    features: Features,
    y: pl.Series | None,
    out: Path,
    earlier: list[Path],
    format: str,
    title: str,
    step: _Steps,
) -> None:
    with results.staged(out, earlier) as draft, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"Warning: {message}", file=sys.stderr
        )
        step("Fitting the map and finding clusters")
        start = time.perf_counter()
        som, found = model.fit(features).som_, model.clustering_
        report.describe_map(model, time.perf_counter() - start)
        report.describe_clusters(model, portraits := portray(features, found))
        step("Writing the model and the tables")
        model.save(draft / "model.som")
        for name, table in {
            "rows": results.placed_rows(features, model, som.labels_),
            "neurons": [results.neurons_table(som, found, y)],
            "clusters": [results.clusters_table(portraits, found, y)],
        }.items():
            with replacing(draft / f"{name}.csv") as file:
                results.write_csv(table, file)
        step("Drawing the figures and the explorer")
        figures = pictures.draw(som, features, y, found, draft, format, title)
    tables = "rows.csv, neurons.csv, clusters.csv"
    print(f"Wrote model.som, {tables}, {len(figures)} figures and map.html to {out}")
    print(f"Open {out / 'map.html'} in a browser to explore the map.")


def _parse_shape(text: str) -> tuple[int, int] | str:
    if text == "auto":
        return text
    if match := re.fullmatch(r"\s*(\d+)\s*[xX,\u00d7]\s*(\d+)\s*", text):
        return int(match[1]), int(match[2])
    raise ValueError(f"--shape must be rows x columns, such as 20x15; got {text!r}.")


def _find_all(source: Source, names: list[str] | None, option: str) -> list[str]:
    """Return the columns that an option names; commas part several, unless a name has one."""
    columns = source.names
    parts = (
        part for name in names or [] for part in ([name] if name in columns else name.split(","))
    )
    return [source.find(part, option) for part in parts]
