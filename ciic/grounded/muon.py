"""Muon (Jordan et al., 2024). torch's own insists on bfloat16, which many CPUs only emulate."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from captioner.runtime.devices import has_bfloat16

_MOMENTUM, _ROUNDS = 0.95, 5
# Of the odd polynomial that drives singular values towards 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Its steps are as large as AdamW's, so that both can share a learning rate."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(matrices, {"lr": 1e-3, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                if "mean" not in (state := self.state[matrix]):
                    state["mean"] = torch.zeros_like(matrix)
                ahead = matrix.grad.lerp(state["mean"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                # Not as `alpha`, which takes only a number. In a CUDA graph the rate is a tensor.
                size = 0.2 * max(matrix.shape) ** 0.5 * group["lr"]
                matrix.sub_(_orthogonal(ahead).to(matrix.dtype).mul_(size))


def _orthogonal(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x: Tensor = matrix / matrix.norm().clamp_min(1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR)
    return x
