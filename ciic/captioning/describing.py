"""From photos to rows: a caption, its readable text and its confidence."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Alternative, Search
from captioner.generation.rating import confidences
from captioner.modeling.inputs import ImageBatch

from ..views.extraction import BATCH_SIZE, batched
from ..views.photos import load_photo, read_ahead
from .greyscale import true_to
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
        return self.rows(self.captioner.shrunk_batch(photos), photos) if photos else []

    def captions(self, images: ImageBatch, photos: Sequence[Shrunk]) -> list[list[Alternative]]:
        found = zip(photos, self.search.alternatives(images), strict=True)
        return [true_to(photo["primary"], each) for photo, each in found]

    def rows(self, images: ImageBatch, photos: Sequence[Shrunk]) -> list[Row]:
        found, rows = self.captions(images, photos), []
        if not self.checkpoint.confidence:
            _warn_unfitted()
        best = [first.caption for first, *_ in found]
        chances = confidences(self.checkpoint, images, best, self.search.decoding.banned)
        for caption, chance, each in zip(best, chances, found, strict=True):
            row: Row = {"caption": caption, "text": self.captioner.spelling.write(caption)}
            row["confidence"] = round(chance, 3)
            if self.min_confidence is not None:
                # As a number, since spreadsheets translate "true".
                row[LOW] = int(row["confidence"] < self.min_confidence)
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


@functools.cache
def _warn_unfitted() -> None:
    logger.warning(
        "This model's confidence is not fitted, so it is only the words' mean probability. Run "
        "its `ciic fit` command again to fit it; nothing is trained anew."
    )
