"""The one reader of captions, references and results. A format is recognised by content."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from captioner.data.caption_files import read_registered, require_captions
from captioner.data.ids import refuse_repeats
from captioner.data.images import CaptionedImage, known_split
from captioner.errors import InputError, listing
from captioner.storage.reading import first_bytes

from ..seams import READER
from ..storage.text_files import TextFile, json_records
from .caption_file import CaptionFile
from .captions.cells import LeftOut
from .captions.folders import files_ending
from .captions.json_files import json_source
from .captions.keys import USUAL, Keys, NoFields
from .captions.packed import Keep, unpack
from .captions.parquet import parquet_source
from .captions.records import gather
from .captions.rows import Source, joined
from .captions.shards import shard_source
from .captions.sidecars import beside_source
from .captions.spreadsheets import workbook_source
from .captions.tables import Table
from .look_alikes import make_splits

_METADATA = ("metadata.jsonl", "metadata.csv")


def read_captions(path: str | Path, keys: Keys = USUAL) -> list[CaptionedImage]:
    """The images of a caption file, in file order."""
    images = read_images(path, keys)
    require_captions(images, path)
    return images


def read_images(path: str | Path, keys: Keys = USUAL) -> list[CaptionedImage]:
    """As `read_captions`, but the file may list images alone, as COCO's image-info files do."""
    return read_caption_file(Path(path), keys).images


def read_caption_file(path: Path, keys: Keys = USUAL, keep: Keep | None = None) -> CaptionFile:
    """`keep` is given each photo that lies inside."""
    if own := read_registered(path, but=[READER]):
        return CaptionFile("a plug-in's", own)
    source, left_out = open_source(path, keys, keep), LeftOut()
    images = gather(source.rows(left_out), left_out)
    notes = [*source.notes, *left_out.notes(path)]
    found = source.finish(CaptionFile(source.format, images, notes, source.holds_photos))
    refuse_repeats([image.id for image in found.images], path)
    if not found.images:
        raise InputError(f"{path}: holds no captions and no images. Check the path.")
    return _with_folder_splits(found)


def open_source(path: Path, keys: Keys, keep: Keep | None = None) -> Source:
    if (source := _source(path, keys, keep)).reread:
        return source
    return source._replace(reread=lambda out: _source(out, keys, None).rows(LeftOut()))


def _source(path: Path, keys: Keys, keep: Keep | None) -> Source:
    # A pipe can be read only once.
    start = first_bytes(path, 262) if path.is_file() else b""
    if path.is_dir():
        return _folder_source(path, keys, keep)
    if start.startswith(b"PAR1"):
        return parquet_source([path], path, keys, keep)
    if start.startswith(b"PK\3\4"):
        return workbook_source(path, keys)
    if start[257:] == b"ustar":
        return shard_source([path], path, keys, keep)
    first = "".join(itertools.islice(filter(str.strip, (file := TextFile(path)).lines()), 2))
    if not first:
        return Source("table", lambda _: iter(()), lambda *_: None)
    if re.match(r"""\s*(\{\s*['"}]|\[\s*[]["{\d]|[{[]\s*$)""", first):
        return json_source(file, keys)
    try:
        return Table(file, keys).source()
    except NoFields:
        if path.suffix.lower() in (".json", ".jsonl"):
            # Its error says where the JSON is faulty.
            json_records(file.text(), path)
        raise


def photo_folder(read: CaptionFile, path: Path, given: Path | None, keys: Keys = USUAL) -> Path:
    """Where a caption file's photos lie. Those inside it are unpacked to the cache."""
    if read.holds_photos:
        suffix = ".parquet" if read.format == "Parquet" else ".tar"
        files = files_ending(path, suffix) if path.is_dir() else [path]
        return unpack(files, lambda keep: read_caption_file(path, keys, keep))
    if given is None and not path.is_dir():
        raise InputError(f"{path}: holds no photos. Give their folder as --images.")
    return given or path


def read_splits(path: str | Path) -> dict[str, list[CaptionedImage]]:
    """The captioned images of each split. A file without splits gets a fixed 80/10/10 one."""
    return make_splits(read_captions(path), path)


def _folder_source(folder: Path, keys: Keys, keep: Keep | None) -> Source:
    # Hugging Face's layout: a metadata file in the folder, or one in each split's subfolder.
    if files := sorted(
        f for name in _METADATA for at in ("", "*/") for f in folder.glob(at + name)
    ):
        parts = {}
        for file in files:
            name = "" if file.parent == folder else file.parent.name
            own = replace(keys, folder=name and f"{name}/", split=known_split(name) or "")
            parts[file] = open_source(file, own)
        return joined("image folder", parts, folder, [f"Read {listing(list(map(str, files)))}."])
    # A downloader leaves a Parquet log beside its photos or shards.
    fault = None
    try:
        if tables := files_ending(folder, ".parquet"):
            return parquet_source(tables, folder, keys, keep)
    except NoFields as error:
        fault = error
    if found := beside_source(folder, keys):
        return found
    if shards := files_ending(folder, ".tar"):
        return shard_source(shards, folder, keys, keep)
    raise fault or InputError(
        f"{folder}: holds no {' or '.join(_METADATA)}, no Parquet files or tar shards, and no .txt "
        "beside a photo. Give the caption file."
    )


def _with_folder_splits(found: CaptionFile) -> CaptionFile:
    """Without splits of its own, a file takes those of folders such as train/ and test/."""
    if any(image.split for image in found.images):
        return found
    splits = [
        next(filter(None, map(known_split, image.file.split("/")[-2::-1])), "")
        for image in found.images
    ]
    if "train" in splits and not {"val", "test"}.isdisjoint(splits):
        found.images = [replace(i, split=s) for i, s in zip(found.images, splits, strict=True)]
        found.notes.append("Took the splits from the photos' folders.")
    return found
