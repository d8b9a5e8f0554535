"""Rows that have a shape of their own: fields, images and series."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Field:
    """The shape of one row, and for a DataArray the names and coordinates of its axes."""

    shape: tuple[int, ...]
    dims: tuple[str, ...] | None = None
    coords: dict[str, NDArray[Any]] = field(default_factory=dict)
    # The dimensions of each further coordinate, such as the latitudes of a curved grid.
    spans: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any, shape: tuple[int, ...]) -> Field | None:
        """Return the form of the rows of `X`, an array of this `shape`; None if they are flat."""
        if is_data_array(X):
            return cls.of_one(X.isel({X.dims[0]: 0}))
        return cls(shape[1:]) if len(shape) > 2 else None

    @classmethod
    def of_one(cls, row: Any) -> Field:
        """Return the form of a DataArray that is like one row."""
        own = {str(name): values for name, values in row.coords.items() if values.ndim}
        spans = {name: values.dims for name, values in own.items() if name not in row.dims}
        return cls(
            row.shape,
            tuple(map(str, row.dims)),
            {name: v.to_numpy() for name, v in own.items()},
            spans,
        )

    def cell_names(self) -> list[str]:
        """Return a name for each cell, such as "lat=10, lon=20" or "[3, 4]"."""
        if self.dims is None:
            return [str(list(place)) for place in np.ndindex(self.shape)]
        axes = (
            [f"{dim}={_brief(value)}" for value in self.coords.get(dim, range(length))]
            for dim, length in zip(self.dims, self.shape, strict=True)
        )
        return list(map(", ".join, product(*axes)))

    def check(self, given: Field, before: str = "in fit", name: str = "X") -> None:
        """Refuse rows of another shape, or with other axes or coordinates."""
        if self.dims and given.dims and given.dims != self.dims:
            raise ValueError(
                f"Each row of {name} has the dimensions {given.dims}, but had {self.dims} "
                f"{before}. The rows go along the first dimension, even a single one: use "
                "isel(time=[0]), and transpose(...) to change the order."
            )
        if given.shape != self.shape:
            raise ValueError(
                f"Each row of {name} has the shape {given.shape}, but had {self.shape} {before}."
            )
        for dim in self.coords.keys() & given.coords.keys():
            own, new = self.coords[dim].ravel(), given.coords[dim].ravel()
            if own.size == new.size and len(places := np.flatnonzero(_differ(own, new))):
                raise ValueError(
                    f"Coordinate {places[0]} of {dim!r} in {name} is {_brief(new[places[0]])}, "
                    f"but was {_brief(own[places[0]])} {before}. Pass the same, in the same order."
                )

    def on_grid(self, codebook: NDArray[Any]) -> Any:
        """Return a (rows, cols, cells) `codebook` with each prototype in this form."""
        values = codebook.reshape(*codebook.shape[:2], *self.shape)
        if self.dims is None:
            return values
        coords = {name: (self.spans.get(name, name), own) for name, own in self.coords.items()}
        return import_module("xarray").DataArray(values, coords, ("som_row", "som_col", *self.dims))


def is_data_array(X: Any) -> bool:
    """Return whether `X` is an xarray DataArray."""
    return "xarray" in sys.modules and isinstance(X, sys.modules["xarray"].DataArray)


def _differ(own: NDArray[Any], new: NDArray[Any]) -> Any:
    """Compare coordinates. One file may hold in float32 what another holds in float64."""
    if own.dtype.kind in "fiu" and new.dtype.kind in "fiu":
        single = 4 in (own.itemsize, new.itemsize)
        return ~np.isclose(
            own,
            new,
            rtol=1e-6 if single else 1e-12,
            atol=1e-9 * np.nanmax(np.abs(own)),
            equal_nan=True,
        )
    return [a != b for a, b in zip(own, new, strict=True)]


def _brief(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)
