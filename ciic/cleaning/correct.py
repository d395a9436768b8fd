"""Writing any system's captions again, without their false claims."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from captioner.data.captions.keys import Keys
from captioner.data.fields import field
from captioner.errors import InputError
from captioner.runtime.processes import join_group
from captioner.storage.outputs import claim_each
from captioner.storage.reading import json_records, read_text

from .checking import Checker, Record, corrected
from .findings import Findings
from .review_page import write_review_page
from .verification import File, Given, Verification
from .verify import json_lines

logger = logging.getLogger(__name__)


def correct(
    results: Given,
    images: File | None = None,
    out: File | None = None,
    *,
    reviewed: File | None = None,
    caption_key: str | None = None,
    photo_key: str | None = None,
    questions: File | None = None,
    html: File | None = None,
    overwrite: bool = False,
    device: str = "auto",
    **checking: Any,
) -> Record:
    """What `ciic correct --json` prints. The other keywords are those of `verify`.

    `out` gets the file `results` with the new captions, and OUT.changes.jsonl each change. Without
    `out`, they are returned as "captions" and "changes". `reviewed` is a download from the page.
    """
    keys = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    log = Path(out).with_name(f"{Path(out).name}.changes.jsonl") if out else None
    inputs = [questions, reviewed, None if isinstance(results, Mapping) else results]
    written, lines, page = claim_each([out, log, html], inputs, overwrite=overwrite)
    with join_group(device) as group:
        job = Verification(results, images, keys, group, drops=False if out else None)
        decided = group.from_leader(lambda: _decisions(Path(reviewed), job) if reviewed else {})
        checker = Checker(device=str(group.device), **checking)
        findings, changes, counts = Findings(checker), list[Record](), Counter[str]()

        def captions(add: Callable[[Record], None]) -> Iterator[str]:
            for row, (result, record) in enumerate(job.records(checker)):
                findings.add(record)
                after = decided.get(row, corrected(before := result.caption, record))
                counts.update(before=len(before.split()), after=len(after.split()))
                if after != before:
                    counts.update(changed=1, emptied=not after)
                    add(_entry(row, record, after, row in decided))
                yield after

        if written and group.leads:
            with json_lines(lines) as add:
                job.write(written, captions(add))
        else:
            new = list(captions(changes.append))
        if not group.leads:
            return {}
        if page:
            write_review_page(page, findings, job)
    for error in findings.errors:
        logger.warning("Left as it was: result %s", error)
    summary = findings.summary()
    summary["counts"] |= {name: counts[name] for name in ("changed", "emptied")}
    summary["words_kept"] = 100 * counts["after"] / counts["before"] if counts["before"] else 100
    if out:
        return {"out": str(out), "changes": str(log)} | summary
    listed = dict(zip(results, new, strict=True)) if isinstance(results, Mapping) else new
    return {"captions": listed, "changes": changes} | summary


def _entry(row: int, record: Record, after: str, is_reviewed: bool) -> Record:
    entry = {"row": row, "image_id": record["image_id"], "original": record["caption"]}
    entry |= {"caption": after, "reviewed": is_reviewed}
    return entry | {"changes": record.get("changes", [])}


def _decisions(path: Path, job: Verification) -> dict[int, str]:
    """The reviewed captions, by their results' numbers."""
    wanted, rows = [], defaultdict[object, list[int]](list)
    for where, record in json_records(read_text(path), path):
        file, original, caption = (
            field(record, k, str, where) for k in ("file", "original", "caption")
        )
        wanted.append((where, field(record, "row", int, where), rows[file, original], caption))
    for row, result in enumerate(job.results):
        rows.get((job.file(result), result.caption), []).append(row)
    decided = {}
    for where, row, same, caption in wanted:
        if not same:
            raise InputError(
                f"{where}: is the review of another caption than result {row + 1}. Give the "
                "results that the page was made from."
            )
        decided[row if row in same else same[0]] = caption
    return decided
