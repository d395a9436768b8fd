"""Changes to a frozen network that make it faster on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

# oneDNN's quantised product, which torch has on x86.
HAS_INT8 = hasattr(torch.ops.onednn, "qlinear_prepack") and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)


def align_attention_inputs(model: nn.Module) -> None:
    """torch's own attention copies its frozen weights for each token, unless tokens come first."""

    def tokens_first(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != 3 or inputs[1] is not inputs[2] or inputs[0] is inputs[1]:
            return inputs
        keys = inputs[1].transpose(0, 1).contiguous().transpose(0, 1)
        return inputs[0], keys, keys

    for layer in model.modules():
        if isinstance(layer, nn.MultiheadAttention) and layer.batch_first:
            layer.register_forward_pre_hook(tokens_first)


def use_int8(blocks: nn.Module, dtype: torch.dtype) -> None:
    """Round the linear layers in `blocks` to 8 bits. They give their results in `dtype`."""
    for name, layer in list(blocks.named_modules()):
        if type(layer) is nn.Linear:
            blocks.set_submodule(name, _Int8Linear(layer, dtype))
        elif isinstance(layer, nn.GELU) or type(layer).__name__ == "GELUTanh":
            # oneDNN's exact GELU is three times as fast as tanh's, and differs by under 0.001.
            blocks.set_submodule(name, nn.GELU())


class _Int8Linear(nn.Module):
    """Each token has its own scale, since a few of a photo's tokens are far larger than most."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Some networks read these themselves.
        self.weight, self.bias, self.dtype = layer.weight, layer.bias, dtype
        weight = layer.weight.float()
        # Without VNNI, sums of products of 8 bits by 8 can overflow.
        most = 127 if torch.cpu._is_vnni_supported() else 63
        self.scales = weight.abs().amax(dim=1).clamp_min(1e-12) / most
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        rounded = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2).to(self.dtype)
        largest = torch.maximum(rows.amax(dim=1), -rows.amin(dim=1))
        # One short of 127, which bfloat16 could round past.
        steps = largest.clamp_min_(1e-6).div_(126)[:, None]
        unsigned = (rows / steps).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(128)
        result: Tensor = torch.ops.onednn.qlinear_pointwise(
            *(unsigned, 1.0, 128, self.packed, self.scales, self.zeros, None),
            *(1.0, 0, self.dtype, "none", [], ""),
        )
        if self.bias is None:
            result.mul_(steps)
        else:
            torch.addcmul(self.bias.to(self.dtype), result, steps, out=result)
        return result.reshape(*tokens.shape[:-1], -1)
