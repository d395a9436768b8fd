"""The confidence of captions, whether they are the captioner's or plain ones."""

from collections.abc import Sequence

from torch import Tensor

from ..checkpoint import Checkpoint
from ..grounding.confidence import caption_signs
from ..modeling.inputs import ImageBatch
from ..modeling.tokens import END
from ..naming.plain import Namer

# SigLIP is surer of a noun than it should be. Chosen on val.
_TOO_SURE = 1.5


def signs_of(checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str]) -> Tensor:
    coded = [[*checkpoint.vocabulary.encode(caption), END] for caption in captions]
    return caption_signs(checkpoint.model, checkpoint.classifier, images, coded)


def confidences(
    checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str], banned: Sequence[str] = ()
) -> list[float]:
    """Without a fitted `Confidence`, the words' mean probability stands in for it."""
    fitted, signs = checkpoint.confidence, signs_of(checkpoint, images, captions)
    chances = fitted.is_good(signs) if fitted else signs[:, 0].exp()
    if checkpoint.names:
        namer = Namer(checkpoint.names, checkpoint.vocabulary, checkpoint.classifier, banned)
        for row, (plain, _, trust) in enumerate(namer.judged(images, captions)):
            is_plain = plain and plain.caption == captions[row]
            chances[row] = plain.chance**_TOO_SURE if plain and is_plain else chances[row] * trust
    return (chances * fitted.is_photo(images.primary) if fitted else chances).tolist()
