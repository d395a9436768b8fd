"""Flat records, of a table or of JSON, gathered into captioned images."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...errors import InputError, listing
from ..fields import field, id_field
from .cells import LeftOut, captions_in, is_flagged, is_missing, split_name
from .images import CaptionedImage, CaptionFile, captioned, relative_path
from .keys import Fields, Keys, find_fields, plain_name


def read_records(
    kind: str, records: list[tuple[str, Any]], source: object, keys: Keys
) -> CaptionFile:
    for where, record in records:
        if not isinstance(record, dict):
            field(record, keys.caption or "caption", str, where)
    if not records:
        return CaptionFile(kind, [])
    names = list({name: None for _, record in records for name in record})
    if not (fields := find_fields(names, str(source), keys)):
        raise keys.lacking(source, names)
    images = gather(records, fields, left_out := LeftOut())
    return CaptionFile(kind, images, [f"Read {fields.describe()}.", *left_out.notes(source)])


def gather(
    records: Iterable[tuple[str, Any]], fields: Fields, left_out: LeftOut
) -> list[CaptionedImage]:
    """Group (location, record) pairs by image. Results are never grouped."""
    if fields.keys.role == "results":
        return _results(records, fields, left_out)
    images: dict[str, tuple[str, str, list[str]]] = {}
    for where, record in records:
        image_id, file = _photo(record, fields, where, left_out)
        split = split_name(record.get(fields.split), left_out) if fields.split else ""
        *known, captions = images.setdefault(image_id, (file, split, []))
        if known != [file, split]:
            before, now = (known[0], file) if known[0] != file else (known[1], split)
            raise InputError(
                f"{where}: image {image_id} has {now!r} here and {before!r} earlier. Keep one."
            )
        if not is_flagged(record, left_out):
            captions += _captions(record, fields, where, left_out)
    # With ids alone, an id is taken as the photo's name.
    return [captioned(i, file or i, split, found) for i, (file, split, found) in images.items()]


def _results(
    records: Iterable[tuple[str, Any]], fields: Fields, left_out: LeftOut
) -> list[CaptionedImage]:
    images, where = [], ""
    for where, record in records:
        if record.get("error") and not any(record.get(name) for name in fields.captions):
            raise InputError(f"{where}: has an error in place of a caption. Mend or remove it.")
        photo, captions = (read(record, fields, where, left_out) for read in (_photo, _captions))
        images.append(CaptionedImage(photo[0], photo[1], "", tuple(captions) or ("",), ()))
    key, ids = (fields.files or fields.ids)[0], {image.id for image in images}
    counts = any(ids == set(map(str, range(first, first + len(images)))) for first in (0, 1))
    if plain_name(key) in ("id", "questionid") and not fields.files and counts and len(ids) > 1:
        raise InputError(
            f"{where}: only {key!r} says which photo a result is for, and it counts the rows. Give "
            "the file that names each one's photo as --questions or, if these are the photos' own "
            f"ids, say {fields.keys.remedy('photo', key)}."
        )
    return images


def _photo(record: Any, fields: Fields, where: str, left_out: LeftOut) -> tuple[str, str]:
    """Its id and its file."""
    files, ids = (
        _values(record, names, fields, where, left_out) for names in (fields.files, fields.ids)
    )
    *others, file = sorted(map(relative_path, files.values()), key=len) or [""]
    unlike = others and not all(f"/{file}".endswith(f"/{name}") for name in others)
    if rivals := files if unlike else ids if len(set(ids.values())) > 1 else {}:
        raise InputError(
            f"{where}: {listing(list(map(repr, rivals)))} could each hold the photo. Say which, "
            f"with {fields.keys.remedy('photo')}."
        )
    if not ids and "id" in record and any(len(_as_list(record[name])) > 1 for name in files):
        # A study with several views goes by its own id.
        ids = {"id": id_field(record, "id", where)}
    image_id = next(iter(ids.values()), file)
    if not image_id or is_missing(image_id):
        name = (fields.ids or fields.files)[0]
        state = "empty" if name in record else "missing"
        raise InputError(f"{where}: {name!r} is {state}. Fill it in each row.")
    return image_id, file


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]


def _values(
    record: Any, names: Sequence[str], fields: Fields, where: str, left_out: LeftOut
) -> dict[str, str]:
    found = {}
    for name in names:
        first, *more = _as_list(record.get(name))
        if more:
            if any(len(_as_list(record.get(each))) > len(more) for each in fields.captions):
                raise InputError(
                    f"{where}: has several photos and several captions. Give each photo a record."
                )
            left_out["further photos of a record, beside its first"] += len(more)
        if first is not None and (text := id_field({name: first}, name, where)):
            found[name] = text
    return found


def _captions(record: Any, fields: Fields, where: str, left_out: LeftOut) -> list[str]:
    if fields.keys.caption_is_id:
        return [id_field(record, fields.captions[0], where)]
    # A record may have fewer numbered captions than the first.
    own = [name for name in fields.captions if name in record]
    others = [name for name in fields.rivals if name in record]
    names, others = (own, others) if own or not others else (others[:1], others[1:])
    if any(record[name] != record[names[0]] for name in others):
        raise InputError(
            f"{where}: {listing(list(map(repr, [*names, *others])))} could each be the caption. "
            f"Say which, with {fields.keys.remedy('caption')}."
        )
    return [
        caption
        for name in names or fields.captions
        for caption in captions_in(record, name, where, left_out, fields.keys)
    ]
