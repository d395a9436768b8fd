"""A folder's photos, and captions in a text file beside each."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from ...errors import InputError, listing
from ...storage.reading import read_text
from .cells import LeftOut, captions_in
from .images import PHOTO_SUFFIXES, CaptionFile, captioned

logger = logging.getLogger(__name__)


def walk_photos(
    folder: Path, expected: Collection[str] = (), *, quiet: bool = False
) -> Iterator[Path]:
    """The photos in a folder and below it, by name.

    At the end it says how many files it passed over, but for those with an `expected` ending.
    """
    passed: Counter[str] = Counter()

    def walk(place: Path, above: frozenset[Path]) -> Iterator[Path]:
        try:
            names = sorted(os.listdir(place))  # noqa: PTH208 (names take less memory than paths)
        except OSError as error:
            raise InputError(f"{place}: cannot be listed ({error.strerror}).") from error
        for name in names:
            path = place / name
            if name.startswith("."):
                passed["hidden"] += 1
            elif path.is_dir():
                if path.resolve() in above:
                    passed["links that lead back up"] += 1
                else:
                    yield from walk(path, above | {path.resolve()})
            elif path.suffix.lower() in PHOTO_SUFFIXES:
                yield path
            elif path.suffix.lower() not in expected:
                passed[f"not named as photos ({path.suffix.lower() or 'no ending'})"] += 1

    yield from walk(folder, frozenset([folder.resolve()]))
    if passed and not quiet:
        causes = listing([f"{count} {cause}" for cause, count in passed.most_common()], 5)
        logger.warning("%s: passed over %d files: %s.", folder, passed.total(), causes)


def read_text_files(folder: Path) -> CaptionFile | None:
    """Each line of a.txt or a.jpg.txt is a caption of a.jpg. None if there is no such file."""
    texts = {p.with_suffix(""): p for p in folder.rglob("[!.]*") if p.suffix.lower() == ".txt"}
    images, owners, left_out = [], dict[Path, Path](), LeftOut()
    for photo in walk_photos(folder, [".txt"]) if texts else ():
        captions: list[str] = []
        if file := texts.get(photo) or texts.get(photo.with_suffix("")):
            if owners.setdefault(file, photo) != photo:
                raise InputError(
                    f"{file}: could describe {owners[file].name} or {photo.name}. Name it after "
                    f"the whole of one, as in {photo.name}.txt."
                )
            lines = read_text(file).split("\n")
            if re.fullmatch(r"\d+(\s+[\d.e-]+){4,}\s*", lines[0]):
                raise InputError(f"{file}: holds YOLO boxes. Give that folder as --instances.")
            captions = captions_in({"line": lines}, "line", str(file), left_out)
        name = photo.relative_to(folder).as_posix()
        images.append(captioned(name, name, "", captions))
    if not owners:
        return None
    if strays := len(texts) - len(owners):
        left_out["text files without a photo of their name"] = strays
    notes = ["Read each line of a photo's .txt file as a caption.", *left_out.notes(folder)]
    return CaptionFile("text files", images, notes)
