"""Checking any system's captions against their photos, without references or boxes."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from captioner.runtime.processes import join_group
from captioner.storage.writing import atomic_write

from ..formats.captions.keys import Keys
from ..storage.outputs import Output, claim_each
from .check_page import write_check_page
from .checking import THRESHOLD, Checker, Record, is_clean
from .decisions import Decisions, beside
from .findings import Findings
from .verification import File, Given, Verification


def verify(
    results: Given,
    images: File | None = None,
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
    **checking: Any,
) -> Record:
    """What `ciic verify --json` prints. `results` is a file, or captions by file name or number.

    Without `images`, the photos are those inside it.
    Other keywords are those of `Checker`. `html` is a page to
    write. With `out`, the records go there as JSON Lines, in place of "photos". `kept` and
    `rejected` get the rows without and with doubts. Under torchrun, the other processes get {}.
    """
    keys = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    inputs = [questions, None if isinstance(results, Mapping) else results]
    page, lines, clean, other = claim_each([html, out, kept, rejected], inputs, overwrite=overwrite)
    with join_group(device) as group:
        drops = True if kept or rejected else None
        job = Verification(results, images, keys, group, drops=drops, outs=[clean, other])
        checker = Checker(detector, objects, ignore, threshold, str(group.device), **checking)
        findings, photos, unsure = Findings(checker), list[Record](), bytearray()
        with json_lines(lines if group.leads else None) as add:
            for result, _, record in job.records(checker):
                findings.add(record)
                add(record) if out else photos.append(record)
                unsure.append(not is_clean(record, checker.threshold))
                if result.follows:
                    unsure[-2] = unsure[-1] = max(unsure[-2:])
    if not group.leads:
        return {}
    for path, wanted in ((clean, False), (other, True)):
        if path:
            pairs = zip(job.results, unsure, strict=False)
            job.write(path, (each.caption if flag == wanted else None for each, flag in pairs))
    if page:
        review = None if isinstance(results, Mapping) else beside(Path(results))
        write_check_page(page, findings, job, Decisions(review, required=False))
    return ({"out": str(out)} if out else {"photos": photos}) | findings.summary()


@contextlib.contextmanager
def json_lines(path: Output | None) -> Iterator[Any]:
    """A function that adds a record to the file, which takes its name once it is whole."""
    if path is None:
        yield lambda _: None
        return
    with atomic_write(path) as partial, partial.open("w") as file:
        yield lambda record: print(json.dumps(record), file=file, flush=True)
