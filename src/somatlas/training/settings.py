"""A fit's parameters, checked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from somatlas.data.encoding import Encoding
from somatlas.data.parameters import Parameters, is_whole
from somatlas.data.statistics import SCALES
from somatlas.data.table import read_numbers
from somatlas.data.table_rows import LARGEST_VALUE
from somatlas.distances import Distance, read_metric
from somatlas.grid import MAX_NEURONS, TOPOLOGIES, Floats, Grid, shared_grid
from somatlas.history import Record
from somatlas.search.chooser import BACKENDS
from somatlas.training.initialization import INITS
from somatlas.training.kernels import KERNELS, Kernel
from somatlas.training.schedules import (
    RATE_DECAYS,
    SIGMA_DECAYS,
    DecayFunction,
    Schedule,
    sigma_schedule,
)

ALGORITHMS = ("batch", "minibatch", "online")


class Growth(NamedTuple):
    """When a growing map stops."""

    tau: float
    max_neurons: int
    min_gain: float

    @classmethod
    def parse(cls, params: Mapping[str, Any]) -> Growth:
        """Check `params`."""
        read = Parameters(**params)
        if read.number("sigma_final", math.inf, "auto", "wide") == 0:
            raise read.error("sigma_final", "above 0", ["auto"])
        most = min(read.whole("max_neurons", 4), MAX_NEURONS)
        return cls(read.number("tau", 1.0), most, read.number("min_gain", 1.0))


@dataclass(frozen=True)
class Settings:
    """The parameters of `SOM`, with None for each "auto" that depends on the data."""

    grid: Grid | None
    sized_for_clusters: bool
    topology: str
    pbc: bool
    distance: Distance  # not yet scaled
    kernel: Kernel
    algorithm: str
    n_epochs: int | None
    batch_size: int
    shuffle: bool
    sigma: float | None
    sigma_final: float | None
    sigma_decay: str | DecayFunction
    rate: Schedule
    init: str | Floats
    scale: str | None
    search_backend: str
    callback: Callable[[Record], Any] | None
    random_state: Any
    verbose: bool | str
    ends_wide: bool  # whether a small map keeps the standard last width too
    growth: Growth | None  # if set, `grid` is only the first

    @classmethod
    def parse(cls, params: Mapping[str, Any], encoding: Encoding) -> Settings:
        """Check the `params` of `SOM`, and any of `GrowingSOM`, for data with this `encoding`."""
        read = Parameters(**params)
        topology, pbc = read.choice("topology", TOPOLOGIES), read.flag("pbc")
        init = params["init"]
        if isinstance(init, str):
            init = read.choice("init", INITS, "a (rows, cols, features) array")
        else:
            init = read_codebook(init, "init", encoding)
            init = encoding.from_units(init) if init.shape[2] == len(encoding.owners) else init
        growth = Growth.parse(params) if params.keys() >= set(Growth._fields) else None
        shape = (2, 2) if growth else _shape(params["shape"], init, len(encoding.owners))
        distance = read_metric(params["metric"], params["metric_params"], encoding.row_shape)
        if distance.aligns:
            _require_series(distance.name, params["algorithm"], encoding)
        if not (params["callback"] is None or callable(params["callback"])):
            raise read.error("callback", "None or a callable")
        return cls(
            grid=None if shape is None else shared_grid(shape, topology, pbc),
            sized_for_clusters=isinstance(params["shape"], str) and params["shape"] == "clusters",
            topology=topology,
            pbc=pbc,
            distance=distance,
            kernel=Kernel(
                read.function("neighborhood", KERNELS), read.whole("neighborhood_order", 0, None)
            ),
            algorithm=read.choice("algorithm", ALGORITHMS),
            n_epochs=read.whole("n_epochs", 1, "auto"),
            batch_size=read.whole("batch_size", 1),
            shuffle=read.flag("shuffle"),
            sigma=read.number("sigma", math.inf, "auto"),
            sigma_final=read.number("sigma_final", math.inf, "auto", "wide"),
            sigma_decay=read.function("sigma_decay", SIGMA_DECAYS),
            rate=Schedule(
                "learning_rate",
                read.function("learning_rate_decay", RATE_DECAYS),
                read.number("learning_rate", 1.0),
            ),
            init=init,
            scale=None
            if params["scale"] is None
            else read.choice("scale", ("auto", *SCALES), "None"),
            search_backend=read.choice("search_backend", BACKENDS),
            callback=params["callback"],
            random_state=read.seed("random_state"),
            verbose="auto"
            if read.is_blank("verbose", ["auto"])
            else read.flag("verbose", '"auto", '),
            ends_wide=read.is_blank("sigma_final", ["wide"]),
            growth=growth,
        )

    @property
    def drops_outliers(self) -> bool:
        """Whether gross outliers are left out. An explicit `n_epochs` is the textbook's rule."""
        return self.n_epochs is None

    @property
    def chooses_last_width(self) -> bool:
        """Whether the data may choose the last width."""
        automatic = self.algorithm == "batch" and self.n_epochs is None and self.sigma_final is None
        aimed = self.sigma != 0 and self.sigma_decay in ("exponential", "linear", "inverse")
        return automatic and aimed and isinstance(self.kernel.function, str) and not self.ends_wide

    @property
    def starts_at_random(self) -> bool:
        """Whether the first prototypes are in no order."""
        return isinstance(self.init, str) and self.init != "pca"

    def sigma_on(self, grid: Grid, chosen: float | None = None) -> Schedule:
        """Return the schedule of sigma for `grid`; "auto" ends at `chosen`, if the data chose."""
        if self.starts_at_random:  # it has to be ordered across the whole map
            share = 0.35 if grid.pbc else 0.5
        elif grid.pbc:
            share = 0.175
        else:  # on a large map, a wide kernel would only shrink a start that is in order already
            share = 0.25 * min((900 / grid.n_neurons) ** 0.3, 1.0)
        span = share * max(grid.shape)
        # On a tiny map every neuron is a cluster of its own, which neighbours must not blur.
        narrow = min(max((max(grid.shape) - 1) / 7, 0.25), 1.0)
        width = self.kernel.relative_width
        return sigma_schedule(
            self.sigma_decay, self.sigma, self.sigma_final, width * span, chosen or width * narrow
        )

    def generator(self) -> np.random.Generator:
        """Return a private generator. Unless chance was asked for, no seed is a fixed seed."""
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31 - 1)
        random_order = self.algorithm != "batch" and self.shuffle
        return np.random.default_rng(
            0 if seed is None and not (self.starts_at_random or random_order) else seed
        )


def read_codebook(values: Any, name: str, encoding: Encoding | None = None) -> Floats:
    """Return a checked copy of a (rows, cols, features) array, for data with any `encoding`."""
    codebook = np.ascontiguousarray(read_numbers(values, name))
    if encoding and encoding.field and codebook.shape[2:] == encoding.field.shape:
        codebook = codebook.reshape(*codebook.shape[:2], -1)
    if codebook.ndim != 3 or not codebook.size:
        raise ValueError(
            f"{name} must be a (rows, cols, features) array, got shape {codebook.shape}. "
            "Reshape a flat one with .reshape(rows, cols, -1)."
        )
    sound: Any = (np.abs(codebook) <= LARGEST_VALUE).all(axis=(0, 1))
    if encoding and len(sound) == len(encoding.owners):
        sound[encoding.starts[list(encoding.empty)]] = True
    if not sound.all():
        raise ValueError(f"{name} must be finite: it contains NaN, infinity or a value too large.")
    return codebook


def _require_series(metric: str, algorithm: Any, encoding: Encoding) -> None:
    """Refuse what has no meaning where a value may be matched to that of another column."""
    if algorithm == "online":
        raise ValueError(
            f"The online rule cannot average along the paths of metric={metric!r}. "
            "Use algorithm='batch'."
        )
    if encoding.levels:
        raise ValueError(
            f"metric={metric!r} needs series of numbers, but X has categories in "
            f"{encoding.column_names[min(encoding.levels)]!r}. Drop that column."
        )
    if encoding.floors:
        raise ValueError(
            f"metric={metric!r} compares values of different columns, so log= cannot treat each "
            "column in its own way. Take the logarithms of the series first."
        )


def _shape(shape: Any, init: str | Floats, n_features: int) -> tuple[int, int] | None:
    if isinstance(shape, str) and shape in ("auto", "clusters"):
        if isinstance(init, str):
            return None
        shape = init.shape[:2]
    sides = tuple(shape) if isinstance(shape, tuple | list | np.ndarray) else ()
    if len(sides) != 2 or not all(is_whole(side) for side in sides):
        raise ValueError(
            f'shape must be "auto", "clusters" or two integers (rows, cols), got {shape!r}.'
        )
    rows, cols = map(int, sides)
    if not isinstance(init, str) and init.shape != (rows, cols, n_features):
        raise ValueError(
            f"init has shape {init.shape}, but a {rows}x{cols} map of {n_features} features "
            f"needs {(rows, cols, n_features)}."
        )
    return rows, cols
