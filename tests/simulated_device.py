"""A pretended GPU, which proves placement only. It needs no patch of any product code.

Tensors stay on the CPU, but those that were moved to DEVICE say that they are there. Mixing them
with others raises, as does NumPy or a CPU-only kernel. The backward pass is not watched.
"""

import contextlib
import weakref
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
_ANSWERS = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
# These take a CPU tensor as an index or as a source, on a real GPU too.
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type"}
_PASSED_ON = {"backward", "grad", "_fused_adamw_", "_foreach_add_", "_foreach_mul_"}


def _is_gpu(place):
    return isinstance(place, str | torch.device) and str(place).startswith("cuda")


class Placement(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages, self.calls = weakref.WeakSet(), 0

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
            result = function(*arguments, **options)
            return self.moved(result, on_gpu)
        if on_gpu and name not in _PASSED_ON:
            self.calls += 1
            if name in ("numpy", "__array__") or name.startswith(("_linear_point", "linear_dyn")):
                raise TypeError(f"{name} on a tensor of the GPU")
            mixed = any(t.ndim and not here for t, here in zip(tensors, there, strict=True))
            if (mixed and name not in _MAY_MIX) or (name == "__getitem__" and not there[0]):
                raise RuntimeError(f"two devices in {name}")
            on_gpu = there[0] or name not in _MAY_MIX
        self.require_generator(options, on_gpu)
        result = function(*arguments, **options)
        return self.marked(result) if on_gpu else result

    def require_generator(self, options, on_gpu):
        if options.get("generator") and getattr(options["generator"], "on_gpu", False) != on_gpu:
            raise RuntimeError("a generator of another device")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = _is_gpu(device)


@contextlib.contextmanager
def simulated_gpu(placement=None):
    """It has bfloat16, as today's cards do. `placement` may be one with a fault."""
    autocast, is_enabled, dtype = (
        torch.autocast,
        torch.is_autocast_enabled,
        torch.get_autocast_dtype,
    )
    stand_ins = {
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
        yield stack.enter_context(placement or Placement())
