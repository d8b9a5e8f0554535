"""Saved estimators: safetensors with JSON metadata. `docs/saved-files.md` has the format."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import somatlas
from somatlas.estimators.saving import Saveable
from somatlas.files import PathLike, replacing
from somatlas.storage.encoding import Decoder, Encoder, Tensors

FORMAT_VERSION = 2
_READABLE = [str(version) for version in range(1, FORMAT_VERSION + 1)]


def save(estimator: Saveable, path: PathLike) -> None:
    """Write `estimator` to `path`, atomically."""
    encoder = Encoder()
    model = json.dumps(encoder.encode(estimator, type(estimator).__name__), allow_nan=False)
    metadata = {
        "format": "somatlas",
        "format_version": str(FORMAT_VERSION),
        "written_by": somatlas.__version__,
        "model": model,
        "crc32": _checksum(FORMAT_VERSION, model, encoder.tensors),
    }
    content = safetensors.numpy.save(encoder.tensors, metadata)
    with replacing(path) as file:
        file.write(content)


def load(path: PathLike) -> Any:
    """Return the estimator that ``save(path)`` wrote. Loading runs no code from the file.

    Parameters
    ----------
    path : path
        The file.

    Returns
    -------
    estimator
        Fitted as it was. If its `device` is not available here, that becomes "auto".
    """
    path = Path(path).expanduser()
    metadata, tensors = _read(path)
    if (version := metadata.get("format_version")) not in _READABLE:
        raise ValueError(
            f"{path} has format version {version}, from somatlas {metadata.get('written_by')}. "
            f"This release reads up to version {FORMAT_VERSION}; upgrade somatlas to open a newer "
            "file."
        )
    try:
        if metadata["crc32"] != _checksum(int(version), metadata["model"], tensors):
            raise ValueError("its checksum does not match")
        return Decoder(int(version), tensors).decode(json.loads(metadata["model"]))
    except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error


def _read(path: Path) -> tuple[dict[str, str], Tensors]:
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
