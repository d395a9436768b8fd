"""The process group under torchrun. A single process is a group of one."""

import contextlib
import datetime
import itertools
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from ..errors import InputError
from .devices import local_device

T = TypeVar("T")
R = TypeVar("R")

# The others wait while the first process reads a whole store for D1.
_PATIENCE = datetime.timedelta(hours=2)
_NFS_SECONDS = 65


@dataclass(frozen=True)
class Group:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the first process writes files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def any(self, flag: bool) -> bool:
        if self.size == 1:
            return flag
        # On the CPU, so that asking at every step does not wait for the GPU.
        dist.all_reduce(count := torch.tensor(int(flag)))
        return bool(count)

    def from_leader(self, work: Callable[[], T]) -> T:
        """Run `work` once, and give its result, or its InputError, to every process."""
        result: T | InputError | None = None
        if self.leads:
            try:
                result = work()
            except InputError as error:
                result = error
        if isinstance(result := self.gather(result)[0], InputError):
            raise result
        return cast(T, result)

    def share(
        self, items: Iterable[T], work: Callable[[Iterable[T]], Iterable[R]], size: int
    ) -> Iterator[R]:
        """The results of `work` on the first process's items, in order, for every process.

        The processes take `size` items each in turn, and all of them must read to the end.
        """
        if self.size == 1:
            yield from work(items)
            return
        rest = iter(items)
        while taken := self.from_leader(lambda: list(itertools.islice(rest, size * self.size))):
            ours = taken[self.rank * size :][:size]
            yield from itertools.chain(*self.gather(list(work(ours)) if ours else []))


@contextlib.contextmanager
def join_group(device_name: str, patience: datetime.timedelta = _PATIENCE) -> Iterator[Group]:
    device = local_device(device_name)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Group(device)
        return
    if ours := not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        # Gloo greets on standard output, which would spoil --json.
        stdout = os.dup(1)
        os.dup2(2, 1)
        try:
            dist.init_process_group(backend, timeout=patience)
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
    group = Group(device, dist.get_rank(), dist.get_world_size())
    logger = logging.getLogger("captioner")
    level = logger.level
    logger.setLevel(level if group.leads else logging.ERROR)
    try:
        yield group
        # Only after success: with a process missing, this could wait for it.
        if ours:
            dist.destroy_process_group()
    finally:
        logger.setLevel(level)


def require_shared(folder: Path, gather: Callable[[Any], list[Any]], *, leads: bool) -> None:
    """Refuse a folder that is not the same for every process, as on machines' own disks."""
    names = gather(f".shared-{uuid.uuid4().hex}")
    if len(names) == 1:
        return
    probe = folder / names[0]
    try:
        if leads:
            folder.mkdir(parents=True, exist_ok=True)
            probe.touch()
        gather(None)
        # NFS may take a minute to show a new file.
        deadline = time.monotonic() + _NFS_SECONDS
        while not probe.exists() and time.monotonic() < deadline:
            time.sleep(0.2)
        found = gather(probe.exists())
    finally:
        if leads:
            probe.unlink(missing_ok=True)
    if not all(found):
        raise InputError(
            f"{folder}: process {found.index(False)} does not see what the first one writes there. "
            "Choose a folder that all machines share."
        )
