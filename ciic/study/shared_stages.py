"""The detectors and feature stores that a study's trials share."""

import functools
import itertools
import shutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner.runtime.devices import choose_device
from captioner.storage.stage_records import StageRecord
from captioner.storage.writing import atomic_write

from ..runs.detector.source import DetectorSource
from ..runs.folder import RunFolder
from ..runs.presets import Preset
from ..views.extraction import extract_all
from ..views.partial import held_out_first
from ..views.photos import locate_photos
from ..views.primary import PrimaryView
from .subjects import Subject
from .variants import DETECTORS

if TYPE_CHECKING:
    from ..views.detector import DetectorView


class SharedStages:
    """One run folder, without a captioner, for each detector. The first has the primary view."""

    def __init__(self, root: Path, subject: Subject, preset: Preset) -> None:
        self.root, self.subject, self.preset = root, subject, preset
        self.device = str(choose_device(preset.captioner.device))

    def folder(self, detector: str = "iod") -> RunFolder:
        return RunFolder(self.root / detector)

    def photos(self) -> Mapping[str, Path]:
        return locate_photos(held_out_first(self.subject.splits), self.subject.images)

    @functools.cached_property
    def primary(self) -> PrimaryView:
        return PrimaryView.open(
            self.preset.primary, self.folder().extractor("primary"), self.device
        )

    def extract(self, detectors: Collection[str], *, with_primary: bool = True) -> None:
        photos, names = self.photos(), [name for name in DETECTORS if name in detectors]
        if names:
            # This opens the first detector's cache, so that the primary view fills it.
            self._prepare(names[0])
        size = self.preset.captioner.data.extract_batch
        if with_primary:
            extract_all(self.primary, "primary", photos, self.folder(), size)
        for name, after in itertools.zip_longest(names, names[1:]):
            run = self.folder(name)
            extract_all(self.detector(name), "iod", photos, run, size)
            if after and run.token_cache.is_dir() and not self.folder(after).token_cache.exists():
                self.folder(after).detector.mkdir(parents=True, exist_ok=True)
                run.token_cache.rename(self.folder(after).token_cache)
            run.clear_token_cache()

    def detector(self, name: str) -> "DetectorView":
        """The named detector, which is trained first if need be."""
        return self._prepare(name)()[0]

    def _prepare(self, name: str) -> Callable[[], tuple["DetectorView", Any]]:
        from ..runs.detector.training import prepare_detector

        subject, run = self.subject, self.folder(name)
        overrides = [*self.preset.detector_overrides, *DETECTORS[name]]
        preset = replace(self.preset, detector_overrides=overrides)
        data = subject.splits, subject.captions, subject.images
        source = DetectorSource(subject.boxes("The detector"))
        # A ResNet is never shared, and need not be downloaded for a study of imported features.
        options = self.device, None if self.preset.primary.is_resnet() else self.primary.encoder
        # Any other detector's plain stage becomes this one's, and is checked before it is copied.
        finished = sorted(self.root.glob("*/detector/plain/detector.pth"))
        if finished and not (run.detector / "plain").exists():
            owner = finished[0].parents[2].name
            theirs = [*self.preset.detector_overrides, *DETECTORS[owner]]
            other = replace(preset, detector_overrides=theirs)
            prepare_detector(source, other, *data, self.folder(owner), *options, exact=True)
            _copy_stage(finished[0].parent, run.detector / "plain")
        return prepare_detector(source, preset, *data, run, *options, exact=True)


def _copy_stage(source: Path, wanted: Path) -> None:
    with atomic_write(wanted) as partial:
        partial.mkdir()
        for name in ("detector.pth", "ap.json", "settings.json"):
            shutil.copy(source / name, partial)
        StageRecord(partial).save(StageRecord(source).read())
