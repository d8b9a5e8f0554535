"""Just-in-time learning: a small ridge regression for each query, on the past rows most like it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from somatlas.analysis.retrieval import RowIndex, query_chunk_size, retrieve_neurons
from somatlas.data.devices import CHUNK_CELLS, CPU, as_tensor
from somatlas.data.rows import Chunk, Rows
from somatlas.distances import Distance
from somatlas.grid import Floats, Indices
from somatlas.search.contract import Search

_CANDIDATES = 4  # rows retrieved for each neighbour kept
_FOR_GAPS = 5  # times as many again for a query with gaps
_CROWDED = 10  # times a neuron's fair share of the rows; of more, the latest serve
_PENALTIES = tuple(10.0**power for power in (-6, -3, -2, -1.5, -1, -0.5, 0, 1, 3))


def predict_locally(
    search: Search,
    rows: Rows,
    history: Floats,
    targets: Floats,
    index: RowIndex,
    n_neighbors: int,
    alpha: float | None,
) -> Tensor:
    """Return (n, 2, targets): each query's prediction and its standard deviation.

    `history` has no gaps. A query's model leaves out the features that the query lacks, so that
    what they would have explained counts toward the error.
    """
    distance = search.distance.to(CPU)
    gain = distance.scaling.gain
    past, outcomes = as_tensor(history, CPU), as_tensor(targets, CPU)
    count = min(n_neighbors, len(history))
    wanted = _CANDIDATES * count
    # An idle plant can put most of its history on one neuron, in rows that are all alike.
    index = index.latest(_CROWDED * max(count, len(history) // search.grid.n_neurons))
    few = slice(None, None, len(history) // 1000 + 1)
    spread = (past[few].var(dim=0, correction=0) * gain.square()).sum().item()
    steepness = outcomes[few].var(dim=0, correction=0) / (spread or 1)
    step = max(CHUNK_CELLS // (count * (rows.n_features + targets.shape[1])), 1)

    def predict(raw: Chunk) -> Tensor:
        chunk = raw.prepared(rows.prepare)
        # A row with gaps may belong to states that lie far apart on the map.
        gapped = raw.values.isnan().any(dim=1).cpu().numpy() if raw.gaps else False
        neurons = retrieve_neurons(search, chunk, index, 1, wanted * np.where(gapped, _FOR_GAPS, 1))
        found = np.flatnonzero(neurons[:, 0] >= 0)
        result = torch.from_numpy(np.full((len(neurons), 2, targets.shape[1]), np.nan))
        queries, values = chunk.values.cpu(), raw.values.cpu()
        for start in range(0, len(found), step):
            part = found[start : start + step]
            nearest, distances = _nearest_rows(
                distance, queries[part], past, index, neurons[part], count
            )
            offsets = (past[nearest] - values[part, None]).mul_(gain).nan_to_num_(0.0)
            result[part] = _ridge(offsets, outcomes[nearest], distances, alpha, steepness)
        return result.to(rows.device)

    size = query_chunk_size(1, _FOR_GAPS * wanted, search.grid.n_neurons)
    if rows.device == CPU:  # the models are fitted there anyway; a GPU hands over many at a time
        size = min(size, step)
    return rows.raw().gather(predict, (2, targets.shape[1]), size=size)


def _nearest_rows(
    distance: Distance, queries: Tensor, past: Tensor, index: RowIndex, neurons: Indices, count: int
) -> tuple[Tensor, Tensor]:
    """Return the `count` nearest among the rows of each query's `neurons`, and their distances."""
    sizes = index.counts[neurons].sum(axis=1)
    step = max(8 * CHUNK_CELLS // (int(sizes.max()) * past.shape[1]), 1)
    gaps = bool(queries.isnan().any())
    parts = []
    for start in range(0, len(neurons), step):
        span = slice(start, start + step)
        flat, lengths = map(torch.from_numpy, index.rows_of(neurons[span]))
        own = queries[span].repeat_interleave(lengths, dim=0)
        costs = distance.cost(own, distance.prepare_codebook(past.index_select(0, flat)), gaps)
        filled = torch.arange(int(lengths.max()), device=lengths.device) < lengths[:, None]
        table = costs.new_full(filled.shape, torch.inf).masked_scatter_(filled, costs)
        least, place = table.topk(count, dim=1, largest=False)
        starts = lengths.cumsum(0) - lengths
        parts.append((flat[starts[:, None] + place], distance.as_length(distance.finish(least))))
    nearest, distances = zip(*parts, strict=True)
    return torch.cat(nearest), torch.cat(distances)


def _ridge(
    offsets: Tensor, targets: Tensor, distances: Tensor, alpha: float | None, steepness: Tensor
) -> Tensor:
    """Fit the targets on the neighbours' `offsets` from the query, and read the fit at offset 0.

    The penalty is relative to the neighbours' own variance. Without `alpha`, several penalties
    are blended by how well each predicts the neighbours when they are left out in turn.
    `steepness`, each target's usual squared slope, stands in where the neighbours show none.
    """
    horizon = distances[:, -1:].clamp(min=1e-150)
    weights = torch.exp(-3 * (distances / horizon).square())[..., None]
    weights /= weights.sum(dim=1, keepdim=True)
    centre, level = ((weights * part).sum(dim=1, keepdim=True) for part in (offsets, targets))
    root = weights.sqrt()
    left, singular, right = torch.linalg.svd(root * (offsets - centre), full_matrices=False)
    response = root * (targets - level)
    along, toward = left.mT @ response, right @ -centre.mT
    variances = singular.square()[..., None]
    # The distance to the query counts too: rows that hardly differ say nothing about a slope.
    size = variances.mean(dim=1, keepdim=True) + 1e-3 * centre.square().sum(dim=2, keepdim=True)
    fits = []
    for penalty in _PENALTIES if alpha is None else (max(alpha, 1e-12),):
        inverse = 1 / (variances + penalty * size + 1e-300)
        shrink = variances * inverse
        reading = toward * singular[..., None] * inverse
        leverage = weights + left.square() @ shrink
        left_out = (response - left @ (shrink * along)) / (1 - leverage).clamp(min=1e-9)
        error = left_out.square().sum(dim=1)
        fits.append(torch.stack([level[:, 0] + (reading * along).sum(dim=1), error]))
    values, errors = torch.stack(fits).unbind(dim=1)
    shares = torch.softmax(-offsets.shape[1] / 8 * errors.clamp(min=1e-300).log(), dim=0)
    low, high = targets.aminmax(dim=1)
    prediction = (shares * values).sum(dim=0).clamp(low - (high - low) / 2, high + (high - low) / 2)
    variance = (shares * (errors + (values - prediction).square())).sum(dim=0)
    spanned = (toward.square() * variances / (variances + 1e-3 * size + 1e-300)).sum(dim=1)
    beyond = centre.square().sum(dim=2) - spanned - variances.sum(dim=1)
    variance += steepness * beyond.clamp(min=0)
    return torch.stack([prediction, variance.sqrt()], dim=1)
