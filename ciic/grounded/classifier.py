"""A grounded model's object classifier, and the penalty in search for objects that it doubts."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captioner.generation.decoding import ScoreProcessor
from captioner.metrics.tally import Array
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.packing import Packing

from .beams import Said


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

    def doubts(self, logits: Tensor, weight: float) -> "Doubts":
        """Naming an object that is present with the probability p costs `-weight * log(p)`."""
        costs = F.pad(-weight * F.logsigmoid(logits).float(), (0, 1))
        before, word, named = self.phrases.T
        alone = costs[:, self.words]
        return Doubts(alone, costs[:, named] - alone[:, word], before, word)

    def findings(self, logits: Tensor) -> "Findings":
        logs = F.pad(F.logsigmoid(logits).float(), (0, 1))
        return Findings(logs.cpu().double().numpy(), *self._tables)

    @functools.cached_property
    def _tables(self) -> tuple[Array, dict[tuple[int, int], int]]:
        return self.words.cpu().numpy(), {(a, b): k for a, b, k in self.phrases.tolist()}


@dataclass(frozen=True)
class Findings:
    """What the classifier found in some images, to judge whole captions by."""

    # [B, K + 1]: the log-probability of each class, and then 0 for no class.
    logs: Array
    words: Array
    phrases: dict[tuple[int, int], int]

    def doubts(self, said: Said) -> Array:
        """What a check of weight 1 charges each caption in all."""
        doubts: Array = -self.logs[said.images[:, None], self._classes(said)].sum(axis=1)
        return doubts

    def shown(self, said: Said) -> Array:
        """How many of the classes that each caption names its image is expected to show."""
        is_named = np.zeros((len(said.words), self.logs.shape[1]), bool)
        np.put_along_axis(is_named, self._classes(said), True, axis=1)
        shown: Array = (np.exp(self.logs)[said.images] * is_named)[:, :-1].sum(axis=1)
        return shown

    def _classes(self, said: Said) -> Array:
        classes: Array = self.words[said.words]
        # A batch has few different pairs of words.
        size = len(self.words)
        pairs, places = np.unique(
            said.words[:, :-1] * size + said.words[:, 1:], return_inverse=True
        )
        named = np.array([self.phrases.get(divmod(pair, size), -1) for pair in pairs.tolist()], int)
        named = named[places].reshape(classes[:, 1:].shape)
        classes[:, 1:] = np.where(named < 0, classes[:, 1:], named)
        return classes


@dataclass(frozen=True)
class Doubts(ScoreProcessor):
    """The penalty of each word [B, V], and each two-word phrase's correction to it [B, P]."""

    alone: Tensor
    in_phrase: Tensor
    before: Tensor
    word: Tensor

    def apply(self, scores: Tensor, said: Tensor) -> None:
        extra = self.in_phrase[:, None] * (said[:, :, -1:] == self.before)
        scores.sub_(self.alone[:, None]).index_add_(2, self.word, -extra)

    def select(self, images: Tensor) -> Self:
        return replace(self, alone=self.alone[images], in_phrase=self.in_phrase[images])
