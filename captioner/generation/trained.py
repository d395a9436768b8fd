"""A trained captioner for Python: features in, captions out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checkpoint import Checkpoint, best_checkpoint
from ..data.arrays import checked_features
from ..data.batches import BOXES, plan_batches, stack_views
from ..errors import InputError
from ..modeling.model import needs_boxes
from ..runtime.devices import choose_device
from .decoding import Decoding
from .inference import Search


def load(path: str | Path, device: str = "auto") -> "Captioner":
    """From a checkpoint, or the best one of a training's `out` folder."""
    path = Path(path)
    checkpoint = Checkpoint.load(best_checkpoint(path) if path.is_dir() else path)
    checkpoint.model.to(choose_device(device))
    return Captioner(checkpoint)


class Captioner:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint

    def caption(
        self,
        primary: Any,
        iod: Any = None,
        *,
        boxes: Any = None,
        iod_boxes: Any = None,
        **decoding: Any,
    ) -> str | list[str]:
        """One image's regions [N, D] give a caption. A list of such, or [B, N, D], gives a list.

        A model of two views needs `iod` too. One that needs boxes takes them as parts of
        the photo's sides. The options are the fields of `Decoding`.
        """
        given = {"primary": primary} if iod is None else {"primary": primary, "iod": iod}
        if given.keys() != self.checkpoint.views.keys():
            views = " and ".join(self.checkpoint.views)
            raise InputError(f"Give the features of the model's own views: {views}.")
        if needs_boxes(self.checkpoint.config.model):
            given |= {view + BOXES: boxes if view == "primary" else iod_boxes for view in given}
        if any(each is None for each in given.values()):
            raise InputError("This model needs `boxes`, and with two views `iod_boxes` too.")
        if len(primary) and np.ndim(primary[0]) < 2:
            return self._captions({name: [each] for name, each in given.items()}, decoding)[0]
        for name, each in given.items():
            if len(each) != len(primary):
                raise InputError(f"primary has {len(primary)} images, and {name} has {len(each)}.")
        return self._captions(given, decoding)

    def _captions(self, given: Mapping[str, Any], decoding: Mapping[str, Any]) -> list[str]:
        images = len(given["primary"])
        search = Search([self.checkpoint], Decoding.of(**decoding))
        captions = []
        for numbers in plan_batches(images, search.batch_size):
            batch = stack_views([self._image(given, number) for number in numbers])
            captions += [best.caption for best, *_ in search.alternatives(batch)]
        return captions

    def _image(self, given: Mapping[str, Any], number: int) -> dict[str, NDArray[Any]]:
        """As training saw it."""
        image: dict[str, NDArray[Any]] = {}
        for name, view in self.checkpoint.views.items():
            where = f"{name}, image {number}"
            most = self.checkpoint.config.data.iod_regions if name == "iod" else None
            features = checked_features(given[name][number], where, view.width)
            image[name] = features[:most]
            if name + BOXES in given:
                boxes = np.asarray(given[name + BOXES][number], np.float32)
                if boxes.shape != (len(features), 4) or not np.abs(boxes - 0.5).max() < 0.6:
                    raise InputError(f"{where}: needs [{len(features)}, 4] boxes, from 0 to 1.")
                image[name + BOXES] = boxes[:most]
        return image
