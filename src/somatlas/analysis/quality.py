"""Every measure of a map's quality, side by side."""

from __future__ import annotations

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.errors import Pairs
from somatlas.analysis.projection import embed, rebuild, reconstruct
from somatlas.data.rows import Chunk, Rows
from somatlas.data.statistics import moments, scan
from somatlas.distances import Euclidean
from somatlas.lengths import distance_table
from somatlas.search.contract import Search, mean_errors
from somatlas.search.sweep import chunk_size

_TRUST_ROWS, _TRUST_NEIGHBORS = 2000, 5


def quality(search: Search, rows: Rows) -> dict[str, float]:
    """Return the measures by name."""
    scaling = search.distance.scaling
    euclidean = Euclidean(scaling)

    def measure(raw: Chunk) -> tuple[Pairs, Tensor]:
        chunk = raw.prepared(rows.prepare)
        matches = search.match(chunk, second=True)
        values, best = raw.values[matches.best >= 0], matches.best[matches.best >= 0]
        squares = euclidean.cost(values, rebuild(search, values, best), raw.gaps)
        distances = euclidean.finish(squares, scaling.coverage(values) if raw.gaps else None)
        hits = best.bincount(minlength=len(search.prototypes))
        sums = torch.cat([torch.stack([squares.sum(), distances.sum()]), hits])
        return Pairs.of(search, chunk, matches), sums

    pairs, sums = reduce(
        lambda a, b: (a[0].merged(b[0]), a[1] + b[1]),
        rows.raw().map(measure, chunk_size(search, rows)),
    )
    quantization, topographic = mean_errors(pairs.sums)
    residual, distance, hits = sums[0], sums[1], sums[2:]
    matched = scan(rows, scaling.weights > 0).rows
    result = {"quantization_error": quantization}
    # An aligned prototype is warped to its row, so their difference is no Euclidean distance.
    if not (isinstance(search.distance, Euclidean) or search.distance.aligns):
        result["euclidean_quantization_error"] = (distance / hits.sum()).item()
    result["topographic_error"] = topographic
    if search.distance.of_points:
        total = _total_squares(matched.raw(), euclidean.gain)
        result["explained_variance"] = 1 - residual.item() / total if total else np.nan
    return result | {
        "kaski_lagus_error": pairs.kaski_lagus(search),
        "trustworthiness": _trustworthiness(search, matched),
        "empty_share": (hits == 0).double().mean().item(),
    }


def _total_squares(rows: Rows, gain: Tensor) -> float:
    """Return the sum of squared deviations from the mean, over the values present."""
    if not rows.count.active:
        return 0.0
    mean, _ = moments(*scan(rows, gain > 0)[:2])

    def measure(chunk: Chunk) -> list[Tensor]:
        squares = ((chunk.values - mean) * gain).square_().nansum(dim=1)
        return [squares.sum() if chunk.weights is None else squares @ chunk.weights]

    return rows.total(rows.map(measure), [()])[0].item()


def _trustworthiness(search: Search, rows: Rows) -> float:
    """Return how far a row's neighbours under `embed` are its neighbours in the data, 0 to 1."""
    from sklearn.manifold import trustworthiness

    if rows.count.active < 3:
        return np.nan
    (block,) = rows.sample(_TRUST_ROWS, np.random.default_rng(0)).blocks()
    sample = block.active()
    assert isinstance(sample, Rows)
    filled = reconstruct(search, sample, gaps_only=True).to(rows.device)
    distance, prepared = search.distance, search.distance.prepare_rows(filled)
    if distance.of_points:
        apart = distance.pairwise(prepared).cpu().numpy()
    else:
        apart = distance_table(distance, prepared, prepared)
    places = search.grid.unrolled(embed(search, sample).cpu().numpy())
    count = min(_TRUST_NEIGHBORS, (len(apart) - 1) // 2)
    return float(trustworthiness(apart, places, n_neighbors=count, metric="precomputed"))
