"""The maps that find their own size."""

import warnings
from functools import partial
from itertools import product

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics.cluster import contingency_matrix

from benchmarks import workloads
from benchmarks.scorer import score
from benchmarks.timing import heading, ms, once, row, side_by_side, times
from somatlas import SOM, GrowingSOM, HierarchicalSOM


def growing(options):
    """GrowingSOM, beside a SOM of its final shape and beside dbgsom."""
    from dbgsom.SomVQ import SomVQ

    works = [workloads.split("digits", load_digits().data, None)]
    works += [workloads.gas_turbine(options.gas_turbine)] if options.gas_turbine else []
    heading(
        "GrowingSOM: ms (held-out QE)",
        *(
            "Data",
            "`max_neurons`",
            "`sigma_final`",
            "Shape",
            "GrowingSOM",
            "SOM",
            "Time against SOM",
        ),
        *("dbgsom's neurons", "dbgsom", "Speed-up"),
    )
    for work, (most, width) in product(works, [(2500, "auto"), (100, "auto"), (100, 0.25)]):
        params = {"sigma_final": width, "verbose": False}
        grown = GrowingSOM(max_neurons=most, **params).fit(work.train)
        models = [grown, SOM(grown.grid_.shape, **params)]
        if width != "auto":  # dbgsom ends with a narrow kernel, and by default near 100 neurons
            models.append(SomVQ(max_neurons=most, spreading_factor=0.99, random_state=0))
        with warnings.catch_warnings(action="ignore"):
            seconds = side_by_side(*(partial(model.fit, work.train) for model in models))
        books = [m.codebook_ if isinstance(m, SOM) else m.weights_[None] for m in models]
        cells = [
            f"{ms(s)} ({score(book, work.test).qe:.4g})"
            for s, book in zip(seconds, books, strict=True)
        ]
        peer = (
            [len(books[2][0]), cells[2], times(seconds[2] / seconds[0])] if cells[2:] else [""] * 3
        )
        shape = "{}x{}".format(*grown.grid_.shape)
        row(work.name, most, width, shape, *cells[:2], times(seconds[0] / seconds[1]), *peer)


def hierarchy(_):
    """HierarchicalSOM on 4 groups of 4 blobs, over 20 draws."""
    heading(
        "HierarchicalSOM(): the worst (and the mean) of 20 draws",
        *("Centres", "Dimensions", "Purity of groups on top", "Of blobs on the leaves"),
        *("Occupied leaves", "Median ms"),
    )
    for name, least in (("kept apart", 1), ("anywhere", 0)):
        for d in (2, 10):
            draws = np.array([_nested(np.random.default_rng(s), d, least) for s in range(100, 120)])
            top, leaves = (f"{each.min():.3f} ({each.mean():.3f})" for each in draws.T[:2])
            row(name, d, top, leaves, int(draws[:, 2].max()), ms(np.median(draws[:, 3])))


def _nested(rng, d, least):
    """Groups spread by 30, blobs by 4 and rows by 0.5; centres lie `least` spreads apart."""

    def centres(spread):
        while True:
            points = rng.normal(0, spread, (4, d))
            gaps = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(4, 1)]
            if gaps.min() >= least * spread:
                return points

    def purity(truth, found):
        return contingency_matrix(truth, found).max(axis=0).sum() / len(truth)

    blobs = np.arange(16).repeat(100)
    X = rng.normal(np.concatenate([group + centres(4) for group in centres(30)])[blobs], 0.5)
    seconds, tree = once(partial(HierarchicalSOM().fit, X))
    top = purity(blobs // 4, tree.paths(X)[:, 0])
    return top, purity(blobs, tree.labels_), len(set(tree.labels_)), seconds
