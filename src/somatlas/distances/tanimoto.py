"""The Tanimoto distance."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class Tanimoto(Distance):
    """``1 - x.w / (x.x + w.w - x.w)``, which between binary fingerprints is Jaccard's distance.

    It is 0 between two empty rows. A prototype is the mean of its rows, stretched to their
    root-mean-square length within the range of the data. A plain mean is so short that the longest
    prototype would win the rows of many others.
    """

    name, form = "tanimoto", Form.SQUARES_OVER_UNION
    scaled_by_default, keeps_length = False, True

    def as_length(self, distances: Tensor) -> Tensor:
        """Return the root, since the distance grows as a square."""
        return distances.sqrt()

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the distance, from the differences, so that small ones keep their digits."""
        squares = self.differences(rows, prototypes, gaps).square_().sum(dim=-1)
        union = squares + (rows * self.gain.square() * prototypes).nansum(dim=-1)
        return squares / union.where(union > 0, 1.0)
