"""The default map on small grids, on separate groups and on dirty data."""

from functools import partial
from itertools import product

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks import peers, workloads
from benchmarks.scorer import score
from benchmarks.timing import heading, row, side_by_side
from somatlas import SOM

_SHAPES = ((3, 3), (4, 5), (6, 8), (10, 10), (12, 12), (10, 15))
_FAULTS = {"-9999": lambda _: -9999, "x 1,000": lambda x: 1000 * x, "1e30": lambda _: 1e30}


def small_maps(options):
    """Held-out quality of default maps of up to 150 neurons, beside fastersom's."""
    works = [
        workloads.stretched(n, d, centers, seed=100 + n)
        for n, d, centers in ((5000, 10, 8), (20_000, 5, 12), (100_000, 30, 20))
    ]
    works += [workloads.gas_turbine(options.gas_turbine)] if options.gas_turbine else []
    works += [workloads.patches(10)]
    names = ("{}x{}".format(*shape) for shape in _SHAPES)
    heading("QE against fastersom's (our TE %, its TE %)", "Data", *names)
    for work in works:
        cells = []
        for shape in _SHAPES:
            sized = work._replace(shape=shape)
            ours = score(peers.somatlas(sized), work.test)
            peer = score(peers.remembered(peers.fastersom, sized), work.test)
            cell = f"{ours.qe / peer.qe - 1:+.1%} ({100 * ours.te:.1f}, {100 * peer.te:.1f})"
            cells.append(f"**{cell}**" if ours.qe > 1.05 * peer.qe or ours.te > peer.te else cell)
        row(str(work).rpartition(",")[0], *cells)


def groups(_):
    """How often k far groups get a neuron each on a map of k neurons, in 100 draws."""
    shapes = ((2, 2), (2, 3), (3, 3), (3, 4), (4, 4), (4, 5))
    heading(
        "Draws of 100 with a neuron for each group", "Groups", *map("{0[0]}x{0[1]}".format, shapes)
    )
    for d, spread in product((2, 16), (0, 1)):
        found = [sum(_finds_groups(shape, d, spread, s) for s in range(100)) for shape in shapes]
        row(f"{d} dimensions, {'unequal' if spread else 'equal'}", *found)


def _finds_groups(shape, d, spread, seed):
    """The nearest centres are 10 deviations apart; the sizes are log-normal with that `spread`."""
    rng, count = np.random.default_rng(100 + seed), shape[0] * shape[1]
    nearest = 0
    while nearest < 0.05:
        centres = rng.random((count, d))
        nearest = np.linalg.norm(centres[:, None] - centres, axis=2)[
            np.triu_indices(count, 1)
        ].min()
    sizes = np.maximum(100 * rng.lognormal(0, spread, count), 10).astype(int).tolist()
    X, y = make_blobs(sizes, centers=centres * 10 / nearest, random_state=seed)
    labels = SOM(shape, scale=None).fit(X).labels_
    majority = [np.bincount(labels[y == group]).argmax() for group in range(count)]
    return len(set(majority)) == count and adjusted_rand_score(y, labels) > 0.99


def dirty(_):
    """Fits with faults in 0.5% of the rows, against clean ones; and clean rows that are listed."""
    sizes, rng = (300, 3000, 30_000, 200_000), np.random.default_rng(1)
    names = [f"{n:,} rows" for n in sizes]
    heading("Worst change of QE on the clean rows (worst time)", "Fault", *names)
    tables = [make_blobs(n, 8, centers=6, random_state=n)[0] for n in sizes]
    for (name, fault), whole in product(_FAULTS.items(), (True, False)):
        row(
            f"{'Rows' if whole else 'Cells'} {name}", *(_harm(X, fault, whole, rng) for X in tables)
        )
    heading("Clean rows listed, of 600,000 x 10", "Data", *names)
    draws = {"Gaussian": rng.normal, "Log-normal": rng.lognormal}
    for name, draw in (draws | {"Student's t, 3": partial(rng.standard_t, 3)}).items():
        fit = SOM((1, 1), scale=None).fit
        counts = [
            sum(len(fit(draw(size=(n, 10))).gross_outliers_) for _ in range(600_000 // n))
            for n in sizes
        ]
        row(name, *(f"{count / 600_000:.3%}" for count in counts))


def _harm(X, fault, whole, rng):
    rows, spoiled = rng.choice(len(X), len(X) // 200, replace=False), X.copy()
    where = rows if whole else (rows, rng.integers(X.shape[1], size=len(rows)))
    spoiled[where] = fault(X[where])
    good, changes, ratios = np.delete(X, rows, axis=0)[:20_000], [], []
    for scale, topology in product(
        (None, "standard", "minmax", "robust"), ("rectangular", "hexagonal")
    ):
        clean, som = (SOM(scale=scale, topology=topology, verbose=False) for _ in "12")
        seconds = side_by_side(partial(clean.fit, X), partial(som.fit, spoiled), repeats=3)
        changes.append(som.quantization_error(good) / clean.quantization_error(good) - 1)
        ratios.append(seconds[1] / seconds[0])
    return f"{max(changes, key=abs):+.1%} ({max(ratios):.2f}x)"
