"""SCST's reward: CIDEr-D on word ids."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..config import Config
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


def build_reward(task: RewardTask) -> Reward:
    reward: Reward = REWARDS.make(task.config.scst.reward, task.config.plugins, task)
    return reward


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
