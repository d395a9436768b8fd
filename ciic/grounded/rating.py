"""The confidence of captions, whether they are the captioner's or plain ones."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from captioner.checkpoint import Checkpoint
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.tokens import END

from .confidence import caption_signs
from .naming.evidence import chances_in
from .naming.plain import Namer

# The log-odds that a judge denies nothing in a caption, fitted on the starter's val. They follow
# from the log of its nouns' evidence, its words' mean log-probability, SigLIP's trust in it, and a
# bias.
_OWN = (1.59, 1.24, 0.3, 2.17)
# For a plain caption, from SigLIP's chance for its noun.
_PLAIN = (1.16, 0.42)
_USUAL_TRUST = 0.8


def signs_of(checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str]) -> Tensor:
    coded = [[*checkpoint.vocabulary.encode(caption), END] for caption in captions]
    return caption_signs(checkpoint.model, checkpoint.classifier, images, coded)


def confidences(
    checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str], banned: Sequence[str] = ()
) -> list[float]:
    """Without evidence for nouns: a fitted `Confidence`, or the words' mean probability."""
    fitted, signs, judged = checkpoint.confidence, signs_of(checkpoint, images, captions), []
    if checkpoint.names:
        namer = Namer(checkpoint.names, checkpoint.vocabulary, checkpoint.classifier, banned)
        judged = namer.judged(images, captions)
    trusts = torch.tensor([each.trust for each in judged] or [_USUAL_TRUST] * len(captions))
    if nouns := checkpoint.nouns():
        pairs = zip(captions, nouns(images), strict=True)
        logs = torch.tensor(
            [math.log(math.prod(chances_in(c.split(), e)) + 1e-9) for c, e in pairs]
        )
        chances = (
            torch.stack([logs, signs[:, 0], trusts], 1) @ torch.tensor(_OWN[:-1]) + _OWN[-1]
        ).sigmoid()
    else:
        chances = (fitted.is_good(signs) if fitted else signs[:, 0].exp()) * (
            trusts if judged else 1
        )
    if fitted and not judged:
        chances *= fitted.is_photo(images.primary)
    for row, (plain, *_) in enumerate(judged):
        if plain and plain.caption == captions[row]:
            chances[row] = 1 / (1 + math.exp(-_PLAIN[0] * plain.chance - _PLAIN[1]))
        elif plain and not plain.is_photo:
            chances[row] *= 1 - plain.chance
    return chances.tolist()
