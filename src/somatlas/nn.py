"""A self-organizing map as a layer of a PyTorch model."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import mse_loss

from somatlas.data.devices import CPU
from somatlas.data.parameters import Parameters
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.statistics import Bounds
from somatlas.data.table import HOST_ONLY, as_table
from somatlas.data.table_rows import LARGEST_VALUE, TableRows
from somatlas.distances import DISTANCES, Distance, Scaling
from somatlas.distributed.ranks import Ranks, world_size
from somatlas.estimators.som import SOM, som_params
from somatlas.fitted_map import FittedMap
from somatlas.neuron_stats import NeuronStats
from somatlas.resources import own_threads
from somatlas.search.chooser import choose_search
from somatlas.search.sweep import best_neurons, neuron_sums
from somatlas.training import fading
from somatlas.training.fading import FadingSums
from somatlas.training.kernels import KernelFunction
from somatlas.training.rules import batch_rule, update
from somatlas.training.schedules import DecayFunction
from somatlas.training.settings import Settings
from somatlas.training.smoothing import Neighborhood

__all__ = ["Quantized", "SOMLayer"]

_OF_THE_LAYER = ("n_features", "ordering_steps", "forgetting", "distributed")
_OF_THE_MAP = (
    *("shape", "topology", "pbc", "metric", "neighborhood", "neighborhood_order"),
    *("sigma", "sigma_final", "sigma_decay", "search_backend"),
)
_START_ROWS = 2048  # from each rank; enough to place a plane
_UNTRAINED = "This SOMLayer has no codebook yet. Train it, or load a state_dict,"


class Quantized(NamedTuple):
    """What `SOMLayer` returns.

    Attributes
    ----------
    values : Tensor of shape (..., d)
        Each row's prototype, in the input's dtype. Gradients pass straight through to the input.
    bmus : Tensor of shape (...)
        Each row's neuron, as ``row * cols + col``; -1 where it has none.
    loss : Tensor
        The commitment loss: the mean squared difference between the input and its prototypes,
        scaled and weighted as the map is, in at least float32. Its gradient moves only the input.
        Under Bray-Curtis, Tanimoto or a metric of your own, it is the mean of that distance.
    """

    values: Tensor
    bmus: Tensor
    loss: Tensor


class SOMLayer(torch.nn.Module):
    """Quantise rows to a self-organizing map, which learns from them in training mode.

    The codebook has no gradient. It starts on the principal plane of the first training batch.
    Each training forward then adds its rows to fading per-neuron sums, and applies the batch rule
    to those. The output comes from the codebook as it was before that update.

    A row with NaN or infinity, or without a direction under the cosine metric, has no best
    matching unit (BMU). It gets -1, is neither quantised nor learned, and if it is not finite
    then neither are its output and the loss.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns.
    n_features : int
        The size of the input's last axis.
    topology, pbc, metric, neighborhood, neighborhood_order, feature_weights, search_backend
        As in `SOM`.
    sigma, sigma_final, sigma_decay
        As in `SOM`, over the first `ordering_steps` training forwards. "auto" ends at the
        standard width, also on a small map.
    ordering_steps : int, default=100
        The training forwards in which sigma narrows. It then stays at its final width.
    forgetting : float or "auto", default="auto"
        The share of the sums that each training forward drops: high to follow a fast drift, low
        for a steady map. "auto" lies from 0.02 to 0.3: it remembers about 16 rows a neuron, and
        fewer while training is young.
    distributed : bool or "auto", default="auto"
        How to learn while a process group of several ranks exists. "auto": a training forward
        with gradients enabled adds up all ranks' sums, so every rank has to make it, and any other
        forward is local and learns nothing. True: every training forward adds them up. False: each
        rank learns alone.

    Attributes
    ----------
    codebook : Tensor of shape (rows, cols, d)
        The prototypes, in the units of the input. Like the other buffers, it keeps its precision
        when the module is cast, and stays on the CPU beside a device without float64.
    steps : Tensor
        The number of updates since the codebook started.
    grid : Grid
        The map's geometry.

    Examples
    --------
    >>> layer = SOMLayer((4, 6), 3)
    >>> values, bmus, loss = layer(torch.arange(60.0).view(2, 10, 3))
    >>> values.shape, bmus.shape
    (torch.Size([2, 10, 3]), torch.Size([2, 10]))
    """

    codebook: Tensor
    totals: Tensor  # each neuron's fading sums of its rows, then their weight
    steps: Tensor
    feature_weights: Tensor
    origin: Tensor
    unit: Tensor

    def __init__(
        self,
        shape: tuple[int, int],
        n_features: int,
        *,
        topology: str = "rectangular",
        pbc: bool = False,
        metric: str = "euclidean",
        neighborhood: str | KernelFunction = "gaussian",
        neighborhood_order: int | None = None,
        sigma: float | str = "auto",
        sigma_final: float | str = "auto",
        sigma_decay: str | DecayFunction = "exponential",
        feature_weights: ArrayLike | None = None,
        search_backend: str = "auto",
        ordering_steps: int = 100,
        forgetting: float | str = "auto",
        distributed: bool | str = "auto",
    ) -> None:
        given = dict(locals())
        super().__init__()
        read = Parameters(**{name: given[name] for name in ("shape", *_OF_THE_LAYER)})
        if np.shape(shape) != (2,):
            raise read.error("shape", "two integers (rows, cols)")
        self.n_features: int = read.whole("n_features", 1)
        self.ordering_steps: int = read.whole("ordering_steps", 1)
        self.forgetting: float | None = read.number("forgetting", 1.0, "auto")
        auto = read.is_blank("distributed", ["auto"])
        self.distributed = None if auto else read.flag("distributed", '"auto", ')
        self._params = {name: given.get(name, usual) for name, usual in SOM().get_params().items()}
        self._schema = Schema.unnamed(self.n_features, feature_weights)
        self._settings = Settings.parse(self._params, self._schema.encoding)
        if (distance := self._settings.distance).aligns:
            raise ValueError(
                f"SOMLayer compares feature with feature, so it has no metric={distance.name!r}. "
                "Use SOM."
            )
        assert self._settings.grid is not None
        self.grid = self._settings.grid
        self._chosen_sigma: float | None = None  # by the data of a fitted map
        buffers = {
            "codebook": np.zeros((*self.grid.shape, self.n_features)),
            "totals": np.zeros((self.grid.n_neurons, self.n_features + 1)),
            "steps": np.zeros((), np.int64),
            "feature_weights": self._schema.scaling.weights.numpy().copy(),
            "origin": np.zeros(self.n_features),
            "unit": np.ones(self.n_features),
        }
        for name, array in buffers.items():
            self.register_buffer(name, torch.from_numpy(array))
        self.to(torch.get_default_device())

    @classmethod
    def from_som(
        cls, som: SOM, *, forgetting: float | str = "auto", distributed: bool | str = "auto"
    ) -> Self:
        """Return a layer, in eval mode, that matches rows as a fitted map does.

        In training mode it goes on from the map's own sums, at its final sigma.

        Parameters
        ----------
        som : SOM
            The map, which is copied.
        forgetting, distributed
            As in `SOMLayer`.

        Returns
        -------
        SOMLayer
        """
        if not isinstance(som, SOM):
            raise TypeError(f"from_som needs a fitted SOM, got {type(som).__name__}.")
        fitted, given = som.map_, som_params(som)
        if not fitted.schema.encoding.is_plain:
            raise ValueError(
                "A layer takes tensors of plain numbers, but this map has categories, logarithms "
                "or empty columns. Fit a map on the numbers that the layer will get."
            )
        grid, scaling, stats = fitted.grid, fitted.schema.scaling, fitted.stats
        given |= {"shape": grid.shape, "topology": grid.topology, "pbc": grid.pbc}
        kind = type(fitted.distance)
        if kind in DISTANCES.values():
            given["metric"] = kind.name
        given["callback"] = None  # it belongs to the fit that is over, and might not pickle
        own = {name: given[name] for name in _OF_THE_MAP}
        layer = cls(
            n_features=som.n_features_in_, forgetting=forgetting, distributed=distributed, **own
        )
        layer._params = copy.deepcopy({name: given[name] for name in layer._params})
        layer._schema, layer._chosen_sigma = fitted.schema, fitted.sigma_final
        hits = stats.hits[:, None]
        state = {
            "codebook": torch.from_numpy(np.array(fitted.codebook, np.float64)),
            "totals": torch.cat([stats.means(otherwise=fitted.prototypes()) * hits, hits], dim=1),
            "steps": torch.tensor(layer.ordering_steps),
            "feature_weights": scaling.weights,
            "origin": scaling.origin,
            "unit": scaling.unit,
        }
        layer.load_state_dict(state)
        return layer.eval()

    def to_som(self) -> SOM:
        """Return a copy of the map as a fitted `SOM`.

        It has the layer's sums, which `SOM.cluster` and `SOM.partial_fit` use, but no rows: its
        `labels_` is empty, so pass rows to the maps and plots that count them.

        Returns
        -------
        SOM
        """
        if not self.steps:
            raise ValueError(f"{_UNTRAINED} before to_som.")
        state = {name: buffer.to(CPU, copy=True) for name, buffer in self.named_buffers()}
        codebook, sums, distance = (
            state["codebook"],
            _unpacked(state["totals"]),
            self._distance(state),
        )
        prototypes = distance.prepare_codebook(codebook.flatten(0, 1))
        bounds = sums.range_of_means().union(Bounds(*prototypes.aminmax(dim=0)))
        stats = NeuronStats(*sums, sums.weights[:, 0], bounds)
        schema = replace(self._schema, scaling=distance.scaling)
        fitted = FittedMap(
            self.grid, schema, distance, codebook.numpy(), stats, sigma_final=self._chosen_sigma
        )
        return SOM(**copy.deepcopy(self._params)).set_map(fitted)

    def forward(self, x: Tensor) -> Quantized:
        """Quantise `x`, and in training mode learn from it.

        Parameters
        ----------
        x : floating-point Tensor of shape (..., d)
            The rows.

        Returns
        -------
        Quantized
        """
        bmus, prototypes, factors = self._quantize(x)
        # Adding this exact zero keeps the prototype's value; x + (w - x) would round it.
        values = (x - x.detach()).add_(prototypes)
        if not self._settings.distance.of_points:
            return Quantized(values, bmus, self._mean_distance(x, prototypes).to(factors))
        # Each temporary of the input's size is costly, so weigh the columns last.
        squares = mse_loss(x.to(factors.dtype), prototypes.to(factors.dtype), reduction="none")
        weighted = squares.reshape(-1, self.n_features).sum(dim=0) * factors
        return Quantized(values, bmus, weighted.sum() / max(x.numel(), 1))

    def extra_repr(self) -> str:
        """Return what ``print(model)`` shows of the layer."""
        grid = self.grid
        return (
            f"{grid.shape}, {self.n_features}, topology={grid.topology!r}, pbc={grid.pbc}, "
            f"metric={self._settings.distance.name!r}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow the module to a device, but not to a dtype: float32 has no Unix time's seconds."""

        def move(buffer: Tensor) -> Tensor:
            device = fn(buffer.new_empty(0, dtype=torch.float32)).device
            if _home(device) != device:
                return buffer.to(_home(device))
            moved = fn(buffer)
            return moved if moved.dtype == buffer.dtype else buffer.to(device)

        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        return self

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _quantize(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the BMUs and prototypes of `x`, and each feature's factor in the loss."""
        self._check(x)
        flat = x.detach().reshape(-1, self.n_features)
        together = self.distributed is not False and world_size() > 1
        learn = self.training and (torch.is_grad_enabled() or not together or self.distributed)
        with own_threads(), torch.inference_mode():
            found, codebook, whole = self._step(flat, bool(learn), together)
        # Out here the results become ordinary tensors, which autograd may save.
        bmus = found.to(x.device, copy=True)
        prototypes = codebook.to(x.dtype).to(x.device).index_select(0, bmus.clamp(min=0))
        if not whole:
            prototypes = torch.where(bmus[:, None] < 0, flat, prototypes)
        wide = torch.promote_types(x.dtype, torch.float32)
        factors = (self.feature_weights / self.unit.square()).to(wide).to(x.device)
        return bmus.view(x.shape[:-1]), prototypes.view(x.shape), factors

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _mean_distance(self, x: Tensor, prototypes: Tensor) -> Tensor:
        """Return the loss under a distance that is not one between points."""
        rows, own = (
            each.reshape(-1, self.n_features).to(self.codebook.device).double()
            for each in (x, prototypes)
        )
        # A root has no gradient at 0.
        rows = torch.where((rows == own).all(dim=1, keepdim=True), own, rows)
        return self._distance(self._buffers).measure(rows, own, False).sum() / max(len(rows), 1)

    def _check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor) or not x.is_floating_point():
            kind = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"SOMLayer takes a floating-point tensor, got {kind}.")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError("SOMLayer takes a dense tensor, not a sparse or nested one.")
        if x.shape[-1:] != (self.n_features,):
            raise ValueError(
                f"The input's last axis must hold the {self.n_features} features, got shape "
                f"{tuple(x.shape)}. If they are channels, pass x.movedim(1, -1)."
            )
        if _home(x.device) != self.codebook.device:
            raise ValueError(
                f"The input is on {x.device} and the layer on {self.codebook.device}. "
                "Move one to the other with .to()."
            )

    def _step(self, flat: Tensor, learn: bool, together: bool) -> tuple[Tensor, Tensor, bool]:
        """Return the BMUs, the codebook that they refer to, and whether every row has one."""
        distance = self._distance(self._buffers)
        raw = flat.to(self.codebook.device)
        values = distance.prepare_rows(raw)
        limit = min(LARGEST_VALUE, torch.finfo(raw.dtype).max)
        usable = (raw.amin(dim=1) >= -limit) & (raw.amax(dim=1) <= limit)
        if distance.directional:
            usable &= ~values[:, 0].isnan()
        # One transfer brings everything that the host decides on.
        facts = [
            self.steps,
            usable.all(),
            *([fading.collapsed(self.codebook.flatten(0, 1))] if learn else []),
        ]
        steps, whole, *collapsed = torch.stack(facts).tolist()
        if not whole:
            values = values[usable]
        started = steps > 0
        if learn and (any(collapsed) or not started) and self._start(distance, values, together):
            started, steps = True, 0
        codebook = self.codebook.flatten(0, 1).clone()
        bmus = torch.full_like(usable, -1, dtype=torch.int64)
        if not started:
            if len(values):
                warnings.warn(f"{_UNTRAINED} to make it quantise its input.", stacklevel=1)
            return bmus, codebook, False
        prototypes = distance.prepare_codebook(codebook)
        found, sums = self._search(distance, prototypes, values, learn, steps)
        if sums is not None:
            sums = FadingSums(*Ranks(self.codebook.device).add(sums)) if together else sums
            self._update(distance, prototypes, sums, steps)
        return (found if whole else bmus.masked_scatter_(usable, found)), codebook, bool(whole)

    def _distance(self, state: dict[str, Any]) -> Distance:
        scaling = Scaling(state["feature_weights"], state["origin"], state["unit"])
        return self._settings.distance.with_scaling(scaling)

    def _start(self, distance: Distance, values: Tensor, together: bool) -> bool:
        """Lay the codebook on the principal plane of all ranks' rows; False if there are none."""
        sample = values[:: 1 + len(values) // _START_ROWS].to(CPU, torch.float64, copy=True)
        parts = Ranks(self.codebook.device).share(lambda: sample) if together else [sample]
        if not (count := sum(map(len, parts))):
            return False
        if self.steps:  # batches of one row span a line only with the point that came before
            parts.append(distance.prepare_codebook(self.codebook[0, :1]).cpu())
        rows = self._rows(torch.cat(parts))
        prototypes, sums = fading.start(self._settings, self.grid, distance, rows, count)
        self.codebook.copy_(distance.restore_codebook(prototypes).view_as(self.codebook))
        self.totals.copy_(torch.cat(sums, dim=1))
        return True

    def _rows(self, values: Tensor) -> Rows:
        return TableRows(as_table(values), self.codebook.device, gaps=False)

    def _search(
        self, distance: Distance, prototypes: Tensor, values: Tensor, learn: bool, steps: int
    ) -> tuple[Tensor, FadingSums | None]:
        """Return the BMUs of prepared rows, and their per-neuron sums if these are to `learn`."""
        bmus = self.steps.new_empty(len(values))
        if not len(values):
            return bmus, _unpacked(torch.zeros_like(self.totals)) if learn else None
        rows = self._rows(values)
        # One batch never repays compiling the search. Expect as many again as there have been.
        searches = 1 + steps if learn else 1
        pairs = searches * len(rows) * len(prototypes)
        kind = choose_search(self._settings.search_backend, distance, rows, pairs, searches)
        search = kind(self.grid, distance, prototypes, len(rows))
        if learn:
            sums = neuron_sums(search, rows, bmus)
            return bmus, FadingSums(sums.values, sums.weights)
        return best_neurons(search, rows), None

    def _update(
        self, distance: Distance, prototypes: Tensor, batch: FadingSums, steps: int
    ) -> None:
        """Add a batch's sums to the faded ones, and apply the batch rule to them."""
        sums, end = _unpacked(self.totals).plus(batch, steps, self.forgetting), self.ordering_steps
        schedule = self._settings.sigma_on(self.grid, self._chosen_sigma)
        sigma = schedule(np.array([float(min(steps, end))]), end).item()
        around = Neighborhood(self.grid, self._settings.kernel, sigma)
        moved = update(prototypes, sums, around, batch_rule, sums.range_of_means(), distance)
        codebook = distance.restore_codebook(moved).view_as(self.codebook)
        # A batch without usable rows changes nothing. Asking would cost another transfer.
        learned = batch.weights.sum() > 0
        torch.where(learned, codebook, self.codebook, out=self.codebook)
        torch.where(learned, torch.cat(sums, dim=1), self.totals, out=self.totals)
        self.steps.copy_(learned + steps)


def _unpacked(totals: Tensor) -> FadingSums:
    return FadingSums(totals[:, :-1], totals[:, -1:])


def _home(device: torch.device) -> torch.device:
    """Return where the float64 work for tensors on `device` is done."""
    return CPU if device.type in HOST_ONLY else device
