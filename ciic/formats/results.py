"""Result files: one caption for each image."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from captioner.data.ids import refuse_repeats
from captioner.data.images import CaptionedImage, Photo, checked_caption
from captioner.data.results import by_image
from captioner.data.words import split_words
from captioner.errors import InputError
from captioner.storage.reading import read_json

from .annotations import open_source
from .captions.cells import LeftOut
from .captions.keys import USUAL, Keys, is_ours, plain_name
from .captions.records import captions_of, photo_of
from .captions.rows import Cell, Row, at


def read_results(
    path: str | Path, images: Sequence[CaptionedImage] = (), keys: Keys = USUAL
) -> dict[str, str]:
    """Captions by the id that each photo has among `images`."""
    return by_image(read_entries(Path(path), keys), images, Path(path))


def read_entries(path: Path, keys: Keys = USUAL) -> list[tuple[Photo, str]]:
    """Each result's photo, as the file names it, and its caption."""
    return [result[:2] for result in Results(path, keys)]


def as_entries(results: Mapping[Any, str], keys: Keys = USUAL) -> list[tuple[Photo, str]]:
    if bad := [key for key, caption in results.items() if not isinstance(caption, str)]:
        raise InputError(f"The result for {bad[0]!r} is not text. Give one caption an image.")
    left_out = LeftOut()
    entries = [(Photo(str(key)), left_out.marks(text, keys)) for key, text in results.items()]
    left_out.notes("The results")
    return entries


class Result(NamedTuple):
    photo: Photo
    caption: str
    # The value that holds the caption, and in a job's file the same as a sentence.
    cell: Any = None
    spelt: Any = None
    # Why its system gave no caption.
    error: str = ""
    # The photo itself, if it lies in the file. It can be read until the next result is taken.
    content: Callable[[], bytes] | None = None
    # Whether it is the edited `text` of the result before it, and shares that one's fate.
    follows: bool = False


class Results:
    """A file of results, which is read anew each time."""

    def __init__(self, path: Path, keys: Keys = USUAL) -> None:
        photo = keys.photo or ("question_id" if keys.questions else None)
        self.path, self.keys = path, replace(keys, role="results", photo=photo)
        self._first_stamp = self._stamp()
        self.source, self._is_checked = open_source(path, self.keys), False
        self._asked = _questions(keys.questions, photo) if keys.questions else None
        job = path.parent / f"{path.name}.job.json"
        settings = read_json(job).get("settings", {}) if keys.to_edit and job.is_file() else {}
        # What its job put around each text.
        self.frame = settings.get("prefix") or "", settings.get("suffix") or ""

    def __iter__(self) -> Iterator[Result]:
        return (result for _, own in self.rows() for result in own)

    def rows(self) -> Iterator[tuple[Row, list[Result]]]:
        left_out, ids, count, key = LeftOut(), set[str](), 0, ""
        for row in self.source.rows(left_out):
            own = [] if row.record is None else self._results(row, left_out)
            count += bool(own)
            if own and not (row.fields.files or self.keys.photo or self._is_checked):
                key = row.fields.ids[0]
                ids.add(own[0].photo.id)
            yield row, own
        if self._stamp() != self._first_stamp:
            raise InputError(f"{self.path}: has changed during the work. Run again.")
        if not count:
            raise InputError(
                f'{self.path}: holds no results. Give a list of {{"image_id", "caption"}}.'
            )
        numbers = (set(map(str, range(first, first + count))) for first in (0, 1))
        if len(ids) == count > 1 and plain_name(key) in ("id", "questionid") and ids in numbers:
            raise InputError(
                f"{self.path}: only {key!r} says which photo a result is for, and it counts the "
                "rows. Give the file that names each one's photo as --questions or, if these are "
                f"the photos' own ids, say {self.keys.remedy('photo', key)}."
            )
        if not self._is_checked:
            left_out.notes(self.path)
        self._is_checked = True

    def rows_of_copy(self, copy: Path) -> Iterator[tuple[Row, list[Result]]]:
        """Of what was written from these."""
        assert self.source.reread
        for row in self.source.reread(copy):
            if row.record is not None:
                yield row, self._results(row, LeftOut())

    def _stamp(self) -> object:
        return self.path.is_file() and (self.path.stat().st_size, self.path.stat().st_mtime_ns)

    def _results(self, row: Row, left_out: LeftOut) -> list[Result]:
        record, fields, where = row.record, row.fields, row.where
        photo, names = Photo(*photo_of(record, fields, where, left_out)), fields.captions
        if self._asked is not None:
            if photo.id not in self._asked:
                raise InputError(
                    f"{self.keys.questions}: has no {self.keys.photo} {photo.id}. Check the path."
                )
            photo = self._asked[photo.id]
        plain = (
            {plain_name(name): value for name, value in record.items()}
            if self.keys.to_edit
            else record
        )
        # A job's `text` is what goes into .txt files, so a user may have edited that alone.
        is_job = (
            self.keys.to_edit and "file" in plain and list(map(plain_name, names)) == ["caption"]
        )
        text = plain.get("text") if is_job and isinstance(plain.get("text"), str) else ""
        if plain.get("error") and not text and not any(record.get(name) for name in names):
            if not self.keys.to_edit:
                raise InputError(f"{where}: has an error in place of a caption. Mend or remove it.")
            return [Result(photo, "", _empty_cell(row), error=str(plain["error"]))]
        found = (
            captions_of(record, fields, where, left_out) if not text or names[0] in record else []
        )
        own = [Result(photo, *each, content=row.photo) for each in found]
        bare = text.removeprefix(self.frame[0]).removesuffix(self.frame[1]).strip() if text else ""
        if bare and len(own) == 1 and split_words(bare) == split_words(own[0].caption):
            return [own[0]._replace(spelt=text)]
        if bare and (is_ours(record) or not own):
            own.append(Result(photo, checked_caption(bare, where), text, follows=bool(own)))
        return own or [Result(photo, "", _empty_cell(row), content=row.photo)]


def _empty_cell(row: Row) -> Cell | None:
    """Where a caption can be typed. A flat row need not have the key yet."""
    name, (photo, *_) = row.fields.captions[0], (*row.fields.files, *row.fields.ids)
    if isinstance(cell := row.record.get(name), Cell):
        return cell
    # Beside the value that names its photo.
    *above, key = getattr(row.record.get(photo), "place", [photo])
    holder = at(row.tree, tuple(above))
    is_flat = isinstance(holder, dict) and holder.get(photo, ()) == row.record.get(photo)
    if key != photo or not is_flat or cell is not None or "." in name:
        return None
    (cell := Cell()).place = (*above, name)
    return cell


def _questions(path: Path, key: str | None) -> dict[str, Photo]:
    # Read as results whose "caption" is the question's id.
    asked = read_entries(path, Keys(caption=key, caption_is_id=True))
    refuse_repeats([question for _, question in asked], path)
    return {question: photo for photo, question in asked}
