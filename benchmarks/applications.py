"""Maps of values, retrieval and classification: how good, and how fast."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks import peers, workloads
from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import SOM, SOMClassifier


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


def retrieval(options):
    """Retrieval from the gas turbine rows, beside torchsom's."""
    if not options.gas_turbine:
        return
    table = pd.read_csv(options.gas_turbine)
    X, y = StandardScaler().fit_transform(table.loc[:, "AT":"CDP"]), table["NOX"].to_numpy()
    order = np.random.default_rng(0).permutation(len(X))
    past, queries = order[: len(X) * 4 // 5], order[len(X) * 4 // 5 :][:1000]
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


def classify(_):
    """The digits, in shuffled five-fold cross-validation."""
    heading("Digits", "Model", "Accuracy")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for model in (KNeighborsClassifier(5), SOMClassifier()):
        row(model, f"{cross_val_score(model, *load_digits(return_X_y=True), cv=folds).mean():.1%}")
