"""The SCST rewards: CIDEr-D on word ids, and `grounded`'s terms for the objects named."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ciic.grounded.objects import TrainingObjects

from ..config import Config, SCSTConfig
from ..data.images import CaptionedImage
from ..data.vocabulary import Vocabulary
from ..metrics.cider import CiderD
from ..modeling.tokens import END
from ..registry import REWARDS

# From training images' indices and a candidate for each, to their rewards.
Reward = Callable[[Sequence[int], Sequence[Sequence[int]]], NDArray[np.float64]]


@dataclass(frozen=True)
class RewardTask:
    """What a registered reward is made from. Its indices are those of `images`."""

    images: Sequence[CaptionedImage]
    vocabulary: Vocabulary
    config: Config


def build_reward(task: RewardTask, objects: TrainingObjects | None) -> Reward:
    scst = task.config.scst
    reward: Reward = REWARDS.make(scst.reward, task.config.plugins, task)
    is_grounded = scst.absent_penalty or scst.present_bonus
    return GroundedReward(reward, objects, scst) if objects and is_grounded else reward


@REWARDS.register("cider")
def _cider(task: RewardTask) -> Reward:
    return CiderReward(task.images, task.vocabulary)


class CiderReward:
    """CIDEr-D with the end token as a word. The references' vectors are computed once."""

    def __init__(self, images: Sequence[CaptionedImage], vocabulary: Vocabulary) -> None:
        references = vocabulary.encode_references(image.tokenized for image in images)
        for caption in itertools.chain.from_iterable(references):
            # Without the end token, stopping at "with a" would cost nothing.
            caption.append(END)
        self.scorer = CiderD(references)

    def __call__(
        self, images: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> NDArray[np.float64]:
        """The reward of each candidate, given the index of its training image."""
        return self.scorer.score(images, candidates)


@dataclass(frozen=True)
class GroundedReward:
    """Another reward, minus a penalty for each absent object that a candidate names.

    It adds a bonus for each correct object, so the model cannot win by naming none.
    """

    other: Reward
    objects: TrainingObjects
    config: SCSTConfig

    def __call__(
        self, images: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> NDArray[np.float64]:
        rewards = np.array(self.other(images, candidates), float)
        for row, (image, candidate) in enumerate(zip(images, candidates, strict=True)):
            named = list({name for *_, name in self.objects.mentions(candidate)})
            there = self.objects.present[image, named].sum()
            rewards[row] += self.config.present_bonus * there
            rewards[row] -= self.config.absent_penalty * (len(named) - there)
        return rewards
