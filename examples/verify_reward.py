"""An SCST reward of your own: CIDEr, less the claims that `ciic verify` expects to be false.

ciic fit ... --plugin examples/verify_reward.py scst.skip=false scst.reward=verify
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ciic import InputError
from ciic.plugins import REWARDS, Caption, Checker, RewardTask


@dataclass
class Settings:
    # What one false claim costs. A typical CIDEr is 1.
    cost: float = 0.5
    detector: str | None = None
    # A judge would check more than objects, but must be asked about every new candidate.
    judge: str = "none"


@REWARDS.register("verify", Settings)
class VerifyReward:
    def __init__(self, task: RewardTask, settings: Settings) -> None:
        if not task.config.data.images:
            raise InputError("The reward verify needs the photos' folder. Set data.images.")
        self.task, self.cost, self.folder = task, settings.cost, Path(task.config.data.images)
        self.cider = REWARDS["cider"](task)
        # It keeps what it saw in each photo, so the first epoch is the slow one.
        self.checker = Checker(settings.detector, device=task.config.device, judge=settings.judge)

    def __call__(
        self, images: Sequence[int], candidates: Sequence[Sequence[int]]
    ) -> NDArray[np.float64]:
        photos = (self.folder / self.task.images[k].file for k in images)
        texts = map(self.task.vocabulary.decode, candidates)
        rewards: NDArray[np.float64] = self.cider(images, candidates)
        for row, record in enumerate(self.checker(map(Caption, photos, texts))):
            if "error" in record:
                raise InputError(record["error"])
            chances = [each["probability"] for each in (*record["objects"], *record["claims"])]
            false = sum(1 - p for p in chances if p is not None) + ("problem" in record)
            rewards[row] -= self.cost * false
        return rewards
