"""The Euclidean distance."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class Euclidean(Distance):
    """``sqrt(sum(weight * (x - w)^2))``."""

    name, form = "euclidean", Form.SQUARES
    additive = obeys_triangle_inequality = of_points = True

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the sum of squares."""
        return self.differences(rows, prototypes, gaps).square_().sum(dim=-1)

    def from_cost(self, cost: Tensor) -> Tensor:
        """Return the square root."""
        return cost.sqrt()
