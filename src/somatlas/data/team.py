"""The processes that fit one map together, on torch.distributed."""

from __future__ import annotations

import atexit
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from somatlas.data.devices import CPU, own_gpu

R = TypeVar("R")


class Team:
    """A process on its own. In a larger team, all make the same calls in the same order.

    Each call takes the local work as a `task`, so that a process whose work fails still meets the
    others, and all of them raise rather than wait.
    """

    rank, size = 0, 1

    def share(self, task: Callable[[], R]) -> list[R]:
        """Return every process's result, by rank."""
        return [task()]

    def add(self, task: Callable[[], Tensor], shape: tuple[int, ...], to: torch.device) -> Tensor:
        """Return the sum of every process's float64 tensor of that `shape`."""
        return task()

    def lead(self, values: Tensor) -> Tensor:
        """Return rank 0's `values`, since unlike processors may round differently."""
        return values

    def each(self, task: Callable[[], R]) -> R:
        """Return this process's result, once no other has failed."""
        kept: list[R] = []
        self.share(lambda: kept.append(task()))
        return kept[0]


ALONE = Team()


class Ranks(Team):
    """The default process group, which is started on Gloo if the program has not started one."""

    def __init__(self, device: torch.device | None = None) -> None:
        """Join the group. Under NCCL, messages go through `device` if it is a GPU."""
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
        self._wire = CPU if "cpu" in dist.get_backend_config() else own_gpu(device)

    def share(self, task: Callable[[], R]) -> list[R]:
        """Return every process's result, by rank."""
        value, failure = _attempt(task)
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

    def add(self, task: Callable[[], Tensor], shape: tuple[int, ...], to: torch.device) -> Tensor:
        """Return the sum of every process's float64 tensor of that `shape`, in one all-reduce."""
        part, failure = _attempt(task)
        with self._connection():
            message = torch.zeros(math.prod(shape) + 1, dtype=torch.float64, device=self._wire)
            if part is None:
                message[-1] = 1
            else:
                message[:-1].copy_(part.flatten())
            dist.all_reduce(message)
        if message[-1]:
            self.share(lambda: _raise(failure))
        return message[:-1].view(shape).to(to)

    def lead(self, values: Tensor) -> Tensor:
        """Return rank 0's `values`, since unlike processors may round differently."""
        with self._connection():
            message = values.to(self._wire).clone(memory_format=torch.contiguous_format)
            dist.broadcast(message, 0)
        return message.to(values.device)

    @contextmanager
    def _connection(self) -> Iterator[None]:
        place = nullcontext() if self._wire == CPU else torch.cuda.device(self._wire)
        try:
            with torch.inference_mode(False), place:  # the back end's threads write to the tensors
                yield
        except RuntimeError as error:
            raise RuntimeError(
                f"Rank {self.rank} lost touch with another rank, which has died or timed out, so "
                f"the fit cannot go on: {error}"
            ) from error


def _attempt(task: Callable[[], R]) -> tuple[R | None, Exception | None]:
    try:
        return task(), None
    except Exception as error:
        return None, error


def _raise(failure: Exception | None) -> None:
    if failure:
        raise failure
