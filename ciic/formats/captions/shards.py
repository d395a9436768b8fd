"""Tar shards in WebDataset's layout: each photo with a file of captions beside it."""

import contextlib
import copy
import functools
import io
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError

from .cells import LeftOut
from .keys import Keys, NoFields
from .packed import Keep, safe_name, split_of
from .rows import Row, Source, joined
from .sidecars import Sample, content_of, first_reading, paired


def shard_source(shards: Sequence[Path], given: Path, keys: Keys, keep: Keep | None) -> Source:
    """Of several shards, each photo's name starts with its shard's."""
    stems = [shard.stem for shard in shards]
    above = {
        shard: shard.stem if stems.count(shard.stem) == 1 else f"{number}/{shard.stem}"
        for number, shard in enumerate(shards)
    }
    above = above if shards[1:] else {shards[0]: ""}

    def samples(suffix: str, left_out: LeftOut) -> Iterator[Sample]:
        for shard in shards:
            yield from _samples(shard, above[shard], suffix, left_out)

    if not (reading := first_reading(samples, shards[0], keys)):
        raise NoFields(f"{shards[0]}: holds no photo with a .txt beside it. Unpack it.")

    def rows(shard: Path, left_out: LeftOut) -> Iterator[Row]:
        split = split_of(shard) if shards[1:] else ""
        fields = replace(reading.fields, split=None, keys=replace(reading.fields.keys, split=split))
        for row in reading.rows(_samples(shard, above[shard], reading.suffix, left_out), fields):
            if keep and row.photo:
                keep(row.record["photo"], row.photo())
            yield row

    def part(shard: Path) -> Source:
        write = functools.partial(_write, shard, above[shard])
        return Source("tar shards", functools.partial(rows, shard), write, [reading.note], True)

    parts = {shard: part(shard) for shard in shards}
    return joined("tar shards", parts, given, [reading.note]) if given.is_dir() else parts[given]


@contextlib.contextmanager
def _opened(shard: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(shard) as archive:
            archive.getmembers()
            # Python takes a tar that ends between two files for a whole one.
            if shard.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                raise EOFError("it has no end mark")
            yield archive
    except (EOFError, tarfile.TarError) as error:
        raise InputError(f"{shard}: cut off, or no tar ({error}). Copy it again.") from error


def _name(above: str, member: tarfile.TarInfo) -> PurePosixPath:
    return PurePosixPath(safe_name(f"{above}/{member.name}"))


def _samples(shard: Path, above: str, suffix: str, left_out: LeftOut) -> Iterator[Sample]:
    with _opened(shard) as archive:
        members = {_name(above, member): member for member in archive if member.isfile()}
        names = [name for name in members if not name.name.startswith(".")]

        def read(name: PurePosixPath) -> bytes:
            return (archive.extractfile(members[name]) or io.BytesIO()).read()

        photos = [name for name in names if name.suffix.lower() in PHOTO_SUFFIXES]
        files = [name for name in names if name.suffix.lower() == suffix]
        for photo, file in paired(photos, files, shard, left_out):
            where, content = (shard / members[file].name, read(file)) if file else (shard, b"")
            yield Sample(photo, file, where, content, functools.partial(read, photo))


def _write(shard: Path, above: str, rows: Iterator[Row], out: Path) -> None:
    new, is_dropped = {}, {}
    for row in rows:
        is_dropped[row.source.photo.with_suffix("")] = is_dropped[row.source.photo] = row.is_dropped
        if row.is_changed:
            new[row.source.file] = content_of(row)
    with _opened(shard) as archive, tarfile.open(out, "w") as written:
        for member in archive:
            # All that is named after a photo goes with it, such as a.json and a.mask.png.
            stem = name = _name(above, member)
            while stem not in is_dropped and stem.suffix:
                stem = stem.with_suffix("")
            if name in new:
                (member := copy.copy(member)).size = len(new[name])
                written.addfile(member, io.BytesIO(new[name]))
            elif member.isdir() or not is_dropped.get(stem):
                written.addfile(member, archive.extractfile(member) if member.isfile() else None)
