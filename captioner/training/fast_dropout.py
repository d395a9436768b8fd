"""Dropout for training on a CPU, where torch's own makes a step over a tenth longer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modeling.layers import DotProduct, KeyValues, attention_weights

_LEVELS = 2**16


def _draws_own_masks(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def dropout(x: Tensor, rate: float) -> Tensor:
    """As `F.dropout`, with the rate rounded to one in 65,536 on a CPU."""
    if not rate or not _draws_own_masks(x):
        return F.dropout(x, rate)
    # Each random number serves four elements.
    numbers = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    levels, dropped = numbers.view(torch.int16)[: x.numel()].view(x.shape), round(rate * _LEVELS)
    mask = levels.float().ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return (x * mask).to(x.dtype)


class _Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


class _DotProduct(DotProduct):
    def forward(self, queries: Tensor, source: KeyValues, causal: bool) -> Tensor:
        if not (self.training and self.dropout and _draws_own_masks(queries)):
            return super().forward(queries, source, causal)
        # With dropout, torch has no fused kernel for a CPU anyway.
        return dropout(attention_weights(queries, source, causal), self.dropout) @ source.values


def use_fast_dropout(model: nn.Module) -> None:
    faster: dict[type, type] = {nn.Dropout: _Dropout, DotProduct: _DotProduct}
    for layer in model.modules():
        layer.__class__ = faster.get(type(layer), type(layer))
