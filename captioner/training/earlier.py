"""What the runs of earlier releases do not record, and how it is made good when they are read."""

from collections.abc import Mapping
from pathlib import Path

from ..checkpoint import FROM_XE, Checkpoint
from ..storage.digests import file_digest
from ..storage.stage_records import StageRecord


def record_scst(out: Path) -> None:
    """An SCST stage without a record began from the XE model that may now be replaced."""
    scst, last, best = StageRecord(out / "scst"), out / "scst/last.pt", out / FROM_XE
    if last.exists() and not scst.read() and not Checkpoint.load(last).config.scst.init:
        scst.save({FROM_XE: file_digest(best) if best.exists() else "removed"})


def changed_inputs(last: Checkpoint, path: Path, digests: Mapping[str, str]) -> list[str]:
    """A stage without a record has three of these hashes in its checkpoint alone."""
    held, given = last.training or {}, {"boxes": None, **digests}
    own = [n for n in ("captions", "features", "boxes") if n in given and held.get(n) != given[n]]
    return StageRecord(path.parent).changed(digests) + own
