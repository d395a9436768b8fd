"""JSON of any layout as flat records: lists, mappings, nested keys and conversations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from captioner.data.images import known_split

from .keys import Keys, find_fields
from .rows import Place, Row

Records = list[tuple[str, Any]]

# Where CHAIR, COCO's tools and others keep their records.
_LISTS = ("data", "sentences", "annotations", "results", "predictions", "imgToEval")
_MODEL, _USER = ("assistant", "gpt", "model"), ("user", "human")
_DEPTH = 8


class Home(NamedTuple):
    """Where a record is in a JSON file."""

    places: list[Place]
    # What holds only one photo's records, and goes with the last of them.
    photo: Place = ()


def records_in(tops: Records, path: Path, keys: Keys) -> Iterator[Row]:
    """`tops` are the values at the top of a file."""
    for where, record, home in _records(tops, path, keys):
        yield Row(where, flat(record, keys) or {}, source=home)


def _records(tops: Records, path: Path, keys: Keys) -> Iterator[tuple[str, Any, Home]]:
    inner: Any = tops[0][1] if len(tops) == 1 else None
    place: tuple[Any, ...] = (0,)
    if isinstance(inner, dict) and (rows := _rows_of_columns(inner, keys)):
        for number, (key, row) in enumerate(rows.items()):
            yield f"{path}, record {number}", row, Home([(0, name, key) for name in row])
        return
    is_wrapper = isinstance(inner, dict) and (
        (_has_objects(inner.get("images")) and isinstance(inner["images"], list))
        or not _is_record(inner, keys)
    )
    if is_wrapper and (key := _inner_key(inner, keys)):
        inner, place = inner[key], (0, key)
    if isinstance(inner, list):
        for number, entry in enumerate(inner):
            yield f"{path}, record {number}", entry, Home([(*place, number)])
    elif (
        is_wrapper
        and inner
        and all(known_split(k) and isinstance(v, list) for k, v in inner.items())
    ):
        for name, n, each in ((k, *pair) for k, part in inner.items() for pair in enumerate(part)):
            record = {"split": name} | each if isinstance(each, dict) else each
            yield f"{path}, {name}[{n}]", record, Home([(*place, name, n)])
    elif is_wrapper and not _names_a_field(inner):
        for name, value in inner.items():
            is_listed = isinstance(value, list) and _has_objects(value)
            for n, each in enumerate(value if is_listed else [value]):
                record = each if _has_objects(value) else {"caption": each}
                record = {"image_id": name} | record if isinstance(record, dict) else record
                yield (
                    f"{path}, {name!r}",
                    record,
                    Home([(*place, name, n)] if is_listed else [], (*place, name)),
                )
    else:
        yield from ((where, top, Home([(n,)])) for n, (where, top) in enumerate(tops))


def _inner_key(whole: dict[str, Any], keys: Keys) -> str | None:
    """The one under which it keeps its records."""
    lists = [
        name for name, value in whole.items() if isinstance(value, list) and _has_objects(value)
    ]
    usual = [name for name in _LISTS if isinstance(whole.get(name), list | dict)]
    is_alone = len(lists) == 1 and not any(map(known_split, whole))
    own = lists if is_alone and _is_record(whole[lists[0]][0], keys) else []
    return next(iter([*(["images"] if "images" in lists else []), *usual, *own]), None)


def _rows_of_columns(whole: dict[str, Any], keys: Keys) -> dict[Any, dict[str, Any]]:
    """pandas and `datasets` write a table as one list or mapping for each column."""
    columns = {n: dict(enumerate(v)) if isinstance(v, list) else v for n, v in whole.items()}
    first = next(iter(columns.values()), None)
    if not (isinstance(first, dict) and all(str(row).isdecimal() for row in first)):
        return {}
    is_table = all(isinstance(c, dict) and c.keys() == first.keys() for c in columns.values())
    if not (is_table and find_fields(list(whole), "", keys)):
        return {}
    return {row: {name: column[row] for name, column in columns.items()} for row in first}


def _is_record(whole: dict[str, Any], keys: Keys) -> bool:
    is_wrapper = any(_has_objects(whole.get(name)) for name in _LISTS)
    return not is_wrapper and bool(find_fields(list(flat(whole, keys)), "", keys))


def _names_a_field(whole: dict[str, Any]) -> bool:
    """Such a dictionary is a faulty record, and no mapping of photos."""
    return any(find_fields([*whole, other], "") for other in ("photo_id", "pred"))


def _has_objects(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


def flat(record: Any, keys: Keys) -> Any:
    """With nested keys as "doc.file_name", and a conversation as its "prompt" and "reply"."""
    if not isinstance(record, dict):
        return record
    found = record
    if any(not isinstance(v, str | int) and _has_objects(v) for v in record.values()):
        found = _conversation(record) | dict(_leaves(record, "", _DEPTH))
    for key in filter(None, (keys.photo, keys.caption)):
        if (value := record.get(key, _dig(record, key.split(".")))) is not None:
            found = found | {key: _conversation(value).get("reply", value)}
    return found


def _leaves(record: dict[str, Any], above: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and depth:
            yield from _leaves(value, f"{above}{name}.", depth - 1)
        elif not any(_turns(value, depth)):
            yield f"{above}{name}", value


def _dig(value: Any, path: list[str]) -> Any:
    """A number picks one of a list. Any other part is taken from each of its items."""
    if not path or value is None:
        return value
    if isinstance(value, dict):
        return _dig(value.get(path[0]), path[1:])
    if not isinstance(value, list):
        return None
    if path[0].isdecimal():
        return _dig(value[int(path[0])], path[1:]) if int(path[0]) < len(value) else None
    found = [_dig(item, path) for item in value if isinstance(item, dict)]
    return [item for item in found if item is not None] or None


def _turns(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and isinstance(role := value.get("role", value.get("from")), str):
        yield role.lower(), value.get("content", value.get("value", value.get("parts")))
    elif depth and _has_objects(value):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _turns(item, depth - 1)


def _conversation(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    replies = []
    for role, content in _turns(value, _DEPTH):
        if _has_objects(content) and isinstance(content, list):
            parts = [part for part in content if isinstance(part, dict)]
            if photos := [p["image"] for p in parts if isinstance(p.get("image"), str)]:
                found["image"] = photos
            texts = [p["text"] for p in parts if isinstance(p.get("text"), str)]
            # One alone keeps its place.
            content = texts[0] if len(texts) == 1 else "".join(texts)
        if role in _USER:
            found.setdefault("prompt", content)
        elif role in _MODEL:
            replies.append(content)
    if len(replies) == 1:
        return found | {"reply": replies[0]}
    # Of several answers most are no captions, so these are read only if the user names them.
    return found | ({"replies": replies} if replies else {})
