"""Fitting the classifier that tells search which objects an image shows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.annotations import CaptionedImage
from ..data.batches import Views, plan_batches
from ..modeling.evidence import Evidence, pooled
from .objects import TrainingObjects

_BATCH, _LEAST_STEPS, _EPOCHS, _RATE, _DECAY = 128, 300, 5, 1e-3, 1.0


def fit_evidence(
    train: Sequence[CaptionedImage], views: Views, objects: TrainingObjects, seed: int
) -> Evidence:
    ids = [image.id for image in train]
    parts = (views.batch([ids[k] for k in part]) for part in plan_batches(len(ids), _BATCH))
    features = torch.cat([pooled(part).bfloat16() for part in parts])
    weight, bias = _fit_logistic(features, torch.from_numpy(objects.present).float(), seed)
    words, phrases = _naming_words(train, objects)
    return Evidence(weight=weight, bias=bias, words=words, phrases=phrases)


def _fit_logistic(features: Tensor, present: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Fitted on standardised features, and returned for raw ones. It draws on no global state."""
    spread, mean = (each.float() for each in torch.std_mean(features, dim=0, correction=0))
    spread = spread + 0.1 * spread.mean() + 1e-6
    weight = torch.zeros(present.shape[1], len(mean), requires_grad=True)
    bias = present.mean(dim=0).logit(1e-4).requires_grad_()
    groups = [{"params": [weight], "weight_decay": _DECAY}, {"params": [bias], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups)
    steps = max(_LEAST_STEPS, _EPOCHS * len(features) // _BATCH)
    generator = torch.Generator().manual_seed(seed)
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = _RATE * (1 - step / steps)
        rows = torch.randint(len(features), [_BATCH], generator=generator)
        logits = F.linear((features[rows].float() - mean) / spread, weight, bias)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(logits, present[rows], reduction="sum").backward()
        optimiser.step()
    raw = weight.detach() / spread
    return raw, bias.detach() - raw @ mean


def _naming_words(
    train: Sequence[CaptionedImage], objects: TrainingObjects
) -> tuple[Tensor, Tensor]:
    """The class that each word mostly names, and the word pairs that mostly name another."""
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
