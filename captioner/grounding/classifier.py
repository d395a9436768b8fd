"""A grounded model's object classifier, and the penalty in search for objects that it doubts."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modeling.inputs import ImageBatch
from ..modeling.packing import Packing


def pool(logits: Tensor, packing: Packing) -> Tensor:
    """Max-pool and mean-pool the regions' logits [m, K] over each image, to [B, K, 2]."""
    padded = packing.pad(logits)
    if packing.mask is None:
        return torch.stack([padded.amax(dim=1), padded.mean(dim=1)], dim=2)
    real = packing.mask[:, 0, 0, :, None]
    greatest = padded.masked_fill(~real, -math.inf).amax(dim=1)
    return torch.stack([greatest, padded.sum(dim=1) / real.sum(dim=1)], dim=2)


class ObjectClassifier(nn.Module):
    """A fixed linear classifier of regions into K classes, with the words that name them.

    It judges each region alone, so the objects elsewhere in the image cannot sway it.
    """

    # [K, the views' widths together] and [views, K].
    weight: Tensor
    bias: Tensor
    # [2 * views] and [K]: from the views' pooled logits to the image's.
    mix: Tensor
    offset: Tensor
    # The class [V] that each word names, or K for none.
    words: Tensor
    # [P, 3]: a word, the next, and the class that this one then names, as in "hot dog".
    phrases: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in ("weight", "bias", "mix", "offset", "words", "phrases"):
            self.register_buffer(name, tensors[name].clone())

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], prefix: str) -> Self | None:
        ours = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        return cls(**ours) if ours else None

    def forward(self, images: ImageBatch) -> Tensor:
        """The log-odds [B, K] that each class is present."""
        views = [view for view in (images.primary, images.iod) if view][: len(self.bias)]
        weights = self.weight.split([view.features.shape[1] for view in views], dim=1)
        pooled = [
            pool(F.linear(view.features.to(weight), weight, bias), view.packing)
            for view, weight, bias in zip(views, weights, self.bias, strict=True)
        ]
        return torch.cat(pooled, dim=2) @ self.mix + self.offset

    def doubts(self, images: ImageBatch, weight: float) -> "Doubts":
        """Naming an object that is present with the probability p costs `-weight * log(p)`."""
        costs = F.pad(-weight * F.logsigmoid(self(images)).float(), (0, 1))
        before, word, named = self.phrases.T
        alone = costs[:, self.words]
        return Doubts(alone, costs[:, named] - alone[:, word], before, word)

    def counters(self, images: ImageBatch) -> list[Callable[[Sequence[int]], float]]:
        """For each image: how many of the classes that a caption names it is expected to show."""
        words, phrases = self.words.tolist(), {(a, b): k for a, b, k in self.phrases.tolist()}

        def count(chances: list[float], ids: Sequence[int]) -> float:
            pairs = itertools.pairwise([-1, *ids])
            named: set[int] = {phrases.get(pair, words[pair[1]]) for pair in pairs}
            return sum(chances[k] for k in named)

        rows = F.pad(self(images).float().sigmoid(), (0, 1)).tolist()
        return [functools.partial(count, chances) for chances in rows]


@dataclass(frozen=True)
class Doubts:
    """The penalty of each word [B, V], and each two-word phrase's correction to it [B, P]."""

    alone: Tensor
    in_phrase: Tensor
    before: Tensor
    word: Tensor

    def penalise(self, scores: Tensor, last: Tensor) -> Tensor:
        """Lower, in place, the scores [B, K, V] of the words after `last` [B, K]."""
        extra = self.in_phrase[:, None] * (last[:, :, None] == self.before)
        return scores.sub_(self.alone[:, None]).index_add_(2, self.word, -extra)

    def total(self, image: int, ids: Sequence[int]) -> float:
        """What search charged one image's caption in all."""
        words = torch.tensor(ids, device=self.alone.device)
        phrases = (words[:-1, None] == self.before) & (words[1:, None] == self.word)
        return float(self.alone[image, words].sum() + (phrases * self.in_phrase[image]).sum())

    def select(self, images: Tensor) -> Self:
        return replace(self, alone=self.alone[images], in_phrase=self.in_phrase[images])
