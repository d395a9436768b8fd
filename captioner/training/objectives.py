"""The two losses: cross-entropy (Eq. 10) and self-critical sequence training (Eq. 11)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..config import SCSTConfig
from ..data.batches import Batch
from ..errors import InputError
from ..generation.search import allowed_words, beam_search, sample
from ..modeling.inputs import CaptionBatch, ImageBatch, Tokens
from ..modeling.model import CIIC
from .own_losses import OwnLosses, Pass
from .reward import Reward


class StepResult(NamedTuple):
    loss: Tensor
    # For the log, such as the mean reward.
    scalars: Mapping[str, Tensor]
    # The step divides its loss by the mean of this over all its passes and processes.
    divisor: float | None = None


# A model's teacher-forced pass: the model itself, or its DDP wrapper.
Forward = Callable[[ImageBatch, Tokens], Tensor]
Objective = Callable[[CIIC, Batch, Forward | None], StepResult]


@dataclass(frozen=True)
class CrossEntropy:
    """Eq. 10, as a mean over the batch's words."""

    label_smoothing: float = 0.0
    own: OwnLosses | None = None

    def __call__(self, model: CIIC, batch: Batch, forward: Forward | None = None) -> StepResult:
        assert batch.captions is not None
        forward = model if forward is None else forward
        logits = forward(batch.images, batch.captions.inputs)
        targets, weights = batch.captions.targets, batch.captions.weights
        smoothing = self.label_smoothing
        if weights is None:
            loss = F.cross_entropy(logits, targets, label_smoothing=smoothing)
        else:
            losses = F.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")
            loss = (weights * losses).sum()
        seen = Pass(model, batch.indices, batch.images, batch.captions, logits)
        return StepResult(self.own.added_to(loss, seen) if self.own else loss, seen.scalars)


@dataclass(frozen=True)
class SelfCritical:
    """Searches without gradients, then scores the candidates in one pass.

    Both are without dropout, or the gradient would be that of another policy than drew them.
    """

    config: SCSTConfig
    max_words: int
    reward: Reward
    own: OwnLosses | None = None

    def __call__(self, model: CIIC, batch: Batch, forward: Forward | None = None) -> StepResult:
        training = model.training
        try:
            return self._result(model.eval(), batch, model if forward is None else forward)
        finally:
            model.train(training)

    def _result(self, model: CIIC, batch: Batch, forward: Forward) -> StepResult:
        # A compiled pass is quicker with its own encoder.
        images = batch.images if model.compiles_search else model.encode(batch.images)
        count, temperature = self.config.candidates, None
        if self.config.search == "sample":
            temperature = self.config.temperature
            found = sample(model, images, count, self.max_words, temperature=temperature)
        else:
            found = beam_search(model, images, count, self.max_words, n_best=count)
        # Autocast would reuse any weights that it cast for the search, which carry no gradient.
        torch.clear_autocast_cache()
        candidates = [[hypothesis.ids for hypothesis in image] for image in found]
        counts, flat = list(map(len, candidates)), [c for image in candidates for c in image]
        rewards = np.asarray(self.reward(np.repeat(batch.indices, counts).tolist(), flat), float)
        if rewards.shape != (len(flat),) or not np.isfinite(rewards).all():
            raise InputError(
                f"The reward {self.config.reward} must give a finite number for each candidate."
            )
        captions = CaptionBatch.of(candidates).to(images.primary.features.device)
        seen = Pass(model, batch.indices, images, captions, forward(images, captions.inputs))
        seen.log("reward", float(rewards.mean()))
        loss = policy_loss(seen.logits, captions, advantages(rewards, counts), temperature)
        words = len(captions.targets) / len(flat) if self.config.mean_over == "words" else None
        return StepResult(self.own.added_to(loss, seen) if self.own else loss, seen.scalars, words)


def advantages(rewards: NDArray[np.float64], counts: Sequence[int]) -> NDArray[np.float64]:
    """Each reward less the mean of its image's other candidates; 0 for a lone candidate."""
    image = np.repeat(np.arange(len(counts)), counts)
    others = np.asarray(counts)[image] - 1
    baseline = (np.bincount(image, rewards)[image] - rewards) / np.maximum(others, 1)
    return np.where(others > 0, rewards - baseline, 0.0)


def policy_loss(
    logits: Tensor,
    captions: CaptionBatch,
    advantage: NDArray[np.float64],
    temperature: float | None = None,
) -> Tensor:
    """The mean of -advantage * log p(candidate), whose gradient estimates that of Eq. 11.

    Candidates that were sampled come with their `temperature`.
    """
    if temperature:
        # Score under the distribution that was drawn from, or the gradient is biased.
        logits = allowed_words(logits / temperature, captions.inputs.positions)
    surprise = F.cross_entropy(logits, captions.targets, reduction="none")
    caption = (captions.inputs.positions == 0).cumsum(dim=0) - 1
    return (torch.from_numpy(advantage).to(surprise)[caption] * surprise).sum() / len(advantage)
