"""The page on which a user accepts, rejects or edits each correction."""

import unicodedata

from captioner.storage.digests import value_digest
from captioner.storage.outputs import Target

from ..report.rendering import thumbnails, write_page
from .checking import doubts
from .display import notes
from .findings import Findings
from .verification import Verification

_SIDE = 560


def write_review_page(path: Target, findings: Findings, job: Verification) -> None:
    shown, counts = findings.most_doubtful(), findings.counts
    pictures = job.each_of(dict(shown), lambda photo: thumbnails([photo], _SIDE)[0])
    cards = [
        record
        | {
            "row": row,
            "picture": pictures[row],
            "text": unicodedata.normalize("NFC", record["caption"]),
        }
        | {"key": value_digest([row, record["file"], record["caption"]])[:16]}
        for row, record in shown
    ]
    doubtful = sum(bool(doubts(record, findings.threshold)) for _, record in shown)
    write_page(
        path,
        "verification.html",
        "verification.js",
        title="Captions to check",
        notes=notes(findings.summary()),
        data={"cards": cards, "threshold": findings.threshold},
        counts=counts,
        left_out=counts["doubtful"] - doubtful,
        errors=findings.errors,
    )
