"""The optimisers and their learning-rate schedules."""

import math

import torch
from torch import nn

from ..config import StageConfig
from ..modeling.model import CIIC
from ..registry import OPTIMIZERS


def build_optimizers(model: CIIC, stage: StageConfig) -> dict[str, torch.optim.Optimizer]:
    """By the names of their states in a checkpoint."""
    optimizers: dict[str, torch.optim.Optimizer] = {}
    parameters = list(model.parameters())
    if stage.optimizer == "muon":
        # Tables of words stay with Adam, as Muon's authors advise.
        layers = (m for m in model.modules() if isinstance(m, nn.Linear))
        matrices = [layer.weight for layer in layers if layer is not model.decoder.output]
        taken = set(map(id, matrices))
        parameters = [each for each in parameters if id(each) not in taken]
        optimizers["muon"] = OPTIMIZERS["muon"](matrices, stage.weight_decay)
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": stage.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    # Noam's schedule comes with the Transformer's Adam settings; otherwise Adam's own.
    betas, eps = ((0.9, 0.98), 1e-9) if stage.schedule == "noam" else ((0.9, 0.999), 1e-8)
    return optimizers | {"optimizer": torch.optim.AdamW(groups, betas=betas, eps=eps, fused=True)}


def learning_rate(stage: StageConfig, width: int, step: int, total_steps: int) -> float:
    """The learning rate at a step, counted from 1. It has no state to save or restore."""
    warmup = stage.warmup_steps
    peak = 1 / math.sqrt(width * warmup) if stage.lr is None else stage.lr
    if step <= warmup:
        return peak * step / warmup
    if stage.schedule == "noam":
        return peak * math.sqrt(warmup / step)
    if stage.schedule == "cosine":
        return peak * (1 + math.cos(math.pi * (step - warmup - 1) / (total_steps - warmup))) / 2
    return peak
