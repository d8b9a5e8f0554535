"""Messages between the processes of a torch.distributed job."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from somatlas.data.devices import CPU, own_gpu

R = TypeVar("R")


class Ranks:
    """The default process group. All ranks must make the same calls in the same order."""

    def __init__(self, device: torch.device | None = None) -> None:
        """Join the group, or start it on Gloo. Under NCCL, messages go through the GPU `device`."""
        if not (dist.is_available() and (dist.is_initialized() or "RANK" in os.environ)):
            raise ValueError(
                "distributed=True needs a torch.distributed job. Start the program with torchrun, "
                "or call torch.distributed.init_process_group first."
            )
        if not dist.is_initialized():
            dist.init_process_group("gloo")
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # The back end decides this, not the data: ranks may compute on different devices.
        self.device = CPU if "cpu" in dist.get_backend_config() else own_gpu(device)

    def share(self, task: Callable[[], R]) -> list[R]:
        """Return every rank's result. If `task` fails on one rank, all raise rather than wait."""
        value, failure = attempt(task)
        report = failure and (isinstance(failure, ValueError), f"{failure}" or repr(failure))
        shared: list[Any] = [None] * self.size
        with self._connection():
            dist.all_gather_object(shared, (value, report))
        if failure:
            raise failure
        for rank, (_, report) in enumerate(shared):
            if report:
                kind = ValueError if report[0] else RuntimeError
                raise kind(f"The fit failed on rank {rank}: {report[1]}")
        return [value for value, _ in shared]

    def each(self, task: Callable[[], R]) -> R:
        """Return this rank's result, once it is known that no other rank has failed."""
        kept: list[R] = []
        self.share(lambda: kept.append(task()))
        return kept[0]

    def add(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return the sums of all ranks' `tensors`, which are packed for one all-reduce."""
        with self._connection():
            message = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(message)
        parts = message.split([tensor.numel() for tensor in tensors])
        return [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]

    def broadcast(self, values: Tensor) -> Tensor:
        """Return rank 0's `values`."""
        with self._connection():
            message = values.to(self.device).clone(memory_format=torch.contiguous_format)
            dist.broadcast(message, 0)
        return message.to(values.device)

    @contextmanager
    def _connection(self) -> Iterator[None]:
        place = nullcontext() if self.device == CPU else torch.cuda.device(self.device)
        try:
            with torch.inference_mode(False), place:  # the back end's threads write to the tensors
                yield
        except RuntimeError as error:
            raise RuntimeError(
                f"Rank {self.rank} lost touch with another rank, which has died or timed out, so "
                f"the fit cannot go on: {error}"
            ) from error


def world_size() -> int:
    """Return the number of ranks, which is 1 outside a job."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def attempt(task: Callable[[], R]) -> tuple[R | None, Exception | None]:
    """Return the result of `task`, or else its error."""
    try:
        return task(), None
    except Exception as error:
        return None, error
