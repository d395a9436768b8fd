"""An SCST reward that penalises absent objects, and pays for present ones so that silence loses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..config import SCSTConfig
from ..reward import Reward
from .objects import TrainingObjects


@dataclass(frozen=True)
class GroundedReward:
    cider: Reward
    objects: TrainingObjects
    config: SCSTConfig

    def __call__(
        self, images: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> NDArray[np.float64]:
        rewards = self.cider(images, candidates)
        for row, (image, candidate) in enumerate(zip(images, candidates, strict=True)):
            named = list({name for *_, name in self.objects.mentions(candidate)})
            there = self.objects.present[image, named].sum()
            rewards[row] += self.config.present_bonus * there
            rewards[row] -= self.config.absent_penalty * (len(named) - there)
        return rewards
