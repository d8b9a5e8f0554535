"""Where a job runs, and how arrays get there."""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

CPU = torch.device("cpu")
CHUNK_CELLS = 2**18  # a chunk and a few temporaries of its size stay in cache

# A job leaves the CPU if a pass has so many multiplications, and each row meets so many neurons.
# On MPS the CPU still makes the exact decision for every row, which only a large map outweighs.
_LEAST_WORK = 4e9
_LEAST_NEURONS = {"cuda": 128, "mps": 2048}
_uploaded: dict[tuple[int, torch.device], Tensor] = {}


def choose_device(device: Any, values: Any, n_neurons: int) -> torch.device:
    """Return the device that the parameter `device` asks for, to search `values` on a map."""
    if not (isinstance(device, str) and device == "auto"):
        return _working(device)
    if isinstance(values, torch.Tensor) and values.device.type not in ("cpu", "mps"):
        return values.device
    count, width = values.shape
    if count * n_neurons * (width + 6) < _LEAST_WORK:
        return CPU
    if torch.cuda.is_available():
        kind = "cuda"
    elif torch.backends.mps.is_available():
        kind = "mps"
    else:
        return CPU
    # A GPU may be full, or closed to this process because it was forked.
    return _working(kind) if n_neurons >= _LEAST_NEURONS[kind] and is_available(kind) else CPU


def is_available(device: Any) -> bool:
    """Return whether the parameter `device` names something that this machine can compute on."""
    try:
        choose_device(device, torch.empty(0, 0), 0)
    except ValueError:
        return False
    return True


def own_gpu() -> torch.device:
    """Return the current CUDA device; under torchrun, unless one was set, this rank's own."""
    place = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
    return torch.device("cuda", torch.cuda.current_device() or place)


def spare_bytes(device: torch.device) -> int:
    """Return how large a copy of a table may be kept on `device`, to spare later passes work."""
    if device.type != "cuda":
        return 2**27
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + idle) // 2


def as_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` on `device`, sharing its memory on the CPU. The result is only to be read."""
    if min(array.strides) < 0:  # torch has no reversed views, even of a single row
        array = array.copy()
    tensor = torch.from_numpy(array) if array.flags.writeable else from_dlpack(array)
    return tensor if device == CPU else tensor.to(device)


def scratch_cells(device: torch.device) -> int:
    """Return the cells of a temporary block: within a CPU's cache, or enough to occupy a GPU."""
    return CHUNK_CELLS if device.type == "cpu" else 2**24


def kept_on(table: NDArray[Any], device: torch.device) -> Tensor:
    """Return a constant `table` on `device`, where one copy serves for as long as it lives."""
    if device.type == "cpu":
        return as_tensor(table, device)
    key = id(table), device
    if key not in _uploaded:
        _uploaded[key] = as_tensor(table, device)
        weakref.finalize(table, _uploaded.pop, key, None)
    return _uploaded[key]


def _working(device: Any) -> torch.device:
    try:
        chosen = torch.device(device)
        if chosen == torch.device("cuda") and torch.cuda.is_available():
            chosen = own_gpu()
        dtype = torch.float32 if chosen.type == "mps" else torch.float64
        return torch.zeros(1, dtype=dtype, device=chosen).add_(1).nonzero().device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={device!r} is not available: {str(error).splitlines()[0]}. "
            "Use device='auto' or 'cpu'."
        ) from error
