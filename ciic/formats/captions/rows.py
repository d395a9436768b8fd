"""What every format gives: its rows with their places, and a way to write those rows again."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captioner.storage import limits

from ..caption_file import CaptionFile
from .cells import LeftOut
from .keys import Fields

# The keys that lead from a row's tree to a value.
Place = tuple[Any, ...]
# Stands for a value that is taken out, so that the places of the others hold.
GONE = object()


class Cell(str):
    """Text that knows its place, wherever a reader has moved it to."""

    place: Place


@dataclasses.dataclass(slots=True)
class Row:
    where: str = ""
    # Flat. None for what only stands between the records, such as a header.
    record: Any = None
    fields: Fields = Fields((), (), None, ())  # noqa: RUF009 (it is frozen)
    # What edits are made in, and all else that the format needs to write the row.
    tree: Any = None
    source: Any = None
    # The content of a photo that lies in the file.
    photo: Callable[[], bytes] | None = None
    is_changed: bool = False
    is_dropped: bool = False


class Source(NamedTuple):
    format: str
    # From the start, each time that it is called.
    rows: Callable[[LeftOut], Iterator[Row]]
    # Takes all of them, edited, and a new path.
    write: Callable[[Iterator[Row], Path], None]
    notes: Sequence[str] = ()
    holds_photos: bool = False
    # Adds what is no matter of single rows.
    finish: Callable[[CaptionFile], CaptionFile] = lambda found: found
    # Why no caption can be changed or, given True, no row dropped. Empty if nothing is in the way.
    obstacle: Callable[[bool], str] = lambda _: ""
    # The rows of what `write` has written, read in the same way. `open_source` sees to it.
    reread: Callable[[Path], Iterator[Row]] | None = None


def placed(value: Any, place: Place = ()) -> Any:
    """A copy with each text as a `Cell`."""
    if isinstance(value, str):
        (value := Cell(value)).place = place
    elif isinstance(value, dict) and len(place) < limits.JSON_DEPTH:
        return {key: placed(each, (*place, key)) for key, each in value.items()}
    elif isinstance(value, list) and len(place) < limits.JSON_DEPTH:
        return [placed(each, (*place, key)) for key, each in enumerate(value)]
    return value


def at(tree: Any, place: Place) -> Any:
    for key in place:
        tree = tree[key]
    return tree


def put(tree: Any, place: Place, value: object) -> None:
    at(tree, place[:-1])[place[-1]] = value


def swept(value: Any, depth: int = limits.JSON_DEPTH) -> Any:
    """Without what is `GONE`."""
    if isinstance(value, dict) and depth:
        return {key: swept(each, depth - 1) for key, each in value.items() if each is not GONE}
    if isinstance(value, list) and depth:
        return [swept(each, depth - 1) for each in value if each is not GONE]
    return value


def joined(kind: str, parts: Mapping[Path, Source], given: Path, notes: Iterable[str]) -> Source:
    """The files of the folder `given` as one source. They are written to a new folder."""
    end = Row()

    def rows(left_out: LeftOut) -> Iterator[Row]:
        for part in parts.values():
            yield from part.rows(left_out)
            yield end

    def write(edited: Iterator[Row], out: Path) -> None:
        for file, part in parts.items():
            (path := out / file.relative_to(given)).parent.mkdir(parents=True, exist_ok=True)
            part.write(itertools.takewhile(lambda row: row is not end, edited), path)

    def obstacle(drops: bool) -> str:
        return max(part.obstacle(drops) for part in parts.values())

    def reread(out: Path) -> Iterator[Row]:
        for file, part in parts.items():
            assert part.reread
            yield from part.reread(out / file.relative_to(given))

    holds_photos = any(part.holds_photos for part in parts.values())
    return Source(kind, rows, write, list(notes), holds_photos, obstacle=obstacle, reread=reread)
