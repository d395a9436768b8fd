"""A pretended GPU, which proves placement and graphs. It needs no patch of any product code.

Tensors stay on the CPU, but those that were moved to DEVICE say that they are there. Mixing them
with others raises, as does NumPy or a CPU-only kernel. The backward pass is not watched.
simulated_graphs.py stands in for its CUDA graphs.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from .simulated_graphs import Driver

DEVICE = torch.device("cuda", 0)
_ANSWERS = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
# These take a CPU tensor as an index or as a source, on a real GPU too.
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}
_PASSED_ON = {"backward", "grad", "_fused_adamw_", "_foreach_add_", "_foreach_mul_"}

_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
# The shapes of their results depend on values.
_READS |= {"nonzero", "masked_select", "unique", "unique_consecutive", "bincount", "argwhere"}
_FROM_PYTHON = {"tensor", "as_tensor", "asarray", "new_tensor"}


def _is_gpu(place):
    return isinstance(place, str | torch.device) and str(place).startswith("cuda")


class Placement(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages, self.calls = weakref.WeakSet(), 0
        self.driver = Driver()

    def holds(self, tensor):
        return not tensor.is_mkldnn and tensor.untyped_storage() in self.storages

    def marked(self, result):
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.storages.add(tensor.untyped_storage())
        return result

    def moved(self, tensor, to_gpu):
        if self.holds(tensor) == to_gpu:
            return tensor
        return self.marked(tensor.clone()) if to_gpu else tensor.clone()

    def to(self, tensor, *arguments, **options):
        to_gpu, dtype = self.holds(tensor), tensor.dtype
        for value in (*arguments, *options.values()):
            if isinstance(value, torch.Tensor):
                to_gpu, dtype = self.holds(value), value.dtype
            elif isinstance(value, str | torch.device):
                to_gpu = _is_gpu(value)
            elif isinstance(value, torch.dtype):
                dtype = value
        if to_gpu != self.holds(tensor):
            self.driver.crossing(
                "a copy between the devices", waits=not options.get("non_blocking")
            )
        converted = self.moved(tensor, to_gpu).to(dtype)
        return self.marked(converted) if to_gpu else converted

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name in ("to", "cpu", "cuda") and isinstance(arguments[0], torch.Tensor):
            return self.to(*arguments, *[name] * (name != "to"), **options)
        if name == "_parse_to":
            return function(*arguments, **options)
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        there = list(map(self.holds, tensors))
        if name == "__get__" and any(there) and function.__self__.__name__ in _ANSWERS:
            return _ANSWERS[function.__self__.__name__]
        on_gpu = any(there)
        if options.get("device") is not None and str(options["device"]) != "meta":
            on_gpu, options["device"] = _is_gpu(options["device"]), "cpu"
            self.require_generator(options, on_gpu)
            if on_gpu and name in _FROM_PYTHON and not any(there):
                self.driver.crossing(f"{name}, a copy to the device")
            result = function(*arguments, **options)
            return self.moved(result, on_gpu)
        if on_gpu and name not in _PASSED_ON:
            self.calls += 1
            if name in ("numpy", "__array__") or name.startswith(("_linear_point", "linear_dyn")):
                raise TypeError(f"{name} on a tensor of the GPU")
            mixed = any(t.ndim and not here for t, here in zip(tensors, there, strict=True))
            if (mixed and name not in _MAY_MIX) or (name == "__getitem__" and not there[0]):
                raise RuntimeError(f"two devices in {name}")
            if self.crosses(name, arguments):
                self.driver.crossing(name, waits=not options.get("non_blocking"))
            on_gpu = there[0] or name not in _MAY_MIX
        self.require_generator(options, on_gpu)
        if self.driver.recording is None:
            result = function(*arguments, **options)
        elif on_gpu or name in _PASSED_ON:
            # A kernel is handed a CPU's number as it is now.
            arguments, options = tree_map(self.frozen, (arguments, options))
            result = function(*arguments, **options)
        else:
            with self.driver.recording.paused():
                result = function(*arguments, **options)
        return self.marked(result) if on_gpu else result

    def frozen(self, value):
        is_number = isinstance(value, torch.Tensor) and not value.ndim and not self.holds(value)
        if not is_number or value.requires_grad:
            return value
        with self.driver.recording.paused():
            return value.clone()

    def crosses(self, name, arguments):
        """Whether this call on the device's tensors reads from it, or copies to it."""
        if name == "copy_":
            return self.holds(arguments[0]) != self.holds(arguments[1])
        if name not in ("__getitem__", "__setitem__"):
            return name in _READS | _FROM_PYTHON or (name == "where" and len(arguments) == 1)
        tensor, index, *value = arguments
        parts = index if isinstance(index, tuple) else (index,)
        tensors = [part for part in parts if isinstance(part, torch.Tensor)]
        if any(isinstance(part, list) for part in parts) or not all(map(self.holds, tensors)):
            return True
        is_mask = any(part.dtype == torch.bool or not part.ndim for part in tensors)
        if not value or (isinstance(value[0], torch.Tensor) and self.holds(value[0])):
            return is_mask
        # torch fills a slice or a mask with a number, but copies it to single elements.
        return not is_mask and (bool(tensors) or not tensor[index].ndim)

    def require_generator(self, options, on_gpu):
        if options.get("generator") and getattr(options["generator"], "on_gpu", False) != on_gpu:
            raise RuntimeError("a generator of another device")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = _is_gpu(device)


@contextlib.contextmanager
def simulated_gpu(placement=None, free_bytes=2**33):
    """It has bfloat16, as today's cards do. `placement` may be one with a fault."""
    autocast, is_enabled, dtype = (
        torch.autocast,
        torch.is_autocast_enabled,
        torch.get_autocast_dtype,
    )
    placement, grouped = placement or Placement(), torch._C._group_tensors_by_device_and_dtype

    def grouped_on_device(lists, *more):
        groups = grouped(lists, *more)
        if not placement.holds(lists[0][0]):
            return groups
        # Adam's state is made beside its weights, also where it is loaded.
        placement.marked(lists)
        return {(DEVICE, dtype): group for (_, dtype), group in groups.items()}

    stand_ins = {
        **placement.driver.stand_ins(),
        "_C._group_tensors_by_device_and_dtype": grouped_on_device,
        "cuda.mem_get_info": lambda _: (free_bytes, free_bytes),
        "Generator": _Generator,
        "autocast": lambda _, *more, **named: autocast("cpu", *more, **named),
        "is_autocast_enabled": lambda _="cuda": is_enabled("cpu"),
        "get_autocast_dtype": lambda _: dtype("cpu"),
        "cuda._lazy_init": lambda: None,
        "cuda.is_bf16_supported": lambda **_: True,
        "cuda.set_device": lambda _: None,
        "cuda.get_rng_state": lambda _: torch.get_rng_state(),
        "cuda.set_rng_state": lambda *_: None,
    }
    with contextlib.ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"torch.{name}", stand_in))
        yield stack.enter_context(placement)
