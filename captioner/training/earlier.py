"""What the runs of earlier releases do not record, and how it is made good when they are read."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..checkpoint import FROM_XE, Checkpoint
from ..data.contents import Content, Marks, marks_of
from ..data.images import CaptionedImage
from ..data.store import FeatureStore
from ..errors import InputError
from ..storage.digests import file_digest
from ..storage.reading import read_json
from ..storage.stage_records import StageRecord


def copies_in(pieces: Iterable[FeatureStore]) -> dict[str, Content]:
    """Where a store has only the short hash, equal features confirm that two photos are copies."""
    copies, first = {}, dict[int, tuple[FeatureStore, str]]()
    for piece, image_id in ((each, i) for each in pieces for i in each.ids):
        if not (content := piece.content(image_id)).digest and content.check:
            home, other = first.setdefault(content.check, (piece, image_id))
            if other != image_id and _are_alike(home.features(other), piece.features(image_id)):
                copies[image_id] = copies[other] = content._replace(digest=content.check)
    return copies


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    # Other batch mates may round them differently.
    return a.shape == b.shape and np.allclose(a, b, rtol=0.05, atol=0.05)


def seen_by(checkpoint: Checkpoint, path: Path, store: Path | None = None) -> Marks | None:
    """Its own record of its training photos, or else what its split and its store tell."""
    if checkpoint.seen is not None:
        return checkpoint.seen
    with contextlib.suppress(InputError):
        ids = set(read_json(path.resolve().parent.parent / "split.json")["train"])
        features = FeatureStore(store or checkpoint.config.data.primary)
        checkpoint.require_view("primary", features.provenance, features.path)
        train = [CaptionedImage(*p, "train", (), ()) for p in features.photos() if p.id in ids]
        return marks_of(train, {i.id: features.content(i.id) for i in train})
    return None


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


def epoch_images(last: Checkpoint, folder: Path) -> int:
    """A stage that does not say took the whole split."""
    return (last.training or {}).get("images") or len(
        read_json(folder.parent / "split.json")["train"]
    )
