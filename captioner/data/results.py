"""Result files: one caption for each image."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, listing
from ..storage.job_files import unguard_cell
from ..storage.reading import json_records, read_text
from ..storage.writing import write_json
from .annotations import CaptionedImage, refuse_repeats
from .captions.tables import TITLE_LINES
from .fields import field, id_field, uncoloured
from .matching import Photo, identify

logger = logging.getLogger(__name__)

# In each, the first that a record has is taken.
_FILES = ("file", "file_name", "filename", "image", "image_path", "image_name", "img", "path")
_IDS = ("image_id", "img_id", "imgid", "id", "question_id")
_CAPTIONS = ("caption", "text", "answer", "output", "prediction", "response", "generated_text")
# The list of results inside CHAIR's output, COCO's dataset format and others.
_LISTS = ("sentences", "annotations", "results", "predictions")


def read_results(
    path: str | Path, images: Sequence[CaptionedImage] = (), key: str | None = None
) -> dict[str, str]:
    """Captions by the id that each photo has among `images`. `key` names the caption's field."""
    return by_image(read_entries(Path(path), key), images, Path(path))


def read_entries(path: Path, key: str | None = None) -> list[tuple[Photo, str]]:
    """Each result's photo, as the file names it, and its caption."""
    pairs = [(_photo(entry, where), _caption(entry, where, key)) for where, entry in _entries(path)]
    if not pairs:
        raise InputError(f'{path}: holds no results. Give a list of {{"image_id", "caption"}}.')
    return pairs


def by_image(
    pairs: Sequence[tuple[Photo, str]], images: Sequence[CaptionedImage], source: str | Path
) -> dict[str, str]:
    """A result that is none of `images` keeps its own name, which none of them has as its id."""
    photos, taken = [photo for photo, _ in pairs], {image.id for image in images}
    ids = [
        found or (f"{photo.id} ({photo.file or 'unmatched'})" if photo.id in taken else photo.id)
        for photo, found in zip(photos, identify(photos, images, source), strict=True)
    ]
    refuse_repeats(ids, source)
    return dict(zip(ids, (caption for _, caption in pairs), strict=True))


def as_records(results: Mapping[str, str]) -> list[dict[str, Any]]:
    """COCO's results format. Its tools match only integer ids."""
    return [
        {"image_id": int(i) if is_integer(i) else i, "caption": caption}
        for i, caption in results.items()
    ]


def write_results(path: Path, results: Mapping[str, str]) -> None:
    write_json(path, as_records(results))


def is_integer(image_id: str) -> bool:
    """Whether the id is the same after a trip through a JSON number, as "007" is not."""
    return re.fullmatch("0|[1-9][0-9]{0,14}", image_id) is not None


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path)
    if path.suffix.lower() in (".csv", ".tsv") and not text.lstrip().startswith(("[", "{")):
        yield from _rows(text, path)
        return
    records = json_records(text, path)
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict):
        whole = next((whole[k] for k in _LISTS if isinstance(whole.get(k), list)), whole)
    if isinstance(whole, dict) and isinstance(whole.get("imgToEval"), dict):
        yield from ((f"{path}, imgToEval[{key!r}]", e) for key, e in whole["imgToEval"].items())
    elif isinstance(whole, list):
        yield from ((f"{path}, result {number}", entry) for number, entry in enumerate(whole))
    elif isinstance(whole, dict) and whole.keys().isdisjoint((*_FILES, *_IDS, *_CAPTIONS)):
        yield from ((f"{path}, {k!r}", {"image_id": k, "caption": v}) for k, v in whole.items())
    else:
        yield from records


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """The number of its line, its separator and its names. Titles may stand above it."""
    for number, line in enumerate(lines[:TITLE_LINES], 1):
        separator = max("\t;,", key=line.count)
        cells = next(csv.reader([line[:9999].replace("\r", "")], delimiter=separator))
        names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
        if len(names) > 1 and not {*_FILES, *_IDS}.isdisjoint(names):
            if above := [each for each in lines[: number - 1] if each.strip('\t;, "\r\n')]:
                logger.warning("%s: passed over %d lines above the header.", path, len(above))
            return number, separator, names
    raise InputError(f"{path}: has no header that names the photos' column, as image,caption does.")


def _rows(text: str, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    lines = io.StringIO(text).readlines()
    start, separator, header = _header(lines, path)
    table = csv.reader(lines[start:], delimiter=separator, strict=True)
    try:
        for cells in (cells for cells in table if "".join(cells).strip() not in ("", "```")):
            where = f"{path}, line {start + table.line_num}"
            if len(cells) != len(header):
                raise InputError(
                    f"{where}: has {len(cells)} cells, and the header {len(header)}. Quote a "
                    f"caption that holds {separator!r}."
                )
            # The mark that keeps a spreadsheet from running a cell is no part of it.
            yield where, dict(zip(header, map(unguard_cell, cells), strict=True))
    except csv.Error as error:
        where = f"{path}, line {start + table.line_num}"
        raise InputError(f"{where}: not valid CSV ({error}).") from error


def _photo(entry: Any, where: str) -> Photo:
    names = entry if isinstance(entry, dict) else {}
    keys = [key for key in _FILES if names.get(key) and isinstance(names[key], str | int)]
    file = id_field(entry, keys[0], where) if keys else ""
    # Beside a file's name, any other id is as likely to number the rows.
    key = next((key for key in (_IDS[:1] if file else _IDS) if key in names), None)
    return (
        Photo(file, file)
        if file and not key
        else Photo(id_field(entry, key or _IDS[0], where), file)
    )


def _caption(entry: dict[str, Any], where: str, key: str | None) -> str:
    if entry.get("error") and not entry.get("caption"):
        raise InputError(f"{where}: has an error in place of a caption. Mend or remove it.")
    found = [key] if key else [name for name in _CAPTIONS if name in entry]
    if found[:2] == ["caption", "text"]:
        # As `ciic caption` writes them.
        found.remove("text")
    if len({str(entry.get(name)) for name in found}) > 1:
        raise InputError(
            f"{where}: {listing(list(map(repr, found)))} could each be the caption. Say which, "
            "with --caption-key."
        )
    if not found:
        raise InputError(
            f"{where}: 'caption' is missing, as are {listing(_CAPTIONS[1:])}. Name the caption's "
            "key with --caption-key."
        )
    value = entry.get(found[0])
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        return uncoloured(value[0])
    caption: str = field(entry, found[0], str, where)
    return caption
