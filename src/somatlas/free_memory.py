"""How much more memory this process may take, on its machine and in its container."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


class _Layout(NamedTuple):
    """Where a version of Linux's control groups keeps its figures."""

    folder: str
    limit: str
    usage: str
    page_cache: tuple[str, str]  # keys of memory.stat; shared memory is not among them


_VERSION_2 = _Layout("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_VERSION_1 = _Layout(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def available_bytes() -> int:
    """Return the least of what the machine has free and what each control group still allows."""
    available: int = psutil.virtual_memory().available
    for folder, layout in _control_groups():
        with suppress(OSError, ValueError):  # the group has no limit: no file, or "max"
            available = min(available, _room(folder, layout))
    return available


def _control_groups() -> Iterator[tuple[Path, _Layout]]:
    """Yield this process's memory group and those above it, whose limits bind it too.

    A container often sees its own group at the top, and none of the folders below.
    """
    try:
        lines = _OWN_GROUPS.read_text("utf-8", "surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            layout = _VERSION_1 if controllers else _VERSION_2
            group = PurePosixPath(name.lstrip("/"))
            for level in (group, *group.parents):
                yield _MOUNT / layout.folder / level, layout


def _room(folder: Path, layout: _Layout) -> int:
    """Return what a group's limit leaves. The kernel frees cached files before it kills."""
    limit, used = (int((folder / name).read_text("ascii")) for name in (layout.limit, layout.usage))
    with suppress(OSError):  # some sandboxes keep no statistics
        for line in (folder / "memory.stat").read_text("ascii").splitlines():
            key, amount = line.split()
            if key in layout.page_cache:
                used -= int(amount)
    return max(limit - used, 0)
