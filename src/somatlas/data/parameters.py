"""Checking users' parameters."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def is_whole(value: Any) -> bool:
    """Return whether `value` is an integer, and no bool."""
    return isinstance(value, Integral) and not isinstance(value, bool)


class Parameters:
    """Checks parameters by name. A `blank` is a word, such as "auto", that comes back as None."""

    def __init__(self, /, **params: Any) -> None:
        self._params = params

    def error(self, name: str, expected: str, blank: Collection[Any] = ()) -> ValueError:
        """Return the error for a parameter that is not as `expected`."""
        expected += "".join(f" or {word!r}" for word in blank)
        return ValueError(f"{name} must be {expected}, got {self._params[name]!r}.")

    def is_blank(self, name: str, blank: Collection[Any]) -> bool:
        """Return whether the parameter is one of the words in `blank`."""
        return isinstance(self._params[name], str | None) and self._params[name] in blank

    def choice(self, name: str, options: Collection[str], other: str = "") -> Any:
        """Read one of `options`; the message also offers `other`."""
        if not self.is_blank(name, options):
            listed = ", ".join(map(repr, options))
            raise self.error(name, f"one of {listed}" + (f", or {other}" if other else ""))
        return self._params[name]

    def function(self, name: str, options: Collection[str]) -> Any:
        """Read one of `options`, or a callable."""
        value = self._params[name]
        return value if callable(value) else self.choice(name, options, "a callable")

    def flag(self, name: str, other: str = "") -> bool:
        """Read True or False; the message also offers `other`."""
        value = self._params[name]
        if not isinstance(value, int | np.bool_) or value < 0:
            raise self.error(name, f"{other}True or False")
        return bool(value)

    def whole(self, name: str, least: int, *blank: Any) -> Any:
        """Read an integer of at least `least`."""
        value = self._params[name]
        if self.is_blank(name, blank):
            return None
        if not is_whole(value) or value < least:
            raise self.error(name, f"an integer of at least {least}", blank)
        return int(value)

    def number(self, name: str, most: float, *blank: Any) -> Any:
        """Read a number from 0 to `most`."""
        value = self._params[name]
        if self.is_blank(name, blank):
            return None
        if not isinstance(value, Real) or not 0 <= float(value) <= min(most, 1e100):
            span = f"from 0 to {most:g}" if math.isfinite(most) else "of at least 0"
            raise self.error(name, f"a finite number {span}", blank)
        return float(value)

    def seed(self, name: str) -> Any:
        """Read what can seed NumPy."""
        value = self._params[name]
        generator = isinstance(value, np.random.RandomState | np.random.Generator | None)
        if not generator and not (is_whole(value) and value >= 0):
            raise self.error(name, "None, an integer of at least 0 or a NumPy generator")
        return value
