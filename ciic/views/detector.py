"""The IOD view: a photo's best regions under a detector.

Importing this module imports detectron2, so call `require_detectron2` first.
"""

import contextlib
import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from torch.utils.data import get_worker_info

import iod
from captioner.config import find_config
from captioner.data.store import Provenance, Regions
from captioner.errors import ChangedInputs, InputError
from captioner.runtime.signals import deferred_stop, shield_worker
from captioner.storage.reading import read_text, refuse_repeated_keys
from captioner.storage.writing import atomic_write
from iod.detector import Detector
from iod.errors import DetectorChanged
from iod.host import Host
from iod.stages import (
    DETECTOR_FILE,
    FINAL_FILE,
)

from ..formats.image_lists import read_image_names
from .detector_backbone import pin_encoder
from .extraction import batch_size_on, fingerprint
from .photos import Pixels, load_photo, photo_contents

# The detector sorts these into passes by their shapes. Of fewer, most would find no batch mates.
_GROUPED_ON_GPU = 256


@contextlib.contextmanager
def as_input_error() -> Iterator[None]:
    try:
        yield
    except iod.DetectorInputError as error:
        kind = ChangedInputs if isinstance(error, DetectorChanged) else InputError
        raise kind(str(error)) from error


@as_input_error()
def load_config(
    config: str | Path, overrides: Sequence[Any] = (), *, allow_pickle: bool = False
) -> CfgNode:
    """A detector config, by path or by the name of a shipped one."""
    cfg = iod.load_config(find_config(config, "."), overrides, allow_pickle=allow_pickle)
    for path in config_files(config):
        refuse_repeated_keys(read_text(path), path)
    return cfg


def config_files(config: str | Path) -> Iterator[Path]:
    """A config's file, and then each one that it is based on."""
    path = find_config(config, ".")
    while path.is_file():
        yield path
        base = re.search(r"""(?m)^_BASE_:\s*["']?([^"'#\n]*)""", read_text(path))
        path = path.parent / (base[1].strip() if base else "")


def _load_in_loader(path: str) -> Pixels:
    # detectron2's loader takes no set-up call for its processes.
    if get_worker_info():
        _shield_once()
    return load_photo(path)


def _photo_digests(files: list[str]) -> list[int]:
    contents = photo_contents({file: Path(file) for file in files})
    return [contents[file].digest for file in files]


_shield_once = functools.cache(shield_worker)
HOST = Host(_load_in_loader, _photo_digests, atomic_write, deferred_stop)


class DetectorView:
    """The IOD view of a photo: its best regions under a detector."""

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        ids, self.encoder = detector.trained_on, pin_encoder(detector.cfg)
        self.batch_size = batch_size_on(detector.cfg.MODEL.DEVICE)
        if detector.model.device.type == "cuda" and not self.encoder:
            self.batch_size = _GROUPED_ON_GPU
        under = f" on {self.encoder.record.name}" if self.encoder else ""
        self.provenance = Provenance(
            fingerprint(detector.model.state_dict(), detector.settings()),
            f"Faster R-CNN with {detector.cfg.MODEL.ROI_HEADS.NAME}{under}",
            tuple(detector.class_names),
            None if ids is None else tuple(ids),
        )

    @classmethod
    @as_input_error()
    def load(
        cls,
        path: Path,
        device: str,
        config: str | Path | None = None,
        allow_pickle: bool = False,
        trained_on: str | Path | None = None,
        *,
        int8: bool = False,
    ) -> "DetectorView":
        """From a detector's folder or file, or any weights with their `config`."""
        detector = cls._open(path, device, config, allow_pickle, int8)
        if trained_on:
            detector.trained_on = read_image_names(Path(trained_on))
        return cls(detector)

    @staticmethod
    def _open(
        path: Path, device: str, config: str | Path | None, allow_pickle: bool, int8: bool
    ) -> Detector:
        if config is not None:
            cfg = load_config(config, ["MODEL.DEVICE", device], allow_pickle=allow_pickle)
            return Detector.open(path, cfg, allow_pickle=allow_pickle)
        for file in (path, path / DETECTOR_FILE, path / FINAL_FILE):
            if file.is_file():
                return Detector.load(file, device, int8=int8)
        raise InputError(f"{path}: no trained detector there. `ciic train-iod` trains one.")

    def save(self, path: Path) -> None:
        if self.encoder and (self.encoder.source or not self.encoder.record.revision):
            self.encoder.store(path)
        HOST.save(self.detector.payload(), path)

    def shrink(self, photo: Pixels) -> Pixels:
        """A smaller photo that gives the same features."""
        return self.detector.resized(photo)

    @as_input_error()
    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]:
        return [
            Regions(
                found.features.float().numpy(),
                found.boxes.float().numpy(),
                (photo.shape[1], photo.shape[0]),
                found.scores.float().numpy(),
                found.labels.numpy(),
            )
            for photo, found in zip(photos, self.detector.regions(photos), strict=True)
        ]
