"""A fitted map: the one object that estimators, analysis, figures and files share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from somatlas.data.devices import CPU, Work, as_tensor
from somatlas.data.error_bars import with_errors
from somatlas.data.gross_outliers import limits_beyond, no_limits
from somatlas.data.preparation import prepared_for
from somatlas.data.rows import Rows
from somatlas.data.schema import Schema
from somatlas.data.statistics import Bounds
from somatlas.data.stream import read_in_order, read_input
from somatlas.data.stream_rows import open_rows
from somatlas.data.targets import as_array
from somatlas.distances import Distance
from somatlas.grid import Floats, Grid, Indices
from somatlas.history import History, make_history
from somatlas.neuron_stats import NeuronStats
from somatlas.resources import own_threads
from somatlas.search.chooser import choose_search
from somatlas.search.contract import Search
from somatlas.search.sweep import best_neurons


class UnknownOrderError(ValueError, AttributeError):
    """The order of the training rows is unknown. Reading an attribute may raise it too."""


@dataclass(frozen=True, eq=False, repr=False)
class FittedMap:
    """All that a fit has learned, as `SOM.map_` holds it. Its tensors are on the CPU.

    Attributes
    ----------
    grid, codebook, labels, history, gross_outliers
        As the attributes of `SOM` with these names.
    schema : Schema
        The columns' `encoding` as features, and the features' `names` and `scaling`.
    distance : Distance
        How rows are compared with prototypes.
    stats : NeuronStats
        Sums over each neuron's rows.
    """

    grid: Grid
    schema: Schema
    distance: Distance
    codebook: Floats
    stats: NeuronStats
    labels: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    history: History = field(default_factory=lambda: make_history([]))
    gross_outliers: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    # The range outside which rows were left out as gross outliers, if any were. It is endless
    # where so many rows had such a value that only the cells were left out.
    fences: Bounds | None = None
    in_order: bool = True  # False if the rows behind `labels` came in a changing order
    sigma_final: float | None = None  # what "auto" came to, if the data decided it
    stopped_by: str | None = None  # why growth, or a callback, ended the training
    device: str | torch.device = "auto"  # where and how queries run, as in `SOM`
    search_backend: str = "auto"

    def predict(self, X: Any) -> Any:
        """Return each row's BMU, like `SOM.predict`.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        with self.searching(X) as (search, rows):
            return rows.table.result(best_neurons(search, rows))

    def neurons_of(self, X: Any, with_y: bool) -> Indices:
        """Return the BMU of each row of `X`.

        Parameters
        ----------
        X : table of shape (n, d), or None for the training rows
        with_y : bool
            Whether the result will be matched to targets. The rows' order must then be known.

        Returns
        -------
        ndarray of shape (n,)
        """
        if X is not None:
            return as_array(self.predict(read_in_order(X, "y") if with_y else X))
        return self.ordered_labels("y", "Pass X as well as y") if with_y else self.labels

    def ordered_labels(self, needed_by: str, remedy: str) -> Indices:
        """Return `labels`, to be matched to the user's rows, unless their order is unknown.

        Parameters
        ----------
        needed_by : str
            What is to be matched to the rows, for the error message.
        remedy : str
            What the user can do instead.

        Returns
        -------
        ndarray of shape (n,)
        """
        if not self.in_order:
            raise UnknownOrderError(
                "This map was fitted on rows that came in another order on each pass, so "
                f"{needed_by} cannot be matched to them. {remedy}, with the shuffling turned off."
            )
        return self.labels

    def prototypes(self, device: torch.device = CPU) -> Tensor:
        """Return the codebook as the distance prepares it, with a row for each neuron.

        Parameters
        ----------
        device : torch.device, optional

        Returns
        -------
        Tensor of shape (neurons, d)
        """
        flat = np.ascontiguousarray(self.codebook, np.float64).reshape(self.grid.n_neurons, -1)
        if not self.schema.encoding.is_plain:
            flat = self.schema.encoding.from_units(flat.copy())
        return self.distance.to(device).prepare_codebook(as_tensor(flat, device))

    def row_means(self) -> Tensor:
        """Return the mean of each neuron's rows as a prototype, or its own if it has no rows.

        Returns
        -------
        Tensor of shape (neurons, d)
        """
        return self.distance.normalize(self.stats.means(otherwise=self.prototypes()))

    def noise_fences(self) -> Bounds:
        """Return the range outside which a row is a gross outlier, and so in no cluster.

        Returns
        -------
        Bounds
            Each feature's `low` and `high` end. Only the distances between points have one.
        """
        if self.distance.directional or not self.distance.of_points:
            return no_limits(self.schema.n_features)
        return self.fences or limits_beyond(self.stats.bounds)

    @contextmanager
    def searching(
        self, X: Any, sample_weight: Any = None, among: Tensor | None = None, errors: Any = None
    ) -> Iterator[tuple[Search, Rows]]:
        """Yield a search of the codebook as it is now, and the checked rows to search for.

        `among` replaces the codebook by other prepared points.

        Parameters
        ----------
        X : table of shape (n, d)
        sample_weight : array of shape (n,), optional
        among : Tensor of shape (m, d), optional
        errors : table of shape (n, d), optional

        Returns
        -------
        context manager of (Search, Rows)
        """
        grid = self.grid if among is None else Grid((1, len(among)))
        work = Work(grid.n_neurons) if self.search_backend == "auto" else None
        rows = open_rows(self.schema.encode(read_input(X)), self.device, sample_weight, work)
        distance = self.distance.to(rows.device)
        rows = prepared_for(distance, with_errors(rows, errors, distance.scaling.unit))
        search = choose_search(self.search_backend, distance, rows, len(rows) * grid.n_neurons)
        with own_threads():
            points = self.prototypes(rows.device) if among is None else among.to(rows.device)
            yield search(grid, distance, points, len(rows)), rows
