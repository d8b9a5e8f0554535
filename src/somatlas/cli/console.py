"""Talking to the console, and keeping a run's results safe from it and from signals."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

_PATIENCE = 2.0  # seconds before each step is announced


class Steps:
    """Tells standard error what is going on, once the run has proved to be a long one."""

    def __init__(self, long: bool = False) -> None:
        self._due = time.monotonic() + (0 if long else _PATIENCE)

    @classmethod
    def reading(cls, table: Path) -> Steps:
        """Begin a run with the step of reading `table`. A large one makes the run long."""
        step = cls(table.is_file() and table.stat().st_size > 2e7)
        step(f"Reading {table}")
        return step

    def __call__(self, step: str) -> None:
        """Announce a step, if it is time to."""
        if time.monotonic() >= self._due:
            say(f"{step} ...", sys.stderr)


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line, whatever the console can show, and even if its reader has gone."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        silence(stream)


@contextmanager
def warnings_as_lines() -> Iterator[None]:
    """Print each warning as a plain line on standard error."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}", sys.stderr)
        yield


def require_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    """Refuse a value that is none of an option's `choices`."""
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def silence(stream: TextIO) -> None:
    """Discard all further output: its reader, such as head, has seen enough."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def tidy_termination() -> Iterator[None]:
    """Let a request to terminate unwind like Ctrl-C, so that drafts are removed."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
