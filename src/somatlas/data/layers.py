"""Layers: groups of columns that count equally, however many columns each has."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from somatlas.data.encoding import Encoding
from somatlas.grid import Floats


def listed_columns(columns: Any, encoding: Encoding, option: str) -> list[int]:
    """Return the places of the `columns` that an `option` lists, or of the one that it names."""
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    keys = list(columns) if several else [columns]
    return [
        encoding.find(key.item() if isinstance(key, np.generic) else key, option) for key in keys
    ]


def read_layers(layers: Any, encoding: Encoding) -> dict[str, tuple[int, ...]]:
    """Check the parameter `layers`, and return the places of each layer's columns."""
    if layers is None:
        return {}
    if not isinstance(layers, Mapping):
        raise ValueError(
            f"layers must be a dict from each layer's name to its columns, got {layers!r:.80}."
        )
    found: dict[str, tuple[int, ...]] = {}
    owners: dict[int, Any] = {}
    for name, columns in layers.items():
        found[str(name)] = places = tuple(sorted(set(listed_columns(columns, encoding, "layers"))))
        if not places:
            raise ValueError(f"The layer {name!r} has no columns.")
        for place in places:
            if owners.setdefault(place, name) != name:
                raise ValueError(
                    f"Column {encoding.column_names[place]!r} is in the layers {owners[place]!r} "
                    f"and {name!r}. A column can be in only one."
                )
    return found


def all_layers(encoding: Encoding) -> list[list[int]]:
    """Return the columns of each layer. Those in none form a last layer, which may be empty."""
    named = [list(columns) for columns in encoding.layers.values()]
    taken = {column for columns in named for column in columns}
    return [*named, [column for column in range(encoding.n_columns) if column not in taken]]


def read_layer_weights(weights: Any, encoding: Encoding) -> tuple[float, ...]:
    """Return a weight for each of `all_layers`, or none if there are no layers."""
    if weights is None:
        weights = {}
    elif not hasattr(weights, "keys"):
        raise ValueError(f"layer_weights must be a dict by the layers' names, got {weights!r:.80}.")
    given = {str(name): weight for name, weight in weights.items()}
    for name, weight in given.items():
        if name not in encoding.layers:
            raise ValueError(f"layer_weights names {name!r}, which is not in layers.")
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise ValueError(
                f"The weight of the layer {name!r} must be finite and not negative, got {weight!r}."
            )
    return (
        (*(float(given.get(name, 1)) for name in encoding.layers), 1.0) if encoding.layers else ()
    )


def layer_factors(encoding: Encoding, weights: tuple[float, ...], says: Floats) -> Floats:
    """Return a factor for each column, so that the layers' `says` are as their `weights`.

    A column's say is what it adds to a typical cost. The total stays the same.
    """
    layers = all_layers(encoding)
    totals = np.array([says[columns].sum() for columns in layers])
    shares = np.where(totals > 0, weights, 0)
    factors = np.ones(encoding.n_columns)
    for columns, share, total in zip(layers, shares, totals, strict=True):
        if total > 0 and shares.any():
            factors[columns] = share / shares.sum() * totals.sum() / total
    return factors
