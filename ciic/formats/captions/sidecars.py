"""Captions in a file beside each photo."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from captioner.errors import InputError
from captioner.storage.reading import first_bytes

from ...storage.text_files import TextFile, json_records
from .cells import LeftOut
from .folders import files_ending, walk_photos
from .json_files import dumped
from .keys import Fields, Keys, NoFields
from .nested import flat
from .records import fields_of
from .rows import Row, Source, placed, swept

SUFFIXES = (".txt", ".caption", ".json")
_HEADING = re.compile(r"^(#{1,6} \S|\*\*.+\*\*:?\s*$)", re.M)
_ITEM = re.compile(r"\s*([-*\u2022]|\d+[.)]) ")
_SENTENCES = re.compile(r"\w\w[.!?] +[A-Z]")
_JSON = re.compile(r'\s*\{\s*"')


class Sample(NamedTuple):
    photo: PurePath
    # Its file of captions, if it has one: the name, the place for messages, and the content.
    file: PurePath | None
    where: Path
    content: bytes
    read_photo: Callable[[], bytes] | None = None

    def text_file(self) -> TextFile:
        return TextFile(self.where, self.content)


class Reading:
    """One way of reading serves all the files. A row's `source` is its `Sample`."""

    def __init__(
        self, samples: Callable[[], Iterator[Sample]], suffix: str, source: Path, keys: Keys
    ) -> None:
        def texts() -> Iterator[TextFile]:
            return (sample.text_file() for sample in samples() if sample.file)

        are_json = {bool(_JSON.match(text)) for each in texts() if (text := each.text()).strip()}
        self.suffix, self.holds_json = suffix, are_json == {True}
        key = keys.caption or (None if self.holds_json else _lines_or_whole(texts(), keys))
        self.keys = replace(keys, photo="photo", caption=key)
        rows = (self._row(sample) for sample in samples() if sample.file)
        try:
            self.fields = fields_of(rows, source, self.keys)
        except NoFields as error:
            raise NoFields(f"{error}{' These files hold JSON.' * self.holds_json}") from None
        part = "each line" if key == "lines" else "the whole"
        self.note = f"Read {part} of a photo's text file as a caption."
        self.note = f"Read {self.fields.describe()}." if self.holds_json else self.note

    def rows(self, samples: Iterable[Sample], fields: Fields) -> Iterator[Row]:
        for sample in samples:
            if sample.file or self.keys.role != "results":
                none = {"photo": sample.photo.as_posix(), fields.captions[0]: []}
                row = self._row(sample) if sample.file else Row(str(sample.where), none)
                row.fields, row.photo = fields, sample.read_photo
                yield row

    def _row(self, sample: Sample) -> Row:
        file, text = sample.where, sample.text_file().text()
        if self.holds_json and text.strip():
            tree = json_records(text, file)[0][1]
        elif re.match(r"\d+([ \t]+[\d.e-]+){4,}[ \t]*(\n|$)", text):
            raise InputError(f"{file}: holds YOLO boxes. Give that folder as --instances.")
        elif _JSON.match(text):
            raise InputError(
                f"{file}: holds JSON, and others beside it plain text. Save all alike."
            )
        else:
            tree = {"lines": text.split("\n"), "whole": [text]}
        tree = placed(tree) if self.keys.to_edit else tree
        record = flat(tree, self.keys) | {"photo": sample.photo.as_posix()}
        if not self.holds_json and self.keys.caption in tree:
            tree = {self.keys.caption: tree[self.keys.caption]}
            record = {key: list(texts) for key, texts in tree.items()} | {"photo": record["photo"]}
        return Row(str(file), record, tree=tree, source=sample)


def first_reading(
    samples: Callable[[str, LeftOut], Iterator[Sample]], source: Path, keys: Keys
) -> Reading | None:
    """Of the first kind of file that there is. A key that the user names may be in a later one."""
    faults = []
    for suffix in SUFFIXES:
        own = functools.partial(samples, suffix, LeftOut())
        if any(sample.file for sample in own()):
            try:
                return Reading(own, suffix, source, keys)
            except NoFields as error:
                faults.append(error)
    if faults:
        raise faults[-1]
    return None


def content_of(row: Row) -> bytes:
    """Of its file of captions, after any edits."""
    if not row.is_changed:
        return bytes(row.source.content)
    file, tree = row.source.text_file(), swept(row.tree)
    before = "".join(file.lines())
    if _JSON.match(before):
        return bytes(file.encoded(dumped(tree, before, file)))
    (lines,) = tree.values()
    return bytes(file.encoded("\n".join(lines).replace("\n", "\r\n" if "\r\n" in before else "\n")))


def beside_source(folder: Path, keys: Keys) -> Source | None:
    """a.txt or a.jpg.txt holds the captions of a.jpg. A new folder gets those files alone."""

    @functools.cache
    def listed(suffix: str) -> tuple[list[Sample], LeftOut]:
        files, strays = (
            [path.relative_to(folder) for path in files_ending(folder, suffix)],
            LeftOut(),
        )
        photos = [p.relative_to(folder) for p in walk_photos(folder, suffix)] if files else []
        pairs = paired(photos, files, folder, strays)
        return [
            Sample(
                photo,
                file,
                folder / (file or photo),
                first_bytes(folder / file, -1) if file else b"",
            )
            for photo, file in pairs
        ], strays

    def samples(suffix: str, left_out: LeftOut) -> Iterator[Sample]:
        left_out.update(listed(suffix)[1])
        return iter(listed(suffix)[0])

    def write(rows: Iterator[Row], out: Path) -> None:
        out.mkdir()
        for row in rows:
            if not row.is_dropped:
                (file := out / row.source.file).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content_of(row))

    def rows(left_out: LeftOut) -> Iterator[Row]:
        assert reading
        return reading.rows(samples(reading.suffix, left_out), reading.fields)

    def reread(out: Path) -> Iterator[Row]:
        assert reading
        written = (
            each._replace(where=out / each.file, content=(out / each.file).read_bytes())
            for each in samples(reading.suffix, LeftOut())
            if each.file and (out / each.file).exists()
        )
        return reading.rows(written, reading.fields)

    reading = first_reading(samples, folder, keys)
    return Source("text files", rows, write, [reading.note], reread=reread) if reading else None


def paired(
    photos: Sequence[Any], files: Sequence[Any], source: Path, left_out: LeftOut
) -> list[tuple[Any, Any]]:
    """Each photo with its file of captions, or with None."""
    by_stem, owners = {file.with_suffix(""): file for file in files}, dict[PurePath, PurePath]()
    pairs = [(photo, by_stem.get(photo) or by_stem.get(photo.with_suffix(""))) for photo in photos]
    for photo, file in pairs:
        if file and owners.setdefault(file, photo) != photo:
            raise InputError(
                f"{source / file}: could describe {owners[file].name} or {photo.name}. Name it "
                f"after the whole of one, as in {photo.name}{file.suffix}."
            )
    left_out["text files without a photo of their name"] += len(files) - len(owners)
    return pairs


def _lines_or_whole(texts: Iterable[TextFile], keys: Keys) -> str:
    """One reading serves a whole folder."""
    unclear = None
    for each in texts:
        file, text = each.path, each.text()
        lines = [line for line in text.split("\n") if line.strip()]
        items = sum(bool(_ITEM.match(line)) for line in lines)
        if len(lines) > 1 and (
            _HEADING.search(text) or "</think>" in text or 1 < items < len(lines)
        ):
            return "whole"
        has_paragraphs = re.search(r"\S\s*\n\s*\n\s*\S", text) and _SENTENCES.search(text)
        if has_paragraphs or items > 1 or (len(lines) > 1 and keys.role == "results"):
            unclear = unclear or file
    if unclear:
        raise InputError(
            f"{unclear}: its paragraphs, list marks or lines could be one caption or several. Say "
            f"`whole` for one a file or `lines` for one a line, with {keys.remedy('caption')}."
        )
    return "lines"
