"""The cost of the other distances and of error bars, and what error bars gain."""

from functools import partial

import numpy as np

from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import SOM

METRICS = ("correlation", "braycurtis", "tanimoto")


def amounts(rng, n_rows, n_features):
    """Positive values in 12 groups, each spread along three directions."""
    centres, axes = rng.normal(size=(12, n_features)), rng.normal(size=(3, n_features))
    logs = centres[rng.integers(12, size=n_rows)] + 0.5 * rng.normal(size=(n_rows, 3)) @ axes
    return np.exp(0.5 * (logs + rng.normal(0, 0.3, logs.shape))).astype(np.float32)


def counts(rng, n_rows, n_features):
    return rng.poisson(amounts(rng, n_rows, n_features) ** 2).astype(np.float32)


def fingerprints(rng, n_rows, n_features):
    """Bits, about one in ten set, in 200 families."""
    chances = np.where(rng.random((200, n_features)) < 0.1, 0.8, 0.02)
    bits = rng.random((n_rows, n_features)) < chances[rng.integers(200, size=n_rows)]
    return bits.astype(np.float32)


TABLES = (
    (amounts, 200_000, 8, (30, 30)),
    (amounts, 100_000, 36, (30, 30)),
    (counts, 20_000, 200, (30, 30)),
    (fingerprints, 20_000, 1024, (30, 30)),
    (amounts, 100_000, 36, None),
    (counts, 20_000, 200, None),
)


def tenfold_errors(rng, shape):
    return (10 ** rng.random(shape)).astype(np.float32)


def fits(X, shape, errors):
    """Return the Euclidean fit, one for each of `METRICS`, and the one with `errors`."""
    som = partial(SOM, shape) if shape else SOM
    calls = [partial(som(metric=metric).fit, X) for metric in ("euclidean", *METRICS)]
    return [*calls, partial(som().fit, X, errors=errors)]


def misplaced(seed, with_errors):
    """Return the share of rows whose neuron holds mostly another group's rows."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(6, size=20_000)
    errors = 0.4 * tenfold_errors(rng, (len(groups), 12))
    X = rng.normal(size=(6, 12))[groups] + errors * rng.normal(size=errors.shape)
    labels = SOM((15, 15)).fit(X, errors=errors if with_errors else None).labels_
    table = np.zeros((15 * 15, 6))
    np.add.at(table, (labels, groups), 1)
    return 1 - table.max(axis=1).sum() / len(groups)


def distances(_):
    """The other distances and errors=, against a Euclidean fit."""
    heading("A default fit, over the Euclidean fit", "table", "map", "ms", *METRICS, "errors=")
    for make, n_rows, n_features, shape in TABLES:
        rng = np.random.default_rng(0)
        X = make(rng, n_rows, n_features)
        errors = 0.1 * tenfold_errors(rng, X.shape)
        plain, *others = side_by_side(*fits(X, shape, errors), repeats=3)
        size = "{}x{}".format(*shape) if shape else "default"
        ratios = (times(seconds / plain) for seconds in others)
        row(f"{n_rows:,} x {n_features:,} {make.__name__}", size, ms(plain), *ratios)
    heading("Rows in the wrong group, errors differing tenfold", "seed", "without", "with errors=")
    for seed in range(3):
        row(seed, *(f"{misplaced(seed, with_errors):.1%}" for with_errors in (False, True)))
