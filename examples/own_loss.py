"""A loss of your own, against saying a word twice (Welleck et al., 2020), and a number to log.

ciic fit ... --plugin examples/own_loss.py xe.losses=unlikelihood plugins.unlikelihood.weight=0.5
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ciic.plugins import LOSSES, Pass, RewardTask


@dataclass
class Settings:
    weight: float = 1.0


@LOSSES.register("unlikelihood", Settings)
def unlikelihood(task: RewardTask, settings: Settings) -> Callable[[Pass], Tensor]:
    def loss(seen: Pass) -> Tensor:
        tokens, chances = seen.captions.inputs, seen.logits.float().softmax(dim=1)
        # A row for each word: the words of its caption so far.
        said = tokens.by_caption.pad(torch.nn.functional.one_hot(tokens.ids, len(task.vocabulary)))
        said = tokens.by_caption.unpad(said.cumsum(dim=1)) > 0
        again = (chances * said.scatter(1, seen.captions.targets[:, None], False)).sum(dim=1)
        seen.log("chance_of_a_repeat", again.mean())
        return -settings.weight * torch.log1p(-0.999 * again).mean()

    return loss
