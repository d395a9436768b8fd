"""Typed access to records in users' JSON, with errors that name the place."""

import re
import reprlib
from typing import Any

from ..errors import InputError

_NAMES: dict[type, str] = {str: "text", list: "a list", int: "a number", float: "a number"}


def field(record: object, key: str, kinds: type | tuple[type, ...], where: str) -> Any:
    """`record[key]`, which must be of one of `kinds`. `where` names the file and the record."""
    if not isinstance(record, dict):
        raise InputError(f"{where}: expected an object with {key!r}, found {reprlib.repr(record)}.")
    if key not in record:
        raise InputError(f"{where}: {key!r} is missing. docs/data.md shows the formats.")
    value = record[key]
    if not isinstance(value, kinds) or isinstance(value, bool):
        wanted = _NAMES[kinds[0] if isinstance(kinds, tuple) else kinds]
        raise InputError(f"{where}: {key!r} must be {wanted}, not {reprlib.repr(value)}.")
    return uncoloured(value) if isinstance(value, str) else value


def uncoloured(text: str) -> str:
    """Without a terminal's colour codes, which would join the words beside them."""
    return re.sub(r"\x1b\[[\d;]*m", "", text) if "\x1b" in text else text


def id_field(record: object, key: str, where: str) -> str:
    """An id as text, so that 391895, 391895.0, "391895" and "391895.0" are one image."""
    value = field(record, key, (int, float, str), where)
    if isinstance(value, int) or (isinstance(value, str) and value[-1:].isalpha()):
        return str(value).strip()
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if re.fullmatch(r"\d(\.\d+)?[eE]\+\d+", text):
        raise InputError(
            f"{where}: {key!r} is {text}, a long id that a spreadsheet has rounded. Export that "
            "column as text."
        )
    return whole[1] if (whole := re.fullmatch(r"(\d+)\.0+", text)) else text
