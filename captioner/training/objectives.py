"""The two losses: cross-entropy (Eq. 10) and self-critical sequence training (Eq. 11)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..config import SCSTConfig
from ..data.batches import Batch
from ..data.buckets import padded_captions
from ..errors import InputError
from ..generation.search import Hypothesis, allowed_words, beam_search, sample
from ..modeling.inputs import CaptionBatch, ImageBatch, Tokens
from ..modeling.model import CIIC
from .compiling import uncompiled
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


# Each image's captions.
Found = Sequence[Sequence[Hypothesis]]


class Candidates(NamedTuple):
    """What SCST's search found for a batch. A word weighs its caption's share of the advantage."""

    captions: CaptionBatch
    mean_reward: float
    # As in `StepResult`.
    divisor: float | None


@dataclass(frozen=True)
class SelfCritical:
    """Searches without gradients, then scores the candidates in one pass.

    Both are without dropout, or the gradient would be that of another policy than drew them.
    """

    config: SCSTConfig
    max_words: int
    reward: Reward
    own: OwnLosses | None = None

    @property
    def temperature(self) -> float | None:
        """None for a beam."""
        return self.config.temperature if self.config.search == "sample" else None

    def __call__(self, model: CIIC, batch: Batch, forward: Forward | None = None) -> StepResult:
        training = model.training
        try:
            return self._result(model.eval(), batch, model if forward is None else forward)
        finally:
            model.train(training)

    def _result(self, model: CIIC, batch: Batch, forward: Forward) -> StepResult:
        images, count = model.encode(batch.images), self.config.candidates
        with uncompiled():
            if self.temperature:
                found = sample(model, images, count, self.max_words, temperature=self.temperature)
            else:
                found = beam_search(model, images, count, self.max_words, n_best=count)
            is_greedy = self.config.baseline == "greedy"
            greedy = beam_search(model, images, 1, self.max_words) if is_greedy else None
        # Autocast would reuse any weights that it cast for the search, which carry no gradient.
        torch.clear_autocast_cache()
        captions, mean_reward, divisor = self.rewarded(model, batch, found, greedy)
        seen = Pass(model, batch.indices, images, captions, forward(images, captions.inputs))
        seen.log("reward", mean_reward)
        loss = policy_loss(seen.logits, captions, self.temperature)
        return StepResult(
            self.own.added_to(loss, seen) if self.own else loss, seen.scalars, divisor
        )

    def rewarded(
        self, model: CIIC, batch: Batch, found: Found, greedy: Found | None = None
    ) -> Candidates:
        """The part of a step that runs on the CPU, between the search and the pass."""
        by_image = [[hypothesis.ids for hypothesis in image] for image in found]
        counts, flat = list(map(len, by_image)), [ids for image in by_image for ids in image]
        rewards = self._rewards(batch, found)
        if greedy:
            # Rennie et al. (2017): the reward of the caption that greedy decoding gives.
            gains = rewards - np.repeat(self._rewards(batch, greedy), counts)
        else:
            gains = advantages(rewards, counts)
        by_word = np.repeat(gains / len(flat), list(map(len, flat)))
        weights = torch.from_numpy(by_word).to(model.decoder.output.weight.dtype)
        captions = replace(CaptionBatch.of(by_image), weights=weights)
        if batch.is_padded:
            captions = padded_captions(captions)
        divisor = len(by_word) / len(flat) if self.config.mean_over == "words" else None
        return Candidates(captions.to(model.device), float(rewards.mean()), divisor)

    def _rewards(self, batch: Batch, found: Found) -> NDArray[np.float64]:
        images = np.repeat(batch.indices, list(map(len, found))).tolist()
        rewards = np.asarray(self.reward(images, [h.ids for image in found for h in image]), float)
        if rewards.shape != (len(images),) or not np.isfinite(rewards).all():
            raise InputError(
                f"The reward {self.config.reward} must give a finite number for each candidate."
            )
        return rewards


def advantages(rewards: NDArray[np.float64], counts: Sequence[int]) -> NDArray[np.float64]:
    """Each reward less the mean of its image's other candidates; 0 for a lone candidate."""
    image = np.repeat(np.arange(len(counts)), counts)
    others = np.asarray(counts)[image] - 1
    baseline = (np.bincount(image, rewards)[image] - rewards) / np.maximum(others, 1)
    return np.where(others > 0, rewards - baseline, 0.0)


def policy_loss(logits: Tensor, captions: CaptionBatch, temperature: float | None = None) -> Tensor:
    """The mean of -advantage * log p(candidate), whose gradient estimates that of Eq. 11.

    The advantages are in the captions' weights. Samples come with their `temperature`.
    """
    assert captions.weights is not None
    if temperature:
        # Score under the distribution that was drawn from, or the gradient is biased.
        logits = allowed_words(logits / temperature, captions.inputs.positions)
    return (captions.weights * F.cross_entropy(logits, captions.targets, reduction="none")).sum()
