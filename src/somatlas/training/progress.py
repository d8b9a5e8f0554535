"""The progress bar."""

from __future__ import annotations

import sys
import time
from typing import Any

_PATIENCE = 1.5  # seconds before `verbose="auto"` shows a bar
_NOTEBOOKS = ("ipykernel", "marimo")  # the packages that put their own stream in place of stderr


def _is_watched(stream: Any) -> bool:
    """Return whether `stream` leads to a terminal or a notebook, and not to a log."""
    if any(kind.__module__.partition(".")[0] in _NOTEBOOKS for kind in type(stream).__mro__):
        return True
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False


class Progress:
    """Counts the row and neuron pairs compared; the bar exists only once it is due."""

    def __init__(self, verbose: bool | str) -> None:
        self.total = 0
        self._done = 0
        self._bar: Any = None
        delay = 0.0 if verbose else float("inf")
        if verbose == "auto":
            delay = _PATIENCE if _is_watched(sys.stderr) else float("inf")
        self._due = time.monotonic() + delay

    def expect(self, pairs: int) -> None:
        """Say how much work is left."""
        self.total = self._done + pairs
        if self._bar is not None:
            self._bar.total = self.total

    def advance(self, pairs: int) -> None:
        """Count work that has been done."""
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            self._bar = tqdm(desc="SOM", total=self.total, initial=self._done, bar_format=layout)
        self._done += pairs
        if self._bar is not None:
            self._bar.update(pairs)

    def close(self) -> None:
        """End the bar."""
        if self._bar is not None:
            self._bar.close()
