"""The photos that a model was trained with, and which of another file's photos they are."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.batches import Views
from captioner.data.contents import Marks, marks_of
from captioner.data.fields import field
from captioner.data.ids import identify
from captioner.data.images import SPLITS, CaptionedImage, Listed
from captioner.data.splits import Splits, every
from captioner.data.store import FeatureStore
from captioner.errors import InputError, counted, listing
from captioner.storage.reading import read_json

from ..formats.annotations import read_captions, read_images, read_splits
from ..formats.look_alikes import kept_splits, make_splits
from ..formats.matching import match_photos
from ..views.copies import compared_in
from ..views.photos import contents_in
from ..views.stored import stored_contents
from .dataset_paths import DatasetPaths
from .earlier import seen_by
from .folder import run_of
from .loading import find_checkpoint
from .portable import is_portable

logger = logging.getLogger(__name__)

Images = Sequence[CaptionedImage]


class OwnPhotos:
    """A model's photos, each with its split, and with its file name where that is still known."""

    def __init__(self, model: Path, config: Config) -> None:
        run = run_of(model)
        folder = model.resolve().parent.parent if model.is_file() else model
        self.model, self.images = model, list[CaptionedImage]()
        self.source = run.split if run and run.split.is_file() else folder / "split.json"
        self.store = run.store("primary") if run else Path(config.data.primary)
        if self.source.is_file():
            saved, names = read_json(self.source), self._names(config)
            self.images = [
                CaptionedImage(str(i), names.get(str(i), ""), split, (), ())
                for split in SPLITS
                for i in field(saved, split, list, str(self.source))
            ]

    def _names(self, config: Config) -> dict[str, str]:
        """From the store, or for one that has none, from the caption file."""
        names: dict[str, str] = {}
        with contextlib.suppress(InputError):
            names = dict(FeatureStore(self.store).photos())
        if not names or not all(names.values()):
            with contextlib.suppress(InputError):
                captions = DatasetPaths().completed(self.model, config).captions
                listed = {i.id: i.file for i in read_images(captions)} if captions else {}
                names = listed | {i: name for i, name in names.items() if name}
        return names

    def splits_of(self, listed: Images) -> dict[str, set[str]]:
        """The model's splits that hold each photo, by its id in `listed`."""
        found = match_photos(listed, self.images, self.source)
        return {
            image.id: {self.images[k].split for k in places}
            for image, places in zip(listed, found, strict=True)
        }

    def choose(self, listed: Images, source: Path, split: str) -> list[CaptionedImage]:
        """The photos of the model's own split. A file of other photos gets a split of its own."""
        if split == "all":
            return list(listed)
        splits = self.splits_of(listed)
        if chosen := [replace(image, split=split) for image in listed if split in splits[image.id]]:
            if lacking := max(0, sum(i.split == split for i in self.images) - len(chosen)):
                logger.warning("%s lacks %d of the run's %s photos.", source, lacking, split)
            return chosen
        if any(splits.values()) and not any(image.split for image in listed):
            raise InputError(
                f"{source}: has none of the run's {split} photos. Give another --split."
            )
        return choose_split(list(listed), source, split)

    def warn_if_trained_on(self, listed: Images, scored: Images) -> int:
        """Returns how many of the scored photos the model was trained on."""
        splits = self.splits_of(listed)
        if seen := [image.file or image.id for image in scored if "train" in splits[image.id]]:
            logger.warning(
                "%s was trained on %d of these %d photos, so their scores are too good: %s.",
                *(self.model, len(seen), len(scored), listing(seen, 3)),
            )
        return len(seen)

    def join_stores(self, views: Views, listed: Images, wanted: Images) -> None:
        """Let the stores answer to the ids of `listed`, which may number its photos otherwise."""
        for store in views.stores.values():
            stored: Sequence[Listed] = store.photos()
            if store.path.parent == self.store.parent:
                names = {image.id: image.file for image in self.images}
                stored = [p._replace(file=p.file or names.get(p.id, "")) for p in store.photos()]
            found = zip(listed, identify(listed, stored, store.path), strict=True)
            own = {image.id: image_id for image, image_id in found if image_id is not None}
            if lacking := [image.file or image.id for image in wanted if image.id not in own]:
                raise InputError(
                    f"{store.path}: no features for {counted(len(lacking), 'image')}: "
                    f"{listing(lacking)}. Run "
                    "`ciic extract` or `ciic import-features` with their file as --captions."
                )
            store.rename(own)


def photos_seen(model: Path, checkpoint: Checkpoint) -> Marks | None:
    """The marks of a model's training photos, if they are recorded or can still be found."""
    if checkpoint.seen is not None:
        return checkpoint.seen
    if is_portable(model):
        return None
    own = OwnPhotos(file := find_checkpoint(model), checkpoint.config)
    if (seen := seen_by(checkpoint, file, own.store)) is not None:
        return seen
    # After `ciic clean`, only the photos themselves are left.
    train = [image for image in own.images if image.split == "train"]
    folder = DatasetPaths().completed(file, checkpoint.config).images
    return marks_of(train, contents_in(train, folder) if folder else {}) or None


def photo_splits(
    captions: str | Path,
    folder: Path,
    store: Path | None = None,
    copies: str = "pixels",
    begun: Path | None = None,
) -> Splits:
    """A caption file's splits, with copies kept together. `begun` is a run's split.json."""
    images = read_captions(captions)
    contents = compared_in(images, folder, stored_contents(store) if store else None, copies)
    drawn = make_splits(images, captions, contents)
    return kept_splits(drawn, images, contents, frozenset(), begun) if begun else drawn


def choose_images(
    model: Path, config: Config, captions: Path | None, split: str | None
) -> tuple[Images, list[CaptionedImage]]:
    """All the images of `captions`, or else of the model's own data, and those of one split."""
    own = OwnPhotos(model, config)
    if captions is not None:
        listed = read_images(captions)
        if split is None or any(image.split for image in listed):
            return listed, choose_split(listed, captions, split)
        return listed, own.choose(listed, captions, split)
    if own.images:
        return own.images, choose_split(own.images, own.source, split or "test")
    if not (source := Path(config.data.captions)).is_file():
        raise InputError(f"{source}: the model's caption file is gone. Give --captions.")
    listed = every(read_splits(source))
    return listed, choose_split(listed, source, split or "test")


def choose_split(
    images: list[CaptionedImage], source: Path, split: str | None
) -> list[CaptionedImage]:
    """One split of the images read from `source`: by default test, or all if it has no splits."""
    if not any(image.split for image in images):
        if split is None or split == "all":
            return images
        # The same split that training draws.
        images = make_splits(images, source)[split]
    split = split or "test"
    if not (chosen := [image for image in images if split in ("all", image.split)]):
        raise InputError(f"{source}: has no {split} split. Choose another --split.")
    return chosen
