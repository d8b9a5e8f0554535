"""Measuring in a process of its own (Linux)."""

import json
import os
import subprocess
import sys
from pathlib import Path


def in_new_process(function, *arguments, launcher=(sys.executable,), **settings):
    """Return what `function` gives in a new process with the environment `settings`.

    A `launcher` may start several, of which all but one must give None.
    """
    code = (
        f"import json; from {function.__module__} import {function.__name__} as f; "
        f"result = f(*{arguments!r}); result is None or print(json.dumps(result))"
    )
    return json.loads(subprocess.check_output([*launcher, "-c", code], env=os.environ | settings))


def peak_megabytes():
    """Return a function that gives the most that memory has grown by since now."""

    def megabytes(key):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) * 1024 / 1e6

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    return lambda: megabytes("VmHWM") - before
