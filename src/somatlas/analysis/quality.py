"""Every measure of a map's quality, side by side."""

from __future__ import annotations

from functools import reduce

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch import Tensor

from somatlas.analysis.errors import Pairs
from somatlas.analysis.projection import embed, rebuild, reconstruct
from somatlas.data.rows import Chunk, Rows
from somatlas.data.sparse import row_numbers
from somatlas.data.sparse_chunk import SparseChunk
from somatlas.data.statistics import Scan, scan, weighted_moments
from somatlas.distances import Euclidean
from somatlas.lengths import distance_table
from somatlas.search.contract import Search, mean_errors
from somatlas.search.sweep import chunk_size

_TRUST_ROWS, _TRUST_NEIGHBORS = 2000, 5
_TRUST_CELLS = 2**24


def quality(search: Search, rows: Rows) -> dict[str, float]:
    """Return the measures by name."""
    distance, scaling = search.distance, search.distance.scaling
    euclidean, is_euclidean = Euclidean(scaling), isinstance(distance, Euclidean)
    sizes = scaling.length(search.prototypes)[:, 0]

    def measure(raw: Chunk) -> tuple[Pairs, Tensor]:
        chunk = raw.prepared(rows.prepare)
        matches = search.match(chunk, second=True)
        coverage, lengths = raw.coverage(scaling), matches.distances
        if not is_euclidean:
            if isinstance(raw, SparseChunk) and isinstance(chunk, SparseChunk):
                costs = _sparse_costs(search, raw.matrix, matches.best, sizes)
            else:
                stand_ins = rebuild(search, raw.values, matches.best)
                costs = euclidean.cost(raw.values, stand_ins, raw.gaps)
            lengths = euclidean.finish(costs, coverage).masked_fill_(matches.best < 0, torch.nan)
        squares = lengths.square() * (1 if coverage is None else coverage)
        hits = (matches.best + 1).bincount(minlength=len(search.prototypes) + 1)[1:]
        sums = torch.cat([torch.stack([squares.nansum(), lengths.nansum()]), hits])
        return Pairs.of(search, chunk, matches), sums

    size = chunk_size(search, rows)
    pairs, sums = reduce(
        lambda a, b: (a[0].merged(b[0]), a[1] + b[1]), rows.raw().map(measure, size)
    )
    quantization, topographic = mean_errors(pairs.sums)
    residual, length, hits = sums[0], sums[1], sums[2:]
    matched = scan(rows, scaling.weights > 0)
    result = {"quantization_error": quantization}
    # An aligned prototype is warped to its row, so their difference is no Euclidean distance.
    if not (is_euclidean or distance.aligns):
        result["euclidean_quantization_error"] = (length / hits.sum()).item()
    result["topographic_error"] = topographic
    if distance.of_points:
        total = _total_squares(matched, euclidean.gain)
        result["explained_variance"] = 1 - residual.item() / total if total else np.nan
    return result | {
        "kaski_lagus_error": pairs.kaski_lagus(search),
        "trustworthiness": _trustworthiness(search, matched.rows),
        "empty_share": (hits == 0).double().mean().item(),
    }


def _sparse_costs(search: Search, matrix: csr_array, best: Tensor, sizes: Tensor) -> Tensor:
    """Return each row's squared distance from its stand-in, from the stored values alone."""
    rows, columns, neurons = row_numbers(matrix), matrix.indices, best.numpy()
    gain = search.distance.gain.numpy()[columns]
    values, theirs = matrix.data * gain, search.prototypes.numpy()[neurons[rows], columns] * gain
    own, shared = (np.bincount(rows, values * other, len(neurons)) for other in (values, theirs))
    size = sizes.numpy()[neurons]
    # A direction stands in at its row's length.
    factor = np.sqrt(own) / np.where(size > 0, size, 1) if search.distance.directional else 1
    return torch.from_numpy(own - 2 * factor * shared + (factor * size) ** 2).clamp_(min=0)


def _total_squares(matched: Scan, gain: Tensor) -> float:
    """Return the sum of squared deviations from the mean, over the values present."""
    if not matched.rows.count.active:
        return 0.0
    found = matched if matched.rows.prepare is None else scan(matched.rows.raw(), gain > 0)
    mass, _, spread = weighted_moments(found.rows, found.bounds)
    return (mass @ (spread * gain).square()).item()


def _trustworthiness(search: Search, rows: Rows) -> float:
    """Return how far a row's neighbours under `embed` are its neighbours in the data, 0 to 1."""
    if rows.count.active < 3:
        return np.nan
    (block,) = rows.sample(
        min(_TRUST_ROWS, max(_TRUST_CELLS // rows.n_features, 100)), np.random.default_rng(0)
    ).blocks()
    sample = block.active()
    assert isinstance(sample, Rows)
    filled = reconstruct(search, sample, gaps_only=True).to(rows.device)
    distance, prepared = search.distance, search.distance.prepare_rows(filled)
    if distance.of_points:
        apart = distance.pairwise(prepared).cpu().numpy()
    else:
        apart = distance_table(distance, prepared, prepared)
    places = search.grid.unrolled(embed(search, sample).cpu().numpy())
    n, k, own = len(apart), min(_TRUST_NEIGHBORS, (len(apart) - 1) // 2), np.arange(len(apart))
    nearest = KDTree(places).query(places, k + 1)[1]
    # A row need not come first among those at its own place.
    nearest = np.take_along_axis(
        nearest, (nearest == own[:, None]).argsort(axis=1, kind="stable")[:, :k], 1
    )
    apart[own, own] = np.inf
    ranks = np.array([1 + (apart < apart[own, other, None]).sum(axis=1) for other in nearest.T])
    return float(1 - 2 * (ranks - k).clip(min=0).sum() / (n * k * (2 * n - 3 * k - 1)))
