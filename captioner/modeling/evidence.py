"""Which objects the regions show, judged without any caption, and search's penalty for the rest."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .inputs import ImageBatch, ViewBatch


class Check(NamedTuple):
    """An object whose presence has the probability p costs `weight * log(below / p)`, if over 0."""

    weight: float
    below: float


def pooled(images: ImageBatch) -> Tensor:
    """Each feature's mean and greatest value over an image's regions, for all views: [B, F]."""

    def pool(view: ViewBatch) -> Tensor:
        padded, real = view.packing.pad(view.features.float()), view.packing.mask
        if real is None:
            return torch.cat([padded.mean(dim=1), padded.amax(dim=1)], dim=1)
        real = real[:, 0, 0, :, None]
        greatest = padded.masked_fill(~real, -math.inf).amax(dim=1)
        return torch.cat([padded.sum(dim=1) / real.sum(dim=1), greatest], dim=1)

    return torch.cat([pool(view) for view in (images.primary, images.iod) if view], dim=1)


class Evidence(nn.Module):
    """A fixed linear classifier of K classes, with the words that name them."""

    weight: Tensor
    bias: Tensor
    # The class [V] that each word names, or K for none.
    words: Tensor
    # [P, 3]: a word, the next, and the class that this one then names, as in "hot dog".
    phrases: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in ("weight", "bias", "words", "phrases"):
            self.register_buffer(name, tensors[name].clone())

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], prefix: str) -> Self | None:
        ours = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        return cls(**ours) if ours else None

    def forward(self, images: ImageBatch) -> Tensor:
        """The log-odds [B, K] that each class is present."""
        return F.linear(pooled(images).to(self.weight), self.weight, self.bias)

    def doubts(self, images: ImageBatch, check: Check) -> "Doubts":
        costs = check.weight * (math.log(check.below) - F.logsigmoid(self(images))).clamp_min(0)
        costs = F.pad(costs.float(), (0, 1))
        before, word, named = self.phrases.T
        alone = costs[:, self.words]
        return Doubts(alone, costs[:, named] - alone[:, word], before, word)


@dataclass(frozen=True)
class Doubts:
    """What each word costs in each of B images [B, V], and what each phrase adds to it [B, P]."""

    alone: Tensor
    in_phrase: Tensor
    before: Tensor
    word: Tensor

    def penalise(self, scores: Tensor, last: Tensor) -> Tensor:
        """Lower, in place, the scores [B, K, V] of the words after `last` [B, K]."""
        extra = self.in_phrase[:, None] * (last[:, :, None] == self.before)
        return scores.sub_(self.alone[:, None]).index_add_(2, self.word, -extra)

    def select(self, images: Tensor) -> Self:
        return replace(self, alone=self.alone[images], in_phrase=self.in_phrase[images])
