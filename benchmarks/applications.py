"""Maps of values, soft sensors, fault detection and classification: how good, and how fast."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import peers, workloads
from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import SOM, JITLRegressor, SOMClassifier, SOMOutlierDetector


def maps(_):
    """Every kind of map on 1,000,000 rows, beyond the search."""
    work, rng = workloads.blobs(1_000_000, 8), np.random.default_rng(0)
    som, y = SOM((50, 50)).fit(work.train), rng.normal(size=1_000_000)
    names = rng.choice([f"class {i}" for i in range(30)], len(y))
    cases = [("distance", None, {}), ("hit", None, {}), ("component", None, {"feature": 0})]
    cases += [("classification", names, {}), ("score", y, {}), ("rank", y, {})]
    cases += [("metric", y, {"reduction": name}) for name in ("mean", "std", "median", "max")]
    heading("build_map on 1,000,000 rows", "Kind", "ms")
    for kind, values, options in cases:
        seconds = side_by_side(partial(som.build_map, kind, y=values, **options), repeats=3)[0]
        row(" ".join([kind, options.get("reduction", "")]).strip(), ms(seconds))


def sensor(options):
    """A soft sensor for NOX on the gas turbine rows, and retrieval beside torchsom's."""
    if not options.gas_turbine:
        return
    table = pd.read_csv(options.gas_turbine)
    X, y = StandardScaler().fit_transform(table.loc[:, "AT":"CDP"]), table["NOX"].to_numpy()
    order = np.random.default_rng(0).permutation(len(X))
    past, queries = order[: len(X) * 4 // 5], order[len(X) * 4 // 5 :][:1000]
    ridge, jitl = make_pipeline(StandardScaler(), Ridge()), JITLRegressor()
    year = np.flatnonzero(table["year"] == 2015)
    days = np.array_split(year, len(year) // 24)
    heading("NOX: RMSE", "Model", "Random split", "2015, a day ahead")
    for name, model in (("Global ridge", ridge), ("JITLRegressor()", jitl)):
        random = root_mean_squared_error(
            y[queries], model.fit(X[past], y[past]).predict(X[queries])
        )
        model.fit(X[: year[0]], y[: year[0]])
        ahead = []
        for day in days:
            ahead.append(model.predict(X[day]))
            if model is jitl:
                model.partial_fit(X[day], y[day])
            else:
                model.fit(X[: day[-1] + 1], y[: day[-1] + 1])
        row(name, f"{random:.2f}", f"{root_mean_squared_error(y[year], np.concatenate(ahead)):.2f}")
    work = workloads.Workload(
        "", X[past].astype(np.float32), X[queries].astype(np.float32), (30, 30)
    )
    peer, som = peers.fitted_torchsom(work, epochs=3), SOM(work.shape).fit(work.train)
    history, asked, targets = map(torch.from_numpy, (work.train, work.test, y[past]))
    cells = peer.build_map("bmus_data", data=history, return_indices=True)
    heading("Retrieval: ms", "Queries", "torchsom", "somatlas", "Speed-up")
    for count in (1, 1000):
        theirs, ours = side_by_side(
            lambda n=count: [peer.collect_samples(q, history, targets, cells) for q in asked[:n]],
            partial(som.collect_samples, work.test[:count]),
            repeats=200 if count == 1 else 7,
        )
        row(f"{count:,}", ms(theirs), ms(ours), times(theirs / ours))


def faults(options):
    """Fault detection on the Tennessee Eastman plant."""
    if not options.tennessee_eastman:
        return
    folder = Path(options.tennessee_eastman)
    detector = SOMOutlierDetector(contamination=0.01).fit(pd.read_csv(folder / "normal-train.csv"))
    normal = pd.read_csv(folder / "normal-test.csv")
    heading("Tennessee Eastman: rows flagged", "Run", "Own threshold", "At 1% false alarms")
    limit = np.quantile(detector.score_samples(normal), 0.01)
    runs = {path.stem: pd.read_csv(path)[160:] for path in sorted(folder.glob("fault-*.csv"))}
    for name, run in {"normal": normal, **runs}.items():
        row(
            name,
            f"{(detector.predict(run) < 0).mean():.1%}",
            f"{(detector.score_samples(run) < limit).mean():.1%}",
        )


def classify(_):
    """The digits, in shuffled five-fold cross-validation."""
    heading("Digits", "Model", "Accuracy")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for model in (KNeighborsClassifier(5), SOMClassifier()):
        row(model, f"{cross_val_score(model, *load_digits(return_X_y=True), cv=folds).mean():.1%}")
