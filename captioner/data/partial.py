"""Training on the part of a data set that a stopped extraction has done: `data.partial`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.reading import read_json
from .overlap import Splits
from .store_writer import StoreWriter, lock_store, store_pieces

logger = logging.getLogger(__name__)


def done_part(splits: Splits, stores: Sequence[Path], begun: Path | None) -> Splits:
    """The splits without the training photos that a store lacks. Val and test stay whole.

    A training that has `begun`, with that split.json, keeps its photos though more are done now.
    """
    if begun and begun.exists():
        done = set(read_json(begun)["train"])
    else:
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
    return {**splits, "train": train}


def merge_shards(path: Path, splits: Splits) -> None:
    """Make a stopped extraction readable, if it holds photos of these that the store lacks."""
    stored = set(next(store_pieces(path)).ids) if path.exists() else set()
    if stored.issuperset(image.id for name in ("train", "val") for image in splits[name]):
        return
    with lock_store(path):
        pieces = list(store_pieces(path))
        # Only one of them lists the extractor's training images.
        pieces.sort(key=lambda piece: piece.provenance.trained_on is None)
        if pieces:
            StoreWriter(path, pieces[0].provenance).finish()
