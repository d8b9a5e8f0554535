"""`embed` beside other projections to the plane."""

import warnings
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import workloads
from benchmarks.timing import heading, ms, once, row
from somatlas import SOM

_NEW_ROWS, _PATCHES = 3000, 50_000


def projections(options):
    """Fit time, time to place new rows, and what is kept of the neighbours."""
    heading(
        "Projections",
        *("Data", "Method", "Fit, ms", "Place new rows, ms", "Trustworthiness", "5-NN accuracy"),
    )
    digits, patches = load_digits(), workloads.patches(30)
    labelled = workloads.split("digits", np.c_[digits.data, digits.target], None)
    cases = [
        ("digits", *(part[:, :-1] for part in labelled[1:3]), [p[:, -1] for p in labelled[1:3]])
    ]
    works = [patches._replace(train=patches.train[:_PATCHES])]
    works += [workloads.gas_turbine(options.gas_turbine)] if options.gas_turbine else []
    for work in works:  # these have no labels, so 20 k-means clusters stand in
        new = work.test[:_NEW_ROWS]
        groups = KMeans(20, n_init=1, random_state=0).fit(work.train)
        cases.append((work.name, work.train, new, [groups.labels_, groups.predict(new)]))
    methods = {"somatlas": _somatlas, "PCA": _pca, "openTSNE": _tsne, "UMAP": _umap}
    with warnings.catch_warnings(action="ignore"):
        for method in methods.values():  # compiling is not timed; UMAP has a path for large data
            method(works[0].train[:5000])[1](works[0].test[:100])
        for name, train, new, (known, truth) in cases:
            for label, method in methods.items():
                fitting, (old, place) = once(partial(method, train))
                placing, xy = once(partial(place, new))
                right = KNeighborsClassifier().fit(old, known).score(xy, truth)
                title = f"{name}, {len(train):,} + {len(new):,} new"
                trust = trustworthiness(new, xy)
                row(title, label, ms(fitting), ms(placing), f"{trust:.3f}", f"{right:.1%}")


def _somatlas(X):
    som = SOM(verbose=False).fit(X)
    return som.embed(X), som.embed


def _pca(X):
    model = PCA(2)
    return model.fit_transform(X), model.transform


def _tsne(X):
    from openTSNE import TSNE

    embedding = TSNE(n_jobs=-1, random_state=0).fit(X)
    return np.asarray(embedding), lambda new: np.asarray(embedding.transform(new))


def _umap(X):
    from umap import UMAP

    model = UMAP()  # a seed would hold it to one thread
    return model.fit_transform(X), model.transform
