"""Sparse rows, beside sparse-som."""

from functools import partial

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.timing import heading, ms, row, side_by_side, times
from somatlas import SOM


def documents(n, d, words=108, topics=40, seed=0):
    """Return TF-IDF rows and their topics. Words follow Zipf's law, and 30% are the topic's own."""
    rng = np.random.default_rng(seed)
    zipf = np.cumsum(1 / (np.arange(d) + 3.0))
    topic, orders = (
        rng.integers(topics, size=n),
        rng.permuted(np.tile(np.arange(d, dtype=np.int32), (topics, 1)), axis=1),
    )
    ranks = zipf.searchsorted(rng.random((n, words)) * zipf[-1]).astype(np.int32)
    used = np.where(rng.random((n, words)) < 0.3, orders[topic[:, None], ranks], ranks)
    counts = csr_matrix(
        (np.ones(used.size, np.float32), used.ravel(), np.arange(n + 1) * words), (n, d)
    )
    counts.sum_duplicates()
    return TfidfTransformer().fit_transform(counts), topic


def sparse(_):
    """TF-IDF rows of 20,000 x 30,000 on 20x20 neurons, against 10 epochs of sparse-som."""
    from sparse_som import BSom, topology

    X = documents(24_000, 30_000)[0]
    X, held_out = X[:20_000], X[20_000:]

    def peer_fit():
        som = BSom(20, 20, X.shape[1], topology.RECT)
        som.train(X, 10)
        return som

    theirs, ours = peer_fit(), SOM((20, 20), verbose=False)
    fits = side_by_side(peer_fit, partial(ours.fit, X), repeats=5)
    queries = side_by_side(partial(theirs.bmus, X), partial(ours.predict, X))
    heading(f"{X.nnz / X.shape[0]:.0f} values a row", "", "sparse-som", "somatlas", "Speed-up")
    for name, (peer, own) in (("Fit: ms", fits), ("`predict`: ms", queries)):
        row(name, ms(peer), ms(own), times(peer / own))
    maps = SOM.from_codebook(theirs.codebook), ours
    for name, rows in (("training", X), ("held-out", held_out)):
        scores = (
            f"{m.quantization_error(rows):.4f} / {m.topographic_error(rows):.0%}" for m in maps
        )
        row(f"QE / TE, {name} rows", *scores, "")
