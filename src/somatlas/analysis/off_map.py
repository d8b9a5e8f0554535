"""Telling the rows that are unlike all that a map was fitted on."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from somatlas.analysis.projection import distances_to
from somatlas.data.devices import as_tensor
from somatlas.data.rows import Chunk
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats, Indices
from somatlas.search.sweep import best_neurons

_FAR = 4  # times the quantization error


class Placement(NamedTuple):
    """Where rows lie on a map, as `SOM.place` returns it.

    Attributes
    ----------
    neurons, distances : ndarray of shape (n,)
        Each row's BMU, and its distance to that.
    off_map : ndarray of bool
        Whether that distance is over 4 times the quantization error, and also further than the
        prototypes lie from their mean.
    furthest : ndarray of int
        For each row that is off the map, the column in which it is furthest from its prototype.
        Columns are compared one by one, also under DTW.
    """

    neurons: Indices
    distances: Floats
    off_map: NDArray[np.bool_]
    furthest: Indices


def place(fitted: FittedMap, table: Any, neurons: Indices | None) -> Placement:
    """Place the rows of a `table`, without a search if their `neurons` are known."""
    with fitted.searching(table) as (search, rows):
        distance, prototypes = search.distance, search.prototypes
        best = best_neurons(search, rows) if neurons is None else as_tensor(neurons, rows.device)
        best = best.to(rows.device)
        distances = distances_to(search, rows, best).to(rows.device)
        radius = distance.measure(prototypes, distance.normalize(prototypes.mean(0)), False).mean()
        error = radius.new_tensor(np.nanmax([0, *fitted.history["quantization_error"][-1:]]))
        limit = max(_FAR * distance.as_length(error), distance.as_length(radius)) or np.inf
        off = distance.as_length(distances) > limit

        def furthest(chunk: Chunk) -> Tensor:
            far = off[chunk.span]
            apart = distance.differences(chunk.values[far], prototypes[best[chunk.span][far]], True)
            return apart.abs_().argmax(dim=1)

        features = torch.cat(list(rows.map(furthest))) if off.any() else best[:0]
        columns = fitted.schema.encoding.owners[features.cpu().numpy()]
        return Placement(best.cpu().numpy(), distances.cpu().numpy(), off.cpu().numpy(), columns)
