"""Result files: one caption for each image."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ..errors import InputError
from ..storage.reading import json_records, read_text
from ..storage.writing import write_json
from .annotations import CaptionedImage, refuse_repeats
from .fields import field, id_field


def read_results(path: str | Path, images: Sequence[CaptionedImage] = ()) -> dict[str, str]:
    """Captions by image id. A result may name one of `images` by its file in place of its id."""
    path, pairs = Path(path), []
    for where, entry in _entries(path):
        by_file = isinstance(entry, dict) and "file" in entry and "image_id" not in entry
        image_id = id_field(entry, "file" if by_file else "image_id", where)
        pairs.append((image_id, field(entry, "caption", str, where)))
    if not pairs:
        raise InputError(f'{path}: holds no results. Give a list of {{"image_id", "caption"}}.')
    ids = _resolve([image_id for image_id, _ in pairs], images)
    refuse_repeats(ids, path)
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
    records = json_records(read_text(path), path)
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict) and isinstance(whole.get("imgToEval"), dict):
        yield from ((f"{path}, imgToEval[{key!r}]", e) for key, e in whole["imgToEval"].items())
    elif isinstance(whole, list):
        yield from ((f"{path}, result {number}", entry) for number, entry in enumerate(whole))
    else:
        yield from records


def _resolve(ids: list[str], images: Sequence[CaptionedImage]) -> list[str]:
    known = {image.id for image in images}
    if known.issuperset(ids):
        return ids
    # Every tail of a path that only one image has: "b/c.jpg" and "c.jpg" for "a/b/c.jpg".
    tails = [(tail, image.id) for image in images for tail in _tails(image.file)]
    owners = Counter(tail for tail, _ in tails)
    by_tail = {tail: image_id for tail, image_id in tails if owners[tail] == 1}
    return [
        i if i in known else next((by_tail[tail] for tail in _tails(i) if tail in by_tail), i)
        for i in ids
    ]


def _tails(file: str) -> list[str]:
    parts = PurePosixPath(file.replace("\\", "/")).parts
    return ["/".join(parts[start:]) for start in range(len(parts))]
