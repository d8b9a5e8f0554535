"""What `sensor` and `monitor` print about their models."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import polars as pl

from somatlas import JITLRegressor, SOMOutlierDetector
from somatlas.cli.answers import most_to_blame
from somatlas.cli.console import say
from somatlas.cli.report import print_list
from somatlas.tables import Mask

_LEAST_SHARE = 0.005  # of the blend; less would print as 0%
_MOST_BLAMED = 5


def describe_time(times: pl.Series | None) -> None:
    """Print which column is the time, and what it spans."""
    if times is None:
        say("There is no time column, so the rows count as equally spaced, oldest first.")
        return
    first, last = (
        f"{each:.15g}" if isinstance(each, float) else str(each)
        for each in (times.min(), times.max())
    )
    print_list("Time", [f"{times.name}", f"from {first} to {last}"])


def describe_sensor(model: JITLRegressor, y: pl.Series) -> None:
    """Print the sensor's error forward in time, beside those of simpler models."""
    print_list("Target", [y.name, f"with a value in {y.count():,} rows"])
    _describe_lags(model.lags)
    if (found := model.validation_) is None:
        say("There are too few values to test the sensor forward in time, so its error is unknown.")
        return
    say(f"Error (RMSE) on {found['n_rows']:,.0f} held-out rows, each predicted from earlier ones:")
    errors = {
        "this sensor": found["rmse"],
        "a linear model (ridge)": found["ridge_rmse"],
        "the mean of the history": found["mean_rmse"],
    }
    for name, error in errors.items():
        say(f"  {name:<25}{error:.4g}")
    say(f"Inside the 95% band: {found['coverage']:.1%} of those rows")
    shares = {name: share for name, share in found["shares"].items() if share >= _LEAST_SHARE}
    drift = shares.pop("drift", None)  # it is added to the models, whose shares sum to 1
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    print_list("Models blended", [f"{name} ({share:.0%})" for name, share in ranked])
    if drift:
        say(f"The latest values correct a drift, with a weight of {drift:.0%}.")
    if found["rmse"] > 0.95 * found["mean_rmse"]:
        advice = "other --lags" if model.lags else "--lags, if the target follows them with a delay"
        say(f"The inputs say little about the target: the mean does about as well. Try {advice}.")


def describe_monitor(model: SOMOutlierDetector) -> None:
    """Print the limit, and the false alarms forward in time beside those of Hotelling's T2."""
    _describe_lags(model.lags)
    say(f"Limit: a score above {-model.offset_:.4g} is an alarm")
    found = model.validation_
    if math.isnan(found["false_alarms"]):
        say("There are too few rows to count the false alarms forward in time.")
        return
    say("False alarms in the last stretch of the history, judged from the rows before it:")
    shares = {
        "asked for": model.contamination,
        "this monitor": found["false_alarms"],
        "Hotelling's T2": found["t2_false_alarms"],
    }
    for name, share in shares.items():
        say(f"  {name:<16}{'unknown' if math.isnan(share) else f'{share:.2%}'}")
    if found["false_alarms"] > 3 * model.contamination:
        say("That stretch is unlike the earlier rows. If it holds a fault, exclude it by --where.")


def describe_alarms(model: SOMOutlierDetector, X: pl.DataFrame, chosen: Mask) -> None:
    """Print the alarms in the table, the sensors behind them, and the faulty instruments."""
    alarms = model.score_samples(X) < model.offset_
    for title, rows in {"it learned from": chosen, "outside --where": ~chosen}.items():
        if total := int(rows.sum()):
            count = int(alarms[rows].sum())
            say(f"Alarms in the {total:,} rows {title}: {count:,} ({count / total:.2%})")
    if alarms.any():
        blamed = np.bincount(most_to_blame(model, X)[alarms], minlength=X.width)
        print_list("Most often to blame", _by_count(X.columns, blamed)[:_MOST_BLAMED])
    faults = np.asarray(model.instrument_faults(X))
    for fault in ("dead", "frozen"):
        counts = (faults == fault).sum(axis=0)
        print_list(f"{fault.capitalize()} instruments", _by_count(X.columns, counts))


def _describe_lags(lags: Any) -> None:
    if lags:
        print_list("Lags, in rows", [*map(str, lags)])


def _by_count(names: list[str], counts: Any) -> list[str]:
    """Return the names that have any rows, with their number, the commonest first."""
    order = np.argsort(-counts, kind="stable")
    return [f"{names[i]} ({counts[i]:,} row{'s' * int(counts[i] > 1)})" for i in order if counts[i]]
