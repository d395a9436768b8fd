"""Captions in a file beside each photo, in a folder or in tar shards."""

import logging
import re
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from ...errors import InputError
from ...storage.reading import decode, json_records, read_text
from .cells import LeftOut
from .folders import files_ending, walk_photos
from .images import PHOTO_SUFFIXES, CaptionFile, captioned
from .keys import Keys, NoFields
from .nested import flat
from .packed import Keep, safe_name, split_of
from .records import read_records

logger = logging.getLogger(__name__)

SUFFIXES = (".txt", ".caption", ".json")
_HEADING = re.compile(r"^(#{1,6} \S|\*\*.+\*\*:?\s*$)", re.M)
_ITEM = re.compile(r"\s*([-*\u2022]|\d+[.)]) ")
_SENTENCES = re.compile(r"\w\w[.!?] +[A-Z]")


def read_beside(folder: Path, keys: Keys) -> CaptionFile | None:
    """a.txt or a.jpg.txt holds the captions of a.jpg. None if there is no such file."""
    for suffix in SUFFIXES:
        files = {path.relative_to(folder): path for path in files_ending(folder, suffix)}
        photos = [p.relative_to(folder) for p in walk_photos(folder, suffix)] if files else []
        if owned := _owners(photos, files, folder):
            texts = {photo: (files[own], read_text(files[own])) for photo, own in owned.items()}
            return _read(photos, texts, len(files) - len(owned), folder, keys)
    return None


def read_shards(shards: Sequence[Path], keys: Keys, keep: Keep | None = None) -> CaptionFile:
    """WebDataset's layout. Of several shards, each photo's name starts with its shard's."""
    photos, contents, splits = list[PurePath](), dict[PurePath, tuple[Path, bytes]](), {}
    for number, shard in enumerate(shards):
        is_alone = [each.stem for each in shards].count(shard.stem) == 1
        above = (shard.stem if is_alone else f"{number}/{shard.stem}") if shards[1:] else ""
        try:
            with tarfile.open(shard) as archive:
                for member in filter(tarfile.TarInfo.isfile, archive):
                    name = PurePosixPath(safe_name(f"{above}/{member.name}"))
                    content, suffix = archive.extractfile(member), name.suffix.lower()
                    if content is None or name.name.startswith("."):
                        continue
                    if suffix in SUFFIXES:
                        contents[name] = shard / member.name, content.read()
                    elif suffix in PHOTO_SUFFIXES:
                        photos.append(name)
                        splits[str(name)] = split_of(shard) if shards[1:] else ""
                        if keep:
                            keep(str(name), content.read())
                # Python takes a tar that ends between two files for a whole one.
                if shard.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                    raise EOFError("it has no end mark")
        except (EOFError, tarfile.TarError) as error:
            raise InputError(f"{shard}: cut off, or no tar ({error}). Copy it again.") from error
    for suffix in SUFFIXES:
        files = [name for name in contents if name.suffix.lower() == suffix]
        if owned := _owners(photos, files, shards[0]):
            own = {photo: contents[name] for photo, name in owned.items()}
            texts = {photo: (path, decode(content, path)) for photo, (path, content) in own.items()}
            found = _read(photos, texts, len(files) - len(owned), shards[0], keys)
            images = [replace(image, split=splits[image.file]) for image in found.images]
            return replace(found, format="tar shards", images=images, holds_photos=True)
    raise NoFields(f"{shards[0]}: holds no photo with a .txt beside it. Unpack it.")


def _owners(photos: Sequence[PurePath], files: Iterable[PurePath], source: Path) -> dict[Any, Any]:
    """Each photo's file of captions, if it has one."""
    by_stem, owners = {file.with_suffix(""): file for file in files}, dict[PurePath, PurePath]()
    for photo in photos:
        file = by_stem.get(photo) or by_stem.get(photo.with_suffix(""))
        if file and owners.setdefault(file, photo) != photo:
            raise InputError(
                f"{source / file}: could describe {owners[file].name} or {photo.name}. Name it "
                f"after the whole of one, as in {photo.name}{file.suffix}."
            )
    return {photo: file for file, photo in owners.items()}


def _read(
    photos: Sequence[PurePath],
    texts: Mapping[Any, tuple[Path, str]],
    strays: int,
    source: Path,
    keys: Keys,
) -> CaptionFile:
    holds_json = all(re.match(r'\s*\{\s*"', text) for _, text in texts.values() if text.strip())
    holds_json &= any(text.strip() for _, text in texts.values())
    key = keys.caption or (None if holds_json else _lines_or_whole(texts.values(), keys))
    keys, records = replace(keys, photo="photo", caption=key), []
    for photo, (file, text) in texts.items():
        if holds_json and text.strip():
            record = flat(json_records(text, file)[0][1], keys)
        elif re.match(r"\d+([ \t]+[\d.e-]+){4,}[ \t]*(\n|$)", text):
            raise InputError(f"{file}: holds YOLO boxes. Give that folder as --instances.")
        elif re.match(r'\s*\{\s*"', text):
            raise InputError(
                f"{file}: holds JSON, and others beside it plain text. Save all alike."
            )
        else:
            record = {"lines": text.split("\n"), "whole": [text]}
        records.append((str(file), record | {"photo": photo.as_posix()}))
    try:
        found = read_records("text files", records, source, keys)
    except NoFields as error:
        raise NoFields(f"{error} These files hold JSON." if holds_json else error) from None
    if not holds_json:
        part = "each line" if key == "lines" else "the whole"
        found.notes[0] = f"Read {part} of a photo's text file as a caption."
    found.notes += LeftOut({"text files without a photo of their name": strays}).notes(source)
    if keys.role != "results":
        have, names = {image.id: image for image in found.images}, map(PurePath.as_posix, photos)
        found.images = [have.get(name) or captioned(name, name, "", []) for name in names]
    return found


def _lines_or_whole(texts: Iterable[tuple[Path, str]], keys: Keys) -> str:
    """One reading serves a whole folder."""
    unclear = None
    for file, text in texts:
        lines = [line for line in text.split("\n") if line.strip()]
        items = sum(bool(_ITEM.match(line)) for line in lines)
        if len(lines) > 1 and (
            _HEADING.search(text) or "</think>" in text or 1 < items < len(lines)
        ):
            return "whole"
        has_paragraphs = re.search(r"\S\s*\n\s*\n\s*\S", text) and _SENTENCES.search(text)
        if has_paragraphs or items > 1 or (len(lines) > 1 and keys.role == "results"):
            unclear = unclear or file
    if unclear:
        raise InputError(
            f"{unclear}: its paragraphs, list marks or lines could be one caption or several. Say "
            f"`whole` for one a file or `lines` for one a line, with {keys.remedy('caption')}."
        )
    return "lines"
