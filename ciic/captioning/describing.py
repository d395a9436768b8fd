"""The rows that one of our own models gives."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

from captioner.generation.decoding import Decoding
from captioner.generation.frozen import encoded
from captioner.generation.inference import Alternative, Search
from captioner.generation.rating import confidences
from captioner.modeling.inputs import ImageBatch
from captioner.storage.digests import value_digest

from ..views.extraction import BATCH_SIZE, fingerprint
from ..views.photos import Pixels
from .greyscale import true_to
from .photo_captioner import PhotoCaptioner, Shrunk
from .rows import Row, RowMaker

logger = logging.getLogger(__name__)

# Search is faster on more photos than an encoder takes at once.
_SEARCHED = 16


class Describer(RowMaker):
    def __init__(
        self,
        captioner: PhotoCaptioner,
        decoding: Decoding | None = None,
        *,
        alternatives: bool = False,
        min_confidence: float | None = None,
    ) -> None:
        self.min_confidence = min_confidence
        self.captioner, self.checkpoint = captioner, captioner.checkpoint
        self.search, self.alternatives = Search([self.checkpoint], decoding), alternatives
        # What a seed draws depends on the batch, so for sampling that is always the same.
        searched = max(_SEARCHED, captioner.batch_size)
        self.batch_size = BATCH_SIZE if self.search.decoding.samples else searched
        self.batch_size = min(self.batch_size, self.search.batch_size)

    def shrink(self, photo: Pixels) -> Shrunk:
        return self.captioner.shrink(photo)

    def __call__(self, photos: Sequence[Shrunk]) -> list[Row]:
        return self.rows(self.captioner.shrunk_batch(photos), photos) if photos else []

    def captions(self, images: ImageBatch, photos: Sequence[Shrunk]) -> list[list[Alternative]]:
        found = zip(photos, self.search.alternatives(images), strict=True)
        return [true_to(photo["primary"], each) for photo, each in found]

    def rows(self, images: ImageBatch, photos: Sequence[Shrunk]) -> list[Row]:
        images = encoded(self.checkpoint.model, images)
        found, rows = self.captions(images, photos), []
        if not self.checkpoint.confidence:
            _warn_unfitted()
        best = [first.caption for first, *_ in found]
        chances = confidences(self.checkpoint, images, best, self.search.decoding.banned)
        for caption, chance, each in zip(best, chances, found, strict=True):
            row = self.row(caption, self.captioner.spelling.write(caption), chance)
            if self.alternatives:
                row["alternatives"] = [alternative._asdict() for alternative in each]
            rows.append(row)
        return rows

    def settings(self) -> Row:
        checkpoint, search = self.checkpoint, self.search
        views = [view.fingerprint for view in checkpoint.views.values()]
        confidence = checkpoint.confidence and dataclasses.asdict(checkpoint.confidence)
        parts = [views, checkpoint.vocabulary.words, confidence]
        return {
            "model": fingerprint(checkpoint.weights(), parts),
            **dataclasses.asdict(search.decoding),
            "beam_size": search.beam_size,
            "check": search.check,
            "consensus": search.stand_ins,
            "names": search.namer and value_digest(search.namer.names.entries),
            "max_words": search.own.max_words,
            "alternatives": self.alternatives,
            "without": self.captioner.off or None,
        }


@functools.cache
def _warn_unfitted() -> None:
    logger.warning(
        "This model's confidence is not fitted, so it is only the words' mean probability. Its "
        "captions are not affected."
    )
