"""Tar shards in WebDataset's layout: each photo with a file of captions beside it."""

import contextlib
import copy
import functools
import io
import json
import logging
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from captioner.data.images import PHOTO_SUFFIXES
from captioner.errors import InputError, counted, listing

from .cells import LeftOut
from .keys import Keys, NoFields
from .packed import Keep, safe_name, split_of
from .rows import Cell, Row, Source, at, joined
from .sidecars import SUFFIXES, Sample, content_of, first_reading, paired

logger = logging.getLogger(__name__)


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

    def rows(shard: Path, file: Path, left_out: LeftOut) -> Iterator[Row]:
        """`file` is the shard, or a copy."""
        split = split_of(shard) if shards[1:] else ""
        fields = replace(reading.fields, split=None, keys=replace(reading.fields.keys, split=split))
        for row in reading.rows(_samples(file, above[shard], reading.suffix, left_out), fields):
            if keep and row.photo:
                keep(row.record["photo"], row.photo())
            yield row

    def part(shard: Path) -> Source:
        return Source(
            "tar shards",
            functools.partial(rows, shard, shard),
            functools.partial(_write, shard, above[shard]),
            [reading.note],
            holds_photos=True,
            reread=lambda out: rows(shard, out, LeftOut()),
        )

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
        members: dict[PurePosixPath, tarfile.TarInfo] = {}
        for member in filter(tarfile.TarInfo.isfile, archive):
            if members.setdefault(_name(above, member), member) is not member:
                raise InputError(
                    f"{shard}: holds {member.name} twice. Give each sample a key of its own."
                )
        names = [name for name in members if not name.name.startswith(".")]

        def read(name: PurePosixPath) -> bytes:
            return (archive.extractfile(members[name]) or io.BytesIO()).read()

        photos = [name for name in names if name.suffix.lower() in PHOTO_SUFFIXES]
        files = [name for name in names if name.suffix.lower() == suffix]
        for photo, file in _paired(photos, files, shard, left_out):
            where, content = (shard / members[file].name, read(file)) if file else (shard, b"")
            yield Sample(photo, file, where, content, functools.partial(read, photo))


def _key(name: PurePosixPath) -> PurePosixPath:
    """WebDataset's key of a sample ends at the first dot."""
    return name.with_name(name.name.partition(".")[0]) if name.name[:1].strip(".") else name


def _paired(
    photos: list[PurePosixPath], files: list[PurePosixPath], shard: Path, left_out: LeftOut
) -> list[tuple[PurePosixPath, PurePosixPath | None]]:
    """By name as in a folder, and what is left by key, such as a.left.jpg and a.txt."""
    pairs = dict(paired(photos, files, shard, LeftOut()))
    taken = set(pairs.values())
    captioned = {_key(photo) for photo, file in pairs.items() if file}
    spare = defaultdict[PurePosixPath, list[PurePosixPath]](list)
    for name in (*(p for p in photos if not pairs[p]), *(f for f in files if f not in taken)):
        spare[_key(name)].append(name)
    for key, names in spare.items():
        if key not in captioned and names[0] in pairs and names[-1] not in pairs:
            if len(names) > 2:
                raise InputError(
                    f"{shard}: it is unclear which of {listing([each.name for each in names])} "
                    "belong together. Name a caption's file after its photo."
                )
            pairs[names[0]] = names[1]
    strays = len(files) - sum(map(bool, pairs.values()))
    left_out["text files without a photo of their name"] += strays
    return list(pairs.items())


def _write(shard: Path, above: str, rows: Iterator[Row], out: Path) -> None:
    new, old, is_dropped, whole_keys = {}, {}, {}, dict[PurePosixPath, bool]()
    for row in rows:
        photo, key = row.source.photo, _key(row.source.photo)
        is_dropped[photo.with_suffix("")] = is_dropped[photo] = row.is_dropped
        is_dropped[row.source.file] = row.is_dropped
        whole_keys[key] = whole_keys.get(key, True) and row.is_dropped
        if row.is_changed:
            new[row.source.file] = content_of(row)
            old[key] = _replaced_texts(row)
    is_dropped, stale = whole_keys | is_dropped, Counter[str]()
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
                file = archive.extractfile(member) if member.isfile() else None
                if file and name.suffix.lower() in SUFFIXES and (texts := old.get(_key(name))):
                    content = file.read()
                    stale[name.suffix] += any(text in content for text in texts)
                    file.seek(0)
                written.addfile(member, file)
    for suffix, count in (+stale).items():
        logger.warning(
            "%s: in %s, the %s file still holds the old text.",
            *(shard.name, counted(count, "sample"), suffix),
        )


def _replaced_texts(row: Row) -> set[bytes]:
    """The captions that have changed, as plain text and JSON may hold them."""
    values = (row.record.get(name) for name in row.fields.captions)
    cells = (each for v in values for each in (v if isinstance(v, list) else [v]))
    texts = {c.strip() for c in cells if isinstance(c, Cell) and at(row.tree, c.place) != c}
    return {
        form.encode(errors="replace")
        for text in texts - {""}
        for form in (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    }
