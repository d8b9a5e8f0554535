"""Dynamic time warping."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class DTW(Distance):
    """To be written."""

    name, form = "dtw", Form.WARPED
    scaled_by_default, aligns = False, True

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the sum of squares along the best warping path."""
        raise NotImplementedError
