"""A map that finds its own size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from somatlas.estimators.som import SOM
from somatlas.history import Record


class GrowingSOM(SOM):
    """A map that starts at 2x2, and adds rows and columns until it is large enough.

    Each round has about 1.5 times the neurons of the last, added along the axis whose neurons lie
    further apart, and retrains briefly. The result is an ordinary fitted `SOM`, whose `history_`
    shows the growth.

    Parameters
    ----------
    tau : float, default=0.1
        Stop once the quantization error is at most this share of a one-neuron map's.
    max_neurons : int, default=2500
        The most neurons. Beyond the first four, there is also at most one for every two rows.
    min_gain : float, default=0.03
        Go back and stop once two rounds lower the error on held-out rows by less than this share
        each, on average.
    topology, metric, metric_params, sigma_final, scale, feature_weights, layers, layer_weights, \
log, search_backend, device, callback, random_state, verbose
        As in `SOM`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> som = GrowingSOM(tau=0.3).fit(load_iris().data)
    >>> som.stopped_by_
    'tau'
    """

    from_codebook = SOM.from_codebook  # a given codebook has not grown

    def __init__(
        self,
        tau: float = 0.1,
        *,
        max_neurons: int = 2500,
        min_gain: float = 0.03,
        topology: str = "rectangular",
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        sigma_final: float | str = "auto",
        scale: str | None = "auto",
        feature_weights: ArrayLike | Mapping[Any, float] | None = None,
        layers: Mapping[str, Any] | None = None,
        layer_weights: Mapping[str, float] | None = None,
        log: Any = None,
        search_backend: str = "auto",
        device: str | torch.device = "auto",
        callback: Callable[[Record], Any] | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.tau = tau
        self.max_neurons = max_neurons
        self.min_gain = min_gain
        self.topology = topology
        self.metric = metric
        self.metric_params = metric_params
        self.sigma_final = sigma_final
        self.scale = scale
        self.feature_weights = feature_weights
        self.layers = layers
        self.layer_weights = layer_weights
        self.log = log
        self.search_backend = search_backend
        self.device = device
        self.callback = callback
        self.random_state = random_state
        self.verbose = verbose

    @property
    def stopped_by_(self) -> str | None:
        """What ended the growth: "tau", "min_gain", "max_neurons" or "callback"."""
        return self.map_.stopped_by

    def __saved_state__(self) -> dict[str, Any]:
        return super().__saved_state__() | {"stopped_by": self.stopped_by_}
