"""Dynamic time warping, beside dtaidistance and tslearn."""

from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.timing import heading, ms, once, row, side_by_side, times
from somatlas import SOM, SOMClustering


def dtw(options):
    """`predict` beside dtaidistance's C, and clusters of the UCR Trace series beside tslearn."""
    _predict()
    _trace()


def _predict(count=2000, length=128, window=12):
    from dtaidistance.dtw import distance_matrix_fast

    noise = np.random.default_rng(0).normal(size=(count, length))
    heading(
        f"predict: {count:,} series of {length} steps, 100 neurons, window {window}",
        *("Series", "dtaidistance, ms", "somatlas, ms", "Times as fast", "Same neuron"),
    )
    for name, X in {"random walks": noise.cumsum(axis=1), "noise": noise}.items():
        som = SOM((10, 10), metric="dtw", metric_params={"window": window}, device="cpu").fit(X)
        # Its window counts the unshifted step too. Like somatlas, it runs on every core.
        peer = partial(
            distance_matrix_fast,
            np.concatenate([X, som.codebook_.reshape(100, length)]),
            window=window + 1,
            block=((0, count), (count, count + 100)),
            compact=True,
        )
        theirs, ours = side_by_side(peer, partial(som.predict, X), repeats=3)
        same = np.reshape(peer(), (count, 100)).argmin(axis=1) == som.predict(X)
        row(name, ms(theirs), ms(ours), times(theirs / ours), f"{same.mean():.1%}")


def _trace():
    from tslearn.clustering import TimeSeriesKMeans
    from tslearn.datasets import CachedDatasets

    train, train_classes, test, test_classes = CachedDatasets().load_dataset("Trace")
    X, classes = np.concatenate([train, test]), np.concatenate([train_classes, test_classes])
    heading("Trace: 200 series of 275 steps, 4 clusters", "Method", "Window", "ARI", "ms")
    TimeSeriesKMeans(2, metric="dtw", max_iter=1).fit(X[:6])  # compiles
    for window in (27, 69, 275):
        som = partial(SOM, metric="dtw", metric_params={"window": window}, device="cpu")
        methods = {"SOMClustering": SOMClustering(som(), n_clusters=4), "2x2 map": som((2, 2))}
        for name, method in methods.items():
            (seconds,) = side_by_side(partial(method.fit, X), repeats=3)
            row(name, window, f"{adjusted_rand_score(classes, method.labels_):.2f}", ms(seconds))
        band = {"global_constraint": "sakoe_chiba", "sakoe_chiba_radius": window}
        peer = TimeSeriesKMeans(
            4, metric="dtw", metric_params=band if window < 275 else None, random_state=0
        )
        seconds = once(partial(peer.fit, X))[0]
        row("tslearn", window, f"{adjusted_rand_score(classes, peer.labels_):.2f}", ms(seconds))
