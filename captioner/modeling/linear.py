"""Linear layers with faster CPU inference, from pre-packed or int8 weights."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

T = TypeVar("T")

# Below this many weights, a call to oneDNN costs more than packing saves.
LEAST_PACKED = 512 * 512
_CAN_PACK = hasattr(torch.ops.mkldnn, "_reorder_linear_weight") and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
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


class Linear(nn.Linear):
    """Search multiplies a few rows at a time, where BLAS spends half its time repacking weights."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        self.int8 = False
        self.packed: Derived[Any] = Derived()

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if (
            not may_reuse(weight)
            or weight.dtype != torch.float32
            or not (self.int8 or _pays(weight))
        ):
            # Training needs the memory.
            self.packed.clear()
            return super().forward(input)
        packed = self.packed.get((weight, bias), self.int8, self._pack)
        product: Tensor
        if self.int8:
            # 7-bit inputs, since 8 can overflow on a CPU without VNNI.
            product = torch.ops.quantized.linear_dynamic(input, packed, True)
        else:
            product = torch.ops.mkldnn._linear_pointwise(input, packed, bias, "none", [], "")
        return product

    def _pack(self) -> Any:
        weight = self.weight.detach()
        if not self.int8:
            return torch.ops.mkldnn._reorder_linear_weight(weight, 32)
        scales = weight.abs().amax(dim=1).clamp_min(1e-12) / 127
        zeros = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings():
            # torch means to move these kernels to another package.
            warnings.simplefilter("ignore")
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            return torch.ops.quantized.linear_prepack(rounded, self.bias)


def _pays(weight: Tensor) -> bool:
    return bool(_CAN_PACK and torch.backends.mkldnn.enabled and weight.numel() >= LEAST_PACKED)


def use_int8(model: nn.Module) -> None:
    """Quantise the weights and inputs of `model`'s linear layers, for inference only."""
    for layer in model.modules():
        if isinstance(layer, Linear):
            layer.int8 = True
