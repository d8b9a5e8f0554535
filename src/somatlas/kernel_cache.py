"""Compiled kernels on disk. Whatever is wrong with the cache, it costs only a compilation.

Numba's own files have no checksum, so it would run damaged machine code. It also renews them only
when the kernel's own source file changes. Here Numba still chooses the folder, and turns a kernel
into bytes and back, but the files are ours.
"""

from __future__ import annotations

import ast
import pickle
import sys
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from somatlas.files import replacing

_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__)
_CHECKSUM_BYTES = sha256().digest_size


class KernelCache(FunctionCache):  # type: ignore[misc]
    """The cache of one kernel. What cannot be read is a miss, and a failed write is ignored."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled kernel, or None to have it compiled and saved anew."""
        with suppress(Exception):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, kernel: Any) -> None:
        """Save the compiled kernel, if the disk takes it."""
        with suppress(Exception):
            super().save_overload(signature, kernel)


class _CheckedFiles:
    """A file for each CPU and compiler, with one checksum over its code and its sources."""

    def __init__(self, folder: Path, function: Any) -> None:
        self._folder, self._name = folder, function.__name__
        self._sources = b"".join(_read(path)[0] for path in source_files(function.__module__))

    def load(self, key: tuple[Any, ...]) -> Any:
        content = self._path(key).read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(code) if checksum == self._checksum(key, code) else None

    def save(self, key: tuple[Any, ...], kernel: Any) -> None:
        code = dumps(kernel)
        with replacing(self._path(key)) as file:
            file.write(self._checksum(key, code) + code)

    def _path(self, key: tuple[Any, ...]) -> Path:
        target = sha256(repr((key, _VERSIONS)).encode()).hexdigest()[:16]
        return self._folder / f"{self._name}-{target}.nbc"

    def _checksum(self, key: tuple[Any, ...], code: bytes) -> bytes:
        return sha256(self._sources + self._path(key).name.encode() + code).digest()


def source_files(module: str) -> list[str]:
    """Return the files of `module` and of all that it imports from somatlas, at any depth."""
    files: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in sys.modules and name not in files:
            files[name] = str(sys.modules[name].__file__)
            waiting += _read(files[name])[1]
    return list(files.values())


@cache
def _read(path: str) -> tuple[bytes, list[str]]:
    """Return a source file's digest, and the full names that it imports from somatlas."""
    source = Path(path).read_bytes()
    names: list[str] = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            parent = str(statement.module)
            names += [parent, *(f"{parent}.{alias.name}" for alias in statement.names)]
    return sha256(source).digest(), [name for name in names if name.startswith("somatlas.")]
