"""Captions in Parquet files, which may hold the photos too, as Hugging Face's do."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, listing
from ...storage.cache import cache_folder
from ...storage.reading import first_bytes
from ...storage.writing import atomic_write
from .cells import LeftOut
from .images import PHOTO_SUFFIXES, CaptionFile, known_split
from .records import Fields, find_fields, gather

_ROWS_AT_ONCE = 64

# Takes each photo's name and content.
Keep = Callable[[str, bytes], None]


def parquet_files(path: Path) -> list[Path]:
    """The file if it is one, or those in a folder."""
    if path.is_dir():
        return sorted(file for file in path.rglob("[!.]*.parquet") if file.is_file())
    return [path] if first_bytes(path, 4) == b"PAR1" else []


def read_parquet(files: Sequence[Path], keep: Keep | None = None) -> CaptionFile:
    import pyarrow

    names, left_out = _Names(keep), LeftOut()
    try:
        own, photo = _columns(files[0])
        # One file alone has no splits, whatever it is called.
        splits = [_split_of(file) if files[1:] else "" for file in files]
        fields = replace(own, file=own.file or photo, split=own.split or "split")
        records = (
            (where, {"split": split} | record)
            for file, split in zip(files, splits, strict=True)
            for where, record in _records(file, fields, photo, names)
        )
        images = gather(records, fields, left_out)
    except pyarrow.ArrowException as error:
        raise InputError(
            f"{listing(list(map(str, files)), 3)}: cut off, or not Parquet ({error}). Copy again."
        ) from error
    notes = [f"Read {own.describe()}.", *left_out.notes(files[0])]
    return CaptionFile("Parquet", images, notes, holds_photos=bool(names.digests))


def unpack_photos(files: Sequence[Path]) -> Path:
    """Write the files' photos to the cache, once, and return their folder."""
    states = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    folder = cache_folder("photos") / hashlib.sha256(repr(states).encode()).hexdigest()[:16]

    def keep(name: str, content: bytes) -> None:
        if not (folder / name).exists():
            with atomic_write(folder / name, shared=True) as partial:
                partial.write_bytes(content)

    read_parquet(files, keep)
    return folder


def _split_of(file: Path) -> str:
    words = [*re.split(r"[-_.]", file.stem), file.parent.name]
    return next(filter(None, map(known_split, words)), "")


def _columns(file: Path) -> tuple[Fields, str | None]:
    """The columns' roles, and the column that holds photos themselves."""
    from pyarrow import parquet

    schema = parquet.read_schema(file)
    photos = [each.name for each in schema if re.match(r"struct<.*bytes|\w*binary", str(each.type))]
    if len(photos) > 1 and "image" not in photos:
        raise InputError(f"{file}: {listing(photos)} could each hold the photo. Call one 'image'.")
    photo = "image" if "image" in photos else next(iter(photos), None)
    rest = [name for name in schema.names if name not in photos]
    fields = find_fields([*rest, *["image"] * bool(photo)], str(file))
    if fields is None:
        raise InputError(
            f"{file}: of its columns ({listing(schema.names)}), none is a caption or none a "
            "photo. docs/data.md lists their names."
        )
    return (replace(fields, file=photo) if photo and fields.file == "image" else fields), photo


class _Names:
    """Names each photo inside a file. The same content gets one name, and no two share one."""

    def __init__(self, keep: Keep | None) -> None:
        self.keep, self.digests = keep, dict[str, str]()

    def __call__(self, given: object, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()[:16]
        # Only the last part, so that a name cannot lead out of the folder.
        name = re.split(r"[/\\]", str(given or ""))[-1]
        usable = name.lower().endswith(PHOTO_SUFFIXES) and name.isprintable() and len(name) < 80
        if not usable or self.digests.setdefault(name.lower(), digest) != digest:
            name = f"{digest}.jpg"
            self.digests[name] = digest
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
            if photo and fields.file:
                cell = row.get(photo)
                cell = cell if isinstance(cell, dict) else {"bytes": cell}
                given = cell.get("path") if fields.file == photo else row.get(fields.file)
                row[fields.file] = names(given, cell["bytes"]) if cell.get("bytes") else given
            yield f"{file}, row {number}", row
