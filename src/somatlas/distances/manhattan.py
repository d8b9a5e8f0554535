"""The Manhattan distance."""

from torch import Tensor

from somatlas.distances.base import Distance, Form


class Manhattan(Distance):
    """``sum(weight * |x - w|)``."""

    name, form = "manhattan", Form.ABSOLUTES
    additive = obeys_triangle_inequality = of_points = True

    def cost(self, rows: Tensor, prototypes: Tensor, gaps: bool = True) -> Tensor:
        """Return the distance itself."""
        return self.differences(rows, prototypes, gaps).abs_().sum(dim=-1)
