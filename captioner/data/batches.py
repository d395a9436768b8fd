"""From feature stores and captions to the model's batches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from ..config import Config
from ..errors import InputError, listing
from ..modeling.inputs import CaptionBatch, ImageBatch, ViewBatch
from ..modeling.model import needs_boxes
from ..modeling.tokens import END
from ..runtime.signals import shield_worker
from ..runtime.trees import map_tensors
from .buckets import padded_captions, padded_images
from .ids import match_photos
from .images import CaptionedImage, name_of, split_again
from .store import FeatureStore
from .vocabulary import Vocabulary

BOXES = " boxes"


@dataclass(frozen=True)
class Batch:
    # The images' places in their split.
    indices: list[int]
    images: ImageBatch
    captions: CaptionBatch | None = None
    # Whether it has one of a few shapes, which SCST's candidates then get too.
    is_padded: bool = False

    def padded(self) -> "Batch":
        captions = self.captions and padded_captions(self.captions)
        return Batch(self.indices, padded_images(self.images), captions, is_padded=True)

    def pin_memory(self) -> "Batch":
        """The loader calls this in a thread, so that `to` need not wait for its copies."""
        return map_tensors(self, torch.Tensor.pin_memory)

    def to(self, device: torch.device) -> "Batch":
        captions = self.captions and self.captions.to(device)
        return replace(self, images=self.images.to(device), captions=captions)


class Views:
    """The feature stores that a model reads, by view name."""

    def __init__(self, config: Config) -> None:
        self.stores = {"primary": FeatureStore(config.data.primary)}
        if config.model.uft and config.data.iod:
            self.stores["iod"] = FeatureStore(config.data.iod)
        self.most = {"primary": None, "iod": config.data.iod_regions}
        self.with_boxes = needs_boxes(config.model)

    def require(self, images: Sequence[CaptionedImage]) -> None:
        for store in self.stores.values():
            require_features(store, images)
        if self.with_boxes and images:
            self.features(images[0].id)

    def largest(self, images: Sequence[CaptionedImage]) -> dict[str, tuple[int, int]]:
        """By view, the most regions of an image, and their width."""
        found = {}
        for name, store in self.stores.items():
            stored = max((store.count(image.id) for image in images), default=1)
            found[name] = min(stored, self.most[name] or stored), store.width
        return found

    def features(self, image_id: str) -> dict[str, NDArray[Any]]:
        """By view. Any boxes are there too, each under its view's name and `BOXES`."""
        stores = self.stores.items()
        found: dict[str, Any] = {name: s.features(image_id, self.most[name]) for name, s in stores}
        if self.with_boxes:
            for name, store in stores:
                where = f"{store.path}, image {image_id}"
                found[name + BOXES] = relative_boxes(*store.boxes(image_id, self.most[name]), where)
        return found

    def places(self, image_id: str) -> dict[str, NDArray[Any]]:
        return {name: s.places(image_id, self.most[name]) for name, s in self.stores.items()}

    def batch(self, ids: Sequence[str]) -> ImageBatch:
        return stack_views([self.features(image_id) for image_id in ids])


def stack_views(images: Sequence[Mapping[str, NDArray[Any]]]) -> ImageBatch:
    """Collate one dictionary of features by view for each image into a batch."""
    rows = {name: [torch.from_numpy(image[name]) for image in images] for name in images[0]}
    iod = ViewBatch.of(rows["iod"], rows.get("iod" + BOXES, ())) if "iod" in rows else None
    return ImageBatch(ViewBatch.of(rows["primary"], rows.get("primary" + BOXES, ())), iod)


def relative_boxes(boxes: NDArray[Any], size: Sequence[float], where: str) -> NDArray[np.float32]:
    """As parts of the photo's sides. Where those are unknown, the boxes' own extent serves."""
    sides = np.array(size) if min(size) > 0 else boxes[:, 2:].max(axis=0)
    if not (boxes.any() and sides.all()):
        raise InputError(
            f"{where}: has no boxes, and this model needs them. Give features with boxes."
        )
    return np.asarray(boxes / np.tile(sides, 2), np.float32)


def require_features(store: FeatureStore, images: Sequence[CaptionedImage]) -> None:
    if missing := [image.id for image in images if image.id not in store]:
        raise InputError(
            f"{store.path}: no features for {len(missing)} captioned images: {listing(missing)}. "
            f"Its own ids are such as {listing(store.ids[:2])}. Run `ciic extract` or `ciic "
            "import-features` with this file as --captions. Or, to train on those that it has, "
            "set data.partial=true."
        )
    stored = [photo for photo in store.photos() if photo.file]
    names = dict(stored)
    doubtful = [
        image
        for image in images
        if image.id in names
        and name_of(image)
        and not f"/{image.file}".endswith(f"/{names[image.id]}")
    ]
    for image, places in zip(doubtful, match_photos(doubtful, stored, store.path), strict=True):
        if image.id not in (stored[k].id for k in places):
            raise InputError(
                f"{store.path}: its image {image.id} is {names[image.id]}, and the captions' is "
                f"{image.file}. Extract the features anew, with this file as --captions."
            )


class Targets:
    """Every caption of a split as word ids, in flat arrays that forked workers share."""

    def __init__(self, images: Sequence[CaptionedImage], vocabulary: Vocabulary, most: int) -> None:
        ids: list[int] = []
        ends, counts = [0], [0]
        for image in split_again(images, vocabulary.splitting):
            for caption in filter(None, image.tokenized):
                words = vocabulary.encode(caption)
                # A caption that was cut gets no end token, or the model would learn to break off.
                ids += words[:most] if len(words) > most else [*words, END]
                ends.append(len(ids))
            counts.append(len(ends) - 1)
        self.ids, self.ends, self.counts = np.array(ids, np.int32), np.array(ends), np.array(counts)
        self.drawn = np.ones(len(ends) - 1, bool)
        # How many words each image's drawn captions have in all.
        self.words = np.diff(self.ends[self.counts])

    def draw(self, most: int, seed: tuple[int, int]) -> None:
        """From now on, give at most so many captions of each image."""
        owner = np.repeat(np.arange(len(self.words)), np.diff(self.counts))
        order = np.lexsort((np.random.default_rng(seed).random(len(owner)), owner))
        self.drawn[order] = np.arange(len(owner)) - self.counts[owner] < most
        self.words[:] = np.bincount(owner, np.diff(self.ends) * self.drawn, len(self.words))

    def __getitem__(self, image: int) -> list[list[int]]:
        captions = range(self.counts[image], self.counts[image + 1])
        return [
            self.ids[self.ends[c] : self.ends[c + 1]].tolist() for c in captions if self.drawn[c]
        ]


class Batches(Dataset[Batch]):
    """A dataset that is indexed by a list of images, so that one worker builds a whole batch."""

    def __init__(
        self, images: Sequence[CaptionedImage], views: Views, targets: Targets | None = None
    ) -> None:
        self.ids, self.views, self.targets = [image.id for image in images], views, targets
        self.epoch, self.drop_regions, self.pads = 0, 0.0, False

    def __getitem__(self, indices: list[int]) -> Batch:
        targets = self.targets
        captions = CaptionBatch.of([targets[index] for index in indices]) if targets else None
        return Batch(indices, self.views.batch([self.ids[index] for index in indices]), captions)

    def _finished(self, batch: Batch) -> Batch:
        if self.drop_regions:
            batch = self._thinned(batch)
        return batch.padded() if self.pads else batch

    def _thinned(self, batch: Batch) -> Batch:
        """Without some primary regions. The last one stays, as it may be the whole photo."""
        random, view = np.random.default_rng([self.epoch, *batch.indices]), batch.images.primary
        rows, start = [], 0
        for count in map(len, view.by_image()):
            kept = random.permutation(count - 1)[round(self.drop_regions * (count - 1)) :]
            rows.append(start + np.append(kept, count - 1))
            start += count
        boxes = [] if view.packing.boxes is None else [view.packing.boxes[each] for each in rows]
        thinned = ViewBatch.of([view.features[each] for each in rows], boxes)
        return replace(batch, images=replace(batch.images, primary=thinned))

    def load(self, plan: list[list[int]], workers: int, device: torch.device) -> Iterator[Batch]:
        # A generator of its own keeps the loader from drawing on the model's random state.
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=plan,
            collate_fn=self._finished,  # type: ignore[arg-type]
            num_workers=workers,
            generator=torch.Generator(),
            worker_init_fn=shield_worker,
            pin_memory=device.type == "cuda",
        )
        return (batch.to(device) for batch in loader)


def plan_batches(images: int, size: int, shuffle: tuple[int, int] | None = None) -> list[list[int]]:
    """Batches of image indices, in order or shuffled by a (seed, epoch) pair."""
    order = (
        np.arange(images) if shuffle is None else np.random.default_rng(shuffle).permutation(images)
    )
    return [order[start : start + size].tolist() for start in range(0, images, size)]
