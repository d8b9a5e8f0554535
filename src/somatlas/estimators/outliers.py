"""Fault detection: rows unlike any state that the map has seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from somatlas.analysis.projection import rebuild
from somatlas.analysis.residuals import ResidualModel, of_unseen_states, root_mean_square
from somatlas.data.parameters import Parameters
from somatlas.data.rows import Chunk
from somatlas.data.table import as_table
from somatlas.data.targets import as_array
from somatlas.estimators.meta import MetaEstimator
from somatlas.estimators.som import SOM, som_params
from somatlas.fitted_map import FittedMap
from somatlas.grid import Floats
from somatlas.resources import own_threads
from somatlas.search.sweep import chunk_size

_FOLDS = 5
_MOST_BLOCKS, _SHORTEST_BLOCK = 20, 50
_CALIBRATION_ROWS = 100_000
_STATE_ROWS = 3


class SOMOutlierDetector(MetaEstimator):
    """A novelty detector: fit it on normal rows, in time order, and ask it about new ones.

    A row is compared with the nearest normal state, the mean of one neuron's rows. Its score is
    its largest standardised residual. The residuals' spread and the threshold come from
    contiguous held-out folds, because rows that are close in time flatter each other.

    Parameters
    ----------
    som : SOM, optional
        The map to clone and fit. The default is ``SOM(scale="standard")``.
    contamination : float, default=0.05
        The share of new normal rows that may raise an alarm, above 0 and at most 0.5.

    Attributes
    ----------
    offset_ : float
        The threshold on `score_samples`.
    som_ : SOM
        The map, fitted on all rows.
    """

    novelty = True  # scikit-learn's mark of a detector for new rows, which has no fit_predict
    offset_: float
    _residuals: ResidualModel
    _default_map: ClassVar[dict[str, Any]] = {"scale": "standard"}

    def __init__(self, som: SOM | None = None, *, contamination: float = 0.05) -> None:
        self.som = som
        self.contamination = contamination

    @own_threads()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the normal states of `X`, and the threshold.

        Parameters
        ----------
        X : table of shape (n, d)
        y : ignored

        Returns
        -------
        self
        """
        read = Parameters(contamination=self.contamination)
        if not (contamination := read.number("contamination", 0.5)):
            raise read.error("contamination", "above 0")
        som = self._new_map().fit(table := as_table(X))
        usable = np.setdiff1d(np.flatnonzero(som.labels_ >= 0), som.gross_outliers_, True)
        if len(usable) < 2:
            raise ValueError("X has 1 sample to learn from; a threshold needs at least 2 rows.")
        usable = usable[:: -(-len(usable) // _CALIBRATION_ROWS)]
        rows = table.select(usable)
        fitted = _of_residuals(som.map_, rows, lambda r: r, (som.n_features_in_,)).cpu().numpy()
        residuals = self._held_out_residuals(som, as_array(table.values[usable]).astype(np.float64))
        # Rounding is no fault, even in a sensor that never moved.
        span, level = np.ptp(som.codebook_, axis=(0, 1)), np.abs(som.codebook_).max(axis=(0, 1))
        floor = np.maximum(
            root_mean_square(fitted), 1e-6 * np.where(span, span, np.maximum(level, 1))
        )
        residuals = residuals[~of_unseen_states(residuals, fitted, floor)]
        model = ResidualModel.fit(residuals, floor)
        scores = _largest(model.deviations(torch.from_numpy(residuals))).numpy()
        self._keep(som, offset_=-float(np.nanquantile(scores, 1 - contamination)), _residuals=model)
        return self

    @own_threads()
    def contributions(self, X: Any) -> Any:
        """Return how far each feature lies from the nearest normal state, in standard deviations.

        The largest in a row is minus its `score_samples`. A frame gets a frame back.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        table of shape (n, d)
        """
        table = as_table(self._read(X))
        shape = (self.n_features_in_,)
        return table.like_source(
            _of_residuals(self.som_.map_, table, self._residuals.deviations, shape)
        )

    @own_threads()
    def score_samples(self, X: Any) -> Any:
        """Return minus each row's largest contribution: the lower, the more abnormal.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        table = self._read(X)
        deviations = self._residuals.deviations
        return table.result(
            -_of_residuals(self.som_.map_, table, lambda r: _largest(deviations(r)), ())
        )

    @own_threads()
    def decision_function(self, X: Any) -> Any:
        """Return ``score_samples - offset_``, which is negative for an outlier.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return self.score_samples(X) - self.offset_

    @own_threads()
    def predict(self, X: Any) -> Any:
        """Return 1 for a normal row, and -1 for an outlier or a row without a BMU.

        Parameters
        ----------
        X : table of shape (n, d)

        Returns
        -------
        array of shape (n,)
        """
        return 2 * (self.decision_function(X) >= 0) - 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags

    def __saved_state__(self) -> dict[str, Any]:
        spread, precision = self._residuals
        return {"map": self.som_, "offset": self.offset_, "spread": spread, "precision": precision}

    def __restore_state__(self, state: dict[str, Any]) -> None:
        model = ResidualModel(state["spread"], state["precision"])
        self._keep(state["map"], offset_=state["offset"], _residuals=model)

    def _new_map(self) -> SOM:
        """Keep a small map from fitting closely: its own rows would then pass for too normal."""
        som = super()._new_map()
        som.sigma_final = "wide" if som.sigma_final == "auto" else som.sigma_final
        return som

    def _held_out_residuals(self, som: SOM, values: Floats) -> Floats:
        """Return the residuals of rows from maps that never saw them, nor the rows beside them."""
        # Each fold is several stretches, so that it seldom holds all of an operating mode.
        blocks = min(max(len(values) // _SHORTEST_BLOCK, _FOLDS), _MOST_BLOCKS)
        fold = np.arange(len(values)) * blocks // len(values) % _FOLDS
        residuals = np.empty_like(values)
        params = som_params(self._map_like(som.map_))  # of a growing map, only the size is kept
        fold_map = SOM(**{name: params[name] for name in SOM().get_params()})
        fold_map.set_params(shape=som.grid_.shape, callback=None)
        for held in (fold == number for number in np.unique(fold)):
            known = values[~held]
            # A sensor that reported in this fold alone gets a level, and no residuals.
            silent = np.isnan(known).all(axis=0)
            known[:, silent] = som.codebook_.mean(axis=(0, 1))[silent]
            model = clone(fold_map).fit(known).map_
            residuals[held] = _of_residuals(
                model, values[held], lambda r: r, values.shape[1:]
            ).cpu()
        return residuals


def _of_residuals(
    fitted: FittedMap, X: Any, task: Callable[[Tensor], Tensor], shape: tuple[int, ...]
) -> Tensor:
    """Return what `task` makes of each row's residual from the nearest normal state."""
    # Prototypes stranded between two modes are no normal state; the means of their rows are.
    # Nor does a stray row or two make one, unless there is little else.
    hits = fitted.stats.hits
    states = fitted.row_means()[hits >= min(_STATE_ROWS, hits[hits > 0].median().item())]
    with fitted.searching(X, among=states) as (search, rows):
        watched = search.distance.scaling.weights > 0

        def run(chunk: Chunk) -> Tensor:
            best = search.match(chunk.prepared(rows.prepare)).best
            return task(
                torch.where(watched, chunk.values - rebuild(search, chunk.values, best), torch.nan)
            )

        return rows.raw().gather(run, shape, size=chunk_size(search, rows))


def _largest(deviations: Tensor) -> Tensor:
    largest = deviations.nan_to_num(-1.0).amax(dim=1)
    return largest.masked_fill_(largest < 0, torch.nan)
