"""Checking any system's captions against their photos, without references or boxes."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from captioner.data.captions.keys import Keys
from captioner.data.captions.rewriting import Rewriter
from captioner.data.results import is_integer, read_entries
from captioner.errors import InputError
from captioner.runtime.processes import Group, join_group
from captioner.storage.outputs import Output, claim_each
from captioner.storage.writing import atomic_write

from ..evaluation.score_files import as_entries
from ..views.photos import photos_for
from .checking import CHUNK, THRESHOLD, Caption, Checker, Record, doubts
from .findings import Findings
from .review_page import write_review_page

File = str | Path
Results = File | Mapping[Any, str]


class Verification:
    """Results with their photos. Under torchrun, only the first process reads them."""

    def __init__(self, results: Results, images: File, keys: Keys, group: Group) -> None:
        self.results, self.images, self.keys, self.group = results, Path(images), keys, group
        self.entries, self.paths = list[Any](), list[Path | None]()
        group.from_leader(self._read)

    def _read(self) -> None:
        results = self.results
        self.entries = (
            as_entries(results)
            if isinstance(results, Mapping)
            else read_entries(Path(results), self.keys)
        )
        if not self.entries:
            raise InputError("There are no results to verify.")
        self.paths = photos_for([photo for photo, _ in self.entries], self.images)
        if not any(self.paths):
            first = self.entries[0][0]
            raise InputError(
                f"{self.images}: has no photo for any result, such as {first.file or first.id}. A "
                "result's id must be a photo's file name or its number."
            )

    def rewriter(self) -> Rewriter | None:
        """For the first process alone, though all must ask."""
        made: list[Rewriter] = []

        def make() -> None:
            if isinstance(self.results, Mapping):
                raise InputError("Only results in a file can be written back. Give their file.")
            made.append(Rewriter(Path(self.results), self.keys, self.entries))

        self.group.from_leader(make)
        return made[0] if made else None

    def records(self, checker: Checker) -> Iterator[Record]:
        """In the results' order. Other processes than the first only work, and get none."""
        captions = map(Caption, self.paths, (caption for _, caption in self.entries))
        checked = self.group.share(captions, checker, CHUNK)
        bar = tqdm(checked, "checking", len(self.entries), disable=not self.entries, delay=2)
        for row, record in enumerate(bar):
            if self.group.leads:
                (photo, caption), path = self.entries[row], self.paths[row]
                image_id = int(photo.id) if is_integer(photo.id) else photo.id
                file = {"file": path.relative_to(self.images).as_posix()} if path else {}
                yield {"image_id": image_id, "caption": caption} | record | file


def verify(
    results: Results,
    images: File,
    *,
    detector: str | None = None,
    objects: Iterable[str] = (),
    ignore: Iterable[str] = (),
    threshold: float = THRESHOLD,
    caption_key: str | None = None,
    photo_key: str | None = None,
    questions: File | None = None,
    html: File | None = None,
    out: File | None = None,
    kept: File | None = None,
    rejected: File | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Record:
    """What `ciic verify --json` prints. `results` is a file, or captions by file name or number.

    `objects` are further things to look for, and `ignore` nouns to pass over. `html` is a page to
    write. With `out`, the records go there as JSON Lines, in place of "photos". `kept` and
    `rejected` get the rows without and with doubts. Under torchrun, the other processes get {}.
    """
    keys = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    inputs = [questions, None if isinstance(results, Mapping) else results]
    page, lines, clean, other = claim_each([html, out, kept, rejected], inputs, overwrite=overwrite)
    with join_group(device) as group:
        job = Verification(results, images, keys, group)
        rewriter = job.rewriter() if kept or rejected else None
        checker = Checker(detector, objects, ignore, threshold, str(group.device))
        findings, photos, unsure = Findings(checker), list[Record](), set[int]()
        with json_lines(lines if group.leads else None) as add:
            for row, record in enumerate(job.records(checker)):
                findings.add(record)
                add(record) if out else photos.append(record)
                if "error" in record or doubts(record, threshold):
                    unsure.add(row)
    if not group.leads:
        return {}
    for path, left_out in ((clean, unsure), (other, set(range(len(job.entries))) - unsure)):
        if path and rewriter:
            rewriter.write(path, {}, left_out)
    if page:
        write_review_page(page, findings, job.images)
    return ({"out": str(out)} if out else {"photos": photos}) | findings.summary()


@contextlib.contextmanager
def json_lines(path: Output | None) -> Iterator[Any]:
    """A function that adds a record to the file, which takes its name once it is whole."""
    if path is None:
        yield lambda _: None
        return
    with atomic_write(path) as partial, partial.open("w") as file:
        yield lambda record: print(json.dumps(record), file=file, flush=True)
