"""From photos' files to rows: a caption, its readable text and its confidence."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from captioner.errors import InputError

from ..views.extraction import batched
from ..views.photos import Pixels, load_photo, read_ahead

Row = dict[str, Any]
COLUMNS = ("file", "caption", "text", "confidence", "error")
LOW = "low_confidence"


class RowMaker(ABC):
    """A model with fixed options, whether it is one of ours or not."""

    batch_size: int
    min_confidence: float | None
    alternatives = False

    @abstractmethod
    def shrink(self, photo: Pixels) -> Any:
        """All that captioning needs of a photo, so that a large one can be let go at once."""

    @abstractmethod
    def __call__(self, photos: Sequence[Any]) -> list[Row]:
        """For photos from `shrink`."""

    @abstractmethod
    def settings(self) -> Row:
        """All that decides the rows."""

    def row(self, caption: str, text: str, chance: float) -> Row:
        row: Row = {"caption": caption, "text": text, "confidence": round(chance, 3)}
        if self.min_confidence is not None:
            # As a number, since spreadsheets translate "true".
            row[LOW] = int(row["confidence"] < self.min_confidence)
        return row

    def files(self, files: Iterable[str]) -> Iterator[Row]:
        """A row for each file, in order. An unreadable one gets "error"."""
        names, paths = itertools.tee(files)
        photos = read_ahead(map(Path, paths), lambda path: self.shrink(load_photo(path)))
        for batch in batched(zip(names, photos, strict=True), self.batch_size):
            rows = iter(self([photo for _, photo in batch if not isinstance(photo, InputError)]))
            for file, photo in batch:
                yield {"file": file} | (
                    {"error": str(photo)} if isinstance(photo, InputError) else next(rows)
                )
