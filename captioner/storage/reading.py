"""Reading users' text and JSON files."""

import contextlib
import io
import json
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import chardet
import yaml

from ..errors import InputError, check_format
from . import limits

logger = logging.getLogger(__name__)

# A file this large takes some seconds to parse, so a command says what it is doing.
SLOW_BYTES = 5 * 10**6


def encoding_of(content: bytes) -> str:
    """Unicode, or Windows-1252 as a Western spreadsheet saves it. Other text then fails to read."""
    encoding = json.detect_encoding(content)
    if encoding != "utf-8" or content.decode(errors="ignore").encode() == content:
        return encoding
    # Plain cells say nothing of a code page, and would outvote the others.
    telling = b"\n".join(cell for cell in re.split(rb"[\r\n\t,;]", content) if not cell.isascii())
    found = chardet.detect_all(telling, True, encoding_era=chardet.EncodingEra.MODERN_WEB)
    # Words in another script are runs of such bytes. An accent stands alone.
    if not re.search(rb"[\x80-\xff]{2}", telling):
        found = [f for f in found if re.search("125[0247]$", f["encoding"] or "")]
    close = [f["encoding"] for f in found if f["confidence"] >= 0.9 * found[0]["confidence"]]
    texts = {telling.decode(name or "utf-8", "replace") for name in ("cp1252", *close)}
    return "cp1252" if len(texts) == 1 else encoding


@contextlib.contextmanager
def decoding(path: Path, start: bytes) -> Iterator[None]:
    """Around the reading of a file as text, to refuse one that is none."""
    try:
        yield
    except UnicodeError as error:
        if b"\0" in start[:4096]:
            raise InputError(
                f"{path}: is a binary file, and no text. If it is an archive, unpack it. "
                "docs/data.md shows the formats."
            ) from error
        raise InputError(
            f"{path}: not UTF-8, UTF-16 or plainly Windows-1252 text. Save it as UTF-8; from a "
            "spreadsheet, as CSV UTF-8."
        ) from error


def read_text(path: Path) -> str:
    """With every kind of line ending as a newline."""
    if len(content := first_bytes(path, -1)) > SLOW_BYTES:
        logger.info("Reading %s.", path)
    with decoding(path, content):
        return io.TextIOWrapper(io.BytesIO(content), encoding_of(content)).read()


def first_bytes(path: Path, size: int) -> bytes:
    """A `size` of -1 gives them all."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error


def read_json(path: Path, each_object: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """`each_object` replaces each object as it is parsed."""
    return parse_json(read_text(path), path, each_object=each_object)


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        refuse_repeated_keys(text, path)
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from error


def refuse_repeated_keys(text: str, path: Path) -> None:
    """PyYAML would keep the last of them, and drop the others without a word."""
    nodes, seen = [yaml.compose(text, yaml.SafeLoader)], set()
    while nodes:
        if id(node := nodes.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if not isinstance(node, yaml.MappingNode):
            continue
        lines: dict[str, int] = {}
        for key, value in node.value:
            nodes.append(value)
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                raise InputError(
                    f"{path}, line {key.start_mark.line + 1}: the key {key.value!r} is repeated "
                    f"from line {lines[key.value]}. Join the two."
                )
            lines[key.value] = key.start_mark.line + 1


def read_versioned_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """One of our JSON files. Another kind of file, or a newer version, is refused."""
    saved = read_json(path)
    content: dict[str, Any] = saved if isinstance(saved, dict) else {}
    check_format(path, content.get("format"), content.get("version"), kind, newest)
    return content


def parse_json(
    text: str,
    path: Path,
    first_line: int = 1,
    each_object: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    try:
        return json.loads(text, object_hook=each_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Check that the file is JSON and was not cut off."
        ) from error
    except RecursionError as error:
        raise InputError(
            f"{path}: JSON nested too deeply, past {limits.JSON_DEPTH} levels. Check the file."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: holds a number of absurd length. Check the file.") from error
