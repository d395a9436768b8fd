"""A trained run, ready to caption photos."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self, overload

import torch
from PIL import Image

from captioner.checkpoint import Checkpoint
from captioner.data.store import IMPORTED
from captioner.errors import InputError
from captioner.inference import caption_batch, choose_device, place_model
from captioner.modeling.inputs import ImageBatch, ViewBatch

from .detector_source import require_detectron2
from .extraction import BATCH_SIZE, View, batched
from .photos import Pixels, load_photo, to_pixels
from .prediction import find_checkpoint, run_around
from .primary import PrimaryView
from .run import RunFolder

Photo = str | Path | Image.Image


def load_extractor(run: RunFolder, view: str, device: str) -> View:
    """The network that made a run's "primary" or "iod" features."""
    if view == "primary":
        return PrimaryView.load(run.extractor(view), device)
    require_detectron2(f"The IOD view of {run.root}")
    from .detection import DetectorView

    return DetectorView.load(run.extractor(view), device)


class Model:
    """The captioner and the networks that make its features. Get one from `load` or `fit`."""

    def __init__(self, checkpoint: Checkpoint, views: Mapping[str, View]) -> None:
        self._checkpoint, self._views = checkpoint, views

    @classmethod
    def load(
        cls,
        run: str | Path,
        *,
        device: str = "auto",
        beam_size: int | None = None,
        int8: bool = False,
    ) -> Self:
        """Open a run folder, with whichever of its XE and SCST checkpoints did better on val."""
        folder, place = run_around(Path(run)) or RunFolder(Path(run)), str(choose_device(device))
        if not Path(run).exists():
            raise InputError(
                f"{run}: no such run folder. Give the --out of `ciic fit` or `ciic demo`."
            )
        checkpoint = Checkpoint.load(find_checkpoint(Path(run)))
        place_model(checkpoint.model, torch.device(place), int8=int8)
        if beam_size is not None:
            if beam_size < 1:
                raise InputError(f"The beam size must be 1 or more, not {beam_size}.")
            checkpoint.config.decode = dataclasses.replace(
                checkpoint.config.decode, beam_size=beam_size
            )
        for name, info in checkpoint.views.items():
            if info.fingerprint.startswith(IMPORTED):
                raise InputError(
                    f"{run}: cannot caption a photo. Its {name} view is {info.description}, and "
                    "the network that made them is not here to read a new one. `ciic predict` "
                    "captions the images in its stores; for photos, train on `ciic extract`'s."
                )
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

    @overload
    def caption(self, photos: Photo) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def caption(self, photos: Iterable[Photo]) -> list[str]: ...
    def caption(self, photos: Photo | Iterable[Photo]) -> str | list[str]:
        """The caption of a path or Pillow image, or a list of captions for several."""
        if isinstance(photos, str | Path | Image.Image):
            return self.caption([photos])[0]
        pixels = (to_pixels(p) if isinstance(p, Image.Image) else load_photo(p) for p in photos)
        batches = batched(pixels, BATCH_SIZE)
        return [caption for batch in batches for caption in self.caption_pixels(batch)]

    def caption_pixels(self, photos: Sequence[Pixels]) -> list[str]:
        """Captions for one batch of RGB arrays, each [H, W, 3] of uint8."""
        if not photos:
            return []
        most = {"primary": None, "iod": self._checkpoint.config.data.iod_regions}
        # Rounded to float16 as the store rounds them, so a photo gets its stored caption.
        views = {
            name: ViewBatch.of(
                [torch.from_numpy(r.features[: most[name]]).half() for r in view(photos)]
            )
            for name, view in self._views.items()
        }
        return caption_batch([(self._checkpoint, ImageBatch(**views))])
