"""Saved estimators: safetensors with JSON metadata. `docs/saved-files.md` has the format."""

from __future__ import annotations

import json
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.utils.validation import check_is_fitted

from somatlas.files import PathLike, replacing
from somatlas.storage.encoding import Decoder, Encoder, Tensors
from somatlas.version import __version__

FORMAT_VERSION = 2
_READABLE = [str(version) for version in range(1, FORMAT_VERSION + 1)]


class Saveable(ABC):
    """An estimator that can be saved. The keys of its state are part of the file format."""

    def save(self, path: PathLike) -> None:
        """Write the fitted estimator to one file, which `somatlas.load` opens.

        A crash or a full disk leaves an earlier file of that name whole.

        Parameters
        ----------
        path : path
        """
        check_is_fitted(self)
        _write(self, path)

    @abstractmethod
    def __saved_state__(self) -> dict[str, Any]:
        """Return all that fitting has learned."""

    @abstractmethod
    def __restore_state__(self, state: dict[str, Any]) -> None:
        """Become fitted from what `__saved_state__` returned."""


def _write(estimator: Saveable, path: PathLike) -> None:
    encoder = Encoder()
    model = json.dumps(encoder.encode(estimator, type(estimator).__name__), allow_nan=False)
    metadata = {
        "format": "somatlas",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "model": model,
        "crc32": _checksum(FORMAT_VERSION, model, encoder.tensors),
    }
    content = safetensors.numpy.save(encoder.tensors, metadata)
    with replacing(path) as file:
        file.write(content)


def read(path: PathLike, classes: dict[str, type]) -> Any:
    """Return the estimator in a file, which may name only these `classes`."""
    path = Path(path).expanduser()
    metadata, tensors = _contents(path)
    if (version := metadata.get("format_version")) not in _READABLE:
        raise ValueError(
            f"{path} has format version {version}, from somatlas {metadata.get('written_by')}. "
            f"This release reads up to version {FORMAT_VERSION}; upgrade somatlas to open a newer "
            "file."
        )
    try:
        if metadata["crc32"] != _checksum(int(version), metadata["model"], tensors):
            raise ValueError("its checksum does not match")
        return Decoder(int(version), tensors, classes).decode(json.loads(metadata["model"]))
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error


def _contents(path: Path) -> tuple[dict[str, str], Tensors]:
    """Return the metadata and the tensors of a somatlas file."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "somatlas":
                raise ValueError(f"{path} is a safetensors file, but not a somatlas model.")
            return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    # The last two come from a dtype that NumPy lacks.
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a somatlas model, or is truncated or damaged ({error})."
        ) from error


def _checksum(version: int, model: str, tensors: Tensors) -> str:
    """Return the checksum as that `version` of the format defines it."""
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.name, tensors[name].shape] for name in names]
    header = json.dumps([version, layout], separators=(",", ":")) if version > 1 else ""
    value = zlib.crc32((header + model).encode())
    for name in names:
        value = zlib.crc32(tensors[name].ravel().view(np.uint8).data, value)
    return f"{value:08x}"
