"""Fault detection on the Tennessee Eastman plant, beside Hotelling's T2."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import heading, row
from somatlas import SOMOutlierDetector
from somatlas.analysis.faults.hotelling import hotelling
from somatlas.data.lags import read_lags, with_lags

_ASKED = 0.01
_ONSET = 160  # the first faulty row of each run


def faults(options):
    """Fault detection on the Tennessee Eastman plant, and alarms forward in time on real ones."""
    _tennessee_eastman(options)
    tenths = range(4, 10)
    heading("Alarms in the next tenth", "Plant", *(f"{tenth}0%" for tenth in tenths))
    for name, path in (("Gas turbine", options.gas_turbine), ("Debutanizer", options.debutanizer)):
        if path:
            table = pd.read_csv(path).drop(columns="year", errors="ignore")
            row(name, *(f"{_alarms_after(table, tenth):.1%}" for tenth in tenths))


def _alarms_after(table, tenth):
    start, stop = (len(table) * share // 10 for share in (tenth, tenth + 1))
    detector = SOMOutlierDetector(contamination=_ASKED).fit(table[:start])
    return (detector.predict(table[start:stop]) < 0).mean()


def _tennessee_eastman(options):
    if not options.tennessee_eastman:
        return
    folder = Path(options.tennessee_eastman)
    train, normal = (pd.read_csv(folder / f"normal-{part}.csv") for part in ("train", "test"))
    paths = sorted(folder.glob("fault-*.csv"), key=lambda path: (len(path.name), path.name))
    runs = [pd.read_csv(path) for path in paths]
    heading(
        "Tennessee Eastman: faulty rows found at 1% false alarms",
        "Model",
        "Lags",
        *(path.stem for path in paths),
        "False alarms when asked for 1%",
    )
    for lags in (None, [1, 2]):
        for name, method in (("SOMOutlierDetector", _ours), ("Hotelling's T2", _t2)):
            score, own_limit = method(train, lags)
            limit = np.quantile(score(normal), 1 - _ASKED)
            found = (f"{(score(run)[_ONSET:] > limit).mean():.1%}" for run in runs)
            row(name, lags or "none", *found, f"{(score(normal) > own_limit).mean():.1%}")


def _ours(train, lags):
    detector = SOMOutlierDetector(contamination=_ASKED, lags=lags).fit(train)
    return lambda run: -detector.score_samples(run), -detector.offset_


def _t2(train, lags):
    steps = read_lags(lags)
    known = with_lags(train.to_numpy(), steps)[steps[-1] :]

    def score(run):
        t2, _ = hotelling(known, with_lags(run.to_numpy(), steps), _ASKED)
        t2[: steps[-1]] = 0  # these rows have no past
        return t2

    return score, hotelling(known, known, _ASKED)[1]
