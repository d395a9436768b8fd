"""Faster inference on a CPU, from weights that are packed once, in floats or in int8.

Search multiplies a few rows at a time, where BLAS spends half its time arranging the weights.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .devices import has_bfloat16

CAN_PACK = hasattr(torch.ops.mkldnn, "_reorder_linear_weight") and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
# Below this many weights, a call to oneDNN costs more than packing saves.
LEAST_PACKED = 512 * 512

Product = Callable[[Tensor], Tensor]


def packed_dtype(weight: Tensor) -> torch.dtype | None:
    """The type in which a packed copy of `weight` would be faster now, if in any."""
    if not (_is_frozen(weight) and CAN_PACK and torch.backends.mkldnn.enabled):
        return None
    if torch.is_autocast_enabled("cpu"):
        is_fast = has_bfloat16(weight.device) and torch.get_autocast_dtype("cpu") == torch.bfloat16
        return torch.bfloat16 if is_fast else None
    if weight.dtype == torch.bfloat16 and has_bfloat16(weight.device):
        return torch.bfloat16
    is_large = weight.dtype == torch.float32 and weight.numel() >= LEAST_PACKED
    return torch.float32 if is_large else None


def pack(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Product:
    """The function `rows @ weight.T + bias`, without gradients."""
    weight = weight.detach()
    if dtype == torch.int8:
        scales = weight.abs().amax(dim=1).clamp_min(1e-12) / 127
        zeros = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings():
            # torch means to move these kernels to another package.
            warnings.simplefilter("ignore")
            rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
            packed = torch.ops.quantized.linear_prepack(rounded, bias)
        # 7-bit inputs, since 8 can overflow on a CPU without VNNI.
        return lambda rows: torch.ops.quantized.linear_dynamic(rows, packed, True)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), 32)
    bias = None if bias is None else bias.to(dtype)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(
        rows.to(dtype), packed, bias, "none", [], ""
    )


def _is_frozen(weight: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    return not torch.is_grad_enabled() and weight.is_cpu and not weight.is_inference()


class PackedLinear(nn.Linear):
    int8 = False
    # The state of the weights when they were packed, and the product with them.
    packed: tuple[object, Product] | None = None

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        is_int8 = self.int8 and _is_frozen(weight) and not torch.is_autocast_enabled("cpu")
        if not (dtype := torch.int8 if is_int8 else packed_dtype(weight)):
            if not torch.compiler.is_compiling():
                self.packed = None  # Training needs the memory.
            return super().forward(input)
        state = dtype, [(t.data_ptr(), t._version) for t in (weight, bias) if t is not None]
        if self.packed is None or self.packed[0] != state:
            self.packed = state, pack(weight, bias, dtype)
        return self.packed[1](input)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packed": None}


def pack_linears(model: nn.Module) -> list[PackedLinear]:
    """Let the model's linear layers pack their weights whenever it runs without gradients."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = PackedLinear
    return [layer for layer in model.modules() if isinstance(layer, PackedLinear)]
