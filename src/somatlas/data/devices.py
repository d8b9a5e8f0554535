"""Where a job runs, and how arrays get there."""

from __future__ import annotations

import math
import os
import weakref
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.dlpack import from_dlpack

CPU = torch.device("cpu")
CHUNK_CELLS = 2**18  # a chunk and a few temporaries of its size stay in cache

# What "auto" goes by; docs/benchmarks.md has the measurements.
_MEASURED_CARDS = ((9, 0),)  # compute capabilities. Most other cards are far slower in float64
_LEAST_NEURONS = 128  # on a smaller map, the CPU searches rows as fast as they upload
_FIRST_JOB_SECONDS = 6.0  # on the CPU: the first job on a card starts CUDA and compiles
_LATER_JOB_SECONDS = 0.5
_GPU_CELLS = 2**24
_BYTES_PER_CELL = 512  # for all the blocks that are sized by it, beside a copy of the table

_scratch: dict[torch.device, int] = {}  # for each card that has had a job, as the last one began
_uploaded: dict[tuple[int, torch.device], Tensor] = {}


class Work(NamedTuple):
    """So many searches of all rows, on a map of so many neurons."""

    n_neurons: int
    passes: int = 1

    def cpu_seconds(self, n_rows: int, n_features: int) -> float:
        """Estimate the time of the compiled search, which prunes most of a large map."""
        searched = min(self.n_neurons, math.sqrt(1000 * self.n_neurons))
        products = self.passes * n_rows * searched * (n_features + 6)
        return products * 5e-12 / math.sqrt(torch.get_num_threads())


def choose_device(device: Any, values: Any, work: Work | None) -> torch.device:
    """Return the device that the parameter `device` asks for, to do `work` on `values`."""
    if not (isinstance(device, str) and device == "auto"):
        chosen = _working(device)
    elif isinstance(values, Tensor):
        chosen = values.device
    elif work is not None and _gpu_is_faster(work, *values.shape):
        chosen = _working("cuda")
    else:
        chosen = CPU
    if chosen.type == "cuda":
        _scratch[chosen] = _measure_scratch(chosen)
    return chosen


def _gpu_is_faster(work: Work, n_rows: int, n_features: int) -> bool:
    least = _LATER_JOB_SECONDS if _scratch else _FIRST_JOB_SECONDS
    if work.n_neurons < _LEAST_NEURONS or work.cpu_seconds(n_rows, n_features) < least:
        return False
    # A GPU may be full, or closed to this process because it was forked.
    if not (torch.cuda.is_available() and find_spec("triton") and is_available("cuda")):
        return False
    card = _working("cuda")
    roomy = _measure_scratch(card) == _GPU_CELLS
    return roomy and torch.cuda.get_device_capability(card) in _MEASURED_CARDS


def is_available(device: Any) -> bool:
    """Return whether the parameter `device` names something that this machine can compute on."""
    try:
        if not (isinstance(device, str) and device == "auto"):
            _working(device)
    except ValueError:
        return False
    return True


def named_device(device: Any, X: Any) -> torch.device | None:
    """Return the device that the parameter `device`, or else the tensor `X`, names; unchecked."""
    try:
        return torch.device(device)
    except (RuntimeError, TypeError):  # "auto", or a mistake that is reported on all ranks later
        return X.device if isinstance(X, Tensor) else None


def own_gpu(named: torch.device | None = None) -> torch.device:
    """Return the GPU that is `named`, else the one that the program has set, else this rank's."""
    if named is not None and named.type == "cuda" and named.index is not None:
        return named
    rank = dist.get_rank() if dist.is_available() and dist.is_initialized() else 0
    place = int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count()
    return torch.device("cuda", torch.cuda.current_device() or place)


def spare_bytes(device: torch.device) -> int:
    """Return how large a copy of a table may be kept on `device`, to spare later passes work."""
    return _free_bytes(device) // 2 if device.type == "cuda" else 2**27


def _free_bytes(card: torch.device) -> int:
    idle = torch.cuda.memory_reserved(card) - torch.cuda.memory_allocated(card)
    return torch.cuda.mem_get_info(card)[0] + idle


def as_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` on `device`, sharing its memory on the CPU. The result is only to be read."""
    if min(array.strides) < 0:  # torch has no reversed views, even of a single row
        array = array.copy()
    tensor = torch.from_numpy(array) if array.flags.writeable else from_dlpack(array)
    return tensor if device == CPU else tensor.to(device)


def scratch_cells(device: torch.device) -> int:
    """Return the cells of a temporary block: within a CPU's cache, or enough to occupy a GPU.

    A card that is nearly full gets smaller blocks.
    """
    if device.type == "cpu":
        return CHUNK_CELLS
    return _scratch.get(device, _GPU_CELLS)


def _measure_scratch(card: torch.device) -> int:
    """Return the cells that `card` has room for, as a power of 2 so that they seldom change."""
    room = max(_free_bytes(card) // _BYTES_PER_CELL, 2**14)
    return min(1 << (room.bit_length() - 1), _GPU_CELLS)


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
        if chosen.type == "mps" and torch.backends.mps.is_available():
            return CPU  # MPS has no float64, which every exact decision needs
        return torch.zeros(1, dtype=torch.float64, device=chosen).add_(1).nonzero().device
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={device!r} is not available: {str(error).splitlines()[0]}. "
            "Use device='auto' or 'cpu'."
        ) from error
