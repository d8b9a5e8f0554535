"""Each neuron's mean of each feature, from which the page compares a selection with all rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from somatlas.data.sparse import SparseValues
from somatlas.data.targets import as_array
from somatlas.estimators.som import SOM
from somatlas.grid import Floats, Indices
from somatlas.plot.inputs import PlacedRows

_BLOCK_VALUES = 2**18
_MOST_LEVELS = 12  # of one category

Block = tuple[NDArray[Any], NDArray[Any], Floats]  # some rows' neurons, weights and values


def compare_features(
    som: SOM, placed: PlacedRows, gross: NDArray[np.bool_], columns: Indices, private: bool
) -> list[dict[str, Any]]:
    """Summarise the features of these `columns`, without the `gross` outliers.

    If `private`, prototypes stand in for the rows: a neuron's mean would give away its only row.
    """
    encoding, n_neurons = som.map_.schema.encoding, len(placed.hits)
    codebook = som.map_.codebook.reshape(n_neurons, -1)
    features = np.concatenate([_commonest(codebook, encoding.features_of(c)) for c in columns])
    blocks = _blocks(placed, gross, features)
    if private:
        blocks = iter([(np.arange(n_neurons), placed.hits * 1.0, codebook[:, features])])
    counts, sums, squares = _sums(blocks, n_neurons, origin := codebook[:, features].mean(axis=0))
    totals = np.maximum(counts.sum(axis=0), 1)
    means = sums.sum(axis=0) / totals
    deviations = np.sqrt(np.maximum(squares / totals - means**2, 0))
    scores = (sums / np.maximum(counts, 1) - means) / np.where(deviations > 0, deviations, np.inf)
    found = []
    for place, feature in enumerate(features):
        column = int(encoding.owners[feature])
        levels = encoding.levels.get(column)
        found.append(
            {
                "name": encoding.feature_names[feature],
                "isShare": column in encoding.nominal,
                "levels": list(map(str, levels.values)) if levels and levels.ordered else None,
                "floor": encoding.floors.get(column),
                "mean": origin[place] + means[place],
                "deviation": deviations[place],
                "scores": scores[:, place].astype(np.float32),
                "counts": counts[:, place].astype(np.int32),
            }
        )
    return found


def _commonest(codebook: Floats, features: slice) -> Indices:
    order = np.argsort(-codebook[:, features].sum(axis=0), kind="stable")
    chosen: Indices = features.start + np.sort(order[:_MOST_LEVELS])
    return chosen


def _blocks(placed: PlacedRows, gross: NDArray[np.bool_], features: Indices) -> Iterator[Block]:
    values, taken = placed.table.values, features
    if isinstance(values, SparseValues):
        values, taken = SparseValues(values.matrix[:, features]), np.arange(len(features))
    step = max(_BLOCK_VALUES // values.shape[1], 1)
    for start in range(0, len(values), step):
        span = slice(start, start + step)
        neurons, block = placed.neurons[span], as_array(values[span])
        weights = ((neurons >= 0) & ~gross[span]).astype(np.float64)
        yield (
            neurons.clip(min=0),
            weights,
            block if len(taken) == block.shape[1] else block[:, taken],
        )


def _sums(blocks: Iterator[Block], n_neurons: int, origin: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each neuron's counts and sums, and the sums of all squares, about the `origin`."""
    counts, sums = np.zeros((2, n_neurons, len(origin)))
    squares = np.zeros(len(origin))
    for neurons, weights, block in blocks:
        members = csc_array((weights, neurons, np.arange(len(block) + 1)), (n_neurons, len(block)))
        values = np.subtract(block, origin, order="C")
        values[weights == 0] = 0
        if (gaps := np.isnan(values)).any():
            values[gaps] = 0
            counts -= members @ gaps
        counts += np.bincount(neurons, weights, n_neurons)[:, None]
        sums += members @ values
        squares += np.einsum("i,ij,ij->j", weights, values, values)
    return counts, sums, squares
