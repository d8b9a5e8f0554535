"""Neighbourhood kernels: how strongly a neuron at grid distance rho follows the winner."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

KernelFunction = Callable[[Tensor, Tensor], Tensor]


def gaussian(rho: Tensor, sigma: Tensor | float) -> Tensor:
    """``exp(-rho^2 / 2 sigma^2)``."""
    # exp2 is several times faster than exp. Underflow is slow, so the last of the tail is cut to 0.
    bell = (rho.square() * (-math.log2(math.e) / 2 / sigma**2)).clamp_(min=-1000).exp2_()
    return torch.threshold_(bell, 1e-300, 0.0)


def mexican_hat(rho: Tensor, sigma: Tensor | float) -> Tensor:
    """``(1 - rho^2 / 4 sigma^2) exp(-rho^2 / 2 sigma^2)``."""
    return gaussian(rho, sigma).mul_(1 - rho.square() / (4 * sigma**2))


def bubble(rho: Tensor, sigma: Tensor | float) -> Tensor:
    """1 within `sigma`, and 0 beyond."""
    return (rho <= sigma).double()


def triangle(rho: Tensor, sigma: Tensor | float) -> Tensor:
    """``max(0, 1 - rho / sigma)``."""
    return (1 - rho / sigma).clamp_(min=0)


KERNELS = {
    "gaussian": gaussian,
    "mexican_hat": mexican_hat,
    "bubble": bubble,
    "triangle": triangle,
}
# The width at which each kernel binds neighbours about as a Gaussian of width 1 does.
_RELATIVE_WIDTH = {"bubble": 1.5, "triangle": 2.0}
_NARROWEST = 1e-100  # every built-in kernel of this width moves the winner alone


@dataclass(frozen=True)
class Kernel:
    """A kernel by name or as a function, cut off beyond a neighbourhood `order`."""

    function: str | KernelFunction
    order: int | None = None

    @property
    def relative_width(self) -> float:
        """The width that acts like a Gaussian's width of 1."""
        return _RELATIVE_WIDTH.get(self.function, 1.0) if isinstance(self.function, str) else 1.0

    @property
    def scalable(self) -> bool:
        """Whether the kernel depends on ``rho / sigma`` alone, and so suits a coarser grid."""
        return isinstance(self.function, str) and self.order is None

    def __call__(self, rho: Tensor, sigma: float) -> Tensor:
        """Return the kernel's values, not yet cut off."""
        if isinstance(self.function, str):
            return KERNELS[self.function](rho, max(sigma, _NARROWEST))
        return _tabulate(self.function, rho, [sigma])[0]

    def for_widths(self, rho: Tensor, sigmas: Tensor) -> Tensor:
        """Return the kernel's values at `rho`, a row for each of `sigmas`."""
        if isinstance(self.function, str):
            return KERNELS[self.function](rho, sigmas.clamp(min=_NARROWEST)[:, None])
        return _tabulate(self.function, rho, sigmas.tolist())

    def repels(self, values: Tensor) -> bool:
        """Return whether the kernel, with these `values`, can push prototypes away."""
        if isinstance(self.function, str):
            return self.function == "mexican_hat"
        return bool((values < 0).any())


def _tabulate(function: KernelFunction, rho: Tensor, sigmas: list[float]) -> Tensor:
    """Return a user's kernel for each of `sigmas`, checked all at once: a GPU waits for a check."""

    def evaluate(sigma: float) -> Tensor:
        if sigma == 0:
            return (rho == 0).double()
        found = function(rho.clone(), rho.new_full((), sigma))
        values = torch.as_tensor(found, dtype=rho.dtype, device=rho.device).detach()
        return values if values.shape == rho.shape else torch.full_like(rho, torch.nan)

    table = torch.stack([evaluate(sigma) for sigma in sigmas])
    if not table.isfinite().all():
        sigma = sigmas[int(table.isfinite().logical_not().nonzero()[0, 0])]
        raise ValueError(
            "The neighborhood function must return a finite tensor shaped like its first "
            f"argument, {tuple(rho.shape)}; at sigma={sigma:g} it did not."
        )
    return table
