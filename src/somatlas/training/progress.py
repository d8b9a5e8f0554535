"""The progress bar."""

from __future__ import annotations

import time
from typing import Any

_PATIENCE = 1.5  # seconds before `verbose="auto"` shows a bar


class Progress:
    """Counts the row and neuron pairs compared; the bar exists only once it is due."""

    def __init__(self, verbose: bool | str) -> None:
        self.total = 0
        self._done = 0
        self._bar: Any = None
        delay = _PATIENCE if verbose == "auto" else 0.0 if verbose else float("inf")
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
