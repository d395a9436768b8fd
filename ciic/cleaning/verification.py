"""Results with their photos, streamed through a checker."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from captioner.data.images import Photo
from captioner.data.results import is_integer
from captioner.errors import InputError
from captioner.runtime.processes import Group
from captioner.storage.writing import Target

from ..formats.captions.keys import Keys
from ..formats.captions.rewriting import require_fitting_name, require_writable, rewrite
from ..formats.results import Result, Results, as_entries
from ..judges.examining import CHUNK, Caption
from ..views.photos import photos_for
from .checking import Checker, Record, photo_hash

File = str | Path
Given = File | Mapping[Any, str]


class Verification:
    """Under torchrun, only the first process reads the results. `drops` says whether they will
    be written back with fewer rows, or with other captions; None if not at all."""

    def __init__(
        self,
        given: Given,
        images: File | None,
        keys: Keys,
        group: Group,
        *,
        drops: bool | None,
        outs: Iterable[Target | None] = (),
    ) -> None:
        self.group, self.count, self.images = group, 0, Path(images) if images else None
        self.outs = [out for out in outs if out]
        self.results: Iterable[Result] = ()
        # Memory grows with the photos in a folder, and not with the rows.
        self.paths: dict[Photo, Path | None] = {}
        group.from_leader(lambda: self._open(given, replace(keys, to_edit=True), drops))

    def _open(self, given: Given, keys: Keys, drops: bool | None) -> None:
        if isinstance(given, Mapping):
            if drops is not None:
                raise InputError("Only results in a file can be written back. Give their file.")
            self.results, holds_photos = [Result(*entry) for entry in as_entries(given)], False
        else:
            self.results = results = Results(Path(given), keys)
            for out in self.outs:
                require_fitting_name(results, out)
            if drops is not None:
                require_writable(results, drops=drops)
            if not (holds_photos := results.source.holds_photos) and Path(given).is_dir():
                self.images = self.images or Path(given)
        if not (self.images or holds_photos):
            raise InputError("The results hold no photos. Give their folder as --images.")
        for result in self.results:
            self.count += 1
            if self.images:
                self.paths[result.photo] = None
        if not self.count:
            raise InputError("There are no results to verify.")
        if self.images:
            self.paths = dict(
                zip(self.paths, photos_for(list(self.paths), self.images), strict=True)
            )
            if not any(self.paths.values()):
                first = next(iter(self.paths))
                raise InputError(
                    f"{self.images}: has no photo for any result, such as "
                    f"{first.file or first.id}. An id must be a photo's file name or its number."
                )

    def photo(self, result: Result) -> Path | bytes | None:
        """Only while `result` is the last that was read."""
        if result.error or self.images:
            return None if result.error else self.paths.get(result.photo)
        return result.content and result.content()

    def name(self, result: Result) -> str:
        """Of its photo."""
        path = self.paths.get(result.photo)
        if self.images:
            return path.relative_to(self.images).as_posix() if path else ""
        return result.photo.file

    def shown(self, result: Result, photo: Path | bytes | None) -> Path | bytes | None:
        """A row with an error is not checked, but whoever mends it needs its photo."""
        return photo or self.paths.get(result.photo)

    def identity(self, result: Result, photo: Path | bytes | None) -> str:
        """What a review knows its photo by: the content or, if there is none, the row's name."""
        digest = photo_hash(self.shown(result, photo))
        return digest or f"file {result.photo.file or result.photo.id}"

    def records(self, checker: Checker) -> Iterator[tuple[Result, Path | bytes | None, Record]]:
        """In the results' order. Other processes than the first only work, and get none."""
        ours, asked = itertools.tee((each, self.photo(each)) for each in self.results)
        captions = (Caption(photo, each.caption) for each, photo in asked)
        # A process prepares its next batch meanwhile only within its turn.
        checked = self.group.share(captions, checker, max(CHUNK, 4 * checker.panel.batch_size))
        for record in tqdm(checked, "checking", self.count, disable=not self.count, delay=2):
            if self.group.leads:
                result, photo = next(ours)
                yield result, photo, self.completed(result, record)

    def completed(self, result: Result, record: Record) -> Record:
        image_id = int(result.photo.id) if is_integer(result.photo.id) else result.photo.id
        more = {"file": self.name(result), "error": result.error}
        record = record | {name: value for name, value in more.items() if value}
        return {"image_id": image_id, "caption": result.caption} | record

    def write(self, out: Target, captions: Iterable[str | None]) -> None:
        assert isinstance(self.results, Results)
        rewrite(self.results, out, captions)

    def each_of(self, rows: Iterable[int], read: Callable[[Result, Any], Any]) -> dict[int, Any]:
        """What `read` gives for these results and their photos."""
        wanted = set(rows)
        chosen = ((k, each) for k, each in enumerate(self.results) if k in wanted)
        return {k: read(each, self.photo(each)) for k, each in chosen}
