"""Searches whose shortlist is made in float32, such as on a device that has no float64."""

from __future__ import annotations

import threading
from abc import abstractmethod
from functools import cache, cached_property
from typing import ClassVar

import torch
from torch import Tensor

from somatlas.data.devices import scratch_cells
from somatlas.data.rows import Chunk
from somatlas.search.brute import BruteSearch
from somatlas.search.contract import Matches, Search

_SPARE = 2  # further neurons asked for, so that a near tie seldom needs a full search
_SPLIT_ERROR = 2.0**-11  # 32 times what two bfloat16 pieces lose of a number
_UNDERFLOW = 1e-26  # more than is lost where tiny terms are flushed to zero
_LARGEST_SIZE = 1e30  # the scores of a larger row might overflow
_submitting = threading.Lock()  # MPS cannot take work from several threads at once


class Float32Search(BruteSearch):
    """Shortlist by float32 scores of centred points, then decide by the definition.

    Let `size` be a row's cost against the centre. A prototype at cost c is then no larger than
    ``2 (size + c)``, so the rounding of its score is a small multiple of ``size + c``. A neuron
    whose score is further than that behind the best ones cannot be among them.

    On a large, smooth map that leaves many rows in doubt, so those go to a `sharper` search.
    """

    sharper: ClassVar[type[Search]] = BruteSearch

    @abstractmethod
    def _lowest(self, points: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor, float]:
        """Return each point's `count` lowest costs against `_points` in order, and their neurons.

        The third item is any relative error beyond float32's own.
        """

    def _screens(self, gaps: bool) -> bool:
        """Return whether plain distances between points rank the neurons."""
        return not self.metric.angular or (not gaps and self._all_directed)

    def shortlist(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor] | None:
        """Return `count` or more neurons a row, and which rows' best `count` are surely there."""
        if not self._screens(gaps) or count + _SPARE >= len(self.prototypes):
            return super().shortlist(rows, gaps, count)
        points = (rows - self._centre).mul_(self.metric.gain * self._shrink)
        costs, neurons, error = self._lowest(points.float(), gaps, count + _SPARE + 1)
        terms = points.square_() if self.metric.squared else points.abs_()
        size = terms.nansum(dim=1) if gaps else terms.sum(dim=1)
        last, rival = costs[:, count - 1], costs[:, -1]
        slack = (_rounding(points) + error) * (size + rival.abs()) + _UNDERFLOW
        return neurons[:, :-1].clamp(min=0), (rival - last > slack) & (size < _LARGEST_SIZE)

    def tally(self, chunk: Chunk, matches: Matches, gaps: bool) -> Tensor:
        """Return the `Tally` table of a chunk."""
        return self._sharper.tally(chunk, matches, gaps)

    def _settle(self, rows: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor]:
        matches = self._sharper.match(Chunk(slice(len(rows)), rows, None, gaps), count == 2)
        neurons = torch.stack(matches[:count], dim=1)
        return neurons, self.costs(rows, gaps, neurons[:, :1])[:, 0]

    @cached_property
    def _sharper(self) -> Search:
        return self.sharper(self.grid, self.metric, self.prototypes, self.n_rows)

    @cached_property
    def _shrink(self) -> float:
        """The factor that brings the prototypes within 1, and so within float32's range."""
        return 1 / (self._centred.abs().max().item() or 1.0)

    @cached_property
    def _points(self) -> Tensor:
        return (self._centred * self._shrink).float()

    @cached_property
    def _all_directed(self) -> bool:
        return bool(self._centred.any(dim=1).all())


class ScreenedSearch(Float32Search):
    """Scores on `device`. The rows, the prototypes and the exact decision stay on the CPU."""

    device: ClassVar[torch.device]

    def _block_rows(self, gaps: bool) -> int:
        if not self._screens(gaps):
            return super()._block_rows(gaps)
        return max(scratch_cells(self.device) // max(self.prototypes.shape), 1)

    def _lowest(self, points: Tensor, gaps: bool, count: int) -> tuple[Tensor, Tensor, float]:
        split = self.metric.squared and _products_are_reduced()
        with _submitting:
            points = points.to(self.device)
            costs = (
                self._products(points, gaps, split)
                if self.metric.squared
                else self._differences(points)
            )
            lowest, neurons = costs.topk(count, dim=1, largest=False)
            # Pieces make the sums three times as long, and tensor cores truncate them.
            return lowest.cpu(), neurons.cpu(), split * (_SPLIT_ERROR + 5 * _rounding(points))

    def _products(self, points: Tensor, gaps: bool, split: bool) -> Tensor:
        """Return squared distances as ``|x|^2 + |w|^2 - 2 x.w``, over the features present."""
        prototypes = self._uploaded
        present, points = ~points.isnan(), points.nan_to_num(0.0)
        costs = points.square().sum(dim=1, keepdim=True)
        if gaps:
            costs = costs.repeat(1, len(prototypes))
            _add_product(costs, present.float(), prototypes.square(), split)
        else:
            costs = costs + prototypes.square().sum(dim=1)
        _add_product(costs, points, -2 * prototypes, split)
        return costs

    def _differences(self, points: Tensor) -> Tensor:
        """Return the sum or the maximum of the absolute differences, over the features present."""
        reduce = torch.sum if self.metric.name == "manhattan" else torch.amax
        parts = points.split(max(scratch_cells(self.device) // self._uploaded.numel(), 1))
        return torch.cat(
            [reduce((part[:, None] - self._uploaded).abs_().nan_to_num_(0.0), 2) for part in parts]
        )

    @cached_property
    def _uploaded(self) -> Tensor:
        return self._points.to(self.device)


@cache
def screened_on(device: torch.device, sharper: type[Search] = BruteSearch) -> type[Search]:
    """Return the search of rows on the CPU that makes its shortlist on `device`."""
    return type(ScreenedSearch.__name__, (ScreenedSearch,), {"device": device, "sharper": sharper})


def _rounding(points: Tensor) -> float:
    """Return how far float32 can shift one score against another, relative to ``size + c``."""
    return 16 * (points.shape[1] + 8) * 2.0**-24


def _products_are_reduced() -> bool:
    """Return whether torch may round the factors of a float32 product to TF32 or bfloat16."""
    backends = (torch.backends.cuda, torch.backends.mkldnn)
    return any(backend.matmul.fp32_precision not in ("none", "ieee") for backend in backends)


def _add_product(result: Tensor, left: Tensor, right: Tensor, split: bool) -> None:
    """Add ``left @ right.T`` in place, where autocast does not reach.

    If `split`, the factors go in as bfloat16 pieces, which no reduced precision rounds further.
    """
    if split:
        (left, left_rest), (right, right_rest) = _pieces(left), _pieces(right)
        result.addmm_(left_rest, right.T).addmm_(left, right_rest.T)
    result.addmm_(left, right.T)


def _pieces(values: Tensor) -> tuple[Tensor, Tensor]:
    leading = values.bfloat16().float()
    return leading, (values - leading).bfloat16().float()
