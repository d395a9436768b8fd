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

from captioner.data.fields import field
from captioner.data.images import UNUSED, checked_caption, named_split
from captioner.data.model_text import without_marks
from captioner.errors import InputError

from .keys import Keys

logger = logging.getLogger(__name__)

# What pandas, R, databases and spreadsheets write for a missing value or an error.
_MISSING = re.compile(
    r"(?i:nan|null|n/a)|None|NA|<NA>|NaT|\\N|Err:\d{3}"
    r"|#[¡¿]?[A-ZÀ-Ý][A-ZÀ-Ý/0]*[!?]|#(N/[ADBV]|NV|NA)|#{3,}"
)
MISSING = "missing values or errors, such as NaN, #N/A or a formula without a stored value"
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ITEM = rf"(?:np\.str_\()?({_STRING})\)?|(nan|None|NaN|null|<NA>)"
_LIST = re.compile(r"(?:array\()?\[(.*)\](?:,\s*dtype=\S+\))?|\((\s*['\"].*['\"],?\s*)\)", re.S)


class LeftOut(Counter[str]):
    """How many captions or rows a reader passed over, by cause."""

    def notes(self, source: object) -> list[str]:
        """Each is also a warning, so that no command drops them in silence."""
        notes = [f"Left out {count} {what}." for what, count in self.items() if count]
        for note in notes:
            logger.warning("%s: %s", source, note)
        return notes

    def marks(self, text: str, keys: Keys, prompt: object = None) -> str:
        """The caption in a model's raw text."""
        bare = text if keys.raw else without_marks(text, prompt)
        self["captions' reasoning, special tokens or echoed prompts"] += bare != text
        return bare


def split_name(value: object, left_out: LeftOut) -> str:
    text = "" if value is None else str(value)
    if (name := named_split(text)) is None:
        left_out[f"records of the unknown split {text!r:.30} from training"] += 1
    return UNUSED if name is None else name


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


def captions_in(
    record: Mapping[str, Any], name: str, where: str, left_out: LeftOut, keys: Keys
) -> list[tuple[str, Any]]:
    """Each with the value that holds it. A result may be the word "None", but one that was
    never computed is refused."""
    name, is_result = caption_key(record, name), keys.role == "results"
    is_none = is_missing(record.get(name, "")) and not is_result
    value = [None] if is_none else field(record, name, (str, list), where)
    prompt, found = record.get("prompt", record.get("question")), []
    for item in _listed(record[name], where) if isinstance(value, str) else value:
        if is_missing(item) and not is_result:
            left_out[MISSING] += 1
            continue
        text = left_out.marks(field({name: item}, name, str, where), keys, prompt)
        if text.startswith("#") and is_missing(text):
            raise InputError(f"{where}: has {text} in place of a caption. Mend or remove it.")
        if text := checked_caption(text, where).strip():
            found.append((text, item))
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
