"""Linear layers that, without gradients on a CPU, multiply by pre-packed or int8 weights."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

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


class Linear(nn.Linear):
    """Search multiplies a few rows at a time, where BLAS spends half its time repacking weights."""

    int8 = False
    # What the packed weights were made from, and those weights.
    _packed: tuple[tuple[int, ...], Any] | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self._is_fast(input):
            # Training needs the memory.
            if not torch.compiler.is_compiling() and self._packed:
                self._packed = None
            return super().forward(input)
        weight, bias = self.weight, self.bias
        bias_version = 0 if bias is None else bias._version
        state = (weight.data_ptr(), weight._version, bias_version, _optimiser_steps, self.int8)
        if self._packed is None or self._packed[0] != state:
            self._packed = state, self._pack()
        product: Tensor
        if self.int8:
            # 7-bit inputs, since 8 can overflow on a CPU without VNNI.
            product = torch.ops.quantized.linear_dynamic(input, self._packed[1], True)
        else:
            product = torch.ops.mkldnn._linear_pointwise(
                input, self._packed[1], bias, "none", [], ""
            )
        return product

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_packed": None}

    def _is_fast(self, rows: Tensor) -> bool:
        if torch.is_grad_enabled() or not rows.is_cpu or rows.dtype != torch.float32:
            return False
        if torch.is_autocast_enabled("cpu") or self.weight.is_inference():
            return False
        packs = _CAN_PACK and torch.backends.mkldnn.enabled and self.weight.numel() >= LEAST_PACKED
        return self.int8 or bool(packs)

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


def use_int8(model: nn.Module) -> None:
    """Round the weights and inputs of `model`'s linear layers, wherever no gradient is taken."""
    for layer in model.modules():
        if isinstance(layer, Linear):
            layer.int8 = True
