"""Flat records, of a table or of JSON, gathered into captioned images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from captioner.data.fields import field, id_field
from captioner.data.images import CaptionedImage, captioned, relative_path
from captioner.errors import InputError, listing

from .cells import LeftOut, captions_in, is_flagged, is_missing, split_name
from .keys import Fields, Keys, find_fields
from .rows import Row, Source


def fields_of(rows: Iterable[Row], source: object, keys: Keys) -> Fields:
    """From the keys of all the records, since each may lack some."""
    names: dict[str, None] = {}
    for row in rows:
        if row.record is not None and not isinstance(row.record, dict):
            field(row.record, keys.caption or "caption", str, row.where)
        names |= dict.fromkeys(row.record or ())
    # A job's file may hold nothing but errors.
    if not (
        fields := find_fields(
            [*names, *(["caption"] if list(names) == ["file", "error"] else [])], str(source), keys
        )
    ):
        raise keys.lacking(source, list(names))
    return fields


def with_fields(
    kind: str,
    rows: Callable[[], Iterator[Row]],
    write: Callable[[Iterator[Row], Path], None],
    path: Path,
    keys: Keys,
) -> Source:
    """The source of rows that do not know their fields yet."""
    held = None if keys.to_edit else list(rows())
    if not (held or next(rows(), None)):
        return Source(kind, lambda _: iter(()), write)
    fields = fields_of(held or rows(), path, keys)

    def known(_: LeftOut) -> Iterator[Row]:
        for row in held or rows():
            row.fields = fields
            yield row

    return Source(kind, known, write, [f"Read {fields.describe()}."])


def gather(rows: Iterable[Row], left_out: LeftOut) -> list[CaptionedImage]:
    """Group rows by image."""
    images: dict[str, tuple[str, str, list[str]]] = {}
    for row in rows:
        if (record := row.record) is None:
            continue
        where, fields = row.where, row.fields
        image_id, file = photo_of(record, fields, where, left_out)
        split = split_name(record.get(fields.split), left_out) if fields.split else ""
        *known, captions = images.setdefault(
            image_id, (file, split := split or fields.keys.split, [])
        )
        if known != [file, split]:
            before, now = (known[0], file) if known[0] != file else (known[1], split)
            raise InputError(
                f"{where}: image {image_id} has {now!r} here and {before!r} earlier. Keep one."
            )
        if not is_flagged(record, left_out):
            captions += [caption for caption, _ in captions_of(record, fields, where, left_out)]
    # With ids alone, an id is taken as the photo's name.
    return [captioned(i, file or i, split, found) for i, (file, split, found) in images.items()]


def photo_of(record: Any, fields: Fields, where: str, left_out: LeftOut) -> tuple[str, str]:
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
    if folder := fields.keys.folder:
        return folder * (file in (image_id, "")) + image_id, folder + (file or image_id)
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


def captions_of(
    record: Any, fields: Fields, where: str, left_out: LeftOut
) -> list[tuple[str, Any]]:
    if fields.keys.caption_is_id:
        return [(id_field(record, fields.captions[0], where), None)]
    # A record may have fewer numbered captions than the first.
    own = [name for name in fields.captions if name in record]
    own = [name for name in own if record[name] is not None] or own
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
