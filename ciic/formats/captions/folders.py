"""Walking a user's folders, linked ones too."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError, counted, listing

logger = logging.getLogger(__name__)

# Of Synology's and QNAP's servers, Windows, and zips from macOS.
_HOUSEKEEPING = {
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@Recycle",
    "@Recently-Snapshot",
    "$RECYCLE.BIN",
    "__MACOSX",
}


def walk_files(folder: Path, passed: Counter[str] | None = None) -> Iterator[Path]:
    """The files in a folder and below it, by name. `passed` counts those that it passes over."""
    counts = Counter[str]() if passed is None else passed

    def walk(place: Path, above: frozenset[Path]) -> Iterator[Path]:
        try:
            names = sorted(os.listdir(place))  # noqa: PTH208 (names take less memory than paths)
        except OSError as error:
            raise InputError(f"{place}: cannot be listed ({error.strerror}).") from error
        for name in names:
            path = place / name
            if name.startswith("."):
                counts["hidden"] += 1
            elif name in _HOUSEKEEPING:
                counts[f"folders of thumbnails or deleted files ({name})"] += 1
            elif not path.is_dir():
                yield path
            elif path.resolve() in above:
                counts["links that lead back up"] += 1
            else:
                yield from walk(path, above | {path.resolve()})

    return walk(folder, frozenset([folder.resolve()]))


def files_ending(folder: Path, suffix: str) -> list[Path]:
    return [path for path in walk_files(folder) if path.suffix.lower() == suffix and path.is_file()]


def walk_photos(
    folder: Path, expected: str | None = None, *, quiet: bool = False
) -> Iterator[Path]:
    """At the end it counts the files passed over, but for those with the `expected` ending."""
    passed: Counter[str] = Counter()
    for path in walk_files(folder, passed):
        if path.suffix.lower() in PHOTO_SUFFIXES:
            yield path
        elif path.suffix.lower() != expected:
            passed[f"not named as photos ({path.suffix.lower() or 'no ending'})"] += 1
    if passed and not quiet:
        causes = listing([f"{count} {cause}" for cause, count in passed.most_common()], 5)
        logger.warning("%s: passed over %s: %s.", folder, counted(passed.total(), "file"), causes)
