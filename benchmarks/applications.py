"""Clustering, soft sensors, fault detection and classification: how good, and how fast."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score, root_mean_squared_error
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import peers, workloads
from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import SOM, JITLRegressor, SOMClassifier, SOMClustering, SOMOutlierDetector


def _rings(n, seed):
    rng = np.random.default_rng(seed)
    angle, y = rng.uniform(0, 2 * np.pi, n), np.arange(n) % 2
    X = np.c_[np.cos(angle) + y, np.sin(angle) * (1 - y), np.sin(angle) * y]
    return X + rng.normal(0, 0.05, X.shape), y


def _shell(n, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 3)), np.arange(n) % 2
    return np.where(
        y[:, None], X / np.linalg.norm(X, axis=1, keepdims=True), X * 0.15
    ) + rng.normal(0, 0.03, X.shape), y


def _unequal(n, seed):
    sizes, centres = [n * 6 // 10, n * 3 // 10, n // 10], [[0, 0], [10, 0], [4, 8]]
    return make_blobs(sizes, centers=centres, cluster_std=[1.5, 0.8, 0.4], random_state=seed)


SHAPES = {
    "moons": lambda n, seed: make_moons(n, noise=0.06, random_state=seed),
    "circles": lambda n, seed: make_circles(n, noise=0.05, factor=0.5, random_state=seed),
    "interlocked rings": _rings,
    "core in a shell": _shell,
    "unequal blobs": _unequal,
}


def separate_blobs(count, d, seed):
    """Return blobs of spread 1 whose centres lie at least 8 apart, at random."""
    rng = np.random.default_rng(seed)
    while True:
        centres = rng.uniform(-20, 20, (count, d))
        if (np.linalg.norm(centres[:, None] - centres, axis=2) + 8 * np.eye(count)).min() >= 8:
            return make_blobs(1000, centers=centres, random_state=seed)[0]


def clusters(_):
    """Clusters of several shapes, their number, the digits, and speed."""
    sizes = (300, 1000, 5000)
    heading("hdbscan: mean ARI over 10 draws", "Data", *(f"{n:,} rows" for n in sizes))
    for name, make in SHAPES.items():
        draws = ([make(n, seed) for seed in range(10)] for n in sizes)
        model = SOMClustering(method="hdbscan")
        row(
            name,
            *(
                f"{np.mean([adjusted_rand_score(y, model.fit_predict(X)) for X, y in d]):.2f}"
                for d in draws
            ),
        )
    heading("Number of 2 to 8 blobs found, in 2, 5 and 20 dimensions", "Method", "Right")
    maps = [
        (k, SOM().fit(separate_blobs(k, d, k + s)))
        for k in range(2, 9)
        for d in (2, 5, 20)
        for s in (0, 10, 20)
    ]
    for method in ("kmeans", "gmm", "ward"):
        row(method, f"{sum(som.cluster(method).n_clusters == k for k, som in maps)} of {len(maps)}")
    X, y = load_digits(return_X_y=True)
    heading("Digits in 10 clusters", "Method", "ARI")
    plain = [adjusted_rand_score(y, KMeans(10, random_state=s).fit_predict(X)) for s in range(10)]
    row("KMeans on the rows, mean of 10 seeds", f"{np.mean(plain):.3f}")
    for method in ("ward", "kmeans", "gmm"):
        row(method, f"{adjusted_rand_score(y, SOMClustering(None, method, 10).fit_predict(X)):.3f}")
    X, y = make_blobs(1_000_000, 20, centers=20, cluster_std=8, random_state=0)
    heading("1,000,000 x 20 rows of overlapping blobs in 20 clusters", "Method", "ms", "ARI")
    models = {
        "KMeans": KMeans(20, random_state=0),
        "30x30 map": SOMClustering(SOM((30, 30)), n_clusters=20),
    }
    seconds = side_by_side(*(partial(model.fit, X) for model in models.values()), repeats=3)
    for (name, model), took in zip(models.items(), seconds, strict=True):
        row(name, ms(took), f"{adjusted_rand_score(y, model.labels_):.3f}")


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
