"""A page of the most doubtful captions, to read and to send to others."""

from captioner.storage.writing import Target

from ..report.rendering import thumbnails, write_page
from .cards import card_of
from .checking import is_clean
from .decisions import Decisions
from .display import notes
from .findings import Findings
from .verification import Verification

_SIDE = 560


def write_check_page(
    path: Target, findings: Findings, job: Verification, decided: Decisions
) -> None:
    shown, counts, cards = findings.most_doubtful(), findings.counts, []
    photos = job.each_of(
        dict(shown), lambda row, photo: (thumbnails([photo], _SIDE)[0], job.identity(row, photo))
    )
    for row, record in shown:
        picture, identity = photos[row]
        decision = decided.get(decided.key(identity, record["file"], record["caption"]))
        cards.append(card_of(record, findings.threshold, decision) | {"picture": picture})
    doubtful = sum(not is_clean(record, findings.threshold) for _, record in shown)
    write_page(
        path,
        "verification.html",
        title="Checked captions",
        notes=notes(findings.summary()),
        cards=cards,
        counts=counts,
        left_out=counts["doubtful"] + counts["problems"] - doubtful,
        errors=findings.errors,
    )
