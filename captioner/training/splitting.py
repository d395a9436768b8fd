"""A stage's splits, when it knows its photos only through their features."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..checkpoint import FROM_XE, STAGES, Checkpoint
from ..config import Config
from ..data.annotations import CaptionedImage, read_captions
from ..data.contents import Content, Marks, marks_of
from ..data.overlap import Splits
from ..data.partial import done_part, merge_shards
from ..data.splits import make_splits
from ..data.store import FeatureStore
from ..data.store_writer import store_pieces
from ..errors import InputError
from ..storage.reading import read_json


def stored_splits(config: Config, stage: str) -> Splits:
    """By the same rule as in `ciic fit`. With `data.partial`, only the photos that are done."""
    data, out = config.data, Path(config.out)
    contents, seen = stored_contents(Path(data.primary)), seen_before(config)
    if stage == "scst" and not config.scst.init and (out / FROM_XE).is_file():
        seen |= Checkpoint.load(out / FROM_XE).seen or frozenset()
    splits = make_splits(read_captions(data.captions), data.captions, contents, seen)
    if not data.partial:
        return splits
    needs_iod = config.model.uft or config.model.intervention != "none"
    stores = [Path(path) for path in (data.primary, needs_iod and data.iod) if path]
    part = done_part(splits, stores, out / "split.json" if any(out.glob("*/last.pt")) else None)
    for store in stores:
        merge_shards(store, part)
    return part


def trained_rows(config: Config, stage: str, train: Sequence[CaptionedImage]) -> list[int]:
    """The places in `train` of the images that this stage takes its steps on."""
    least = config.scst.min_captions if stage == "scst" else 1
    if least == 1:
        return list(range(len(train)))
    rows = [row for row, image in enumerate(train) if sum(map(bool, image.tokenized)) >= least]
    if len(rows) < min(config.scst.batch_size, len(train)):
        raise InputError(
            f"{config.data.captions}: {len(rows)} training images have {least} captions or more, "
            "which is less than a batch. Lower scst.min_captions."
        )
    return rows


def stored_contents(path: Path) -> dict[str, Content]:
    """Where a store has only the short hash, equal features confirm that two photos are copies."""
    contents, first = {}, dict[int, tuple[FeatureStore, str]]()
    for piece in store_pieces(path):
        for image_id in piece.ids:
            content = contents[image_id] = piece.content(image_id)
            if content.digest or not content.check:
                continue
            home, other = first.setdefault(content.check, (piece, image_id))
            if other != image_id and _are_alike(home.features(other), piece.features(image_id)):
                contents[image_id] = contents[other] = content._replace(digest=content.check)
    return contents


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    # Other batch mates may round them differently.
    return a.shape == b.shape and np.allclose(a, b, rtol=0.05, atol=0.05)


def seen_before(config: Config) -> Marks:
    """The marks of the photos that the models of `xe.init` and `scst.init` were trained on."""
    seen = Marks()
    for stage in STAGES:
        if init := getattr(config, stage).init:
            # A stage that has begun has its own record, and no longer needs that file.
            for path in filter(Path.is_file, (Path(init), Path(config.out, stage, "last.pt"))):
                seen |= seen_by(Checkpoint.load(path), path) or frozenset()
                break
    return seen


def seen_by(checkpoint: Checkpoint, path: Path, store: Path | None = None) -> Marks | None:
    """Its own record, or for an earlier release's model, what its split and its store tell."""
    if checkpoint.seen is not None:
        return checkpoint.seen
    with contextlib.suppress(InputError):
        ids = set(read_json(path.resolve().parent.parent / "split.json")["train"])
        features = FeatureStore(store or checkpoint.config.data.primary)
        checkpoint.require_view("primary", features.provenance, features.path)
        train = [CaptionedImage(*p, "train", (), ()) for p in features.photos() if p.id in ids]
        return marks_of(train, {i.id: features.content(i.id) for i in train})
    return None
