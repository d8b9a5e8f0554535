"""The data sets. Each is float32, split into rows to train on and rows to score."""

from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_sample_image, make_blobs
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import StandardScaler


class Workload(NamedTuple):
    name: str
    train: np.ndarray
    test: np.ndarray
    shape: tuple[int, int]
    metric: str = "euclidean"

    def __str__(self):
        (n, d), (rows, cols) = self.train.shape, self.shape
        return f"{self.name} {n:,} x {d}, {rows}x{cols}"


def split(name, X, shape):
    X = np.random.default_rng(0).permutation(X).astype(np.float32)
    cut = len(X) * 4 // 5
    return Workload(name, X[:cut], X[cut:], shape)


@cache
def pixels(side):
    return split("pixels", load_sample_image("china.jpg").reshape(-1, 3) / 255, (side, side))


@cache
def patches(side):
    grey = load_sample_image("china.jpg").mean(axis=2) / 255
    X = extract_patches_2d(grey, (6, 6)).reshape(-1, 36)
    return split("patches", np.random.default_rng(1).permutation(X)[:250_000], (side, side))


def blobs(n, d, shape=(30, 30), centers=20):
    X, _ = make_blobs(n * 5 // 4, d, centers=centers, cluster_std=1, random_state=42)
    return split("blobs", StandardScaler().fit_transform(X), shape)


def stretched(n, d, centers, seed, shape=(10, 10)):
    """Return clusters of unequal size, each stretched along directions of its own."""
    rng = np.random.default_rng(seed)
    parts = []
    for count in rng.multinomial(n * 5 // 4, rng.dirichlet(np.ones(centers))):
        rank = min(d, 64)  # further axes would be under a millionth of the first
        axes = rng.normal(size=(rank, d)) * 0.8 ** np.arange(rank)[:, None] * rng.uniform(0.3, 1)
        parts.append(np.float32(rng.normal(0, 6, d) + rng.normal(size=(count, rank)) @ axes))
    return split("stretched", np.concatenate(parts), shape)


def by_cosine(work):
    """Return rows at unit length, where the Euclidean scorer ranks as the cosine does."""
    train, test = (X / np.linalg.norm(X, axis=1, keepdims=True) for X in (work.train, work.test))
    return Workload(f"{work.name}, cosine,", train, test, work.shape, "cosine")


def few_distinct(n=200_000):
    rng, count = np.random.default_rng(0), n * 5 // 4
    tables = {
        "one-hot": np.eye(8)[rng.integers(8, size=count)],
        "binary": rng.random((count, 8)) < 0.3,
        "nearly constant": 1 + rng.normal(size=(count, 8)) * (rng.random((count, 1)) < 0.01),
        "noise": rng.normal(size=(count, 8)),
    }
    return [split(name, X, (30, 30)) for name, X in tables.items()]


def usual_shapes(embeddings=None):
    """Yield a small table, cytometry, embeddings and weather fields."""
    yield stretched(500, 10, 8, 0)
    yield stretched(5000, 20, 12, 0, (20, 20))
    yield stretched(1_000_000, 30, 20, 0)
    yield by_cosine(stretched(100_000, 768, 40, 0, (30, 30)))
    if embeddings:
        yield by_cosine(split("sentences", np.load(embeddings), (30, 30)))
    yield stretched(15_000, 5000, 12, 0, (4, 5))


def gas_turbine(path):
    """Read UCI data set 551 as one CSV file with a header; a `year` column is left out."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    X = np.column_stack([table[name] for name in table.dtype.names if name != "year"])
    return split("gas turbine", StandardScaler().fit_transform(X), (30, 30))


def large():
    return [pixels(30), patches(30), blobs(480_000, 34), pixels(100), patches(100)]


def paper_cell(n, d, shape=(25, 15)):
    return blobs(n, d, shape, centers=3)._replace(name="paper")


def paper_cells():
    return [paper_cell(n, d) for n in (240, 4000, 16_000) for d in (4, 50, 300)]
