"""How sigma and the learning rate fall from time 0 to time T."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from somatlas.grid import Floats

DecayFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
_Formula = Callable[[float, float, Floats], Floats]

# Each takes the start, the final value and t / T.
SIGMA_DECAYS: dict[str, _Formula] = {
    "exponential": lambda start, final, f: start * (final / start) ** f,
    "linear": lambda start, final, f: start + f * (final - start),
    "inverse": lambda start, final, f: start / (1 + f * (start / final - 1)),
    "asymptotic": lambda start, _, f: start / (1 + 2 * f),
    "constant": lambda start, _, f: np.full_like(f, start),
}
RATE_DECAYS: dict[str, _Formula] = {
    "linear": SIGMA_DECAYS["linear"],
    "inverse": lambda start, _, f: start / (1 + 100 * f),
    "asymptotic": SIGMA_DECAYS["asymptotic"],
    "constant": SIGMA_DECAYS["constant"],
}


@dataclass(frozen=True)
class Schedule:
    """The course of the parameter `name`, by a built-in decay or by ``decay(start, t, T)``."""

    name: str
    decay: str | DecayFunction
    start: float
    final: float = 0.0  # for the decays that aim at a value

    def __call__(self, times: Floats, end: int) -> Floats:
        """Return the value at each of `times`, which run from 0 to `end`."""
        if self.start == 0:
            return np.zeros_like(times)
        if not isinstance(self.decay, str):
            return np.array([self._custom(self.decay, time, end) for time in times])
        formulas = SIGMA_DECAYS if self.name == "sigma" else RATE_DECAYS
        values = formulas[self.decay](self.start, self.final, times / end)
        # A bubble's edge is sharp: a width of 2 must not come out as 1.9999999999999998.
        rounded = values.round(9)
        return np.where(np.abs(rounded - values) < 1e-14 * values, rounded, values)

    def per_epoch(self, n_epochs: int) -> Floats:
        """Return the batch rule's values: the first epoch has t = 0, and the last t = T."""
        end = max(n_epochs - 1, 1)
        return self(np.arange(end + 1.0)[-n_epochs:], end)

    def _custom(self, decay: DecayFunction, time: float, end: int) -> float:
        value = float(decay(*torch.from_numpy(np.array([self.start, time, end], float))))
        if not (math.isfinite(value) and value >= 0):
            raise ValueError(
                f"{self.name}_decay must return a finite value that is not negative, "
                f"got {value} at t={time:g}."
            )
        return value


def sigma_schedule(
    decay: str | DecayFunction, start: float | None, final: float | None, wide: float, narrow: float
) -> Schedule:
    """Return the schedule of sigma; a width that is None aims for `wide` or `narrow`."""
    if final is not None:
        _require_reachable(decay, start, final)
    else:
        final = narrow if start is None else min(narrow, start)
    if start is None:
        if decay == "constant":
            start = final
        elif decay == "asymptotic":
            start = 3 * final
        else:
            start = max(wide, 2 * final)
    return Schedule("sigma", decay, start, final)


def _require_reachable(decay: str | DecayFunction, start: float | None, final: float) -> None:
    if start == 0:
        reason = "sigma=0 stays at 0 throughout" if final else ""
    elif not isinstance(decay, str):
        reason = "a callable sigma_decay decides where sigma ends"
    elif decay == "asymptotic":
        reason = "sigma_decay='asymptotic' always ends at sigma / 3"
    elif decay == "constant":
        reason = "" if start in (None, final) else f"sigma_decay='constant' stays at {start:g}"
    else:
        reason = f"sigma_decay={decay!r} never gets to 0" if not final and decay != "linear" else ""
    if reason:
        raise ValueError(
            f"sigma_final={final:g} cannot be reached: {reason}. Leave sigma_final='auto', or use "
            "sigma_decay='linear' from a positive sigma."
        )
