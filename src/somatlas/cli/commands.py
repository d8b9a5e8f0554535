"""The commands `fit` and `demo`."""

from __future__ import annotations

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import polars as pl

from somatlas import SOM, Clustering, SOMClustering
from somatlas.cli import folder, pictures, report, results
from somatlas.cli.columns import choose_columns, read_target
from somatlas.cli.console import Steps, require_choice, say, warnings_as_lines
from somatlas.cli.features import Features, find_all
from somatlas.cli.listing import ListedRows
from somatlas.cli.partitions import partitions_of
from somatlas.cli.profiles import profile_columns
from somatlas.cli.series import find_time
from somatlas.files import replacing
from somatlas.plot import FORMATS
from somatlas.tables import Options, Table

# These compare a row's values with each other, so its columns must keep their common unit.
_UNSCALED_METRICS = ("correlation", "braycurtis", "tanimoto", "dtw")


def fit(
    table: Path,
    out: Path,
    target: list[str] | None,
    where: str | None,
    time: str | None,
    ignore: list[str] | None,
    use: list[str] | None,
    clusters: int | None,
    method: str,
    shape: str,
    topology: str,
    torus: bool,
    metric: str,
    scale: str | None,
    log: list[str] | None,
    sigma_final: float | None,
    format: str,
    force: bool,
    **reading: Any,
) -> None:
    """Map a table."""
    require_choice("--method", method, Clustering.METHODS)
    require_choice("--format", format, FORMATS)
    if scale is None:
        scale = "none" if metric in _UNSCALED_METRICS else "standard"
    require_choice("--scale", scale, ("standard", "minmax", "robust", "none"))
    som = SOM(
        _parse_shape(shape),
        topology=topology,
        pbc=torus,
        metric=metric,
        scale=None if scale == "none" else scale,
        sigma_final="auto" if sigma_final is None else sigma_final,
    )
    earlier, step = folder.earlier_results(out, table, force), Steps.reading(table)
    source = Table(table, Options(use=use, **reading))
    names = find_all(source, target, "--target")
    roles = dict.fromkeys(names, "a target" if len(names) > 1 else "the target")
    if time is not None:
        time = find_time(source, time, [*names, *find_all(source, use, "--use")])
        source.require_readable([str(time)])
        roles[str(time)] = "the time"
    selection, tested = choose_columns(source, roles, ignore, use, where)
    chosen = selection.features.chosen
    som.set_params(log=_parse_log(log, selection.features, scale, metric))
    targets = {name: read_target(source, name).filter(pl.Series(chosen)) for name in names}
    report.describe_table(selection, [*names, *tested])
    model = SOMClustering(som, method, clusters)
    unfit = [*names, *(name for name, column in source.columns.items() if column.problem)]
    notes = report.notes_on_table(selection, [*names, *tested], where)
    page = pictures.Page(table.name, notes, time or find_time(source, None, unfit))
    _map_and_write(model, selection.features, targets, out, earlier, format, page, step)


def demo(out: Path, force: bool) -> None:
    """Map scikit-learn's digits."""
    from sklearn.datasets import load_digits

    earlier, digits = folder.earlier_results(out, None, force), load_digits()
    y, names = pl.Series(digits.target), digits.feature_names
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "digits.parquet")
        pl.DataFrame(digits.data, schema=names).with_columns(digit=y).write_parquet(path)
        table = Table(path, Options(), keep=True)
    features = Features.of_all_rows(table, dict(zip(names, names, strict=True)))
    say(f"Mapping {len(y):,} handwritten digits of 8x8 pixels.")
    model = SOMClustering(SOM(topology="hexagonal", scale=None), "ward", 10)
    page = pictures.Page("Digits", ["The 64 pixels shape the map. The digit is only shown on it."])
    _map_and_write(model, features, {"digit": y}, out, earlier, "png", page, Steps(True))


def _map_and_write(
    model: SOMClustering,
    features: Features,
    targets: dict[str, pl.Series],
    out: Path,
    earlier: list[Path],
    format: str,
    page: pictures.Page,
    step: Steps,
) -> None:
    with folder.staged(out, earlier) as draft, warnings_as_lines():
        step("Fitting the map and finding clusters")
        start = perf_counter()
        som, found = model.fit(features.for_many_passes()).som_, model.clustering_
        report.describe_logarithms(som)
        report.describe_map(model, features, perf_counter() - start)
        partitions = partitions_of(model)
        regions = partitions.get("region")
        # The map's own sums serve, unless they are of directions or of aligned rows.
        distance = som.map_.distance
        rows = features if distance.directional or distance.aligns else None
        portraits = {name: each.describe(rows) for name, each in partitions.items()}
        noun = "region" if regions else "cluster"
        report.describe_clusters(model, regions, portraits[noun])
        step("Writing the model and the tables")
        model.table_reading_ = features.table.memory(features.columns.values())
        model.save(draft / "model.som")
        known = som.labels_ if features.chosen.all() else None
        listed = ListedRows(features, partitions[noun], noun)
        tables = {
            "rows": listed.keeping(results.placed_rows(features, model, partitions, known)),
            "neurons": [results.neurons_table(som, partitions, targets)],
        } | {
            f"{name}s": [results.clusters_table(name, portraits[name], each, targets)]
            for name, each in partitions.items()
        }
        shown = pictures.Shown.of(som, features, targets, regions or found)
        with ThreadPoolExecutor(1) as painter:  # Polars writes without holding Python's lock
            drawn = painter.submit(shown.save_figures, draft, format)
            for name, table in tables.items():
                with replacing(draft / f"{name}.csv") as file:
                    results.write_csv(table, file, features.table if name == "rows" else None)
            step("Drawing the figures and the explorer")
            shown.save_page(draft, page, listed.listing(page.time, targets))
            figures = drawn.result()
    written = ", ".join(f"{name}.csv" for name in tables)
    say(f"Wrote model.som, {written}, {len(figures)} figures and map.html to {out}")
    say(f"Open {out / 'map.html'} in a browser to explore the map.")


def _parse_log(
    given: list[str] | None, features: Features, scale: str, metric: str
) -> list[str] | str | None:
    """Return the parameter `log` of the map."""
    if not given:  # unscaled, a column of logarithms would count for nothing beside the others
        return None if scale == "none" or metric in _UNSCALED_METRICS else "auto"
    if given in (["auto"], ["none"]):
        return "auto" if given == ["auto"] else None
    names = find_all(features.table, given, "--log")
    for name in names:
        if name not in features.columns or name in features.categories:
            raise ValueError(f"--log {name!r} is not a column of numbers that shapes the map.")
    columns = replace(features, columns=dict(zip(names, names, strict=True)))
    for name, profile in profile_columns(columns).items():
        if profile.low < 0:
            raise ValueError(
                f"--log {name!r} has negative values, such as {profile.low:g}. Drop --log for it, "
                f"or pass --missing {profile.low:g} if that means no value."
            )
    return names


def _parse_shape(text: str) -> tuple[int, int] | str:
    if text == "auto":
        return text
    if match := re.fullmatch(r"\s*(\d+)\s*[xX,\u00d7]\s*(\d+)\s*", text):
        return int(match[1]), int(match[2])
    raise ValueError(f"--shape must be rows x columns, such as 20x15; got {text!r}.")
