"""Fitting the classifier that tells search which objects an image shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from ..data.annotations import CaptionedImage
from ..data.batches import Views
from ..modeling.encoder import Standardise
from ..modeling.evidence import Evidence, pool
from ..modeling.inputs import ViewBatch
from .objects import TrainingObjects, shown_classes

_BATCH, _EPOCHS, _MOST_STEPS = 32, 5, 3000
_LOGIT_RATE, _SHRINKING, _BIAS_RATE = 2.0, 1e-3, 3e-2


def fit_evidence(
    train: Sequence[CaptionedImage], views: Views, objects: TrainingObjects, seed: int
) -> Evidence:
    """Train a region classifier on the boxes, and a pooling of its logits on image labels."""
    random, names = np.random.default_rng(seed), list(views.stores)

    def draw(count: int) -> tuple[list[ViewBatch], list[Tensor], Tensor]:
        rows = objects.labelled[random.integers(len(objects.labelled), size=count)]
        batch = views.batch([train[row].id for row in rows])
        places = [views.places(train[row].id) for row in rows]
        shown = [
            np.concatenate(
                [shown_classes(p[name], objects, row) for p, row in zip(places, rows, strict=True)]
            )
            for name in names
        ]
        labels = [torch.from_numpy(each).float() for each in (*shown, objects.present[rows])]
        return [getattr(batch, name) for name in names], labels[:-1], labels[-1]

    sample, shown, present = draw(min(len(train), 8 * _BATCH))
    layers = [
        _Logistic(v.features.float(), labels) for v, labels in zip(sample, shown, strict=True)
    ]
    mix = torch.tensor([1 / len(names), 0] * len(names), requires_grad=True)
    offset = torch.zeros(present.shape[1], requires_grad=True)
    groups = [group for layer in layers for group in layer.groups()]
    groups.append({"params": [mix, offset]})
    optimiser = torch.optim.AdamW(groups, _BIAS_RATE, weight_decay=0)
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * len(train) / _BATCH))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in trange(steps, desc="evidence", unit="step", delay=5):
        batch, shown, present = draw(_BATCH)
        logits = [layer(view.features) for layer, view in zip(layers, batch, strict=True)]
        pooled = [pool(z.detach(), view.packing) for z, view in zip(logits, batch, strict=True)]
        logits.append(torch.cat(pooled, dim=2) @ mix + offset)
        optimiser.zero_grad()
        for guess, truth in zip(logits, (*shown, present), strict=True):
            F.binary_cross_entropy_with_logits(guess, truth, reduction="sum").backward()
        optimiser.step()
        schedule.step()
    weights, biases = zip(*(layer.for_raw_features() for layer in layers), strict=True)
    words, phrases = _naming_words(train, objects)
    fitted = {"weight": torch.cat(weights, dim=1), "bias": torch.stack(biases)}
    return Evidence(
        **fitted, mix=mix.detach(), offset=offset.detach(), words=words, phrases=phrases
    )


class _Logistic:
    """A linear layer on standardised features, which starts at the classes' frequencies."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.scale = Standardise(features.shape[1])
        self.scale.fit(features)
        self.weight = torch.zeros(labels.shape[1], features.shape[1], requires_grad=True)
        self.bias = labels.mean(dim=0).logit(1e-4).requires_grad_()

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(self.scale(features.float()), self.weight, self.bias)

    def groups(self) -> list[dict[str, Any]]:
        """Adam moves each weight by about its rate, so a logit's step is the same at any width."""
        rate = _LOGIT_RATE / len(self.scale.mean)
        weights = {"params": [self.weight], "lr": rate, "weight_decay": _SHRINKING / rate}
        return [weights, {"params": [self.bias]}]

    def for_raw_features(self) -> tuple[Tensor, Tensor]:
        weight = self.weight.detach() / self.scale.spread
        return weight, self.bias.detach() - weight @ self.scale.mean


def _naming_words(
    train: Sequence[CaptionedImage], objects: TrainingObjects
) -> tuple[Tensor, Tensor]:
    """Map each word to the class that it usually names, with exceptions such as "hot dog"."""
    none, vocabulary = len(objects.classes), objects.vocabulary
    alone: dict[int, Counter[int]] = defaultdict(Counter)
    after: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
    captions = [vocabulary.encode(text) for image in train for text in image.tokenized]
    ends = [{end - 1: name for _, end, name in objects.mentions(ids)} for ids in captions]
    naming = {ids[place] for ids, found in zip(captions, ends, strict=True) for place in found}
    for ids, found in zip(captions, ends, strict=True):
        for place, word in enumerate(ids):
            if word in naming:
                alone[word][found.get(place, none)] += 1
                if place:
                    after[ids[place - 1], word][found.get(place, none)] += 1
    words = [none] * len(vocabulary)
    for word, counts in alone.items():
        words[word] = counts.most_common(1)[0][0]
    phrases = [
        (*pair, name)
        for pair, counts in after.items()
        if (name := counts.most_common(1)[0][0]) not in (none, words[pair[1]])
    ]
    return torch.tensor(words), torch.tensor(phrases, dtype=torch.long).view(-1, 3)
