"""What each cluster's rows are like, and what sets them apart."""

import numpy as np
import torch
from torch import Tensor

from somatlas.data.rows import Chunk, Rows
from somatlas.grid import Floats, Indices
from somatlas.search.contract import add_by_neuron


def means_and_shifts(rows: Rows, labels: Indices, centre: Floats) -> tuple[Floats, Floats]:
    """Return each cluster's means, and how many standard deviations they lie from all rows' mean.

    A row labelled -1 counts toward all rows only, and one labelled -2 not at all. Sums are taken
    about a `centre` among the rows, so that a small spread about a large level keeps its digits.
    """
    groups, origin = torch.from_numpy(labels + 2), torch.from_numpy(centre)
    shape = int(groups.max()) + 1, rows.n_features

    def add_up(chunk: Chunk) -> list[Tensor]:
        values, weights = chunk._replace(values=chunk.values - origin).weighted_values()
        terms = weights.expand_as(values), values, values.square()
        return [add_by_neuron(term, groups[chunk.span], shape[0])[1:] for term in terms]

    counts, sums, squares = (t.numpy() for t in rows.total(rows.map(add_up), [shape] * 3))
    with np.errstate(divide="ignore", invalid="ignore"):
        mean, square = sums.sum(axis=0) / counts.sum(axis=0), squares.sum(axis=0) / counts.sum(0)
        means = (sums / counts)[1:]
        return centre + means, (means - mean) / np.sqrt(square - mean**2)
