"""A checkpoint with its feature extractors, to caption new photos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from captioner.checkpoint import Checkpoint
from captioner.data.batches import stack_views
from captioner.data.store import IMPORTED, Regions
from captioner.errors import InputError
from captioner.generation.inference import place_model
from captioner.modeling.inputs import ImageBatch
from captioner.runtime.devices import choose_device

from ..runs.folder import RunFolder, model_path
from ..runs.loading import load_checkpoint, run_around
from ..runs.portable import is_portable
from .detector_source import require_detectron2
from .exported import exported_views
from .extraction import BATCH_SIZE, View, batched
from .photos import Pixels
from .primary import PrimaryView

# By view.
Shrunk = dict[str, Pixels]


def load_extractor(run: RunFolder, view: str, device: str) -> View:
    """The network that made a run's "primary" or "iod" features."""
    if view == "primary":
        return PrimaryView.load(run.extractor(view), device)
    require_detectron2(f"The IOD view of {run.root}")
    from .detector import DetectorView

    return DetectorView.load(run.extractor(view), device)


@dataclass(frozen=True)
class PhotoCaptioner:
    checkpoint: Checkpoint
    views: Mapping[str, View]

    @classmethod
    def load(cls, run: str | Path | None, device: str = "auto", *, int8: bool = False) -> Self:
        """A run folder, an exported file, or for None the starter model."""
        path = model_path(run)
        return cls.with_extractors(load_checkpoint(path), path, device, int8=int8)

    @classmethod
    def with_extractors(
        cls, checkpoint: Checkpoint, run: Path, device: str = "auto", *, int8: bool = False
    ) -> Self:
        """As `load`, for a checkpoint that was already loaded from `run`."""
        folder, place = run_around(run) or RunFolder(run), str(choose_device(device))
        place_model(checkpoint.model, torch.device(place), int8=int8)
        for name, info in checkpoint.views.items():
            if info.fingerprint.startswith(IMPORTED):
                raise InputError(
                    f"{run}: cannot caption a photo. Its {name} view is {info.description}, and "
                    "the network that made them is not here to read a new one. `ciic predict` "
                    "captions the images in its stores; for photos, train on `ciic extract`'s."
                )
        if is_portable(run):
            return cls(checkpoint, exported_views(run, checkpoint, place))
        views: dict[str, View] = {}
        for name, info in checkpoint.views.items():
            path = folder.extractor(name)
            if not path.is_file():
                raise InputError(
                    f"{path}: missing, so a new photo cannot be turned into the features that "
                    f"this model reads ({info.description}). `ciic extract` writes it."
                )
            views[name] = load_extractor(folder, name, place)
            checkpoint.require_view(name, views[name].provenance, path)
        return cls(checkpoint, views)

    def regions(self, photos: Sequence[Pixels]) -> list[dict[str, Regions]]:
        """Each photo's regions, by view."""
        return [
            dict(zip(self.views, found, strict=True))
            for batch in batched(photos, BATCH_SIZE)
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
            for batch in batched(photos, BATCH_SIZE)
            for found in zip(
                *(view([photo[name] for photo in batch]) for name, view in self.views.items()),
                strict=True,
            )
        ]
