"""Recording a call as a CUDA graph, which launches all its kernels at once.

A replay runs no Python. Whatever changes between calls must therefore be a tensor on the device.
"""

import contextlib
import functools
import gc
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .trees import map_tensors, tensors_of

T = TypeVar("T")
R = TypeVar("R")

# Of one stage. The common shapes are the first to come twice, so it is rare ones that get none.
MOST_GRAPHS = 24


class WaitsForDevice(Exception):
    """The call cannot be recorded. It was broken off at the place that the message names."""


class _Recording(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    # The graph reads and writes these very tensors.
    inputs: list[Tensor]
    outputs: Any


class Graphs:
    """One stage's graphs, which share their memory."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.replays = Counter[str]()
        self._recordings: dict[str, _Recording] = {}
        self._seen: set[str] = set()
        self._pool: Any = None

    def __len__(self) -> int:
        return len(self._recordings)

    def run(self, name: str, work: Callable[[T], R], inputs: T) -> R:
        """`work(inputs)`, for trees of tensors on the device. `name` tells one work from another.

        A shape's first call runs as usual, which warms up its kernels. Its second is a rehearsal,
        and is then recorded, which computes nothing. The later ones are replayed.
        """
        key = name + repr(map_tensors(inputs, lambda each: (tuple(each.shape), each.dtype)))
        if key in self._recordings:
            self.replays[name] += 1
            replayed: R = _replay(self._recordings[key], inputs)
            return replayed
        if len(self) == MOST_GRAPHS:
            return work(inputs)
        if key not in self._seen:
            self._seen.add(key)
            return work(inputs)
        # A recording that fails breaks the process's random numbers, so it cannot just be tried.
        with _refusing_to_wait():
            outputs = work(inputs)
        self._recordings[key] = self._record(work, inputs)
        return outputs

    def release(self) -> None:
        self._recordings.clear()
        # torch refuses a pool whose graphs have been freed.
        self._pool = None
        torch.cuda.empty_cache()

    def _record(self, work: Callable[[T], R], inputs: T) -> _Recording:
        fixed, graph = map_tensors(inputs, torch.clone), torch.cuda.CUDAGraph()
        self._pool = self._pool or torch.cuda.graph_pool_handle()
        # An earlier pass that lingers as garbage would tie the gradients to another stream.
        gc.collect()
        # The loader's thread pins memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(
            graph, self._pool, _stream(self.device), capture_error_mode="thread_local"
        ):
            outputs = work(fixed)
        return _Recording(graph, tensors_of(fixed), outputs)


def _replay(recording: _Recording, inputs: object) -> Any:
    for fixed, new in zip(recording.inputs, tensors_of(inputs), strict=True):
        fixed.copy_(new)
    recording.graph.replay()
    # The next replay of any graph in the pool may overwrite them.
    return map_tensors(recording.outputs, torch.clone)


@functools.cache
def _stream(device: torch.device) -> "torch.cuda.Stream":
    """torch's own stream for recording stays on the first device that used it."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _refusing_to_wait() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "called a synchronizing" not in str(error):
            raise
        raise WaitsForDevice(_place_of(error)) from error
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _place_of(error: Exception) -> str:
    """The last line outside torch that led to it."""
    library = Path(torch.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if not Path(frame.filename).is_relative_to(library)][-1]
    return f"line {last.lineno} of {Path(last.filename).name}"
