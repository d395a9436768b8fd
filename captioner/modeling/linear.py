"""Linear layers with faster CPU inference, from pre-packed or int8 weights."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .kernels import HAS_BFLOAT16, HAS_ONEDNN, multiply, onednn, pack

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)

# Below this many weights, a call to oneDNN costs more than packing saves.
LEAST_PACKED = 512 * 512
_CAN_PACK = HAS_ONEDNN
HAS_INT8 = hasattr(torch.ops.quantized, "linear_dynamic") and (
    torch.backends.quantized.engine != "none"
)

_optimiser_steps = 0


def _count_step(*_: object) -> None:
    global _optimiser_steps
    _optimiser_steps += 1


# Fused optimisers change weights without raising their version.
register_optimizer_step_post_hook(_count_step)


class Derived(Generic[T]):
    """Caches a value computed from some weights until they change. Copies start empty."""

    def __init__(self) -> None:
        self.held: tuple[object, T] | None = None

    def get(self, sources: Iterable[Tensor | None], setting: object, make: Callable[[], T]) -> T:
        versions = [(t.data_ptr(), t._version) for t in sources if t is not None]
        state = (versions, _optimiser_steps, setting)
        if self.held is None or self.held[0] != state:
            self.held = state, make()
        return self.held[1]

    def clear(self) -> None:
        if not torch.compiler.is_compiling():
            self.held = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Derived, ()


def may_reuse(weight: Tensor) -> bool:
    """Whether cached values may be used: on a CPU, without gradients or autocast."""
    if torch.is_grad_enabled() or not weight.is_cpu:
        return False
    return not torch.is_autocast_enabled("cpu") and not weight.is_inference()


def packed_dtype(weight: Tensor) -> torch.dtype | None:
    """The type in which a packed copy of `weight` would be faster now, if in any."""
    if torch.is_grad_enabled() or not weight.is_cpu or weight.is_inference():
        return None
    if not (_CAN_PACK and torch.backends.mkldnn.enabled):
        return None
    if torch.is_autocast_enabled("cpu"):
        is_fast = HAS_BFLOAT16 and torch.get_autocast_dtype("cpu") == torch.bfloat16
        return torch.bfloat16 if is_fast else None
    is_large = weight.dtype == torch.float32 and weight.numel() >= LEAST_PACKED
    return torch.float32 if is_large else None


class Linear(nn.Linear):
    """Search multiplies a few rows at a time, where BLAS spends half its time repacking weights."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.int8 = False
        self.packed: Derived[Any] = Derived()

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.int8 and may_reuse(weight) and weight.dtype == torch.float32:
            packed = self.packed.get((weight, bias), torch.int8, self._quantise)
            # 7-bit inputs, since 8 can overflow on a CPU without VNNI.
            product: Tensor = torch.ops.quantized.linear_dynamic(input, packed, True)
            return product
        if dtype := packed_dtype(weight):
            packed, bias = self.packed.get(
                (weight, bias),
                dtype,
                lambda: (pack(weight, dtype), None if bias is None else bias.to(dtype)),
            )
            return onednn(input.to(dtype), packed, bias)
        # Training needs the memory.
        self.packed.clear()
        return multiply(input, weight, bias)

    def _quantise(self) -> Any:
        weight = self.weight.detach()
        scales = weight.abs().amax(dim=1).clamp_min(1e-12) / 127
        zeros = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings():
            # torch means to move these kernels to another package.
            warnings.simplefilter("ignore")
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            return torch.ops.quantized.linear_prepack(rounded, self.bias)


def use_int8(model: nn.Module) -> None:
    """Quantise the weights and inputs of `model`'s linear layers, for inference only."""
    for layer in model.modules():
        if isinstance(layer, Linear):
            layer.int8 = True


def adopt_linears(model: M, dtype: torch.dtype = torch.float32) -> M:
    """Give another library's frozen model our linear layers, with the weights in `dtype`."""
    for parent in list(model.modules()):
        for name, old in list(parent.named_children()):
            if type(old) is nn.Linear and not isinstance(parent, nn.MultiheadAttention):
                with torch.device("meta"):
                    new = Linear(old.in_features, old.out_features, bias=False)
                # Autocast would convert these anew for every batch.
                new.weight = nn.Parameter(old.weight.to(dtype), requires_grad=False)
                new.bias = old.bias if old.bias is None else nn.Parameter(old.bias.to(dtype), False)
                setattr(parent, name, new)
    return model
