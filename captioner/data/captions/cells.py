"""The captions in one cell or record, and what only looks like one."""

import ast
import contextlib
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...errors import InputError
from ..fields import field
from .images import checked_caption

logger = logging.getLogger(__name__)

# What pandas, R, databases and spreadsheets write for a missing value or an error.
_MISSING = re.compile(
    r"(?i:nan|null|n/a)|None|NA|<NA>|NaT|\\N|Err:\d{3}"
    r"|#[¡¿]?[A-ZÀ-Ý][A-ZÀ-Ý/0]*[!?]|#(N/[ADBV]|NV|NA)|#{3,}"
)
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"(?:np\.str_\()?({_STRING})\)?|(nan|None|NaN|null|<NA>)"
_LIST = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=\S+\))?|\((\s*['\"].*['\"],?\s*)\)", re.S)


class LeftOut(Counter[str]):
    """How many captions or rows a reader passed over, by cause."""

    def notes(self, source: object) -> list[str]:
        """Each is also a warning, so that no command drops them in silence."""
        notes = [f"Left out {count} {what}." for what, count in self.items()]
        for note in notes:
            logger.warning("%s: %s", source, note)
        return notes


def is_missing(value: object) -> bool:
    if isinstance(value, str):
        return bool(_MISSING.fullmatch(value.strip()))
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_flagged(record: Mapping[str, Any], left_out: LeftOut) -> bool:
    """VizWiz marks spam, and its stock text for photos too poor to describe."""
    for flag in ("is_precanned", "is_rejected"):
        if str(record.get(flag)).strip().lower() in ("true", "1", "1.0"):
            left_out[f"captions marked {flag}"] += 1
            return True
    return False


def caption_key(record: Mapping[str, Any], name: str) -> str:
    """STAIR has each caption with spaces between its words, too."""
    segmented = record.get("tokenized_caption")
    is_there = isinstance(segmented, str) and segmented.strip() and not is_missing(segmented)
    return "tokenized_caption" if name == "caption" and is_there else name


def captions_in(record: Mapping[str, Any], name: str, where: str, left_out: LeftOut) -> list[str]:
    name = caption_key(record, name)
    value = [None] if is_missing(record.get(name, "")) else field(record, name, (str, list), where)
    found = []
    for item in _listed(value, where) if isinstance(value, str) else value:
        if is_missing(item):
            left_out["missing values or errors, such as NaN or #N/A"] += 1
        elif text := checked_caption(field({name: item}, name, str, where), where).strip():
            found.append(text)
    return found


def _listed(cell: str, where: str) -> list[Any]:
    """The captions of a list that pandas, NumPy or `datasets` wrote into a cell, or the cell."""
    whole = _LIST.fullmatch(cell.strip())
    inside = (whole[1] or whole[2] or "").strip() if whole else ""
    if not whole or not re.match(r"""$|['"]|np\.str_|(nan|None|NaN|null|<NA>)(?!\w)""", inside):
        return [cell]
    with contextlib.suppress(RecursionError, ValueError):
        return list(json.loads(f"[{inside}]"))
    # Item by item: NumPy leaves out the commas, and Python would join the strings into one.
    if not re.sub(_ITEM, "", inside, flags=re.S).strip(", \n\t"):
        with contextlib.suppress(SyntaxError, ValueError):
            items = re.findall(_ITEM, inside, re.S)
            return [ast.literal_eval(text) if text else None for text, _ in items]
    raise InputError(
        f"{where}: the caption looks like a list, but cannot be read as one. Give each caption a "
        "row of its own."
    )
