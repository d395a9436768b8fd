"""From photos to rows: a caption, its readable text and its confidence."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search
from captioner.grounding.confidence import caption_signs
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.tokens import END

from ..views.extraction import BATCH_SIZE, batched
from ..views.photos import load_photo, read_ahead
from .photo_captioner import PhotoCaptioner, Shrunk

logger = logging.getLogger(__name__)

Row = dict[str, Any]
COLUMNS = ("file", "caption", "text", "confidence", "error")
LOW = "low_confidence"
# Search is faster on more photos than an encoder takes at once.
_SEARCHED = 16


class Describer:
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
        # What a seed draws depends on the batch, so sampling keeps the encoder's.
        self.batch_size = BATCH_SIZE if self.search.decoding.samples else _SEARCHED
        self.batch_size = min(self.batch_size, self.search.batch_size)

    def __call__(self, photos: Sequence[Shrunk]) -> list[Row]:
        return self.rows(self.captioner.shrunk_batch(photos)) if photos else []

    def rows(self, images: ImageBatch) -> list[Row]:
        found, rows = self.search.alternatives(images), []
        chances = self._confidence(images, [best.caption for best, *_ in found])
        for each, chance in zip(found, chances, strict=True):
            row: Row = {"caption": each[0].caption}
            row |= {"text": self.checkpoint.spelling.write(each[0].caption), "confidence": chance}
            if self.min_confidence is not None:
                # As a number, since spreadsheets translate "true".
                row[LOW] = int(chance < self.min_confidence)
            if self.alternatives:
                row["alternatives"] = [alternative._asdict() for alternative in each]
            rows.append(row)
        return rows

    def files(self, files: Iterable[str]) -> Iterator[Row]:
        """A row for each file, in order. An unreadable one gets "error"."""

        def load(path: Path) -> Shrunk:
            return self.captioner.shrink(load_photo(path))

        names, paths = itertools.tee(files)
        loaded = zip(names, read_ahead(map(Path, paths), load), strict=True)
        for batch in batched(loaded, self.batch_size):
            rows = iter(self([photo for _, photo in batch if not isinstance(photo, InputError)]))
            for file, photo in batch:
                yield {"file": file} | (
                    {"error": str(photo)} if isinstance(photo, InputError) else next(rows)
                )

    def _confidence(self, images: ImageBatch, captions: Sequence[str]) -> list[float]:
        model, fitted = self.checkpoint.model, self.checkpoint.confidence
        coded = [[*self.checkpoint.vocabulary.encode(caption), END] for caption in captions]
        if fitted:
            chances = fitted(model, self.checkpoint.classifier, images, coded)
        else:
            _warn_unfitted()
            chances = caption_signs(model, self.checkpoint.classifier, images, coded)[:, 0].exp()
        return [round(chance, 3) for chance in chances.tolist()]


@functools.cache
def _warn_unfitted() -> None:
    logger.warning(
        "This model's confidence is not fitted, so it is only the words' mean probability. Run "
        "its `ciic fit` command again to fit it; nothing is trained anew."
    )
