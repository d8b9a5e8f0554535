"""Saved estimators: safetensors with JSON metadata. `docs/saved-files.md` has the format."""

from __future__ import annotations

import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from numpy.typing import NDArray

import somatlas
from somatlas.analysis.clustering import Clustering
from somatlas.data.devices import is_available
from somatlas.data.targets import as_array
from somatlas.estimators.saving import Saveable
from somatlas.files import PathLike, replacing

FORMAT_VERSION = 1
_ESTIMATORS = (
    *("SOM", "GrowingSOM", "HierarchicalSOM"),
    *("SOMClustering", "SOMClassifier", "JITLRegressor", "SOMOutlierDetector"),
)
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def save(estimator: Saveable, path: PathLike) -> None:
    """Write `estimator` to `path`, atomically."""
    writer = _Writer()
    model = json.dumps(writer.encode(estimator, type(estimator).__name__), allow_nan=False)
    metadata = {
        "format": "somatlas",
        "format_version": str(FORMAT_VERSION),
        "written_by": somatlas.__version__,
        "model": model,
        "crc32": _checksum(model, writer.arrays),
    }
    content = safetensors.numpy.save(writer.arrays, metadata)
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
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "somatlas":
                raise ValueError(f"{path} is a safetensors file, but not a somatlas model.")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not a somatlas model, or is truncated ({error}).") from error
    if (version := metadata.get("format_version")) != str(FORMAT_VERSION):
        raise ValueError(
            f"{path} has format version {version}, from somatlas {metadata.get('written_by')}. "
            f"This release reads version {FORMAT_VERSION}; upgrade somatlas to open a newer file."
        )
    try:
        if metadata["crc32"] != _checksum(metadata["model"], arrays):
            raise ValueError("its checksum does not match")
        return _decode(json.loads(metadata["model"]), arrays)
    except (ValueError, TypeError, KeyError, IndexError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error


def _checksum(model: str, arrays: dict[str, NDArray[Any]]) -> str:
    value = zlib.crc32(model.encode())
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].ravel().view(np.uint8).data, value)
    return f"{value:08x}"


class _Writer:
    """Turns values into JSON. Each JSON object has one key, which says what it stands for."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}

    def encode(self, value: Any, name: str) -> Any:
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple | range):
            items = [self.encode(item, f"{name}.{place}") for place, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        if hasattr(value, "keys"):  # a dict, or a pandas Series of weights by name
            return {
                "dict": {
                    str(key): self.encode(item, f"{name}.{key}") for key, item in value.items()
                }
            }
        if isinstance(value, Saveable):
            return {"estimator": self.encode(_describe(value), name)}
        if isinstance(value, Clustering):
            return {"clustering": self.encode(vars(value) | {"som": None}, name)}
        if isinstance(value, torch.device):
            return str(value)
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(dict(value.bit_generator.state), name)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(legacy=False), name)}
        if hasattr(value, "__array__"):
            return self._array(as_array(value), name)
        if callable(value):
            raise ValueError(
                f"{name} is a custom callable, and a saved file holds no code. Use set_params to "
                "replace it with None or a built-in name before saving."
            )
        raise ValueError(
            f"{name} is a {type(value).__name__}, which cannot be saved. Use text or numbers."
        )

    def _array(self, array: NDArray[Any], name: str) -> Any:
        if array.dtype.kind in "biuf":
            self.arrays[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            return {"array": name}
        items = array.astype({"M": "i8", "m": "i8", "S": "U"}.get(array.dtype.kind, array.dtype))
        return {"items": [array.dtype.str, self.encode(items.tolist(), name)]}


def _describe(estimator: Any) -> dict[str, Any]:
    kind = type(estimator).__name__
    if kind not in _ESTIMATORS:
        raise ValueError(f"Only somatlas's own estimators can be saved, not the subclass {kind}.")
    fitted = hasattr(estimator, "n_features_in_")
    return {
        "class": kind,
        "params": estimator.get_params(deep=False),
        "output": getattr(estimator, "_sklearn_output_config", None),
        "fitted": estimator._state() if fitted else None,
    }


def _decode(value: Any, arrays: dict[str, NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "dict":
        return {key: _decode(item, arrays) for key, item in content.items()}
    builders: dict[str, Any] = {
        "float": float,
        "tuple": tuple,
        "array": arrays.__getitem__,
        "items": lambda pair: np.array(pair[1], dtype=pair[0]),
        "estimator": _build_estimator,
        "clustering": lambda fields: Clustering(**fields),
        "generator": lambda state: _build_generator(np.random.Generator, state),
        "random_state": lambda state: _build_generator(np.random.RandomState, state),
    }
    return builders[kind](_decode(content, arrays))


def _build_estimator(description: dict[str, Any]) -> Any:
    if description["class"] not in _ESTIMATORS:
        raise ValueError(
            f"it names an estimator, {description['class']!r}, that this release lacks"
        )
    params = description["params"]
    if not is_available(params.get("device", "auto")):
        params["device"] = "auto"
    estimator = getattr(somatlas, description["class"])(**params)
    if description["output"]:
        estimator.set_output(**description["output"])
    if description["fitted"] is not None:
        estimator._restore(description["fitted"])
    return estimator


def _build_generator(kind: Any, state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError("it names an unknown random generator")
    source = getattr(np.random, state["bit_generator"])()
    source.state = state
    return kind(source)
