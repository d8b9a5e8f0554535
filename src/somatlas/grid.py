"""The geometry of a map: where its neurons sit and which of them are neighbours."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

TOPOLOGIES = ("rectangular", "hexagonal")
MAX_NEURONS = 1_000_000

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Grid:
    """A rectangular or hexagonal grid of neurons, flat or wrapped into a torus.

    Neuron ``row * cols + col`` sits at ``(x, y) = (col, row)`` on a rectangular grid, and at
    ``(col + 0.5 * (row % 2), row * sqrt(3) / 2)`` on a hexagonal one.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns.
    topology : {"rectangular", "hexagonal"}
        Square or hexagonal cells.
    pbc : bool
        Periodic boundary conditions: opposite edges meet.
    """

    shape: tuple[int, int]
    topology: str = "rectangular"
    pbc: bool = False

    def __post_init__(self) -> None:
        rows, cols = self.shape
        if self.topology not in TOPOLOGIES:
            raise ValueError(f"topology must be one of {TOPOLOGIES}, got {self.topology!r}.")
        if rows < 1 or cols < 1:
            raise ValueError(f"shape needs at least one row and one column, got {self.shape}.")
        if rows * cols > MAX_NEURONS:
            raise ValueError(
                f"shape {self.shape} has {rows * cols:,} neurons, and the limit is "
                f"{MAX_NEURONS:,}. Choose a smaller shape."
            )
        if self.hexagonal and self.pbc and rows % 2:
            raise ValueError(
                f"A hexagonal torus needs an even number of rows, got {rows}: every second row is "
                "shifted, so an odd number cannot interlock across the seam. "
                f"Use shape=({rows + 1}, {cols}) or pbc=False."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the cached tables."""
        return shared_grid, (self.shape, self.topology, self.pbc)

    @property
    def n_neurons(self) -> int:
        """The number of neurons."""
        return self.shape[0] * self.shape[1]

    @property
    def hexagonal(self) -> bool:
        """Whether the cells are hexagons."""
        return self.topology == "hexagonal"

    @cached_property
    def positions(self) -> Floats:
        """The planar position ``(x, y)`` of every neuron, as a (neurons, 2) array."""
        return _frozen(self._planar(*self.sites))

    @property
    def period(self) -> Floats:
        """The width and height after which a torus repeats."""
        return self._planar(*self.lattice_shape)

    @property
    def extent(self) -> Floats:
        """The width and height that the neurons' positions span."""
        extent: Floats = self.positions.max(axis=0)
        return extent

    def coordinates(self, labels: Any) -> tuple[Any, Any]:
        """Return the ``(row, col)`` of flat neuron labels; label -1 gives ``(-1, -1)``.

        Parameters
        ----------
        labels : array or tensor of int

        Returns
        -------
        two arrays or tensors like `labels`
        """
        if not isinstance(labels, torch.Tensor):
            labels = np.asarray(labels)
        if ((labels < -1) | (labels >= self.n_neurons)).any():
            raise ValueError(f"Labels on a {self.shape} grid run from -1 to {self.n_neurons - 1}.")
        cols = self.shape[1]
        return labels // cols, labels % cols - cols * (labels < 0)

    def distance(self, first: ArrayLike, second: ArrayLike) -> Floats:
        """Return the planar distance between neurons, the shortest way round on a torus.

        Parameters
        ----------
        first : array of int
        second : array of int

        Returns
        -------
        ndarray
        """
        keys, centre = self.offset_keys
        offsets = centre + keys[np.asarray(second)] - keys[np.asarray(first)]
        distances: Floats = self.offset_distances.ravel()[offsets]
        return distances

    def neighbors(self, order: int = 1, of: ArrayLike | None = None) -> Indices:
        """Return the neighbours of the neurons `of` (default: all), a row each, padded with -1.

        The order-o neighbourhood is the Chebyshev block on a rectangular grid and the first o
        rings on a hexagonal one. It holds no neuron twice, and not the neuron itself.

        Parameters
        ----------
        order : int, default=1
        of : array of int, optional

        Returns
        -------
        ndarray of shape (neurons, most neighbours)
        """
        height, width = self.lattice_shape
        dr, du = np.nonzero(self.offset_hops <= order)
        dr, du = dr - (height - 1), du - (width - 1)
        keep = (dr != 0) | (du != 0)
        if self.hexagonal:
            keep &= (dr + du) % 2 == 0
        if self.pbc:  # negative offsets repeat the positive ones
            keep &= (dr >= 0) & (du >= 0)
        return self._shifted(dr[keep], du[keep], of)

    @cached_property
    def adjacent(self) -> Indices:
        """The order-1 neighbours of every neuron, padded with -1."""
        return _frozen(self.neighbors())

    def compass(self) -> tuple[Floats, Indices]:
        """Return the planar steps to a cell's neighbours, and the neuron (or -1) each leads to.

        Returns
        -------
        ndarrays of shape (sides, 2) and (neurons, sides)
        """
        if self.hexagonal:
            dr, du = np.array([[0, 0, 1, 1, -1, -1], [2, -2, 1, -1, 1, -1]])
        else:
            dr, du = np.array([[0, 0, 1, -1, 1, 1, -1, -1], [1, -1, 0, 0, 1, -1, 1, -1]])
        return self._planar(dr, du), self._shifted(dr, du, None)

    def outlines(self) -> Floats:
        """Return the corners of every neuron's cell.

        Returns
        -------
        ndarray of shape (neurons, corners, 2)
        """
        corners = 6 if self.hexagonal else 4
        angles = np.pi * (2 * np.arange(corners) + 1) / corners
        radius = 0.5 / np.cos(np.pi / corners)
        outline: Floats = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return self.positions[:, None] + outline

    def borders(self, labels: ArrayLike) -> Floats:
        """Return the cells' edges that part different `labels`.

        An edge on the seam of a torus appears on both sides of the map.

        Parameters
        ----------
        labels : array with a label for each neuron

        Returns
        -------
        ndarray of shape (edges, 2, 2)
        """
        flat, (steps, around) = np.ravel(labels), self.compass()
        sides = 6 if self.hexagonal else 4
        steps, around = steps[:sides], around[:, :sides]
        neuron, side = np.nonzero((around >= 0) & (flat[around] != flat[:, None]))
        start, other = self.positions[neuron], around[neuron, side]
        across_seam = np.abs(start + steps[side] - self.positions[other]).max(axis=1) > 0.1
        middle, along = (
            start + steps[side] / 2,
            steps[side, ::-1] * [-1, 1] * np.tan(np.pi / sides) / 2,
        )
        edges: Floats = np.stack([middle - along, middle + along], axis=1)[
            across_seam | (neuron < other)
        ]
        return edges

    def unrolled(self, xy: Floats) -> Floats:
        """Return positions as points for Euclidean methods: on a torus, each axis is a circle.

        Parameters
        ----------
        xy : ndarray of shape (n, 2)

        Returns
        -------
        ndarray of shape (n, 2), or on a torus (n, 4)
        """
        if not self.pbc:
            return xy
        radii = self.period / (2 * np.pi)
        return np.concatenate([radii * np.cos(xy / radii), radii * np.sin(xy / radii)], axis=-1)

    def nearest(self, xy: ArrayLike) -> Indices:
        """Return the neuron nearest to each planar position, or -1 for NaN.

        Parameters
        ----------
        xy : array of shape (..., 2)

        Returns
        -------
        ndarray of shape (...)
        """
        points = np.asarray(xy, dtype=np.float64)
        lost = np.isnan(points).any(axis=-1)
        points = np.nan_to_num(points % self.period if self.pbc else points)
        rows, cols = self.shape
        x, y = points[..., :1], points[..., 1:] / self._row_height
        # The answer lies in one of the two rows that bracket the point.
        if self.pbc:
            row = np.floor(y) + np.arange(2)
        else:
            row = np.minimum(np.floor(y).clip(0, max(rows - 2, 0)) + np.arange(2), rows - 1)
        shift = 0.5 * self.hexagonal * (row % 2)
        col = np.ceil(x - shift - 0.5)
        if not self.pbc:
            col = col.clip(0, cols - 1)
        gap = np.hypot(x - shift - col, (y - row) * self._row_height)
        labels = (row % rows * cols + col % cols).astype(np.int64)
        nearest = np.where(gap[..., 0] <= gap[..., 1], labels[..., 0], labels[..., 1])
        return np.where(lost, -1, nearest)

    # Both topologies are subsets of a rectangular *lattice*: a hexagonal grid takes every second
    # site of a lattice twice as wide. There, distances depend on the offset between two sites
    # alone, so a table of offsets stands in for a neurons x neurons matrix.

    @property
    def lattice_shape(self) -> tuple[int, int]:
        """The rows and columns of the lattice."""
        return self.shape[0], self.shape[1] * self._stride

    @cached_property
    def sites(self) -> tuple[Indices, Indices]:
        """The lattice row and column of every neuron."""
        row, col = np.divmod(np.arange(self.n_neurons), self.shape[1])
        return row, col * self._stride + row % self._stride

    @cached_property
    def offset_distances(self) -> Floats:
        """The grid distance of each lattice offset, with offset (0, 0) in the middle."""
        dr, du = self._offsets()
        # 0.75 is exact where the square of sqrt(3) / 2 is not: neighbours lie at exactly 1.
        distances: Floats = np.sqrt(
            0.75 * dr**2 + 0.25 * du**2 if self.hexagonal else dr**2 + du**2
        )
        return distances

    @cached_property
    def offset_hops(self) -> Indices:
        """The lowest neighbourhood order that holds each lattice offset."""
        dr, du = self._offsets()
        hops: Indices = np.maximum(dr, (dr + du + 1) // 2 if self.hexagonal else du)
        return hops

    @cached_property
    def offset_keys(self) -> tuple[Indices, int]:
        """Keys such that ``centre + keys[j] - keys[i]`` is the flat offset from i to j."""
        row, site = self.sites
        height, width = (2 * side - 1 for side in self.lattice_shape)
        return row * width + site, height * width // 2

    @property
    def _stride(self) -> int:
        return 2 if self.hexagonal else 1

    @property
    def _row_height(self) -> float:
        return float(np.sqrt(0.75)) if self.hexagonal else 1.0

    def _planar(self, row: Indices | int, site: Indices | int) -> Floats:
        return np.stack([site / self._stride, row * self._row_height], axis=-1)

    def _offsets(self) -> tuple[Indices, Indices]:
        def steps(length: int) -> Indices:
            direct = np.abs(np.arange(1 - length, length))
            return np.minimum(direct, length - direct) if self.pbc else direct

        height, width = self.lattice_shape
        return steps(height)[:, None], steps(width)[None, :]

    def _shifted(self, dr: Indices, du: Indices, of: ArrayLike | None) -> Indices:
        height, width = self.lattice_shape
        row, site = self.sites
        if of is not None:
            row, site = row[np.asarray(of)], site[np.asarray(of)]
        row, site = row[..., None] + dr, site[..., None] + du
        if self.pbc:
            row, site = row % height, site % width
        inside = (row >= 0) & (row < height) & (site >= 0) & (site < width)
        return np.where(inside, row * self.shape[1] + site // self._stride, -1)


def snake(shape: tuple[int, int], height: int) -> Indices:
    """Return the neurons column by column along bands of rows, so that each run is compact."""
    row, col = np.indices(shape).reshape(2, -1)
    band = row // height
    order: Indices = np.lexsort((row, np.where((band[-1] - band) % 2, -col, col), band))
    return order


def shared_grid(shape: tuple[int, int], topology: str = "rectangular", pbc: bool = False) -> Grid:
    """Return a grid, reusing the tables of a recent equal one if it is small."""
    build = _recent_grid if shape[0] * shape[1] <= 20_000 else Grid
    return build(shape, topology, pbc)


_recent_grid = lru_cache(maxsize=32)(Grid)


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array
