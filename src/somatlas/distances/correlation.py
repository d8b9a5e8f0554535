"""The correlation distance."""

import torch
from torch import Tensor

from somatlas.distances.base import Form
from somatlas.distances.cosine import Cosine

_ROUNDING = 4e-16  # a row that varies by less than this share of its size is constant


class Correlation(Cosine):
    """``1 - r``, with Pearson's r between x and w: the cosine distance of centred rows.

    A prototype is the mean of its rows, each centred and brought to unit length.
    """

    name, form = "correlation", Form.CENTRED_CHORD

    def for_complete_rows(self) -> Cosine:
        """Return this distance under the form that it has between rows without gaps."""
        return _OfCompleteRows(self.scaling)

    def normalize(self, means: Tensor) -> Tensor:
        """Centre every mean, and bring it to unit length."""
        return super().normalize(self._centred(means))

    def over_present(self, rows: Tensor, prototypes: Tensor) -> Tensor:
        """Return the prototypes as they are matched to rows with gaps."""
        return self.normalize(prototypes.where(~rows.isnan(), torch.nan))

    def prepare_rows(self, rows: Tensor) -> Tensor:
        """Return rows centred and at unit length. A constant row becomes NaN."""
        return self._at_unit_length(self._centred(rows - self.scaling.origin))

    def restore_codebook(self, prototypes: Tensor, rows: Tensor | None = None) -> Tensor:
        """Move prototypes back. A stand-in takes its row's mean and spread."""
        if rows is not None:
            moved = rows - self.scaling.origin
            prototypes = prototypes - self._level(prototypes.where(~rows.isnan(), torch.nan))
            own = self.scaling.length(prototypes * ~rows.isnan())
            prototypes = prototypes * (
                self.scaling.length(self._centred(moved)) / own.where(own > 0, 1.0)
            )
            prototypes = prototypes + self._level(moved)
        return prototypes + self.scaling.origin

    def _level(self, vectors: Tensor) -> Tensor:
        """Return the weighted mean of each vector's scaled values, in each feature's own unit."""
        weights, unit = self.scaling.weights, self.scaling.unit
        if (
            vectors.is_cpu
            and not (mean := vectors @ (weights / unit / weights.sum())).isnan().any()
        ):
            return mean[..., None] * unit
        total = vectors.nan_to_num(0.0) @ (weights / unit)
        return (total / (~vectors.isnan() * weights).sum(dim=-1))[..., None] * unit

    def _centred(self, vectors: Tensor) -> Tensor:
        level = self._level(vectors)
        centred = vectors - level
        noise = _ROUNDING * vectors.shape[-1] * self.scaling.length(level)
        return centred.mul_(self.scaling.length(centred) > noise)


class _OfCompleteRows(Correlation):
    """Rows and prototypes are centred beforehand, so only a gap makes this more than a chord."""

    form = Form.CHORD
