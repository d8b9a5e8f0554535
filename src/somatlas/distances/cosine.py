"""The cosine distance."""

import torch
from torch import Tensor

from somatlas.distances.base import Distance, Form

PARALLEL = 1e-28  # a squared chord below this is only the rounding of two normalisations


class Cosine(Distance):
    """``1 - cos`` of the angle between x and w, seen from the scaling's origin."""

    name, form = "cosine", Form.CHORD
    directional = of_points = True
    scaled_by_default = False  # centring would change every direction

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the squared chord, ``2 - 2 cos``, over the features that each row has."""
        prototypes = self.over_present(rows, prototypes) if gaps else self.normalize(prototypes)
        chord = self.differences(rows, prototypes, gaps).square_().sum(dim=-1)
        chord.masked_fill_(chord < PARALLEL, 0.0)
        # A prototype without a direction is at right angles to every row.
        return torch.where(self.scaling.length(prototypes)[..., 0] > 0, chord, 2.0)

    def over_present(self, rows: Tensor, prototypes: Tensor) -> Tensor:
        """Return the prototypes as they are matched to rows with gaps."""
        return self.normalize(prototypes * ~rows.isnan())

    def from_cost(self, cost: Tensor) -> Tensor:
        """Return half the squared chord."""
        return (cost / 2).clamp_(max=2.0)

    def as_length(self, distances: Tensor) -> Tensor:
        """Return the chord."""
        return (2 * distances).sqrt_()

    def normalize(self, means: Tensor) -> Tensor:
        """Bring every mean that has a direction to unit length."""
        length = self.scaling.length(means)
        return means / torch.where(length > 0, length, 1.0)

    def prepare_rows(self, rows: Tensor) -> Tensor:
        """Return rows at unit length from the origin. A row at the origin becomes NaN."""
        centred = rows.to(torch.float64, copy=True)
        if not centred.is_cpu or self.scaling.origin.any():
            centred -= self.scaling.origin
        return self._at_unit_length(centred)

    def prepare_codebook(self, codebook: Tensor) -> Tensor:
        """Return prototypes at unit length from the origin."""
        return self.normalize(codebook - self.scaling.origin)

    def restore_codebook(self, prototypes: Tensor, rows: Tensor | None = None) -> Tensor:
        """Move prototypes back. A stand-in takes its row's length, over that row's features."""
        if rows is not None:
            own = self.scaling.length(prototypes * ~rows.isnan())
            wanted = self.scaling.length(rows - self.scaling.origin)
            prototypes = prototypes * (wanted / own.where(own > 0, 1.0))
        return prototypes + self.scaling.origin

    def _at_unit_length(self, rows: Tensor) -> Tensor:
        length = self.scaling.length(rows)
        return rows.mul_(torch.where(length > 0, length.reciprocal(), torch.nan))
