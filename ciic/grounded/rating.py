"""The confidence of captions, whether they are the captioner's or plain ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from captioner.checkpoint import Checkpoint
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.tokens import END

from .additions import Grounds, additions
from .beams import Said
from .confidence import caption_features

# The log-odds that a judge denies nothing in a caption are a sum with these weights. They are a
# logistic regression on the starter's captions of its val photos.
_NOUN_SUPPORT_WEIGHT = 1.59
_LOG_PROBABILITY_WEIGHT = 1.24
_TRUST_WEIGHT = 0.3
_BIAS = 2.17
# Likewise for a plain caption, from SigLIP's chance for its noun alone.
_PLAIN_CHANCE_WEIGHT = 1.16
_PLAIN_BIAS = 0.42
# For a model without SigLIP's nouns.
_USUAL_TRUST = 0.8


def features_of(checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str]) -> Tensor:
    coded = [[*checkpoint.vocabulary.encode_caption(caption), END] for caption in captions]
    return caption_features(checkpoint.model, additions(checkpoint).classifier, images, coded)


def confidences(
    checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str], grounds: Grounds
) -> list[float]:
    own = additions(checkpoint)
    if not grounds.namer:
        chances = _own_chances(checkpoint, images, captions, grounds, trusts=None)
        if own.confidence:
            chances *= own.confidence.is_photo(images.primary)
        return chances.tolist()
    judgements = grounds.namer.judged(images, captions)
    trusts = torch.tensor([each.trust for each in judgements])
    chances = _own_chances(checkpoint, images, captions, grounds, trusts)
    for row, (plain, *_) in enumerate(judgements):
        if plain and plain.caption == captions[row]:
            chances[row] = 1 / (1 + math.exp(-_PLAIN_CHANCE_WEIGHT * plain.chance - _PLAIN_BIAS))
        elif plain and not plain.is_photo:
            chances[row] *= 1 - plain.chance
    return chances.tolist()


def _own_chances(
    checkpoint: Checkpoint,
    images: ImageBatch,
    captions: Sequence[str],
    grounds: Grounds,
    trusts: Tensor | None,
) -> Tensor:
    """[B]: from the nouns' support, or else a fitted `Confidence`, or else the words' chance."""
    features = features_of(checkpoint, images, captions)
    mean_log_probability = features[:, 0]
    if grounds.nouns:
        said = Said.of(
            list(map(checkpoint.vocabulary.encode_caption, captions)), range(len(images))
        )
        supports = torch.from_numpy(grounds.nouns(images).log_support(said)).exp()
        log_odds = (
            _NOUN_SUPPORT_WEIGHT * (supports + 1e-9).log().float()
            + _LOG_PROBABILITY_WEIGHT * mean_log_probability
            + _TRUST_WEIGHT * (_USUAL_TRUST if trusts is None else trusts)
            + _BIAS
        )
        return log_odds.sigmoid()
    fitted = additions(checkpoint).confidence
    chances = fitted.is_good(features) if fitted else mean_log_probability.exp()
    return chances if trusts is None else chances * trusts
