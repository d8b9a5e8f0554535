"""Prototypes that are fields or images, drawn as one mosaic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from somatlas.data.fields import Field
from somatlas.grid import Floats, Grid
from somatlas.plot import canvas
from somatlas.plot.cells import frame_map
from somatlas.plot.colors import add_colorbar

_EASTWARD = {"lon", "longitude", "rlon", "x", "easting"}
_DOWNWARD = {"depth", "lev", "level", "plev", "pressure", "row"}
MAP_AXES = _EASTWARD | {"lat", "latitude", "rlat", "y", "northing"}
_LAND = (0.5, 0.5, 0.5, 0.6)
_MOST_PIXELS, _TILE_PIXELS = 2400, 32  # along the mosaic; along a tile, if there is room


def draw_images(ax: Any, grid: Grid, values: Floats, form: Field, style: dict[str, Any]) -> Axes:
    """Draw the `values` of each neuron, which have this `form`, as an image in its cell."""
    if len(form.shape) < 2:
        raise ValueError(
            f"The rows are flat, with {form.shape[0]:,} features. To draw them as images, pass "
            "shape=(height, width)."
        )
    tiles, title = _tiles(values, form)
    tiles = _resized(tiles, grid)
    height, width = tiles.shape[1:3]
    gap = 2 * math.ceil(0.03 * max(height, width))
    pitch = np.array([width + gap + width % 2, height + gap])  # even, for a hexagonal grid's shift
    row_height = math.sqrt(0.75) if grid.hexagonal else 1.0
    pixel = np.array([1, row_height]) / pitch
    corners = np.rint(grid.positions / pixel).astype(np.int64)
    columns, rows = corners.max(axis=0) + np.array([width, height])
    mosaic = np.full((rows, columns, *tiles.shape[3:]), np.nan, np.float64)
    for (x, y), tile in zip(corners, tiles, strict=True):
        mosaic[y : y + height, x : x + width] = tile[::-1]

    half, aspect = pixel * (width, height) / 2, pixel[0] / pixel[1]
    axes = canvas.panels(ax, 1, canvas.pattern_size(grid, 1.0, aspect))[0]
    frames = grid.positions[:, None] + half * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    land = PolyCollection(frames, facecolor=_LAND, edgecolor=canvas.EMPTY, linewidth=1, zorder=-1)
    axes.add_collection(land, autolim=False)  # it shows where a tile has no value
    right, top = pixel * (columns, rows) - half
    look: dict[str, Any] = {"origin": "lower", "extent": (-half[0], right, -half[1], top)}
    look["interpolation"] = "nearest" if max(rows, columns) < 1000 else "auto"
    if tiles.ndim == 4:
        mosaic = np.dstack([np.nan_to_num(mosaic), ~np.isnan(mosaic).any(axis=2)])
    else:
        look |= _colours(tiles, form, style)
    image = axes.imshow(mosaic, **look | style)
    frame_map(axes, grid)
    axes.set_aspect(aspect)
    if tiles.ndim == 3 and look.get("cmap") != "gray_r":  # a picture needs no bar
        add_colorbar(axes, image)
    canvas.set_title(axes, title)
    return axes


def _tiles(values: Floats, form: Field) -> tuple[Floats, str]:
    """Return an image for each neuron, with its top row first, and the figure's title."""
    dims = form.dims or ("",) * len(form.shape)
    if len(form.shape) == 3 and form.shape[2] <= 4 < form.shape[0]:  # channels come last
        values, dims = np.moveaxis(values, 3, 1), (dims[2], *dims[:2])
    layers = _upright(values.reshape(len(values), -1, *values.shape[-2:]), dims[-2:], form)
    if layers.shape[1] == 1:
        return layers[:, 0], "Prototypes"
    if layers.shape[1] in (3, 4) and not form.coords:
        colours = np.moveaxis(layers[:, :3], 1, 3)
        low, high = min(np.nanmin(colours), 0), np.nanmax(colours)
        white = high if low < 0 or high > 256 else 255 if high > 1.001 else 1
        return ((colours - low) / ((white - low) or 1)).clip(0, 1), "Prototypes"
    # Several variables, whose units may differ, lie side by side.
    known = np.ma.masked_invalid(layers)
    over: dict[str, Any] = {"axis": (0, 2, 3), "keepdims": True}
    standard = np.ma.filled((known - known.mean(**over)) / known.std(**over), np.nan)
    return np.concatenate(list(standard.swapaxes(0, 1)), axis=2), "Prototypes, layers standardised"


def _upright(layers: Floats, dims: tuple[str, ...], form: Field) -> Floats:
    """Turn the last two axes so that coordinates rise upward and to the right, as on a map."""
    vertical, horizontal = dims
    if vertical.lower() in _EASTWARD:
        layers, vertical, horizontal = layers.swapaxes(2, 3), horizontal, vertical
    upward = -1 if vertical.lower() in _DOWNWARD else 1
    if _direction(form, vertical) == upward:
        layers = layers[:, :, ::-1]
    return layers[..., ::-1] if _direction(form, horizontal) < 0 else layers


def _direction(form: Field, dim: str) -> int:
    """Return 1 if a coordinate rises and -1 if it falls, even across the date line; else 0."""
    values = form.coords.get(dim, np.empty(0))
    if len(values) < 2 or values.dtype.kind not in "fiu":
        return 0
    return int(np.sign(np.nanmedian(np.diff(values.astype(np.float64)))))


def _resized(tiles: Floats, grid: Grid) -> Floats:
    """Thin tiles that are finer than a figure, and enlarge tiny ones so that gaps can be narrow."""
    room = _MOST_PIXELS / max(np.multiply(grid.shape, tiles.shape[1:3]))
    if room < 1:
        step = math.ceil(1 / room)
        return tiles[:, ::step, ::step]
    times = max(int(min(room / 2, _TILE_PIXELS / max(tiles.shape[1:3]))), 1)
    return tiles.repeat(times, axis=1).repeat(times, axis=2)


def _colours(tiles: Floats, form: Field, style: dict[str, Any]) -> dict[str, Any]:
    """Return a scale that is centred on 0 for anomalies, and grey for plain images."""
    low, high = np.nanmin(tiles), np.nanmax(tiles)
    if min(-low, high) <= 0.2 * max(-low, high):
        return {} if form.dims or np.isnan(tiles).any() else {"cmap": "gray_r"}
    if style.keys() & {"norm", "vmin", "vmax", "clim"}:
        return {"cmap": "RdBu_r"}
    return {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
