"""Where a progress bar shows."""

import io
from contextlib import redirect_stderr

import pytest

from somatlas import SOM
from somatlas.training import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(
    ("kind", "verbose", "shown"),
    [
        (Terminal, "auto", True),
        (Notebook, "auto", True),
        (io.StringIO, "auto", False),
        (io.StringIO, True, True),
    ],
)
def test_a_log_gets_a_bar_only_on_request(kind, verbose, shown, monkeypatch, rng):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with redirect_stderr(kind()) as stderr:
        SOM(verbose=verbose).fit(rng.random((50, 2)))
    assert ("100%" in stderr.getvalue()) if shown else not stderr.getvalue()


def test_a_process_without_stderr_can_fit(monkeypatch, rng):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with redirect_stderr(None):
        assert len(SOM().fit(rng.random((50, 2))).labels_) == 50
