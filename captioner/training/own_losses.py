"""Plug-ins' losses, which are added to a stage's own, and the numbers that they log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..errors import InputError
from ..modeling.inputs import CaptionBatch, ImageBatch
from ..modeling.model import CIIC
from ..registry import LOSSES, names_in
from .reward import RewardTask


@dataclass(frozen=True)
class Pass:
    """One teacher-forced pass, over references in XE and over candidates in SCST."""

    model: CIIC
    # The images' places among the task's.
    indices: Sequence[int]
    images: ImageBatch
    captions: CaptionBatch
    # [t, V], for `captions.targets`.
    logits: Tensor
    scalars: dict[str, Tensor] = field(default_factory=dict)

    def log(self, name: str, value: Tensor | float) -> None:
        """Show a number in the log and in TensorBoard. It is read later, so no step waits."""
        if name in (*self.scalars, "loss", "lr"):
            raise InputError(f"Two numbers are logged as {name!r}. Rename the plug-in's.")
        self.scalars[name] = torch.as_tensor(value).detach().float().mean()


class OwnLosses:
    def __init__(self, names: str | None, task: RewardTask) -> None:
        self.losses: dict[str, Callable[[Pass], Tensor | None]] = {
            name: LOSSES.make(name, task.config.plugins, task) for name in names_in(names or "")
        }

    def added_to(self, loss: Tensor, seen: Pass) -> Tensor:
        for name, each in self.losses.items():
            if (value := each(seen)) is None:
                continue
            if not isinstance(value, Tensor) or value.ndim:
                raise InputError(f"The loss {name} must give a tensor of one number, or None.")
            seen.log(name, value)
            loss = loss + value
        return loss
