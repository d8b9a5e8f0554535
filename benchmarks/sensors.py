"""Soft sensors, forward in time, beside the plain alternatives."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import heading, ms, row, side_by_side
from somatlas import JITLRegressor

LAGS = [0, 2, 4, 6, 8]
PEERS = {
    "Ridge": lambda: make_pipeline(StandardScaler(), Ridge()),
    "Gradient boosting": lambda: HistGradientBoostingRegressor(random_state=0),
    "The mean": DummyRegressor,
}


def set_ups(options):
    """Yield a name, the inputs, their lags, all targets, the laboratory's, and the schedule.

    The schedule is the first row predicted, the rows between updates, and the laboratory's delay.
    """
    if options.debutanizer:
        table = pd.read_csv(options.debutanizer)
        X, y = table.drop(columns="butane").to_numpy(), table["butane"].to_numpy()
        sparse = np.where(np.arange(len(y)) % 10, np.nan, y)
        yield "Debutanizer, every row labelled", X, LAGS, y, y, (1200, 100, 8)
        yield "One row in 10", X, LAGS, y, sparse, (1200, 100, 8)
        last = pd.Series(sparse).shift(8).ffill().bfill()
        with_last = np.c_[lagged(X, LAGS), last]
        yield "The same, with the last value as an input", with_last, [0], y, sparse, (1200, 100, 8)
    if options.gas_turbine:
        table = pd.read_csv(options.gas_turbine)
        X, y = table.loc[:, "AT":"CDP"].to_numpy(), table["NOX"].to_numpy()
        sparse = np.where(np.arange(len(y)) % 24, np.nan, y)
        yield "Turbine NOX, one row in 24", X, [0], y, sparse, (14_800, 1500, 24)


def lagged(X, lags):
    return np.hstack([pd.DataFrame(X).shift(lag).bfill() for lag in lags])


def walk_forward(X, lags, laboratory, schedule, peers=PEERS):
    """Return each model's predictions from the schedule's first row on, and somatlas's std."""
    (first, step, delay), wide = schedule, lagged(X, lags)
    found = {name: [] for name in ("somatlas", "std", *peers)}
    for start in range(first, len(X), step):
        known = slice(start - delay)
        sensor = JITLRegressor(lags=lags).fit(X[known], laboratory[known])
        answers = sensor.predict(X[start - lags[-1] : start + step], return_std=True)
        for name, values in zip(("somatlas", "std"), answers, strict=True):
            found[name].append(values[lags[-1] :])
        labelled = np.flatnonzero(~np.isnan(laboratory[known]))
        for name, make in peers.items():
            model = make().fit(wide[labelled], laboratory[labelled])
            found[name].append(model.predict(wide[start : start + step]))
    return {name: np.concatenate(parts) for name, parts in found.items()}


def sensor(options):
    """The soft sensor's RMSE forward in time, its band, and its speed."""
    heading("RMSE", "Set-up", "somatlas", "Its 95% band holds", *PEERS)

    def report(name, y, found):
        held = np.mean(np.abs(y - found["somatlas"]) <= 1.96 * found.pop("std"))
        ours, *others = (f"{root_mean_squared_error(y, each):.3f}" for each in found.values())
        row(name, ours, f"{held:.1%}", *others)

    for name, X, lags, y, laboratory, schedule in set_ups(options):
        report(name, y[schedule[0] :], walk_forward(X, lags, laboratory, schedule))
    X, y = make_friedman1(6000, 5, noise=0.3, random_state=0)
    report("Friedman 1, shuffled", y[5000:], walk_forward(X, [0], y, (5000, 1000, 0)))
    X, y = make_friedman1(100_000, 30, noise=0.3, random_state=0)
    model = JITLRegressor().fit(X, y)
    heading("100,000 x 30: ms", "Fit", "One query", "1,000 queries")
    calls = (
        partial(model.fit, X, y),
        partial(model.predict, X[:1]),
        partial(model.predict, X[:1000]),
    )
    row(
        *(
            ms(side_by_side(call, repeats=count)[0])
            for call, count in zip(calls, (3, 99, 3), strict=True)
        )
    )
