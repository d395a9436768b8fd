"""The page on which a user accepts, rejects or edits each correction."""

import unicodedata
from pathlib import Path

from captioner.storage.digests import value_digest
from captioner.storage.outputs import Target

from ..report.rendering import thumbnails, write_page
from .checking import doubts
from .display import notes
from .findings import Findings

_SIDE = 560


def write_review_page(path: Target, findings: Findings, images: Path) -> None:
    shown, counts = findings.most_doubtful(), findings.counts
    pictures = thumbnails([images / record["file"] for _, record in shown], _SIDE)
    cards = [
        record
        | {"row": row, "picture": picture, "text": unicodedata.normalize("NFC", record["caption"])}
        | {"key": value_digest([row, record["file"], record["caption"]])[:16]}
        for (row, record), picture in zip(shown, pictures, strict=True)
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
