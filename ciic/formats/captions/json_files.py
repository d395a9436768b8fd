"""Captions in JSON, which is read whole, and in JSON Lines, which is streamed."""

import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from captioner.data.images import known_split
from captioner.storage.reading import parse_json

from ...storage.text_files import TextFile, json_records
from .datasets import dataset_rows, read_dataset, textcaps_rows
from .keys import Keys, find_fields
from .nested import flat, records_in
from .records import with_fields
from .rows import GONE, Row, Source, placed, put, swept


def json_source(file: TextFile, keys: Keys) -> Source:
    if not _has_a_record_a_line(file):
        return _whole(file, keys)

    def write(rows: Iterator[Row], out: Path) -> None:
        kept = (row for row in rows if not row.is_dropped)
        file.write(
            (dumped(r.tree, r.source, file) if r.is_changed else r.source for r in kept), out
        )

    return with_fields("JSON records", lambda: json_lines(file, keys), write, file.path, keys)


def _has_a_record_a_line(file: TextFile) -> bool:
    first, *more = itertools.islice(filter(str.strip, file.lines()), 2)
    with contextlib.suppress(RecursionError, ValueError):
        return bool(more) and isinstance(json.loads(first), dict)
    return False


def json_lines(file: TextFile, keys: Keys) -> Iterator[Row]:
    """A row's `source` is its line."""
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            yield Row(source=line)
            continue
        tree = parse_json(line.rstrip(), file.path, number)
        tree = placed(tree) if keys.to_edit else tree
        yield Row(f"{file.path}, line {number}", flat(tree, keys) or {}, tree=tree, source=line)


def dumped(value: Any, like: str, file: TextFile) -> str:
    """With the indent, the escapes and the line ends of the text `like`."""
    indent, ending = re.search(r"[{[][\r\n]+([ \t]+)", like[:9999]), re.search("\r\n?|\n", like)
    is_ascii = like.isascii() or file.encoding == "cp1252"
    text = json.dumps(swept(value), ensure_ascii=is_ascii, indent=indent and indent[1])
    return f"{text}\n".replace("\n", ending[0] if ending else "\n")


def _whole(file: TextFile, keys: Keys) -> Source:
    """Its rows share one tree: the list of the values at the top. Each `source` has its places."""
    path, tops = file.path, json_records(file.text(), file.path)
    whole = tops[0][1] if len(tops) == 1 and isinstance(tops[0][1], dict) else {}
    image, note, entry = (_first(whole.get(name)) for name in ("images", "annotations", "data"))
    is_coco = "annotations" in whole and ("images" in whole or "image_id" in note)
    # "images" may also list records with captions, or be one record's photos.
    own = image or (flat(whole, keys) if "images" in whole and not is_coco else {})
    is_listing = "images" in whole and (
        "sentences" in image or not find_fields(list(own), str(path), keys)
    )
    is_dataset = (is_coco or is_listing) and not (keys.photo and is_coco and "images" not in whole)
    is_textcaps = "caption_str" in entry and not keys.caption

    def rows(_: object = None) -> Iterator[Row]:
        tree = [value for _, value in tops]
        tree = placed(tree) if keys.to_edit else tree
        if is_dataset or is_textcaps:
            found = (dataset_rows if is_dataset else textcaps_rows)(tree[0], path, keys)
        else:
            found = records_in([(where, tree[k]) for k, (where, _) in enumerate(tops)], path, keys)
        for row in found:
            row.tree = tree
            yield row

    def write(edited: Iterator[Row], out: Path) -> None:
        listed, like = list(edited), "".join(file.lines())
        file.write((dumped(top, like, file) for top in _without_dropped(listed)), out)

    def obstacle(drops: bool) -> str:
        """Lists beside the list of records may hold more of each, by its position."""
        places, photo = next(rows()).source
        if not drops or len(places) != 1 or len(places[0]) != 3 or photo:
            return ""
        size = len(whole[own := places[0][1]])
        beside = [k for k, v in whole.items() if isinstance(v, list) and len(v) == size > 1]
        others = [name for name in beside if name != own and not known_split(name)]
        return f"{others[0]!r} may hold a value for each row" if others else ""

    if is_dataset and keys.role != "results":
        read = read_dataset(whole, path, keys)
        return Source(read.format, lambda _: iter(()), write, finish=lambda _: read)
    if is_dataset or is_textcaps:
        return Source("COCO" if is_dataset else "TextCaps", rows, write)
    return with_fields("JSON records", rows, write, path, keys)._replace(obstacle=obstacle)


def _first(value: Any) -> dict[str, Any]:
    return value[0] if isinstance(value, list) and value and isinstance(value[0], dict) else {}


def _without_dropped(rows: list[Row]) -> list[Any]:
    tree, staying = rows[0].tree, Counter(row.source.photo for row in rows if not row.is_dropped)
    dropped = [row.source for row in rows if row.is_dropped]
    for place in [place for home in dropped for place in home.places]:
        put(tree, place, GONE)
    for place in {home.photo for home in dropped if home.photo and not staying[home.photo]}:
        put(tree, place, GONE)
    return [top for top in tree if top is not GONE]
