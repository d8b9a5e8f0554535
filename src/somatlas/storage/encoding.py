"""Values as JSON and tensors, and back. A file can name only the types that are listed here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from somatlas.analysis.clustering.result import Clustering
from somatlas.data.targets import as_array
from somatlas.storage.descriptions import build, describe
from somatlas.storage.labels import LABEL_BUILDERS, take_apart
from somatlas.storage.migration import migrate

Tensors = dict[str, NDArray[Any]]

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Encoder:
    """Turns values into JSON. Each JSON object has one key, which says what it stands for."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}

    def encode(self, value: Any, name: str) -> Any:
        """Return the JSON for `value`, whose arrays of numbers go to `tensors` under `name`."""
        if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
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
        if hasattr(value, "__saved_state__"):
            return {"estimator": self.encode(describe(value), name)}
        if isinstance(value, Clustering):
            return {"clustering": self.encode(vars(value) | {"som": None}, name)}
        if isinstance(value, torch.device):
            return str(value)
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(dict(value.bit_generator.state), name)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(legacy=False), name)}
        if label := take_apart(value):
            return {label[0]: self.encode(label[1], name)}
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
        kind = array.dtype.kind
        if kind == "V" or array.dtype.char in "gG":
            raise ValueError(f"{name} has the dtype {array.dtype}, which cannot be saved.")
        if kind in "biuf":
            self.tensors[name] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
            return {"array": name}
        dtype: Any = array.dtype.str
        if kind == "T":  # a StringDType has no such code, but has options
            options = ("na_object", "coerce")
            dtype = {key: getattr(array.dtype, key) for key in options if hasattr(array.dtype, key)}
        items = array.astype(np.int64) if kind in "Mm" else array
        return {"items": self.encode([dtype, items.tolist()], name)}


class Decoder:
    """Turns the JSON of a file back into values, given its format version and its tensors."""

    def __init__(self, version: int, tensors: Tensors, classes: dict[str, type]) -> None:
        self._builders: dict[str, Any] = {
            "float": float,
            "tuple": tuple,
            "array": tensors.__getitem__,
            "items": lambda pair: _build_array(*pair),
            "estimator": lambda description: build(migrate(description, version), classes),
            "clustering": lambda fields: Clustering(**fields),
            "generator": lambda state: _build_generator(np.random.Generator, state),
            "random_state": lambda state: _build_generator(np.random.RandomState, state),
        }

    def decode(self, value: Any) -> Any:
        """Return what the JSON `value` stands for."""
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "dict":
            return {key: self.decode(item) for key, item in content.items()}
        if kind in LABEL_BUILDERS:
            return LABEL_BUILDERS[kind](*self.decode(content))
        return self._builders[kind](self.decode(content))


def _build_array(dtype: Any, items: Any) -> NDArray[Any]:
    if isinstance(dtype, dict):
        dtype = np.dtypes.StringDType(**dtype)
    elif dtype.startswith(("StringDType", "|T")):  # as version 1 has it
        dtype = np.dtypes.StringDType()
    elif dtype == "|O" and isinstance(items, list) and tuple in map(type, items):
        return np.fromiter(items, object)  # a tuple is one label, not a row of them
    return np.array(items, dtype)


def _build_generator(kind: Any, state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError("it names an unknown random generator")
    source = getattr(np.random, state["bit_generator"])()
    source.state = state
    return kind(source)
