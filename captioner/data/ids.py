"""Which entries of two files are the same photo: by id here, and with `ciic` by many more rules."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, listing
from ..registry import MATCHERS
from .images import Listed, coco_number, name_of


def match_photos(
    ours: Sequence[Listed], theirs: Sequence[Listed], source: object
) -> list[list[int]]:
    """For each of `ours`, the places of the same photo in `theirs`. `source` is for messages."""
    if names := MATCHERS.names():
        found: list[list[int]] = MATCHERS[names[-1]](ours, theirs, source)
        return found
    places = defaultdict(set)
    for place, entry in enumerate(theirs):
        for key in _keys(entry):
            places[key].add(place)
    found = []
    for entry in ours:
        alike = sorted({place for key in _keys(entry) for place in places.get(key, ())})
        found.append([place for place in alike if _names_agree(entry, theirs[place])])
    return found


def _keys(entry: Listed) -> set[str]:
    name = name_of(entry).rpartition("/")[2]
    return {entry.id, name, coco_number(entry.file or entry.id) or ""} - {""}


def _names_agree(one: Listed, other: Listed) -> bool:
    """Whether one path is the end of the other, or one entry has none."""
    shorter, longer = sorted((name_of(one), name_of(other)), key=len)
    return not shorter or f"/{longer}".endswith(f"/{shorter}")


def identify(
    entries: Sequence[Listed], images: Sequence[Listed], source: object
) -> list[str | None]:
    """The id that each entry has among `images`, or None. It must have at most one."""
    ids: list[str | None] = []
    for entry, places in zip(entries, match_photos(entries, images, source), strict=True):
        own = [images[k].id for k in places]
        if len(own) > 1 and entry.id not in own:
            raise InputError(
                f"{source}: {entry.file or entry.id} could be any of the images {listing(own)}. "
                "Name it by its id, or by more of its path."
            )
        ids.append(entry.id if entry.id in own else next(iter(own), None))
    return ids


def refuse_repeats(ids: Sequence[str], path: str | Path) -> None:
    if repeated := [image_id for image_id, count in Counter(ids).items() if count > 1]:
        raise InputError(f"{path}: repeated image ids: {listing(repeated)}. Keep one of each.")
