"""Training on the part of a data set that a stopped extraction has done: `data.partial`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captioner.data.images import CaptionedImage
from captioner.data.splits import Splits, every
from captioner.data.store import store_pieces
from captioner.data.store_writer import StoreWriter, lock_store
from captioner.errors import InputError
from captioner.storage.reading import read_json

logger = logging.getLogger(__name__)


def done_part(splits: Splits, stores: Sequence[Path], begun: Path | None) -> Splits:
    """The splits without the train and val photos that a store lacks.

    A training that has `begun`, with that split.json, keeps its photos though more are done now.
    """
    if begun and begun.exists():
        # Copies among the newer photos may have changed the draw.
        images, saved = {image.id: image for image in every(splits)}, read_json(begun)
        return {
            name: [replace(images[i], split=name) for i in saved[name] if i in images]
            for name in splits
        }
    held = [{i for piece in store_pieces(store) for i in piece.ids} for store in stores]
    done = held[0].intersection(*held)
    train = [image for image in splits["train"] if image.id in done]
    if not train:
        raise InputError(
            f"{', '.join(map(str, stores))}: no training photo is extracted yet, so data.partial "
            "leaves nothing to train on. Let the extraction run longer."
        )
    if len(train) < len(splits["train"]):
        logger.warning("Training on %d of %d photos.", len(train), len(splits["train"]))
    return {
        **splits,
        "train": train,
        "val": [image for image in splits["val"] if image.id in done] or splits["val"],
    }


def merge_shards(path: Path, splits: Splits) -> None:
    """Make a stopped extraction readable, if it holds photos of these that the store lacks."""
    stored = set(next(store_pieces(path)).ids) if path.exists() else set()
    if stored.issuperset(image.id for name in ("train", "val") for image in splits[name]):
        return
    with lock_store(path):
        if piece := next(store_pieces(path), None):
            StoreWriter(path, piece.provenance).finish()


def held_out_first(splits: Splits) -> list[CaptionedImage]:
    """The order of extraction, in which a stopped one can already be trained on and scored."""
    return [image for name in ("val", "test", "train") for image in splits.get(name, ())]
