"""Dropout. On a CPU, torch's own spends a tenth of a training step drawing its masks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEVELS = 2**16


def draws_own_masks(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def dropout(x: Tensor, rate: float) -> Tensor:
    """As `F.dropout`, with the rate rounded to one in 65,536 on a CPU."""
    if not rate or not draws_own_masks(x):
        return F.dropout(x, rate)
    # Each random number serves four elements.
    numbers = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    levels, dropped = numbers.view(torch.int16)[: x.numel()].view(x.shape), round(rate * _LEVELS)
    mask = levels.float().ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return (x * mask).to(x.dtype)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
