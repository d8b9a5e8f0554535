"""What the library needs to know of a distance."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from somatlas.distances.scaling import Scaling


class Form(IntEnum):
    """The costs that have fast searches. The first four are norms of ``(x - w) * gain``."""

    SQUARES = 0  # the sum of their squares
    ABSOLUTES = 1  # the sum of their absolute values
    CHORD = 2  # as SQUARES, with x and w at unit length over the features that x has
    LARGEST = 3  # the largest absolute value
    CENTRED_CHORD = 4  # as CHORD, with x and w also centred over the features that x has
    ABSOLUTES_OVER_TOTAL = 5  # ABSOLUTES over ``sum((x + w) * gain)``
    SQUARES_OVER_UNION = 6  # SQUARES over itself plus ``sum(x * w * gain^2)``
    WARPED = 7  # SQUARES along the best warping path

    @property
    def norm(self) -> float:
        """The p of the p-norm that this cost is built on."""
        return {Form.ABSOLUTES: 1.0, Form.ABSOLUTES_OVER_TOTAL: 1.0, Form.LARGEST: torch.inf}.get(
            self, 2.0
        )


NORM_FORMS = (Form.SQUARES, Form.ABSOLUTES, Form.CHORD, Form.LARGEST)  # every back end has these
SQUARED_FORMS = (Form.SQUARES, Form.CHORD)  # a matrix product can score these
SPARSE_FORMS = (*SQUARED_FORMS, Form.SQUARES_OVER_UNION)  # a row's stored values can score these


class Distance(ABC):
    """A distance between rows and prototypes. A subclass needs only `cost`.

    Pass the subclass as `metric`. Its prototypes are then weighted means of rows, and its search
    measures every neuron. Rows and prototypes stay in the user's units, and scaling acts on their
    differences, so large offsets cost no accuracy and exact ties stay ties.
    """

    name: ClassVar[str] = "custom"
    form: ClassVar[Form | None] = None  # the fast search that gives the same `cost`, if any
    additive: ClassVar[bool] = False  # whether `cost` sums over features, so that gaps lower it
    directional: ClassVar[bool] = False  # whether `prepare_rows` discards a row's length
    obeys_triangle_inequality: ClassVar[bool] = False
    # Whether rows that are near under this distance are near as prepared, scaled points too. An
    # analysis may then use the points' Euclidean geometry.
    of_points: ClassVar[bool] = False
    scaled_by_default: ClassVar[bool] = True  # whether scale="auto" may standardise the columns
    needs_amounts: ClassVar[bool] = False  # whether negative values are refused
    keeps_length: ClassVar[bool] = False  # whether a mean is stretched to its rows' length
    aligns: ClassVar[bool] = False  # whether a row's value may be averaged into another feature

    def __init__(self, scaling: Scaling) -> None:
        self.scaling = scaling
        self.gain = scaling.gain if self.power == 2 else scaling.weights / scaling.unit

    @classmethod
    def configured(cls, params: Mapping[str, Any], row_shape: tuple[int, ...]) -> Self:
        """Return the unscaled distance with the user's `metric_params`, for rows of this shape."""
        if params:
            raise ValueError(
                f"metric={cls.name!r} takes no metric_params, got {next(iter(params))!r}."
            )
        return cls(Scaling.of_ones(math.prod(row_shape)))

    @property
    def params(self) -> dict[str, Any]:
        """The arguments of `configured` that give this distance again."""
        return {}

    @property
    def power(self) -> int:
        """2 if a feature's weight multiplies a square, and otherwise 1."""
        return 2 if self.form is not None and self.form.norm == 2 else 1

    def with_scaling(self, scaling: Scaling) -> Self:
        """Return the same distance under another `scaling`."""
        other = copy.copy(self)
        Distance.__init__(other, scaling)
        return other

    @abstractmethod
    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return what the search minimises, at least 0, broadcast over all but the last axis.

        If `gaps` is true, `rows` may hold NaN, which must add nothing to the cost.
        """

    def from_cost(self, cost: Tensor) -> Tensor:
        """Return the distance that a `cost` stands for."""
        return cost

    def as_length(self, distances: Tensor) -> Tensor:
        """Return `distances` in a form that doubles when the differences do."""
        return distances

    def normalize(self, means: Tensor) -> Tensor:
        """Return the prototypes that stand for these weighted `means` of prepared rows."""
        return means

    def prototype_range(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Return each feature's range among means of rows that lie from `low` to `high`."""
        return low, high

    def prepare_rows(self, rows: Tensor) -> Tensor:
        """Return rows as `cost` takes them. This is called only if the distance is directional."""
        return rows

    def prepare_codebook(self, codebook: Tensor) -> Tensor:
        """Return prototypes in the user's units as `cost` takes them."""
        return codebook

    def restore_codebook(self, prototypes: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return prototypes in the user's units; if `rows` are given, at those rows' lengths."""
        return prototypes

    def differences(self, rows: Tensor, prototypes: Tensor, gaps: bool) -> Tensor:
        """Return the scaled, weighted differences, with 0 for a missing value."""
        differences = (rows - prototypes).mul_(self.gain)
        return differences.nan_to_num_(0.0) if gaps else differences

    def finish(self, cost: Tensor, coverage: Tensor | None = None) -> Tensor:
        """Turn costs into distances. `coverage` is given for rows that may have gaps."""
        if coverage is not None:
            cost = torch.where(coverage > 0, cost / coverage if self.additive else cost, torch.nan)
        return self.from_cost(cost)

    def measure(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the distance between prepared rows and prototypes, broadcast like `cost`."""
        coverage = self.scaling.coverage(rows) if gaps else None
        return self.finish(self.cost(rows, prototypes, gaps), coverage)

    def pairwise(self, rows: Tensor) -> Tensor:
        """Return a table that ranks all pairs of prepared, complete `rows` as the distance does."""
        if self.form not in (*NORM_FORMS, Form.CENTRED_CHORD):
            return torch.stack([self.cost(row, rows, gaps=False) for row in rows])
        points = (rows - rows.mean(dim=0)).mul_(self.gain)
        return torch.cdist(points, points, p=(self.form or Form.SQUARES).norm)

    def to(self, device: torch.device) -> Self:
        """Return the same distance for tensors on `device`."""
        return self if device == self.gain.device else self.with_scaling(self.scaling.to(device))
