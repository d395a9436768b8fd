"""JSON of any layout as flat records: lists, mappings, nested keys and conversations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .images import known_split
from .keys import Keys, find_fields

Records = list[tuple[str, Any]]

# Where CHAIR, COCO's tools and others keep their records.
_LISTS = ("data", "sentences", "annotations", "results", "predictions", "imgToEval")
_MODEL, _USER = ("assistant", "gpt", "model"), ("user", "human")
_DEPTH = 8


def records_in(records: Records, path: Path, keys: Keys) -> Records:
    """`records` are the values at the top of a file."""
    whole = records[0][1] if len(records) == 1 else None
    if isinstance(whole, dict) and (rows := _rows_of_columns(whole, keys)):
        whole = rows
    if isinstance(whole, dict) and not _is_record(whole, keys):
        inner = next((whole[k] for k in _LISTS if isinstance(whole.get(k), list | dict)), whole)
        lists = [v for v in whole.values() if isinstance(v, list) and _has_objects(v)]
        if inner is whole and len(lists) == 1 and not any(map(known_split, whole)):
            inner = lists[0] if _is_record(lists[0][0], keys) else inner
        if isinstance(inner, list):
            whole = inner
        elif inner and all(known_split(name) and isinstance(v, list) for name, v in inner.items()):
            records = [
                (f"{path}, {name}[{n}]", {"split": name} | each if isinstance(each, dict) else each)
                for name, part in inner.items()
                for n, each in enumerate(part)
            ]
        elif not _names_a_field(inner):
            records = [
                (f"{path}, {name!r}", record)
                for name, value in inner.items()
                for record in _of_photo(name, value)
            ]
    if isinstance(whole, list):
        records = [(f"{path}, record {number}", entry) for number, entry in enumerate(whole)]
    return [(where, flat(record, keys)) for where, record in records]


def _rows_of_columns(whole: dict[str, Any], keys: Keys) -> list[dict[str, Any]]:
    """pandas and `datasets` write a table as one list or mapping for each column."""
    columns = {n: dict(enumerate(v)) if isinstance(v, list) else v for n, v in whole.items()}
    first = next(iter(columns.values()), None)
    if not (isinstance(first, dict) and all(str(row).isdecimal() for row in first)):
        return []
    is_table = all(isinstance(c, dict) and c.keys() == first.keys() for c in columns.values())
    if not (is_table and find_fields(list(whole), "", keys)):
        return []
    return [{name: column[row] for name, column in columns.items()} for row in first]


def _is_record(whole: dict[str, Any], keys: Keys) -> bool:
    is_wrapper = any(_has_objects(whole.get(name)) for name in _LISTS)
    return not is_wrapper and bool(find_fields(list(flat(whole, keys)), "", keys))


def _names_a_field(whole: dict[str, Any]) -> bool:
    """Such a dictionary is a faulty record, and no mapping of photos."""
    return any(find_fields([*whole, other], "") for other in ("photo_id", "pred"))


def _of_photo(name: str, value: Any) -> list[dict[str, Any]]:
    if not _has_objects(value):
        return [{"image_id": name, "caption": value}]
    each = value if isinstance(value, list) else [value]
    return [{"image_id": name} | e if isinstance(e, dict) else e for e in each]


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
            content = "".join(p["text"] for p in parts if isinstance(p.get("text"), str))
        if role in _USER:
            found.setdefault("prompt", content)
        elif role in _MODEL:
            replies.append(content)
    if len(replies) == 1:
        return found | {"reply": replies[0]}
    # Of several answers most are no captions, so these are read only if the user names them.
    return found | ({"replies": replies} if replies else {})
