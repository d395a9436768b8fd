"""A stage's splits, when it knows its photos only through their features."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ..checkpoint import FROM_XE, Checkpoint
from ..config import Config
from ..data.contents import Marks
from ..data.fields import field
from ..data.images import SPLITS, CaptionedImage
from ..data.splits import Splits, make_splits
from ..data.store import FeatureStore
from ..errors import InputError
from ..registry import SPLITTERS
from ..storage.reading import read_json


def stored_splits(config: Config, stage: str) -> Splits:
    """With `ciic`, by the same rule as in `ciic fit`. Without, only equal files are copies."""
    # Here, as a caller that brings its own splits needs no reader.
    from ..data.caption_files import read_captions

    images, seen = read_captions(config.data.captions), Marks()
    starts = [config.xe.init, config.scst.init]
    if stage == "scst" and not config.scst.init:
        starts.append(str(Path(config.out, FROM_XE)))
    for path in filter(Path.is_file, map(Path, filter(None, starts))):
        seen |= Checkpoint.load(path).seen or Marks()
    if names := SPLITTERS.names():
        splits: Splits = SPLITTERS[names[-1]](config, images, seen)
        return splits
    store = FeatureStore(config.data.primary)
    return make_splits(images, config.data.captions, {i: store.content(i) for i in store.ids}, seen)


def images_of_split(config: Config, out: Path, split: str) -> list[CaptionedImage]:
    """One split, or "all", of a training. Without its record in `out`, they are drawn again."""
    source, names = out / "split.json", SPLITS if split == "all" else [split]
    if source.is_file():
        saved = read_json(source)
        ids = [str(each) for name in names for each in field(saved, name, list, str(source))]
        images = [CaptionedImage(image_id, "", split, (), ()) for image_id in ids]
    else:
        source = Path(config.data.captions)
        splits = stored_splits(dataclasses.replace(config, out=str(out)), "xe")
        images = [image for name in names for image in splits[name]]
    if not images:
        raise InputError(f"{source}: has no {split} split. Choose another --split.")
    return images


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
