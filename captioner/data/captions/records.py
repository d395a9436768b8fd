"""Captions as named fields: a table's columns, or the keys of JSON records."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import InputError
from ..fields import field, id_field
from .cells import LeftOut, captions_in, is_flagged, is_missing
from .images import CaptionedImage, captioned, relative_path, split_name

# Without case, spaces or punctuation. In each group, an earlier line wins.
_FILES = (
    "filename imagename imagefile imagefilename imagepath filepath imgname imgpath photoname",
    "image img photo picture file path",
    "name",
)
_IDS = ("imageid cocoid imgid photoid", "id")
_CAPTIONS = ("caption", "comment description text sentence raw")
_SPLITS = ("split", "subset")


@dataclass(frozen=True)
class Fields:
    """Which column or key holds the file name, the id, the split and the captions."""

    file: str | None
    id: str | None
    split: str | None
    captions: list[str]

    def describe(self) -> str:
        roles = {"photos": self.file, "ids": self.id, "splits": self.split}
        named = [f"{role} from {name!r}" for role, name in roles.items() if name]
        return "; ".join([*named, f"captions from {', '.join(map(repr, self.captions))}"])


def find_fields(names: Sequence[str], where: str) -> Fields | None:
    """Recognise the columns by name. None if there is no image column or no caption column."""
    plain = {name: re.sub(r"[\W_]", "", name.lower()) for name in names}
    # caption_1, caption_2 and "captions" are all "caption".
    stems = {name: re.sub(r"s?\d*$", "", text) for name, text in plain.items()}

    def best(groups: Sequence[str], forms: Mapping[str, str]) -> list[str]:
        each = ([name for name in names if forms[name] in group.split()] for group in groups)
        return next(filter(None, each), [])

    files, captions = best(_FILES, plain), best(_CAPTIONS, stems)
    # Beside a file's name, a bare "id" is as likely to number the rows.
    ids, splits = best(_IDS[:1] if files else _IDS, plain), best(_SPLITS, plain)
    if not captions or not (files or ids):
        return None
    kinds = list({stems[name]: name for name in captions}.values())
    repeated = [name for name in captions if captions.count(name) > 1]
    roles = {"photo": files, "id": ids, "split": splits, "caption": repeated or kinds}
    for role, rivals in roles.items():
        if len(rivals) > 1:
            raise InputError(
                f"{where}: both {rivals[0]!r} and {rivals[1]!r} could hold the {role}. Rename or "
                "remove one. Several captions go in caption_1, caption_2 and so on."
            )
    file, image_id, split = (next(iter(found), None) for found in (files, ids, splits))
    return Fields(file, image_id, split, captions)


def gather(
    records: Iterable[tuple[str, Any]], fields: Fields, left_out: LeftOut | None = None
) -> list[CaptionedImage]:
    """Group (location, record) pairs by image. An image may have several records."""
    images: dict[str, tuple[str, str, list[str]]] = {}
    left_out = LeftOut() if left_out is None else left_out
    for where, record in records:
        file = relative_path(id_field(record, fields.file, where)) if fields.file else ""
        image_id = id_field(record, fields.id, where) if fields.id else file
        if not image_id or is_missing(image_id):
            raise InputError(
                f"{where}: {fields.id or fields.file!r} is empty. Fill it in each row."
            )
        named = fields.split and record.get(fields.split)
        split = split_name(field(record, fields.split or "", str, where), where) if named else ""
        *known, captions = images.setdefault(image_id, (file, split, []))
        if known != [file, split]:
            before, now = (known[0], file) if known[0] != file else (known[1], split)
            raise InputError(
                f"{where}: image {image_id} has {now!r} here and {before!r} earlier. Keep one."
            )
        if is_flagged(record, left_out):
            continue
        # A record may have fewer numbered captions than the first.
        for name in [name for name in fields.captions if name in record] or fields.captions:
            captions += captions_in(record, name, where, left_out)
    # With ids alone, an id is taken as the photo's name.
    return [captioned(i, file or i, split, found) for i, (file, split, found) in images.items()]
