"""Fitting the classifier that tells search which objects an image shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import trange

from captioner.data.batches import Views
from captioner.data.images import CaptionedImage
from captioner.modeling.encoder import Standardise
from captioner.modeling.inputs import ViewBatch

from .classifier import ObjectClassifier, pool
from .objects import TrainingObjects, shown_classes

_BATCH, _EPOCHS, _MOST_STEPS = 32, 5, 3000
_LOGIT_RATE, _SHRINKING, _BIAS_RATE = 2.0, 1e-3, 3e-2
_EARLIER_PACE = 0.2


class Earlier(NamedTuple):
    """The classifier of the model that is fine-tuned, and its classes."""

    classifier: ObjectClassifier
    names: Sequence[str]


def fit_classifier(
    train: Sequence[CaptionedImage],
    views: Views,
    objects: TrainingObjects,
    seed: int,
    earlier: Earlier | None = None,
) -> ObjectClassifier:
    """Train a region classifier on the boxes, and a pooling of its logits on image labels.

    A class that `earlier` has too starts from there and moves slowly, as photos may be few.
    """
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
    known = {name: k for k, name in enumerate(earlier.names)} if earlier else {}
    ours = [k for name, k in objects.classes.items() if name in known]
    if earlier and ours:
        theirs, old = [known[name] for name in objects.classes if name in known], earlier.classifier
        parts = old.weight[theirs].split([view.features.shape[1] for view in sample], dim=1)
        for layer, weight, bias in zip(layers, parts, old.bias[:, theirs], strict=True):
            layer.start_from(ours, weight, bias)
        mix = old.mix.clone()
        offset.data[ours] = old.offset[theirs]
    groups = [group for layer in layers for group in layer.groups()]
    groups.append({"params": [each for each in (mix, offset) if each.requires_grad]})
    optimiser = torch.optim.AdamW(groups, _BIAS_RATE, weight_decay=0)
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * len(train) / _BATCH))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in trange(steps, desc="object classifier", unit="step", delay=5):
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
    if earlier and ours:
        words, phrases = _with_earlier_words(words, phrases, earlier, objects)
    fitted = {"weight": torch.cat(weights, dim=1), "bias": torch.stack(biases)}
    return ObjectClassifier(
        **fitted, mix=mix.detach(), offset=offset.detach(), words=words, phrases=phrases
    )


class _Logistic:
    """A linear layer on standardised features, which starts at the classes' frequencies."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.scale = Standardise(features.shape[1])
        self.scale.fit(features)
        self.weight = torch.zeros(labels.shape[1], features.shape[1], requires_grad=True)
        self.bias = labels.mean(dim=0).logit(1e-4).requires_grad_()
        # A fixed part of the weights, and the pace at which each class learns beside it.
        self.fixed, self.pace = torch.zeros_like(self.weight), torch.ones(labels.shape[1], 1)

    def start_from(self, classes: list[int], weight: Tensor, bias: Tensor) -> None:
        self.fixed[classes], self.pace[classes] = weight * self.scale.spread, _EARLIER_PACE
        self.bias.data[classes] = bias + weight @ self.scale.mean

    def __call__(self, features: Tensor) -> Tensor:
        weight = self.fixed + self.pace * self.weight
        return F.linear(self.scale(features.float()), weight, self.bias)

    def groups(self) -> list[dict[str, Any]]:
        """Adam moves each weight by about its rate, so a logit's step is the same at any width."""
        rate = _LOGIT_RATE / len(self.scale.mean)
        weights = {"params": [self.weight], "lr": rate, "weight_decay": _SHRINKING / rate}
        return [weights, {"params": [self.bias]}]

    def for_raw_features(self) -> tuple[Tensor, Tensor]:
        weight = (self.fixed + self.pace * self.weight.detach()) / self.scale.spread
        return weight, self.bias.detach() - weight @ self.scale.mean


def _with_earlier_words(
    words: Tensor, phrases: Tensor, earlier: Earlier, objects: TrainingObjects
) -> tuple[Tensor, Tensor]:
    """The model can still say words that the new captions lack, and they are still checked."""
    none, old = len(objects.classes), earlier.classifier
    ours = torch.tensor([*(objects.classes.get(name, none) for name in earlier.names), none])
    rows = {(a, b): k for a, b, k in old.phrases.tolist()}
    rows = {pair: int(ours[k]) for pair, k in rows.items() if ours[k] != none}
    rows |= {(a, b): k for a, b, k in phrases.tolist()}
    joined = torch.tensor([(*pair, k) for pair, k in rows.items()], dtype=torch.long).view(-1, 3)
    return torch.where(words == none, ours[old.words], words), joined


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
