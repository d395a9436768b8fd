"""From captions and their photos to the evidence for each claim."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from captioner.errors import InputError

from ..cleaning.claims.reading import Reader, Reading
from ..views.extraction import batched
from .panel import Evidence, Panel

# Captions that are read at once. A photo's captions among them share one look at it.
CHUNK = 64
Examined = tuple[Reading, Evidence | InputError]


class Caption(NamedTuple):
    # A path, or a file's content.
    photo: Path | bytes | None
    text: str


def examine(reader: Reader, panel: Panel, captions: Iterable[Caption]) -> Iterator[Examined]:
    return itertools.chain.from_iterable(examine_chunks(reader, panel, batched(captions, CHUNK)))


def examine_chunks(
    reader: Reader, panel: Panel, chunks: Iterable[Sequence[Caption]]
) -> Iterator[list[Examined]]:
    """It reads one chunk ahead, whose photos are prepared meanwhile."""

    def read(chunk: Sequence[Caption]) -> list[tuple[Path | bytes | None, Reading]]:
        # A run that finds everything in the cache does not load the parser.
        readings = reader(each.text for each in chunk) if chunk else ()
        return [(each.photo, reading) for each, reading in zip(chunk, readings, strict=True)]

    ours, ahead = itertools.tee(map(read, chunks))
    asked = ([(photo, reading) for photo, reading in chunk if photo] for chunk in ahead)
    missing = InputError("The folder has no photo of this name or number.")
    for evidence, chunk in zip(panel(asked, list(reader.own.values())), ours, strict=True):
        found = iter(evidence)
        yield [(reading, next(found) if photo else missing) for photo, reading in chunk]
