"""Which entries of two files are the same photo. Every join of captions, boxes, results and
features is decided here; docs/data.md gives the rules."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import unquote

from captioner.data.images import (
    PHOTO_SUFFIXES,
    Listed,
    coco_number,
    known_split,
    name_of,
    named_split,
)
from captioner.errors import InputError, listing

_LABEL_STUDIO = re.compile(r"^[0-9a-f]{8}-")
_ROBOFLOW = re.compile(r"_([a-z]{3,4})\.rf\.[0-9a-z]+\.[a-z]+$")

# What in a folder's name only says that it holds photos, and not which.
_HOLDER = re.compile(
    r"(?:^|-)(?:(?:jpeg)?images?|imgs?|photos?|pics|pictures|data(?:set)?|(?:up|down)loads?|files"
    r"|media|raw|tmp|all|my|obj|\.+|.:)(?=-|$)"
)
# More names than this, each of which could be any other, are refused unseen.
_MOST_PAIRS = 1_000_000

Key = Callable[[str], str | None]


def match_photos(
    ours: Sequence[Listed], theirs: Sequence[Listed], source: object
) -> list[list[int]]:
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


def _group(places: Iterable[int], key: Callable[[int], str | None]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for place in places:
        if (found := key(place)) is not None:
            groups[found].append(place)
    return dict(groups)


def _pair_ids(ours: Sequence[Listed], theirs: Sequence[Listed], source: object) -> list[list[int]]:
    """One side has no names. One reading of its ids serves a whole file: the one that fits most."""
    readings: list[Callable[[Listed], str | None]] = [
        lambda entry: entry.id,
        lambda entry: coco_number(entry.file or entry.id) or (None if name_of(entry) else entry.id),
        lambda entry: re.sub(r"^0+(?=\d+$)", "", photo_key(name_of(entry) or entry.id)),
    ]

    def pair(read: Callable[[Listed], str | None]) -> list[list[int]]:
        keys = list(map(read, theirs))
        places = _group(range(len(theirs)), keys.__getitem__)
        return [places.get(read(entry) or "", []) for entry in ours]

    results = list(map(pair, readings))
    numbered = any(getattr(entry, "number", "") for side in (ours, theirs) for entry in side)
    if numbered:
        results.append(pair(lambda entry: getattr(entry, "number", "") or entry.id))
    if not any(map(any, results)):
        return pair(_last_number)
    fits = [sum(map(bool, result)) for result in results]
    rivals = [(0, 1, "one photo's id, and the number in another's COCO file name")]
    if numbered:
        rivals.append((2, 3, "one photo's running number, such as imgid, and another's name"))
    for one, other, what in rivals:
        if fits[one] == fits[other] == max(fits):
            for entry, a, b in zip(ours, results[one], results[other], strict=True):
                if a and b and set(a).isdisjoint(b):
                    remedy = ", or say --reference-photo-key imgid or filename" if one > 0 else ""
                    raise InputError(
                        f"{source}: {entry.id} is {what}. Give file names in both files{remedy}."
                    )
    return results[fits.index(max(fits))]


def _last_number(entry: Listed) -> str | None:
    """139 for IMG_0139.jpg, and for the id 139."""
    name = name_of(entry)
    found = re.search(r"\d+$", photo_key(name)) if name else re.fullmatch(r"\d+", entry.id)
    return found[0].lstrip("0") or "0" if found else None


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
            fitting = _one_to_one(left, right, folders)
            if fitting is None:
                raise InputError(
                    f"{source}: cannot tell which of {listing(right, 3)} goes with which of "
                    f"{listing(left, 3)}. Give each photo the same path in both files."
                )
            for a, b in fitting:
                pairs[a] = b
                ours.remove(a)
                theirs.remove(b)
    return pairs


def _one_to_one(
    ours: list[str], theirs: list[str], folders: list[set[str]]
) -> list[tuple[str, str]] | None:
    """The pairs among names that compare equal. None if a name has two partners."""
    if not (ours and theirs):
        return []
    homes = _group(range(len(theirs)), lambda k: _home(theirs[k]))
    pairs, tried = dict[int, str](), 0
    for name in ours:
        home = _home(name)
        places = [*homes.get(home, ()), *homes.get("", ())] if home else range(len(theirs))
        found = [k for k in places if not _elsewhere(name, theirs[k], *folders)]
        tried += len(places)
        if found[1:] or (found and found[0] in pairs) or tried > _MOST_PAIRS + len(ours):
            return None
        pairs |= dict.fromkeys(found, name)
    return [(name, theirs[k]) for k, name in pairs.items()]


def _home(name: str) -> str:
    """The folder that is part of a photo's name, as cats/ is of cats/1.jpg, or ""."""
    *_, folder, last = f"/{name}".split("/")
    # No two photos share such a name, wherever they lie.
    is_unique = coco_number(last) or re.search(
        r"[1-9]\d{8}|(?=[a-f]*\d)(?=\d*[a-f])[\da-f]{8}", last
    )
    folder = _HOLDER.sub("", _plain(folder)).strip("-")
    return "" if is_unique else named_split(folder) or folder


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
    dashed = re.sub(r"[\s_()-]+", "-", unquote(name).rpartition("/")[2].lower())
    return dashed.replace("-.", ".").rstrip("-")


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
        elif _plain(a) != _plain(b):
            return a in their_folders or b in our_folders
    return False


def photo_key(name: str) -> str:
    """Normalise an id or file name for matching: to its COCO number, or else to its stem."""
    base = name.rpartition("/")[2]
    if base.lower().endswith(PHOTO_SUFFIXES):
        base = base.rpartition(".")[0]
    return coco_number(base) or base
