"""Captions in Parquet files, which may hold the photos too, as Hugging Face's do."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, listing
from .cells import LeftOut
from .images import PHOTO_SUFFIXES, CaptionedImage, CaptionFile
from .keys import Fields, Keys, find_fields
from .nested import flat
from .packed import Keep, safe_name, split_of
from .records import gather

_ROWS_AT_ONCE = 64


def read_parquet(
    files: Sequence[Path], keys: Keys, keep: Keep | None = None, shared: Collection[str] = ()
) -> CaptionFile:
    """`shared` are the paths that are known to stand for several photos."""
    import pyarrow

    names, left_out = _Names(keep, shared), LeftOut()
    try:
        own, photo = _columns(files[0], keys)
        # One file alone has no splits, whatever it is called.
        splits = [split_of(file) if files[1:] else "" for file in files]
        fields = replace(own, files=own.files or [photo][: bool(photo)], split=own.split or "split")
        records = (
            (where, flat({"split": split} | record, keys))
            for file, split in zip(files, splits, strict=True)
            for where, record in _records(file, fields, photo, names)
        )
        images = gather(records, fields, left_out)
    except pyarrow.ArrowException as error:
        raise InputError(
            f"{listing(list(map(str, files)), 3)}: cut off, or not Parquet ({error}). Copy again."
        ) from error
    if names.clashes and not shared:
        return read_parquet(files, keys, keep, names.clashes)
    notes = [f"Read {own.describe()}.", *left_out.notes(files[0])]
    holds_photos = bool(names.digests)
    return CaptionFile(
        "Parquet", _short_ids(images) if holds_photos else images, notes, holds_photos
    )


def _short_ids(images: list[CaptionedImage]) -> list[CaptionedImage]:
    """The last part is the id if no other photo has it. The rest is often another machine's."""
    last = {image.file: image.file.rpartition("/")[2] for image in images}
    counts = Counter(map(str.lower, last.values()))
    return [
        replace(i, id=last[i.file]) if i.id == i.file and counts[last[i.file].lower()] == 1 else i
        for i in images
    ]


def _columns(file: Path, keys: Keys) -> tuple[Fields, Any]:
    """The columns' roles, and the column that holds photos themselves."""
    from pyarrow import parquet

    with parquet.ParquetFile(file) as table:
        schema = table.schema_arrow
        first = next(table.iter_batches(1), None)
    photos = [each.name for each in schema if re.match(r"struct<.*bytes|\w*binary", str(each.type))]
    if len(photos) > 1 and not {"image", keys.photo} & set(photos):
        raise InputError(
            f"{file}: {listing(photos)} could each hold the photo. Say which, with "
            f"{keys.remedy('photo')}."
        )
    photo = next((name for name in (keys.photo, "image", *photos) if name in photos), None)
    row = first.to_pylist()[0] if first else dict.fromkeys(schema.names)
    rest = list(flat({name: value for name, value in row.items() if name not in photos}, keys))
    # The photos' own column counts only where no other names them.
    named = replace(keys, photo=None) if keys.photo == photo else keys
    fields = find_fields(rest, str(file), named)
    if not fields or (not fields.files and photo):
        fields = find_fields([*rest, *["image"] * bool(photo)], str(file), named)
    if fields is None:
        raise keys.lacking(file, [*rest, *photos])
    return (replace(fields, files=[photo]) if photo and "image" in fields.files else fields), photo


class _Names:
    """Names each photo inside a file by its path. No two photos share a name."""

    def __init__(self, keep: Keep | None, shared: Collection[str]) -> None:
        self.keep, self.shared = keep, shared
        self.digests, self.clashes = dict[str, str](), set[str]()

    def __call__(self, given: object, content: bytes) -> str:
        digest, name = hashlib.sha256(content).hexdigest()[:16], safe_name(str(given or ""))
        parts = name.encode(errors="replace").split(b"/")
        fits = not re.search(r"[\x00-\x1f]", name) and max(map(len, parts)) <= 255
        if not (fits and len(name) < 1000 and name.lower().endswith(PHOTO_SUFFIXES)):
            name = f"{digest}.jpg"
        elif name.lower() in self.shared:
            name = f"{digest}/{name}"
        if self.digests.setdefault(name.lower(), digest) != digest:
            self.clashes.add(name.lower())
            name = f"{digest}/{name}"
        if self.keep:
            self.keep(name, content)
        return name


def _records(
    file: Path, fields: Fields, photo: str | None, names: _Names
) -> Iterator[tuple[str, dict[str, Any]]]:
    from pyarrow import parquet

    with parquet.ParquetFile(file) as table:
        rows = (row for batch in table.iter_batches(_ROWS_AT_ONCE) for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            if photo:
                cell, key = row.pop(photo, None), fields.files[0]
                cell = cell if isinstance(cell, dict) else {"bytes": cell}
                given = cell.get("path") if key == photo else row.get(key)
                row[key] = names(given, cell["bytes"]) if cell.get("bytes") else given
            yield f"{file}, row {number}", row
