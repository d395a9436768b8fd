"""A stand-in for CUDA graphs, for the pretended GPU of simulated_device.py.

It records a call's tensor operations, the backward pass too, and replays them on the same memory
without the Python around them. As on a GPU:

- recording computes nothing, and draws no random number;
- a read from the device, or a copy to it, fails a recording;
- a replay changes no tensor's version, and spoils the outputs of its pool's other graphs;
- a pool whose graphs have all been freed is refused.
"""

import contextlib
import math
import weakref

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _alias(tensor):
    """The same memory, as a kernel knows it: without the tensor's version or its gradient."""
    empty = torch.empty(0, dtype=tensor.dtype)
    return empty.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def _written(operation, arguments, options):
    declared = operation._schema.arguments
    given = dict(zip((each.name for each in declared), arguments, strict=False)) | options
    return _tensors([given.get(a.name) for a in declared if a.alias_info and a.alias_info.is_write])


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.is_paused = [], False
        # By their addresses: what the call has made, and what it has changed, as that was before.
        self.made, self.before = {}, {}

    @contextlib.contextmanager
    def paused(self):
        """For the CPU's own work, which is done once and never replayed."""
        before, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = before

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if self.is_paused or operation.namespace == "profiler":
            return operation(*arguments, **options)
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing: a read")
        with torch._C.DisableTorchFunction():
            return self._note(operation, arguments, options)

    def _note(self, operation, arguments, options):
        written = _written(operation, arguments, options)
        for storage in (each.untyped_storage() for each in written):
            if storage.data_ptr() not in self.made.keys() | self.before.keys():
                self.before[storage.data_ptr()] = storage, storage.clone()
        inputs = tree_map_only(torch.Tensor, _alias, (arguments, options))
        result = operation(*arguments, **options)
        known = {each.untyped_storage().data_ptr() for each in _tensors(inputs)}
        new = {
            place: _alias(each)
            for place, each in enumerate(_tensors(result))
            if each.untyped_storage().data_ptr() not in known
        }
        self.made |= {each.untyped_storage().data_ptr(): each for each in new.values()}
        if new or (written and torch.Tag.inplace_view not in operation.tags):
            self.operations.append((operation, *inputs, new))
        return result

    def undo(self):
        for storage, before in self.before.values():
            storage.copy_(before)
        self.before.clear()
        self.spoil()

    def spoil(self):
        for each in self.made.values():
            each.fill_(math.nan if each.is_floating_point() else -1)


class Graph:
    def __init__(self, driver):
        self.driver, self.recording, self.pool = driver, None, None

    def replay(self):
        self.driver.replays += 1
        with (
            torch._C.DisableTorchFunction(),
            torch.no_grad(),
            torch.amp.autocast("cpu", None, False),
        ):
            for other in self.pool.graphs:
                other.recording.spoil()
            for operation, arguments, options, new in self.recording.operations:
                results = _tensors(operation(*arguments, **options))
                for place, held in new.items():
                    held.copy_(results[place])


class Pool:
    def __init__(self):
        self.graphs, self.is_used = weakref.WeakSet(), False


class Driver:
    """What `torch.cuda` knows of graphs."""

    def __init__(self):
        self.recording, self.sync_mode = None, "default"
        self.graphs, self.recorded, self.replays = weakref.WeakSet(), 0, 0

    def crossing(self, what, waits=True):
        """Of data between the CPU and the device."""
        if self.recording is not None:
            raise RuntimeError(f"operation not permitted when stream is capturing: {what}")
        if waits and self.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")

    @contextlib.contextmanager
    def record(self, graph, pool=None, stream=None, capture_error_mode="global"):
        graph.pool = pool = pool or Pool()
        if pool.is_used and not pool.graphs:
            raise RuntimeError("the graphs of this pool have been freed")
        random, recording = torch.get_rng_state(), Recording()
        self.recording, hook = recording, register_optimizer_step_pre_hook(_require_capturable)
        try:
            with recording:
                yield
        finally:
            self.recording = None
            hook.remove()
        with torch._C.DisableTorchFunction():
            recording.undo()
        torch.set_rng_state(random)
        graph.recording, pool.is_used = recording, True
        pool.graphs.add(graph)
        self.graphs.add(graph)
        self.recorded += 1

    def stand_ins(self):
        return {
            "cuda.CUDAGraph": lambda: Graph(self),
            "cuda.graph": self.record,
            "cuda.graph_pool_handle": Pool,
            "cuda.Stream.__new__": lambda *_: None,
            "cuda.get_sync_debug_mode": lambda: self.sync_mode,
            "cuda.set_sync_debug_mode": lambda mode: setattr(self, "sync_mode", mode),
        }


def _require_capturable(optimizer, *_):
    if "capturable" in optimizer.defaults and not all(
        group["capturable"] for group in optimizer.param_groups
    ):
        raise RuntimeError("CUDA graph capture of step(), but capturable is False")
