"""The detectors and feature stores that a study's trials share."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.runtime.devices import choose_device

from ..runs.folder import RunFolder
from ..runs.presets import Preset
from ..views.detector_source import DetectorSource
from ..views.extraction import extract_all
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
        images = [image for part in self.subject.splits.values() for image in part]
        return locate_photos(images, self.subject.images)

    def extract(self, detectors: Collection[str]) -> None:
        photos, first = self.photos(), self.folder()
        primary = PrimaryView.open(self.preset.primary, first.extractor("primary"), self.device)
        extract_all(primary, "primary", photos, first)
        for name in (name for name in DETECTORS if name in detectors):
            extract_all(self.detector(name), "iod", photos, self.folder(name))

    def detector(self, name: str) -> "DetectorView":
        """The named detector, which is trained first if need be."""
        from ..views.detector import prepare_detector

        subject, run = self.subject, self.folder(name)
        self._share_plain_stage(run.detector / "plain")
        overrides = [*self.preset.detector_overrides, *DETECTORS[name]]
        preset = replace(self.preset, detector_overrides=overrides)
        data = subject.splits, subject.captions, subject.images
        source = DetectorSource(subject.instances)
        return prepare_detector(source, preset, *data, run, self.device)()[0]

    def _share_plain_stage(self, wanted: Path) -> None:
        finished = sorted(self.root.glob("*/detector/plain/detector.pth"))
        if finished and not wanted.exists():
            partial = wanted.with_name("plain.partial")
            partial.mkdir(parents=True, exist_ok=True)
            for name in ("detector.pth", "ap.json", "settings.json"):
                shutil.copy(finished[0].with_name(name), partial)
            partial.rename(wanted)
