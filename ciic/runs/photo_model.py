"""A checkpoint with its feature extractors, to caption new photos."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from captioner.checkpoint import Checkpoint
from captioner.data.batches import BOXES, relative_boxes, stack_views
from captioner.data.store import Regions
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.model import needs_boxes
from captioner.runtime.devices import choose_device

from ..grounded.additions import additions
from ..grounded.spelling import Spelling
from ..views.extraction import View, batched
from ..views.photos import Pixels
from .extractors import load_views
from .hub import model_path
from .loading import load_checkpoint
from .placing import place_model
from .switches import switch_off_dictionaries, switch_off_z

# By view.
Shrunk = dict[str, Pixels]
# As detectron2 has it by default.
_MOST_DETECTIONS = 100


@dataclass(frozen=True)
class PhotoModel:
    checkpoint: Checkpoint
    views: Mapping[str, View]

    @classmethod
    def load(cls, run: str | Path | None, device: str = "auto") -> Self:
        """A run folder, an exported file, or for None the starter model."""
        return cls.with_extractors(load_checkpoint(path := model_path(run)), path, device)

    @classmethod
    def with_extractors(
        cls,
        checkpoint: Checkpoint,
        run: Path,
        device: str = "auto",
        *,
        int8: bool = False,
        off: Sequence[str] = (),
    ) -> Self:
        """For a checkpoint from `run`. `off` are the interventions to switch off."""
        switch_off_dictionaries(checkpoint.model, off)
        place_model(checkpoint.model, place := choose_device(device), int8=int8)
        views = load_views(checkpoint, run, str(place), int8=int8)
        if "Z" in off:
            switch_off_z(views.get("iod"))
        return cls(checkpoint, views)

    @property
    def batch_size(self) -> int:
        """Of the photos that its extractors take at once."""
        return min(view.batch_size for view in self.views.values())

    @functools.cached_property
    def spelling(self) -> Spelling:
        own, names = additions(self.checkpoint).spelling, additions(self.checkpoint).names
        return names.spelling(own, self.checkpoint.vocabulary) if names else own

    @functools.cached_property
    def largest(self) -> dict[str, tuple[int, int]]:
        """By view, the most regions of a photo, and their width."""
        (found,) = self.shrunk_features([self.shrink(np.zeros((64, 64, 3), np.uint8))])
        most = {"iod": self.checkpoint.config.data.iod_regions or _MOST_DETECTIONS}
        return {
            name: (most.get(name, len(found[name])), found[name].shape[1]) for name in self.views
        }

    def regions(self, photos: Sequence[Pixels]) -> list[dict[str, Regions]]:
        """Each photo's regions, by view."""
        return [
            dict(zip(self.views, found, strict=True))
            for batch in batched(photos, self.batch_size)
            for found in zip(*(view(batch) for view in self.views.values()), strict=True)
        ]

    def features(self, regions: Mapping[str, Regions]) -> dict[str, np.ndarray]:
        """The features in float16, as in a store, so a photo gets the same caption either way."""
        most = {"primary": None, "iod": self.checkpoint.config.data.iod_regions}
        found: dict[str, np.ndarray] = {
            view: r.features[: most[view]].astype(np.float16) for view, r in regions.items()
        }
        if needs_boxes(self.checkpoint.config.model):
            for view, own in regions.items():
                found[view + BOXES] = relative_boxes(own.boxes[: most[view]], own.size, "A photo")
        return found

    def batch(self, photos: Sequence[Pixels]) -> ImageBatch:
        return self.shrunk_batch(list(map(self.shrink, photos)))

    def shrink(self, photo: Pixels) -> Shrunk:
        """All that captioning needs of a photo, so that a large one can be let go at once."""
        return {name: view.shrink(photo) for name, view in self.views.items()}

    def shrunk_batch(self, photos: Sequence[Shrunk]) -> ImageBatch:
        return stack_views(self.shrunk_features(photos))

    def shrunk_features(self, photos: Sequence[Shrunk]) -> list[dict[str, np.ndarray]]:
        return [
            self.features(dict(zip(self.views, found, strict=True)))
            for batch in batched(photos, self.batch_size)
            for found in zip(
                *(view([photo[name] for photo in batch]) for name, view in self.views.items()),
                strict=True,
            )
        ]
