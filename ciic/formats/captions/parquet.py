"""Captions in Parquet files, which may hold the photos too, as Hugging Face's do."""

import functools
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError, listing

from ..caption_file import CaptionFile
from .cells import LeftOut
from .keys import Fields, Keys, find_fields
from .nested import flat
from .packed import Keep, safe_name, split_of
from .parquet_edits import obstacle_in, opened, values_of, write_parquet
from .rows import Row, Source, joined, placed

_ROWS_AT_ONCE = 64


def parquet_source(files: Sequence[Path], given: Path, keys: Keys, keep: Keep | None) -> Source:
    fields, photo = _columns(files[0], keys)
    notes, names = [f"Read {fields.describe()}."], _Names(is_apart=not keys.to_edit)

    def part(file: Path) -> Source:
        # One file alone has no splits, whatever it is called.
        own = replace(fields, keys=replace(keys, split=split_of(file) if files[1:] else ""))
        rows = functools.partial(_rows, file, own, photo, names)
        return Source(
            "Parquet",
            rows,
            functools.partial(write_parquet, file),
            notes,
            bool(photo),
            obstacle=functools.partial(obstacle_in, file),
            reread=lambda out: _rows(out, own, photo, names, LeftOut()),
        )

    parts = {file: part(file) for file in files}
    source = joined("Parquet", parts, given, notes) if given.is_dir() else parts[given]
    if not photo or keys.to_edit:
        return source
    # Which names stand for several photos is known only at the end.
    listed = [replace(row, photo=None, source=None) for row in source.rows(LeftOut())]
    if names.shared or keep:
        names.keep = keep
        listed = [replace(row, photo=None, source=None) for row in source.rows(LeftOut())]
    source = source._replace(rows=lambda _: iter(listed), holds_photos=bool(names.digests))
    return source._replace(finish=_with_short_ids) if names.digests else source


def _with_short_ids(found: CaptionFile) -> CaptionFile:
    """The last part is the id if no other photo has it. The rest is often another machine's."""
    last = {image.file: image.file.rpartition("/")[2] for image in found.images}
    counts = Counter(map(str.lower, last.values()))
    found.images = [
        replace(i, id=last[i.file]) if i.id == i.file and counts[last[i.file].lower()] == 1 else i
        for i in found.images
    ]
    return found


def _columns(file: Path, keys: Keys) -> tuple[Fields, Any]:
    """The columns' roles, and the column that holds photos themselves."""
    with opened(file) as table:
        schema = table.schema_arrow
        first = next(table.iter_batches(1), None)
    photos = [each.name for each in schema if re.match(r"struct<.*bytes|\w*binary", str(each.type))]
    if len(photos) > 1 and not {"image", keys.photo} & set(photos):
        raise InputError(
            f"{file}: {listing(photos)} could each hold the photo. Say which, with "
            f"{keys.remedy('photo')}."
        )
    photo = next((name for name in (keys.photo, "image", *photos) if name in photos), None)
    row = values_of(first)[0] if first else dict.fromkeys(schema.names)
    rest = list(flat({name: value for name, value in row.items() if name not in photos}, keys))
    # The photos' own column counts only where no other names them.
    named = replace(keys, photo=None) if keys.photo == photo else keys
    fields = find_fields(rest, str(file), named)
    if not fields or (not fields.files and photo):
        fields = find_fields([*rest, *(["image"] if photo else [])], str(file), named)
    if fields is None:
        raise keys.lacking(file, [*rest, *photos])
    is_unnamed = not fields.files or "image" in fields.files
    return (replace(fields, files=[photo]) if photo and is_unnamed else fields), photo


class _Names:
    """Names each photo inside a file by its path. With `is_apart`, no two share a name."""

    def __init__(self, *, is_apart: bool) -> None:
        self.is_apart, self.digests, self.shared = is_apart, dict[str, str](), set[str]()
        self.keep: Keep | None = None

    def __call__(self, given: object, content: bytes) -> str:
        digest, name = hashlib.sha256(content).hexdigest()[:16], safe_name(str(given or ""))
        parts = name.encode(errors="replace").split(b"/")
        fits = not re.search(r"[\x00-\x1f]", name) and max(map(len, parts)) <= 255
        if not (fits and len(name) < 1000 and name.lower().endswith(PHOTO_SUFFIXES)):
            name = f"{digest}.jpg"
        if self.is_apart and self.digests.setdefault(name.lower(), digest) != digest:
            self.shared.add(name.lower())
        name = f"{digest}/{name}" if name.lower() in self.shared else name
        if self.keep:
            self.keep(name, content)
        return name


def _rows(
    file: Path, fields: Fields, photo: str | None, names: _Names, _: LeftOut
) -> Iterator[Row]:
    """A row's `source` is its batch."""
    with opened(file) as table:
        batches = table.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        for number, (batch, tree) in enumerate(((b, v) for b in batches for v in values_of(b)), 1):
            tree = placed(tree) if fields.keys.to_edit else tree
            row = Row(f"{file}, row {number}", dict(tree), fields, tree, batch)
            if photo:
                cell, key = row.record.pop(photo, None), fields.files[0]
                cell = cell if isinstance(cell, dict) else {"bytes": cell}
                given = cell.get("path") if key == photo else tree.get(key)
                row.record[key] = names(given, cell["bytes"]) if cell.get("bytes") else given
                row.photo = functools.partial(bytes, cell["bytes"]) if cell.get("bytes") else None
                row.tree = tree if fields.keys.to_edit else None
            row.record = flat(row.record, fields.keys)
            yield row
