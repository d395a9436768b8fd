"""A second opinion on a photo's objects, from the starter's classifier and its nouns."""

import functools
from collections.abc import Sequence

import torch

from captioner.storage.cache import cache_folder
from captioner.storage.digests import file_digest
from captioner.storage.memo import Memo

from ..captioning.photo_captioner import PhotoCaptioner
from ..runs.folder import STARTER
from ..views.pixels import to_pixels
from .sightings import Wanted, open_photo, photo_digest


class WholePhoto:
    def __init__(self, device: str) -> None:
        self.device, self.version = device, file_digest(STARTER)[:16]
        self.memo = Memo(cache_folder("sightings") / f"starter-{self.version}.sqlite")

    def __call__(self, batch: Sequence[Wanted]) -> list[dict[str, float]]:
        """For readable photos: the log-odds of COCO's classes, and how well other names fit.

        A name's fit is in standard deviations over all nouns. One that the starter lacks has none.
        """
        keys = [f"{photo_digest(each.photo)} {sorted(each.names)}" for each in batch]
        asked = dict(zip(keys, batch, strict=True))
        return self.memo(keys, lambda new: self._judged([asked[key] for key in new]))

    @functools.cached_property
    def _starter(self) -> PhotoCaptioner:
        return PhotoCaptioner.load(None, self.device)

    @torch.no_grad()
    def _judged(self, batch: Sequence[Wanted]) -> list[dict[str, float]]:
        checkpoint = self._starter.checkpoint
        assert checkpoint.classifier
        assert checkpoint.names
        names = checkpoint.names
        images = self._starter.batch([to_pixels(open_photo(each.photo)) for each in batch])
        wholes = torch.stack([each[-1] for each in images.primary.by_image()])
        cosines = names.cosines(wholes)[:, : len(names.counts)]
        fits = (cosines - cosines.mean(dim=1, keepdim=True)) / cosines.std(dim=1, keepdim=True)
        found = []
        for wanted, fit, logits in zip(batch, fits, checkpoint.classifier(images), strict=True):
            values = {n: float(fit[names.numbers[n]]) for n in wanted.names if n in names.numbers}
            values |= zip(checkpoint.classifier_names, logits.tolist(), strict=True)
            found.append({name: round(value, 3) for name, value in values.items()})
        return found
