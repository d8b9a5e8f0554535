"""A failure of Numba or of its cache never costs a fit. A tiny kernel stands for the real ones."""

import errno
import gc
import importlib
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import codegen, event
from numba.core.compiler import CompileResult

from somatlas import SOM, compilation, compile_kernels
from somatlas.compilation import CompiledCode
from somatlas.kernel_cache import source_files

TINY = """
from numba import int64
from somatlas.jit import compiled
from somatlas.search.contract import TIE

@compiled()
def _inner(x):
    return x + 0x12345678

@compiled(entry=True)
def shift(x):
    return _inner(x)

SIGNATURES = {shift: (int64,)}
"""


@pytest.fixture(autouse=True)
def _tiny(tmp_path, monkeypatch):
    (tmp_path / "tiny.py").write_text(TINY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(CompiledCode, "_warned", False)
    yield
    sys.modules.pop("tiny", None)


def start(may_compile=True):
    """Load the kernel as a new process would, and return where it came from."""
    sys.modules.pop("tiny", None)
    (kernels := CompiledCode("tiny")).load(may_compile)
    if not kernels._ready:
        return None
    shift = sys.modules["tiny"].shift
    assert shift(1) == 0x12345679
    return "cache" if shift.stats.cache_hits else "compiler"


def cache_file(tmp_path):
    (path,) = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    return path


def fail(*_):
    raise AttributeError("this has moved")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda good: b"",
        lambda good: good[: len(good) // 2],
        lambda good: b"garbage" * 99,
        lambda good: good.replace(b"\x78\x56\x34\x12", b"\x78\x56\x34\x13"),
    ],
    ids=["empty", "truncated", "garbage", "machine code"],
)
def test_a_damaged_cache_is_repaired(spoil, tmp_path):
    assert start() == "compiler"
    path = cache_file(tmp_path)
    path.write_bytes(spoil(path.read_bytes()))
    assert [start(may_compile=False), start(), start()] == [None, "compiler", "cache"]
    assert cache_file(tmp_path) == path


def test_no_changed_byte_reaches_the_loader(tmp_path):
    start()
    good = (path := cache_file(tmp_path)).read_bytes()

    @given(st.integers(0, len(good) - 1), st.integers(1, 255))
    def check(place, bits):
        path.write_bytes(good[:place] + bytes([good[place] ^ bits]) + good[place + 1 :])
        assert start(may_compile=False) is None

    check()


def test_a_cache_that_numba_cannot_rebuild_is_a_miss(monkeypatch):
    start()
    monkeypatch.setattr(CompileResult, "_rebuild", fail)
    assert start() == "compiler"


@pytest.mark.parametrize("step", ["fsync", "makedirs"], ids=["full disk", "no writable folder"])
def test_kernels_run_uncached_if_they_cannot_be_written(step, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, refuse)
    assert [start(), start()] == ["compiler", "compiler"]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["jit", "search.contract", "distances.base"])
def test_a_change_to_a_module_that_the_kernel_draws_on_renews_it(name, tmp_path, monkeypatch):
    assert [start(), start()] == ["compiler", "cache"]
    module = sys.modules[f"somatlas.{name}"]
    (edited := tmp_path / "edited.py").write_bytes(Path(module.__file__).read_bytes() + b"X = 1\n")
    monkeypatch.setattr(module, "__file__", str(edited))
    assert [start(), start()] == ["compiler", "cache"]
    assert cache_file(tmp_path)  # the stale file is replaced, so they do not pile up


def test_the_sources_of_the_real_kernels():
    names = {Path(file).stem for file in source_files("somatlas.search.cpu.match_kernel")}
    assert names >= {"match_kernel", "jit", "simd", "emitter", "contract", "base"}
    assert "som" not in names


@pytest.mark.parametrize("fault", ["import", "private API", "compiler"])
def test_a_broken_numba_gives_the_same_maps_and_one_warning(fault, rng, monkeypatch):
    X = rng.normal(size=(200, 3))
    soms = [SOM((4, 4)), SOM((4, 4), algorithm="online", n_epochs=1, random_state=0)]
    expected = [som.fit(X).codebook_ for som in soms]
    if fault == "compiler":
        monkeypatch.setattr(codegen.CPUCodeLibrary, "finalize", fail)
    else:
        monkeypatch.delitem(sys.modules, "somatlas.jit")
        missing = "numba" if fault == "import" else "numba.core.compiler_lock"
        monkeypatch.setitem(sys.modules, missing, None)
    tries = []

    def counted_import(name):
        tries.append(name)
        return importlib.import_module(name)

    monkeypatch.setattr(compilation, "import_module", counted_import)
    monkeypatch.setattr(compilation, "_SMALL_JOB", 0)
    monkeypatch.setattr(compilation, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(compilation, "SEARCH", CompiledCode("tiny"))
    monkeypatch.setattr(compilation, "ONLINE", CompiledCode("tiny"))
    with pytest.warns(RuntimeWarning, match="slower torch code") as caught:
        found = [som.fit(X).codebook_ for som in soms * 2]
    compile_kernels()
    np.testing.assert_allclose(found, expected * 2)
    assert len(caught) == 1
    assert tries.count("tiny") == 2
    assert not compilation.SEARCH.use_for(99)
    assert not compilation.ONLINE.use_for(99)


class Passes(event.Listener):
    """Counts the compiler's passes, and presses Ctrl-C in one of them."""

    def __init__(self, press_at):
        self.count, self.press_at = 0, press_at

    def on_start(self, _):
        pass

    def on_end(self, _):
        self.count += 1
        if self.count == self.press_at:
            signal.raise_signal(signal.SIGINT)


@pytest.fixture
def _ctrl_c():
    """A background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def assert_interrupted_and_unharmed():
    kernels = CompiledCode("tiny")
    with pytest.raises(KeyboardInterrupt):
        kernels.use_for(99)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert gc.isenabled()
    assert kernels.use_for(99)
    assert sys.modules["tiny"].shift(1) == 0x12345679


@pytest.mark.usefixtures("_ctrl_c")
@pytest.mark.parametrize("press_at", [1, 15, 30, 45])
def test_ctrl_c_in_a_pass_of_the_compiler(press_at):
    with event.install_listener("numba:run_pass", passes := Passes(press_at)):
        assert_interrupted_and_unharmed()
    assert passes.count > press_at


@pytest.mark.usefixtures("_ctrl_c")
def test_ctrl_c_does_not_wait_for_the_whole_compilation():
    passes = Passes(press_at=3)
    with event.install_listener("numba:run_pass", passes), pytest.raises(KeyboardInterrupt):
        start()
    assert passes.count <= 4  # the pass that is refused also ends


@pytest.mark.usefixtures("_ctrl_c")
def test_ctrl_c_in_a_callback_from_llvm():
    """Python drops an exception that is raised there, and Numba then misses its machine code."""
    hook = codegen.JITCodeLibrary._object_compiled_hook.__func__.__code__
    presses = [signal.SIGINT]

    def press_in_hook(frame, *_):
        if frame.f_code is hook and presses:
            signal.raise_signal(presses.pop())

    sys.setprofile(press_in_hook)
    try:
        assert_interrupted_and_unharmed()
    finally:
        sys.setprofile(None)


@pytest.mark.usefixtures("_ctrl_c")
def test_ctrl_c_lets_an_import_finish(tmp_path):
    (tmp_path / "tiny.py").write_text(f"import signal\nsignal.raise_signal(signal.SIGINT)\n{TINY}")
    assert_interrupted_and_unharmed()


def test_a_thread_that_gets_no_signals_compiles_too():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(start).result() == "compiler"
