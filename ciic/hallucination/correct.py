"""Writing any system's captions again, without their false claims."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from captioner.data.captions.keys import Keys
from captioner.data.fields import field
from captioner.errors import InputError
from captioner.runtime.processes import join_group
from captioner.storage.outputs import claim_each
from captioner.storage.reading import json_records, read_text

from .checking import THRESHOLD, Checker, Record
from .findings import Findings
from .language.pruning import changed
from .review_page import write_review_page
from .verify import File, Results, Verification, json_lines

logger = logging.getLogger(__name__)


def correct(
    results: Results,
    images: File,
    out: File | None = None,
    *,
    detector: str | None = None,
    objects: Iterable[str] = (),
    ignore: Iterable[str] = (),
    threshold: float = THRESHOLD,
    reviewed: File | None = None,
    caption_key: str | None = None,
    photo_key: str | None = None,
    questions: File | None = None,
    html: File | None = None,
    overwrite: bool = False,
    device: str = "auto",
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
        job = Verification(results, images, keys, group)
        rewriter = job.rewriter() if out else None
        decided = group.from_leader(lambda: _decisions(Path(reviewed), job) if reviewed else {})
        checker = Checker(detector, objects, ignore, threshold, str(group.device))
        findings, new, changes, words = Findings(checker), dict[int, str](), [], Counter[str]()
        with json_lines(lines if group.leads else None) as add:
            for row, record in enumerate(job.records(checker)):
                findings.add(record)
                before, after = record["caption"], decided.get(row, _corrected(record))
                words.update(before=len(before.split()), after=len(after.split()))
                if after != before:
                    new[row], entry = after, _entry(row, record, after, row in decided)
                    add(entry) if log else changes.append(entry)
            if written and rewriter:
                rewriter.write(written, new)
        if not group.leads:
            return {}
        if page:
            write_review_page(page, findings, job.images)
    for error in findings.errors:
        logger.warning("Left as it was: result %s", error)
    summary = findings.summary()
    summary["counts"] |= {"changed": len(new), "emptied": sum(not text for text in new.values())}
    summary["words_kept"] = 100 * words["after"] / words["before"] if words["before"] else 100
    if out:
        return {"out": str(out), "changes": str(log)} | summary
    captions = [new.get(row, caption) for row, (_, caption) in enumerate(job.entries)]
    listed = dict(zip(results, captions, strict=True)) if isinstance(results, Mapping) else captions
    return {"captions": listed, "changes": changes} | summary


def _corrected(record: Record) -> str:
    if not record.get("changes"):
        return str(record["caption"])
    return changed(unicodedata.normalize("NFC", record["caption"]), record["changes"])


def _entry(row: int, record: Record, after: str, is_reviewed: bool) -> Record:
    entry = {"row": row, "image_id": record["image_id"], "original": record["caption"]}
    entry |= {"caption": after, "reviewed": is_reviewed}
    return entry | {"changes": record.get("changes", [])}


def _decisions(path: Path, job: Verification) -> dict[int, str]:
    """The reviewed captions, by their results' numbers."""
    decided = {}
    for where, record in json_records(read_text(path), path):
        row, original = field(record, "row", int, where), field(record, "original", str, where)
        caption = field(record, "caption", str, where)
        photo = job.images / field(record, "file", str, where)
        if not 0 <= row < len(job.entries) or (job.paths[row], job.entries[row][1]) != (
            photo,
            original,
        ):
            raise InputError(
                f"{where}: is the review of another caption than result {row + 1}. Give the "
                "results that the page was made from."
            )
        decided[row] = caption
    return decided
