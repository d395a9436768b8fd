"""Which library multiplies on a CPU. A rule decides, and never a timing, so that runs repeat."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_reorder_linear_weight") and (
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
)
HAS_BFLOAT16 = bool(HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported())
# AMD's Zen 4 and later, where MKL, torch's default, leaves half of each vector unused. Intel's
# processors with these instructions have AMX too.
PREFERS_ONEDNN = HAS_BFLOAT16 and not torch.cpu._is_amx_tile_supported()
# Below either, oneDNN spends more on arranging the weights than it saves.
LEAST_ROWS, LEAST_WEIGHTS = 64, 256 * 256


def onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, without gradients. The weight may be transposed, or packed."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


def pack(weight: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """In oneDNN's own layout, which saves arranging it for each product."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(
        weight.detach().to(dtype).contiguous(), 32
    )
    return packed


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows, weight)
        return onednn(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needs = context.saved_tensors, context.needs_input_grad
        gradient = gradient.contiguous()
        of_weight = None
        if needs[1]:
            # The first factor is copied, and the result has the weight's own layout.
            is_plain = weight.is_contiguous()
            of_weight = onednn(gradient.T, rows.T) if is_plain else onednn(rows.T, gradient.T).T
        of_rows = onednn(gradient, weight.T) if needs[0] else None
        return of_rows, of_weight, gradient.sum(dim=0) if needs[2] else None


def multiply(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`, by the faster library for this processor and shape."""
    if (
        PREFERS_ONEDNN
        and not torch.compiler.is_compiling()
        and rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and rows.ndim == 2
        and len(rows) >= LEAST_ROWS
        and weight.numel() >= LEAST_WEIGHTS
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
    ):
        product: Tensor = _Product.apply(rows, weight, bias)
        return product
    return F.linear(rows, weight, bias)
