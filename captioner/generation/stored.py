"""Captioning images whose features are in a store."""

from collections.abc import Sequence
from typing import NamedTuple

from tqdm import tqdm

from ..checkpoint import Checkpoint
from ..data.batches import Views, plan_batches
from ..data.images import CaptionedImage
from ..modeling.inputs import ImageBatch
from ..runtime.ahead import one_ahead
from .batch_sizes import searches_that_fit
from .decoding import Decoding
from .inference import Search


class StoreCaptioner(NamedTuple):
    """A checkpoint with the feature stores that it reads, to caption the images in them."""

    checkpoint: Checkpoint
    views: Views

    def require(self, images: Sequence[CaptionedImage]) -> None:
        """Refuse stores that lack these images, or that another extractor made."""
        self.views.require(images)
        for name, store in self.views.stores.items():
            self.checkpoint.require_view(name, store.provenance, store.path)


def caption_images(
    members: Sequence[StoreCaptioner],
    images: Sequence[CaptionedImage],
    decoding: Decoding | None = None,
) -> dict[str, str]:
    """A caption for each image, by id. An ensemble's members must share their vocabulary."""
    for member in members:
        member.require(images)
    search = Search([member.checkpoint for member in members], decoding)
    plan = plan_batches(len(images), _batch_size(search, members, images))

    def read(indices: list[int]) -> list[ImageBatch]:
        return [member.views.batch([images[k].id for k in indices]) for member in members]

    captions: list[str] = []
    batches = one_ahead(read, plan)
    for views in tqdm(batches, "captioning", len(plan), leave=False, unit="batch", delay=5):
        captions += [best.caption for best, *_ in search.alternatives(*views)]
    return {image.id: caption for image, caption in zip(images, captions, strict=True)}


def _batch_size(
    search: Search, members: Sequence[StoreCaptioner], images: Sequence[CaptionedImage]
) -> int:
    device = search.models[0].device
    # What a seed draws depends on the batch, so for sampling that may not follow the memory.
    if device.type != "cuda" or search.own.batch_size or search.decoding.samples:
        return search.batch_size
    return searches_that_fit(search, [member.views.largest(images) for member in members])
