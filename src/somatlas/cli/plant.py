"""The commands that learn from a plant's history: `sensor` and `monitor`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas import JITLRegressor, SOMOutlierDetector, plot
from somatlas.cli import folder, plant_report, report, results
from somatlas.cli.columns import choose_columns, read_target
from somatlas.cli.console import Steps, require_choice, say, warnings_as_lines
from somatlas.cli.features import Features, find_all, find_column
from somatlas.cli.partitions import regions_of
from somatlas.cli.series import find_time, parse_lags, read_times
from somatlas.files import replacing
from somatlas.tables import Options, Table

# The last two tell what the timeline's modes are.
_FIGURES = (
    *("predictions", "control_chart", "contributions", "timeline"),
    *("cluster_map", "component_planes"),
)


@dataclass
class _History:
    """A plant's table, with every row in its place, since lags count rows."""

    features: Features
    X: pl.DataFrame
    y: pl.Series | None  # null in the rows that are not chosen
    time: pl.Series | None


def sensor(
    table: Path, out: Path, target: str, lags: str | None, format: str, force: bool, **options: Any
) -> None:
    """Train a soft sensor."""
    require_choice("--format", format, plot.FORMATS)
    model = JITLRegressor(lags=parse_lags(lags))
    earlier, step = folder.earlier_results(out, table, force), Steps.reading(table)
    history = _read(table, target, **options)
    assert history.y is not None
    with folder.staged(out, earlier) as draft, warnings_as_lines():
        step("Training the sensor, and testing it forward in time")
        # The map learns from the chosen rows, and from those that their lags reach.
        chosen = np.flatnonzero(history.features.chosen)
        needed = np.isin(np.arange(len(history.X)), chosen[:, None] - [0, *(model.lags or [])])
        model.fit(pl.DataFrame([_blanked(column, needed) for column in history.X]), history.y)
        plant_report.describe_sensor(model, history.y)
        step("Writing the model, the rows and the figures")
        _write(model, history, _held_out(model, len(history.X)), draft)
        figures = _draw(model, history, draft, format)
    _say_written(figures, out)


def monitor(
    table: Path,
    out: Path,
    false_alarms: float,
    lags: str | None,
    format: str,
    force: bool,
    **options: Any,
) -> None:
    """Train a fault detector."""
    require_choice("--format", format, plot.FORMATS)
    if not 0 < false_alarms <= 0.5:
        raise ValueError(
            f"--false-alarms must be above 0 and at most 0.5, as 0.01 for 1%; got {false_alarms:g}."
        )
    model = SOMOutlierDetector(contamination=false_alarms, lags=parse_lags(lags))
    earlier, step = folder.earlier_results(out, table, force), Steps.reading(table)
    history = _read(table, None, **options)
    chosen = history.features.chosen
    with folder.staged(out, earlier) as draft, warnings_as_lines():
        step("Training the monitor, and testing it forward in time")
        normal = pl.DataFrame([_blanked(column, chosen) for column in history.X])
        first, last = np.flatnonzero(chosen)[[0, -1]].tolist()
        model.fit(normal[first : last + 1])  # it is tested on the last rows, so none may be blank
        plant_report.describe_monitor(model)
        step("Writing the model, the rows and the figures")
        _write(model, history, {}, draft)
        plant_report.describe_alarms(model, history.X, chosen)
        figures = _draw(model, history, draft, format)
    _say_written(figures, out)


def _read(
    path: Path,
    target: str | None,
    time: str | None,
    where: str | None,
    ignore: list[str] | None,
    use: list[str] | None,
    **reading: Any,
) -> _History:
    """Read the inputs, the target and the time, and print what was found."""
    table = Table(path, Options(use=[*(use or []), *filter(None, [time])], **reading))
    roles = {} if target is None else {find_column(table, target, "--target"): "the target"}
    target = next(iter(roles), None)
    taken = [*roles, *find_all(table, ignore, "--ignore"), *find_all(table, use, "--use")]
    times = None
    if (name := find_time(table, time, taken)) is not None:
        advice = "" if time else " If that is not the time, give --time COL, or --ignore it."
        times, roles[name] = read_times(table, name, advice), "the time"
    selection, tested = choose_columns(table, roles, ignore, use, where, text_by_rule=False)
    features = selection.features
    y = None if target is None else _measured(features, target)
    report.describe_table(selection, [*roles, *tested], trains=True)
    plant_report.describe_time(times)
    X = pl.concat(Features.of_all_rows(table, features.columns, features.categories))
    return _History(features, X, y, times)


def _measured(features: Features, name: str) -> pl.Series:
    """Return the target's values in the chosen rows."""
    column = features.table.columns[name]
    if column.kind != "number":
        found = f"text such as {column.words[0]!r}" if column.kind == "text" else "none"
        hint = " If its words stand for no value, name each with --missing." if column.words else ""
        raise ValueError(f"The target {name!r} must hold numbers, but it has {found}.{hint}")
    features.table.require_readable([name])
    y = _blanked(read_target(features.table, name).alias(name), features.chosen)
    if not y.count():
        raise ValueError(f"The target {name!r} has no value in the rows that meet --where.")
    return y


def _blanked(column: pl.Series, chosen: Any) -> pl.Series:
    """Return a column that is empty outside the `chosen` rows, which thus keep their distances."""
    return column.alias("").scatter(np.flatnonzero(~chosen), None).alias(column.name)


def _held_out(model: JITLRegressor, count: int) -> dict[str, Any]:
    """Return the forward-in-time predictions as columns for all rows."""
    mean, std = np.full((2, count), np.nan)
    if (found := model.validation_) is not None:
        mean[found["rows"]], std[found["rows"]] = found["predictions"], found["std"]
    return {"held_out_prediction": mean, "held_out_std": std}


def _write(model: Any, history: _History, further: dict[str, Any], draft: Path) -> None:
    """Write model.som, which remembers how its table was read, and rows.csv."""
    features, time = history.features, [] if history.time is None else [history.time.name]
    model.table_reading_ = features.table.memory([*features.columns.values(), *time])
    model.table_reading_["time"] = next(iter(time), None)
    model.save(draft / "model.som")
    with replacing(draft / "rows.csv") as file:
        results.write_csv(
            results.placed_rows(features, model, {}, further=further), file, features.table
        )


def _draw(model: Any, history: _History, draft: Path, format: str) -> list[Path]:
    found = model.som_.cluster()
    return plot.save_all(
        model,
        history.X,
        history.y,
        folder=draft,
        format=format,
        clustering=regions_of(model.som_, found) or found,
        time=history.time,
        only=_FIGURES,
    )


def _say_written(figures: list[Path], out: Path) -> None:
    report.print_list(f"Wrote to {out}", ["model.som", "rows.csv", *(p.name for p in figures)])
    say(f"For new rows, run: somatlas predict {out} NEW_TABLE")
