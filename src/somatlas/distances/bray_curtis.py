"""The Bray-Curtis dissimilarity."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class BrayCurtis(Distance):
    """``sum(weight * |x - w|) / sum(weight * (x + w))``, for counts and other amounts.

    It is 0 between two empty rows. A prototype is the mean of its rows.
    """

    name, form = "braycurtis", Form.ABSOLUTES_OVER_TOTAL
    scaled_by_default, needs_amounts = False, True

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the dissimilarity itself."""
        apart = self.differences(rows, prototypes, gaps).abs_().sum(dim=-1)
        total = (rows + prototypes).mul_(self.gain).nansum(dim=-1)
        return apart / total.where(total > 0, 1.0)
