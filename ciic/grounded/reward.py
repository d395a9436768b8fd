"""`grounded`'s terms in SCST's reward, for the objects that a candidate names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from captioner.config import SCSTConfig
from captioner.training.reward import Reward

from .objects import TrainingObjects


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
