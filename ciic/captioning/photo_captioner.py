"""A checkpoint with its feature extractors, to caption new photos."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from captioner.checkpoint import Checkpoint
from captioner.data.batches import stack_views
from captioner.data.spelling import Spelling
from captioner.data.store import Regions
from captioner.generation.inference import place_model
from captioner.modeling.inputs import ImageBatch
from captioner.runtime.devices import choose_device

from ..runs.extractors import load_views
from ..runs.hub import model_path
from ..runs.loading import load_checkpoint
from ..runs.switches import Parts, parts_named, switch_off_z
from ..views.extraction import View, batched
from ..views.photos import Pixels

# By view.
Shrunk = dict[str, Pixels]


@dataclass(frozen=True)
class PhotoCaptioner:
    checkpoint: Checkpoint
    views: Mapping[str, View]
    # The interventions that are switched off.
    off: Sequence[str] = ()

    @classmethod
    def load(
        cls,
        run: str | Path | None,
        device: str = "auto",
        *,
        int8: bool = False,
        without: Parts = (),
    ) -> Self:
        """A run folder, an exported file, or for None the starter model."""
        off, checkpoint = parts_named(without), load_checkpoint(path := model_path(run))
        checkpoint.model.switch_off(off)
        loaded = cls.with_extractors(checkpoint, path, device, int8=int8)
        if "Z" in off:
            switch_off_z(loaded.views.get("iod"))
        return replace(loaded, off=off)

    @classmethod
    def with_extractors(
        cls, checkpoint: Checkpoint, run: Path, device: str = "auto", *, int8: bool = False
    ) -> Self:
        """As `load`, for a checkpoint that was already loaded from `run`."""
        place = choose_device(device)
        place_model(checkpoint.model, place, int8=int8)
        return cls(checkpoint, load_views(checkpoint, run, str(place), int8=int8))

    @property
    def batch_size(self) -> int:
        """Of the photos that its extractors take at once."""
        return min(view.batch_size for view in self.views.values())

    @functools.cached_property
    def spelling(self) -> Spelling:
        own, names = self.checkpoint.spelling, self.checkpoint.names
        return names.spelling(own, self.checkpoint.vocabulary) if names else own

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
        return {view: r.features[: most[view]].astype(np.float16) for view, r in regions.items()}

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
