"""A job's row says itself what it was made from: the photo's bytes, and what we wrote in it."""

import re
import zlib
from typing import NamedTuple, Self

from .interface import COLUMNS, Row

LOW, MADE_FROM = "low_confidence", "made_from"
OUR_COLUMNS = (*COLUMNS, "alternatives", LOW, MADE_FROM)
# It begins with a letter, so that no spreadsheet takes it for a number.
_CELL = re.compile(r"p([0-9a-f]{16})(?:-([0-9a-f]{8})-([0-9a-f]{8}))?(-low)?")


class Origin(NamedTuple):
    # The digest of the bytes that the model saw.
    photo: int
    # Checksums of the two cells as we wrote them. None if that is not known.
    caption: int | None = None
    text: int | None = None
    is_marked_low: bool = False

    @classmethod
    def of(cls, photo: int, row: Row) -> Self:
        caption, text = (checksum(row.get(name) or "") for name in ("caption", "text"))
        return cls(photo, caption, text, is_low(row))

    @classmethod
    def in_row(cls, row: Row) -> Self | None:
        if not (found := _CELL.fullmatch(str(row.get(MADE_FROM) or "").strip())):
            return None
        caption, text = (int(each, 16) if each else None for each in found.group(2, 3))
        return cls(int(found[1], 16), caption, text, bool(found[4]))

    def cell(self) -> str:
        checksums = "" if self.caption is None else f"-{self.caption:08x}-{self.text:08x}"
        return f"p{self.photo:016x}{checksums}{'-low' if self.is_marked_low else ''}"

    def is_edited(self, row: Row, name: str) -> bool:
        """Whether the user has changed its "caption" or its "text"."""
        written = getattr(self, name)
        return written is not None and name in row and checksum(row[name] or "") != written

    def is_rewritten(self, row: Row) -> bool:
        return self.is_edited(row, "caption") or self.is_edited(row, "text")

    def holds_users_work(self, row: Row) -> bool:
        return self.caption is None or self.is_rewritten(row) or bool(own_cells(row))


def own_cells(row: Row) -> Row:
    """Those of the columns that the user has added."""
    return {name: value for name, value in row.items() if name not in OUR_COLUMNS and value}


def is_low(row: Row) -> bool:
    return row.get(LOW) in (1, "1")


def checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())
