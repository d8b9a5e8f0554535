"""The Chebyshev distance."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class Chebyshev(Distance):
    """``max(weight * |x - w|)``."""

    name, form = "chebyshev", Form.LARGEST
    obeys_triangle_inequality = of_points = True

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the distance itself."""
        return self.differences(rows, prototypes, gaps).abs_().amax(dim=-1)
