"""Clusters: on labelled sets, in noise, on simulated cytometry, and how fast."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import scale

from benchmarks.timing import heading, ms, row, side_by_side
from somatlas import SOM, SOMClustering


def labelled_sets(folder):
    """Yield the name, rows and reference labellings of each set. Label 0 is noise."""
    for path in sorted(Path(folder).glob("*.csv.gz")):
        table, name = pd.read_csv(path), path.name.removesuffix(".csv.gz")
        references = table.filter(regex="^labels")
        X = table.drop(columns=references.columns).to_numpy(float)
        yield name, scale(X) if name.startswith("uci-") else X, references.to_numpy().T


def cluster_sets(options):
    """The adjusted Rand index on labelled sets, beside scikit-learn's clusterers."""
    if not options.cluster_sets:
        return
    scores, errors = {}, []
    for name, X, references in labelled_sets(options.cluster_sets):
        k, som, found = int(references[0].max()), SOM(scale=None).fit(X), SOMClustering().fit(X)
        given = found.som_.cluster(n_clusters=k)
        labels = {
            "SOMClustering()": found.labels_,
            "SOM().fit(X).cluster()": som.cluster().labels,
            "HDBSCAN": HDBSCAN(15, copy=True).fit_predict(X),
            "SOMClustering(n_clusters=k)": given.labels,
            "cluster(n_clusters=k)": som.cluster(n_clusters=k).labels,
            "GaussianMixture": GaussianMixture(k, random_state=0).fit_predict(X),
            "KMeans": KMeans(k, n_init=10, random_state=0).fit_predict(X),
        }
        scores[name] = {
            method: max(adjusted_rand_score(y[y > 0], own[y > 0]) for y in references)
            for method, own in labels.items()
        }
        for each in (given, som.cluster(n_clusters=k)):
            kept = each.labels >= 0
            errors.append(each.scores["silhouette"] - silhouette_score(X[kept], each.labels[kept]))
    table = pd.DataFrame(scores).T
    heading(f"Mean ARI on {len(table)} sets", "Method", "All", "Every third")
    for method, column in table.items():
        row(method, f"{column.mean():.3f}", f"{column[2::3].mean():.3f}")
    for title, ours, others in (
        ("no number", "SOMClustering()", ["HDBSCAN"]),
        ("the number", "SOMClustering(n_clusters=k)", ["GaussianMixture", "KMeans"]),
    ):
        heading(f"Sets lost by over 0.05, given {title}", "Set", "somatlas", " or ".join(others))
        best = table[others].max(axis=1)
        for name in table.index[best > table[ours] + 0.05]:
            row(name, f"{table[ours][name]:.2f}", f"{best[name]:.2f}")
    print(f"\nThe largest error of a silhouette is {np.abs(errors).max():.3f}.")


def cluster_noise(_):
    """How often Gaussian and uniform noise is called one cloud."""
    widths, rng = (2, 3, 10, 100), np.random.default_rng(0)
    heading("Draws called one cloud", "Rows", "Draws", *(f"{d} columns" for d in widths))
    for n, draws in ((30, 100), (300, 100), (3000, 30), (100_000, 10)):
        kinds = [rng.normal, rng.random] * (draws // 2)
        counts = (
            [SOMClustering().fit(kind(size=(n, d))).n_clusters_ for kind in kinds] for d in widths
        )
        row(f"{n:,}", draws, *(each.count(1) for each in counts))


def simulated_cytometry(seed, n_cells=100_000):
    """Return skewed, stretched populations that differ in a few markers, from 40% down to 0.2%."""
    rng = np.random.default_rng(seed)
    markers, count = rng.integers(7, 31), rng.integers(8, 26)
    shares = np.geomspace(0.4, 0.002, count)
    shares[1:] = np.maximum(shares[1:] * 0.6 / shares[1:].sum(), 0.002)
    levels = [rng.choice([0, 0, 2.0, 4.0], markers)]
    while len(levels) < count:
        child = levels[rng.integers(len(levels))].copy()
        switched = rng.choice(markers, rng.integers(1, max(markers // 4, 3) + 1), replace=False)
        child[switched] = np.where(child[switched], 0, rng.choice([2.5, 4.0], len(switched)))
        if np.linalg.norm(levels - child, axis=1).min() > 2.4:
            levels.append(child)
    sizes, cells = (shares * n_cells).astype(int), []
    for level, size in zip(rng.permutation(levels), sizes, strict=True):
        noise = rng.normal(size=(size, markers))
        noise += rng.normal(size=(size, 2)) @ rng.normal(0, 0.45, (2, markers))
        skew = rng.uniform(0.05, 0.35, markers) * np.where(level, -1, 1)
        cells.append(level + rng.uniform(0.25, 0.55, markers) * np.expm1(skew * noise) / skew)
    order = rng.permutation(sizes.sum())
    return np.concatenate(cells)[order], np.repeat(np.arange(count), sizes)[order]


def mean_f1(truth, labels):
    """Match clusters to populations one to one, and return the populations' mean F1."""
    shared = contingency_matrix(truth, labels)
    f1 = 2 * shared / (shared.sum(axis=1)[:, None] + shared.sum(axis=0))
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1)


def cytometry(_):
    """Simulated cytometry, beside FlowSOM at the same number of clusters."""
    from flowsom.models import FlowSOMEstimator

    scores = []
    for seed in range(100, 112):
        X, truth = simulated_cytometry(seed)
        k = int(truth.max()) + 1
        models = {
            "FlowSOM": FlowSOMEstimator(n_clusters=k, seed=0),
            "SOMClustering(n_clusters=k)": SOMClustering(n_clusters=k),
            "SOMClustering()": SOMClustering(),
            '"average" on 10x10': SOMClustering(SOM((10, 10), sigma_final=0.3), "average", k),
        }
        scores.append(
            {name: mean_f1(truth, model.fit_predict(X)) for name, model in models.items()}
        )
    table = pd.DataFrame(scores)
    heading("Mean F1 over the populations", "Method", "Mean", "Least", "Tables won against FlowSOM")
    for name, f1 in table.items():
        row(name, f"{f1.mean():.3f}", f"{f1.min():.3f}", (f1 > table["FlowSOM"]).sum())


def cluster_speed(_):
    """Fitting and clustering blobs in 20 dimensions, beside KMeans and HDBSCAN."""
    heading("ms (ARI)", "Rows", "Blobs", "Deviation", "Peer", "Its time", "somatlas", "Share")
    cases = [
        (1_000_000, k, std, KMeans(k, random_state=0))
        for k, std in ((10, 1), (20, 1), (20, 4), (20, 8))
    ]
    for n, k, std, peer in [*cases, (100_000, 20, 4, HDBSCAN(15, copy=True))]:
        X, truth = make_blobs(n, 20, centers=k, cluster_std=std, random_state=0)
        models = peer, SOMClustering()
        seconds = side_by_side(*(partial(model.fit, X) for model in models), repeats=3)
        cells = (
            f"{ms(took)} ({adjusted_rand_score(truth, model.labels_):.2f})"
            for took, model in zip(seconds, models, strict=True)
        )
        row(f"{n:,}", k, std, type(peer).__name__, *cells, f"{seconds[1] / seconds[0]:.3f}")
