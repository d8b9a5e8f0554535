"""One float64 scorer for every library's codebook. It uses none of somatlas."""

from typing import NamedTuple

import numpy as np


class Quality(NamedTuple):
    qe: float
    te: float

    def __str__(self):
        return f"{self.qe:.4g} / {100 * self.te:.1f}"

    def margin(self, peer):
        """Return how far inside "matched" this is: 0.5% on QE and 1 point on TE each count 1."""
        return min((1.005 - self.qe / (peer.qe + 1e-6)) / 0.005, (peer.te + 0.01 - self.te) / 0.01)


def score(codebook, X, topology="rectangular"):
    """Return the Euclidean QE and the TE of a (rows, cols, d) codebook on `X`."""
    W = np.asarray(codebook, np.float64).reshape(-1, X.shape[1])
    norms, pairs = (W**2).sum(axis=1), []
    for part in np.array_split(X.astype(np.float64), len(X) * len(W) // 2**18 + 1):
        scores = part @ (-2 * W.T) + norms
        best = scores.argmin(axis=1)
        scores[np.arange(len(part)), best] = np.inf
        pairs.append([best, scores.argmin(axis=1)])
    pairs = np.concatenate(pairs, axis=1)
    qe = np.linalg.norm(X - W[pairs[0]], axis=1).mean()
    row, col = np.divmod(pairs, codebook.shape[1])
    if topology == "rectangular":
        return Quality(qe, (np.maximum(np.ptp(row, axis=0), np.ptp(col, axis=0)) > 1).mean())
    # Libraries shift different lines of a hexagonal grid, so each gets its best reading.
    readings = [
        (np.ptp(line, axis=0) > 1) | (np.ptp(along + shift * (line % 2), axis=0) > 1)
        for line, along in ((row, col), (col, row))
        for shift in (0.5, -0.5)
    ]
    return Quality(qe, min(torn.mean() for torn in readings))
