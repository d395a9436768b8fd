"""SCST's baseline as Rennie et al. (2017) define it."""

import numpy as np
import pytest
import torch

from captioner.config import SCSTConfig, load_config
from captioner.data.batches import Batch
from captioner.errors import InputError
from captioner.modeling.tokens import END, SPECIALS
from captioner.training.objectives import SelfCritical
from tests.support import batch_of, random_images, small_model, word_log_probabilities


@torch.no_grad()
def greedy_caption(model, image, limit):
    caption = []
    while len(caption) < limit and END not in caption:
        allowed = [*range(len(SPECIALS), 11), *([END] if caption else [])]
        scores = [word_log_probabilities(model, image, [*caption, w])[-1] for w in allowed]
        caption.append(allowed[int(np.argmax(scores))])
    return caption


def test_the_loss_is_minus_the_gain_over_greedy_times_the_log_probability():
    model, images, asked = small_model().eval(), random_images((3, 2), (2, 4)), []

    def reward(indices, captions):
        asked.append(captions)
        return [index + sum(caption) / 10 for index, caption in zip(indices, captions, strict=True)]

    settings = SCSTConfig(search="beam", candidates=3, baseline="greedy")
    loss = SelfCritical(settings, 4, reward)(model, Batch([5, 9], batch_of(images))).loss
    candidates, greedy = asked
    assert greedy == [greedy_caption(model, image, 4) for image in images]
    expected = [
        -(sum(caption) - sum(greedy[k // 3]))
        / 10
        * float(word_log_probabilities(model, images[k // 3], caption).sum().detach())
        for k, caption in enumerate(candidates)
    ]
    assert np.any(expected)
    assert loss.item() == pytest.approx(np.mean(expected), rel=1e-4)


def test_one_candidate_needs_the_greedy_baseline():
    assert load_config("tiny", ["scst.candidates=1", "scst.baseline=greedy"]).scst.candidates == 1
    with pytest.raises(InputError, match=r"needs scst\.baseline=greedy"):
        load_config("tiny", ["scst.candidates=1"])
