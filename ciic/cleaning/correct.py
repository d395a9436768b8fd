"""Writing any system's captions again, without their false claims."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from captioner.errors import counted, listing
from captioner.runtime.processes import join_group

from ..formats.captions.keys import Keys
from ..formats.captions.rewriting import Typed, require_writable
from ..formats.results import Results
from ..storage.outputs import claim_each
from .cards import state_of
from .check_page import write_check_page
from .checking import THRESHOLD, Checker, Record, corrected
from .decisions import Decision, Decisions, beside
from .findings import Findings
from .verification import File, Given, Verification
from .verify import json_lines

logger = logging.getLogger(__name__)


def correct(
    results: Given,
    images: File | None = None,
    out: File | None = None,
    *,
    reviewed: File | None = None,
    detector: str | None = None,
    objects: Iterable[str] = (),
    ignore: Iterable[str] = (),
    threshold: float = THRESHOLD,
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
    `out`, they are returned as "captions" and "changes". `reviewed` is a review's file; by default,
    the one beside the results.
    """
    if not (reviewed or isinstance(results, Mapping)) and beside(Path(results)).is_file():
        reviewed = beside(Path(results))
        logger.warning("Applying the review beside the results, %s.", reviewed)
    keys = Keys(photo_key, caption_key, questions=Path(questions) if questions else None)
    log = Path(out).with_name(f"{Path(out).name}.changes.jsonl") if out else None
    inputs = [questions, reviewed, None if isinstance(results, Mapping) else results]
    written, lines, page = claim_each([out, log, html], inputs, overwrite=overwrite)
    with join_group(device) as group:
        job = Verification(
            results, images, keys, group, drops=False if out else None, outs=[written]
        )
        decided = Decisions(Path(reviewed) if reviewed else None)
        if out and isinstance(job.results, Results) and any(each.dropped for each in decided):
            require_writable(job.results, drops=True)
        checker = Checker(detector, objects, ignore, threshold, str(group.device), **checking)
        findings, changes, counts = Findings(checker), list[Record](), Counter[str]()

        def captions(add: Callable[[Record], None]) -> Iterator[str | None]:
            # A job's row may give two results, which are dropped together.
            held: list[str | None] = []
            for row, (result, photo, record) in enumerate(job.records(checker)):
                findings.add(record)
                before = result.caption
                decision = (
                    decided.get(decided.key(job.identity(result, photo), job.name(result), before))
                    if decided
                    else None
                )
                after = _decided(record, decision) if decision else corrected(before, record)
                counts.update(before=len(before.split()), after=len((after or "").split()))
                if after != before:
                    counts.update(
                        changed=after is not None, emptied=after == "", dropped=after is None
                    )
                    add(_entry(row, record, after, decision))
                yield from () if result.follows else held
                held = [*held, after] if result.follows else [after]
                held = [None] * len(held) if None in held else held
            yield from held

        if written and group.leads:
            with json_lines(lines) as add:
                job.write(written, captions(add))
        else:
            new = list(captions(changes.append))
        if not group.leads:
            return {}
        if page:
            write_check_page(page, findings, job, decided)
    for error in findings.errors:
        logger.warning("Left as it was: result %s", error)
    if stale := [each.file for each in decided.stale()]:
        logger.warning(
            "%s: %s not applied, as the caption or the photo has changed or gone: %s.",
            *(reviewed, counted(len(stale), "decision"), listing(stale, 5)),
        )
    summary = findings.summary()
    summary["counts"] |= {name: int(counts[name]) for name in ("changed", "emptied", "dropped")}
    summary["counts"]["stale_decisions"] = len(stale)
    summary["words_kept"] = 100 * counts["after"] / counts["before"] if counts["before"] else 100
    if out:
        return {"out": str(out), "changes": str(log)} | summary
    listed = dict(zip(results, new, strict=True)) if isinstance(results, Mapping) else new
    return {"captions": listed, "changes": changes} | summary


def _decided(record: Record, decision: Decision) -> str | None:
    if decision.dropped:
        return None
    return Typed(decision.caption) if state_of(record, decision) == "edited" else decision.caption


def _entry(row: int, record: Record, after: str | None, decision: Decision | None) -> Record:
    """With only those of the proposed changes that were made."""
    made = record.get("changes", [])
    if decision:
        is_taken = state_of(record, decision) == "accepted"
        made = [
            each
            for each in made
            if after is not None
            and each["start"] not in decision.rejected
            and (is_taken or (each["before"] not in after and each["after"] in after))
        ]
    entry = {"row": row, "image_id": record["image_id"], "original": record["caption"]}
    entry |= {"caption": after, "reviewed": bool(decision), "changes": made}
    return entry | {"decision": state_of(record, decision)}
