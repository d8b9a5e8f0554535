"""The library keeps to its container's memory, and to one thread for each worker."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import psutil
import pytest
import torch

from somatlas import free_memory, resources
from somatlas.resources import TooLargeError, ordered_map, own_threads, require_memory

GB = 10**9


def version_2(folder, limit, used, cached=0):
    stat = f"file {used}\nshmem {used - 2 * cached}\nactive_file {cached}\ninactive_file {cached}"
    files = {"memory.max": limit, "memory.current": used, "memory.stat": stat}
    return {f"{folder}/{name}": text for name, text in files.items()}


def version_1(folder, limit, used, cached=0):
    stat = f"inactive_file 7\ntotal_active_file {cached}\ntotal_inactive_file {cached}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": stat}
    return {f"memory/{folder}/memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("groups", "files", "available"),
    [
        ("0::/", version_2(".", 4 * GB, GB), 3),
        ("0::/", version_2(".", 4 * GB, 4 * GB, cached=GB), 2),
        ("0::/", version_2(".", 4 * GB, 5 * GB), 0),
        ("0::/", version_2(".", "max", GB), 64),
        ("0::/", version_2(".", 99 * GB, GB), 64),
        ("0::/", {"memory.max": 4 * GB, "memory.current": GB}, 3),
        ("0::/a/b", version_2("a", 5 * GB, 3 * GB) | version_2("a/b", "max", GB), 2),
        ("0::/a/b", version_2("a", 9 * GB, 3 * GB) | version_2("a/b", 2 * GB, GB), 1),
        ("4:memory:/docker/1\n0::/", version_1(".", 4 * GB, 3 * GB, cached=GB), 3),
        ("4:cpu,memory:/a:b\n3:pids:/", version_1("a:b", 4 * GB, GB), 3),
        ("4:memory:/", version_1(".", 2**63 - 4096, GB), 64),
        ("0::/", {}, 64),
        (None, {}, 64),
    ],
)
def test_a_container_limits_memory(groups, files, available, tmp_path, monkeypatch):
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(free_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(free_memory, "_MOUNT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    require_memory(available * GB, "A map", "Use less.")
    with pytest.raises(TooLargeError, match=f"and {available}.0 GB is available. Use less."):
        require_memory((available + 1) * GB, "A map", "Use less.")


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="torch has no OpenMP")
@pytest.mark.parametrize("symbols", ["found", "hidden, as on Windows"])
def test_each_worker_has_one_thread_and_others_keep_theirs(symbols, monkeypatch):
    if symbols != "found":
        monkeypatch.setattr(resources, "ctypes", SimpleNamespace(CDLL=lambda _: object()))
    for name in ("_thread_setters", "_pool"):  # so that both start anew
        monkeypatch.setattr(resources, name, cache(getattr(resources, name).__wrapped__))
    together = threading.Barrier(3, timeout=30)

    def count(_):
        together.wait()
        return torch.get_num_threads()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with own_threads(), ThreadPoolExecutor(1) as other:
            assert list(ordered_map(count, range(3))) == [1, 1, 1]
            assert other.submit(torch.get_num_threads).result() == 3
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
