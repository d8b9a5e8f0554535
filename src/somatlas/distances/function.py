"""A distance that the user gives as a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from somatlas.distances.base import Distance
from somatlas.distances.scaling import Scaling

_PAIRS_A_CALL = 64  # only the diagonal of such a call is of use


class Function(Distance):
    """``function(rows, prototypes, **params)``, from (n, d) and (m, d) tensors to (n, m).

    A function that only broadcasts, over all but the last axis, serves too. It gets the values
    scaled, times the root of their weights. A prototype is the mean of its rows.
    """

    name = "callable"
    scaled_by_default = False  # the function may depend on the units

    def __init__(
        self, function: Callable[..., Any], params: Mapping[str, Any], n_features: int
    ) -> None:
        super().__init__(Scaling.of_ones(n_features))
        self.function, self._params = function, dict(params)
        self._broadcasts: bool | None = None  # the first rows tell

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return what the function returns."""
        shape = torch.broadcast_shapes(rows.shape, prototypes.shape)
        rows, prototypes = (
            (t - self.scaling.origin) * self.scaling.gain for t in (rows, prototypes)
        )
        if self._broadcasts is None:
            self._broadcasts = self._only_broadcasts(prototypes.reshape(-1, shape[-1])[:1])
        if self._broadcasts:
            return self._call(rows, prototypes, shape[:-1])
        if prototypes.ndim == 2 and rows.shape[-2:-1] in ((), (1,)):
            return self._table(rows.reshape(-1, shape[-1]), prototypes).reshape(shape[:-1])
        left, right = (
            t.expand(shape).reshape(-1, shape[-1]).split(_PAIRS_A_CALL) for t in (rows, prototypes)
        )
        pairs = [self._table(*pair).diagonal() for pair in zip(left, right, strict=True)]
        return torch.cat(pairs).reshape(shape[:-1])

    def _only_broadcasts(self, point: Tensor) -> bool:
        try:
            self._table(point.repeat(2, 1), point.repeat(3, 1))
        except (RuntimeError, ValueError) as error:
            try:
                self._call(point.repeat(2, 1)[:, None], point.repeat(3, 1), (2, 3))
            except (RuntimeError, ValueError):
                raise ValueError(
                    "metric must take (n, d) rows and (m, d) prototypes as tensors, and return "
                    f"their (n, m) distances, as torch.cdist does. It failed with: {error}"
                ) from error
            return True
        return False

    def _table(self, rows: Tensor, prototypes: Tensor) -> Tensor:
        return self._call(rows, prototypes, (len(rows), len(prototypes)))

    def _call(self, rows: Tensor, prototypes: Tensor, shape: tuple[int, ...]) -> Tensor:
        found = torch.as_tensor(self.function(rows, prototypes, **self._params), device=rows.device)
        if found.shape != shape:
            raise ValueError(
                f"metric returned the shape {tuple(found.shape)} for rows of {tuple(rows.shape)} "
                f"and prototypes of {tuple(prototypes.shape)}. It must return each row's distance "
                f"to each prototype: {tuple(shape)}."
            )
        # A formula such as 1 - cos rounds to just below 0.
        return torch.where((found < 0) & (found > -1e-9), 0.0, found.double())
