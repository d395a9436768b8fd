"""Which entries of two files are the same photo. Every join of captions, boxes, results and
features is decided here; docs/data.md gives the rules."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from ..errors import InputError, listing
from .captions.images import PHOTO_SUFFIXES, coco_number, known_split, photo_key, relative_path

_LABEL_STUDIO = re.compile(r"^[0-9a-f]{8}-")
_ROBOFLOW = re.compile(r"_([a-z]{3,4})\.rf\.[0-9a-z]+\.[a-z]+$")

Key = Callable[[str], str | None]


class Entry(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def file(self) -> str: ...


class Photo(NamedTuple):
    """An entry that is only an id, a file name, or both."""

    id: str
    file: str = ""


def name_of(entry: Entry) -> str:
    """The entry's file name, or "" if it has only an id."""
    name = entry.file or entry.id
    if name == entry.id and "/" not in name and not name.lower().endswith(PHOTO_SUFFIXES):
        return ""
    return unicodedata.normalize("NFC", relative_path(name))


def match_photos(ours: Sequence[Entry], theirs: Sequence[Entry], source: object) -> list[list[int]]:
    """For each of `ours`, the places of the same photo in `theirs`.

    Where both have a file name, only the names count. An ambiguous one is refused.
    """
    our_names, their_names = ([name_of(entry) for entry in side] for side in (ours, theirs))
    places = _group(range(len(theirs)), lambda k: their_names[k] or None)
    pairs = _pair_names(set(our_names) - {""}, set(places), source)
    found = [places[pairs[name]] if name in pairs else [] for name in our_names]
    taken = {place for each in found for place in each}
    for we_have_names in (False, True):
        rows = [k for k, name in enumerate(our_names) if bool(name) == we_have_names]
        rows = [k for k in rows if not found[k]]
        others = [
            k for k, name in enumerate(their_names) if not (we_have_names and (name or k in taken))
        ]
        if rows and others:
            by_id = _pair_ids([ours[k] for k in rows], [theirs[k] for k in others], source)
            for row, matched in zip(rows, by_id, strict=True):
                found[row] = [others[k] for k in matched]
    return found


def identify(entries: Sequence[Entry], images: Sequence[Entry], source: object) -> list[str | None]:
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


def _group(places: Iterable[int], key: Callable[[int], str | None]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for place in places:
        if (found := key(place)) is not None:
            groups[found].append(place)
    return dict(groups)


def _pair_ids(ours: Sequence[Entry], theirs: Sequence[Entry], source: object) -> list[list[int]]:
    """One side has no names. One reading of its ids serves a whole file: the one that fits most."""
    readings: list[Callable[[Entry], str | None]] = [
        lambda entry: entry.id,
        lambda entry: coco_number(entry.file or entry.id) or (None if name_of(entry) else entry.id),
        lambda entry: re.sub(r"^0+(?=\d+$)", "", photo_key(name_of(entry) or entry.id)),
    ]
    results = []
    for read in readings:
        keys = list(map(read, theirs))
        places = _group(range(len(theirs)), keys.__getitem__)
        results.append([places.get(read(entry) or "", []) for entry in ours])
    fits = [sum(map(bool, result)) for result in results]
    if fits[0] == fits[1] == max(fits):
        for entry, by_id, by_number in zip(ours, *results[:2], strict=True):
            if by_id and by_number and set(by_id).isdisjoint(by_number):
                raise InputError(
                    f"{source}: {entry.id} is one photo's id, and the number in another's COCO "
                    "file name. Give file names in both files."
                )
    return results[fits.index(max(fits))]


def _pair_names(ours: set[str], theirs: set[str], source: object) -> dict[str, str]:
    pairs = {name: name for name in ours & theirs}
    folders = [{part for name in side for part in name.split("/")[:-1]} for side in (ours, theirs)]
    ours, theirs = ours - pairs.keys(), theirs - pairs.keys()
    depth = min(max((name.count("/") + 1 for name in side), default=0) for side in (ours, theirs))
    for our_key, their_key in _ways_to_compare(depth, lambda: bool(pairs)):
        if not (ours and theirs):
            break
        groups: dict[str | None, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, (names, key) in enumerate(((ours, our_key), (theirs, their_key))):
            for name in sorted(names):
                groups[key(name)][side].append(name)
        groups.pop(None, None)
        for left, right in groups.values():
            fitting = [(a, b) for a in left for b in right if not _elsewhere(a, b, *folders)]
            if any(len(set(side)) < len(fitting) for side in zip(*fitting, strict=True)):
                raise InputError(
                    f"{source}: cannot tell which of {listing(right, 3)} goes with which of "
                    f"{listing(left, 3)}. Give each photo the same path in both files."
                )
            for a, b in fitting:
                pairs[a] = b
                ours.remove(a)
                theirs.remove(b)
    return pairs


def _ways_to_compare(depth: int, any_paired: Callable[[], bool]) -> Iterator[tuple[Key, Key]]:
    """A key for our names and one for theirs, the strictest first."""
    for parts in range(depth, 0, -1):
        yield (tail := functools.partial(_tail, parts)), tail
    yield coco_number, coco_number
    yield _plain, _plain
    # On one side only, or 20240101-1.jpg would be 20240102-1.jpg.
    for changed, other in ((_as_uploaded, _plain), (_if_bare, _stem)):
        yield other, changed
        yield changed, other
    if not any_paired():
        # All were converted to another format. Beside other matches, a.png is not a.jpg.
        yield _stem, _stem


def _tail(parts: int, name: str) -> str | None:
    tail = name.split("/")[-parts:]
    return "/".join(tail) if len(tail) == parts else None


def _plain(name: str) -> str:
    """The last part, without the case and punctuation that uploads change."""
    return re.sub(r"[\s_()-]+", "-", unquote(name).rpartition("/")[2].lower()).replace("-.", ".")


def _stem(name: str) -> str:
    name = _plain(name)
    return name.rpartition(".")[0] if name.endswith(PHOTO_SUFFIXES) else name


def _if_bare(name: str) -> str | None:
    return None if name.lower().endswith(PHOTO_SUFFIXES) else _plain(name)


def _as_uploaded(name: str) -> str | None:
    """The name before Label Studio or Roboflow rewrote it; None if neither did."""
    last = name.rpartition("/")[2].lower()
    before = _ROBOFLOW.sub(r".\1", _LABEL_STUDIO.sub("", last))
    return _plain(before) if before != last else None


def _elsewhere(ours: str, theirs: str, our_folders: set[str], their_folders: set[str]) -> bool:
    """Whether the folders show two photos of one name, as with cats/1.jpg and dogs/1.jpg."""
    if coco_number(ours):
        return False
    for a, b in zip(ours.split("/")[-2::-1], theirs.split("/")[-2::-1], strict=False):
        splits = known_split(a), known_split(b)
        if all(splits):
            if splits[0] != splits[1]:
                return True
        elif a != b:
            return a in their_folders or b in our_folders
    return False
