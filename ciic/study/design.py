"""A study's data, settings and folders."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from captioner.config import Config, Role, apply_overrides, flatten, keys_with
from captioner.storage.digests import file_digest

from ..runs.folder import RunFolder
from ..runs.presets import Preset, load_preset
from ..scenes.planted import PlantedConfig
from ..views.settings import PrimaryConfig
from .shared_stages import SharedStages
from .subjects import Dataset, Scenes, Subject
from .variants import DETECTORS, Variant

SCENES = "scenes"


class Trial(NamedTuple):
    """One variant trained with one seed."""

    variant: Variant
    seed: int


@dataclass
class _SceneSettings:
    scenes: PlantedConfig = field(default_factory=PlantedConfig)


@dataclass(frozen=True)
class Design:
    subject: Subject
    out: Path
    split: str
    # The last one that is trained, and whose models are scored.
    stage: str
    preset_name: str
    config: str | Path | None
    overrides: Sequence[str]

    @classmethod
    def of(
        cls,
        data: str,
        out: Path,
        *,
        split: str = "test",
        stage: str = "xe",
        preset: str | None = None,
        config: str | Path | None = None,
        files: tuple[Path | None, Path | None, Path | None] = (None, None, None),
        only: Path | None = None,
        overrides: Sequence[str] = (),
    ) -> "Design":
        """`files` are a dataset's captions, images and instances, where it has other names."""
        if data != SCENES:
            store = RunFolder(out / "work/shared/iod").store("primary")
            dataset = Dataset(Path(data), *files, only, store)
            return cls(dataset, out, split, stage, preset or "small", config, overrides)
        settings = _SceneSettings()
        apply_overrides(settings, [each for each in overrides if each.startswith("scenes.")])
        others = [each for each in overrides if not each.startswith("scenes.")]
        subject = Scenes(settings.scenes, out / "work" / SCENES)
        return cls(subject, out, split, stage, preset or "tiny", config or "planted", others)

    @property
    def work(self) -> Path:
        return self.out / "work"

    @property
    def scores(self) -> Path:
        """The folder of the results, the table and the plot."""
        name = self.subject.scope(self.split)
        return self.out / (name if self.stage == "xe" else f"{name}-{self.stage}")

    @property
    def training(self) -> tuple[str, ...]:
        return ("xe",) if self.stage == "xe" else ("xe", "scst")

    def preset(self, *more: str) -> Preset:
        return load_preset(self.preset_name, [*self.overrides, *more], self.config)

    def stages(self) -> SharedStages:
        return SharedStages(self.work / "shared", self.subject, self.preset())

    def primary_stages(self, variant: Variant) -> SharedStages:
        """Where a variant's primary view is. Its detector is the study's, whatever that view."""
        preset = self.preset(*variant.primary)
        if preset.primary == self.preset().primary:
            return self.stages()
        name = Variant("shared", tuple(variant.primary)).file_name
        return SharedStages(self.work / name, self.subject, preset)

    def folder(self, run: Trial) -> RunFolder:
        return RunFolder(self.work / "runs" / run.variant.trained.file_name / f"seed-{run.seed}")

    def result(self, run: Trial) -> Path:
        return self.scores / "results" / f"{run.variant.file_name}.seed-{run.seed}.json"

    def captioner(self, run: Trial) -> Config:
        config = self.preset(*run.variant.overrides, f"seed={run.seed}").captioner
        two_views = config.model.uft or config.model.intervention != "none"
        self.folder(run).set_paths(config, self.subject.captions, two_views=two_views)
        config.data.instances, config.data.images = (
            str(self.subject.instances),
            str(self.subject.images),
        )
        return config

    def settings(self, run: Trial) -> dict[str, Any]:
        """All that decides a run's result."""
        config, preset = self.captioner(run), self.preset(*run.variant.primary)
        values = dataclasses.asdict(config) | {"primary": dataclasses.asdict(preset.primary)}
        idle = Role.INCIDENTAL if config.grounded else Role.INCIDENTAL | Role.OF_GROUNDED
        # A study extracts all its photos, whatever `data.partial` says.
        unused = {*keys_with(idle), "data.partial"}
        unused |= {f"primary.{key}" for key in keys_with(idle, PrimaryConfig)}
        if self.stage == "xe":
            del values["scst"]
        settings = {key: value for key, value in flatten(values) if key not in unused}
        if config.data.iod:
            changes = [*preset.detector_overrides, *DETECTORS[run.variant.detector]]
            settings["detector"] = " ".join([preset.detector, *changes])
        if config.model.words == "glove" and (vectors := Path(config.data.glove)).is_file():
            settings["the word vectors"] = _digest(vectors, vectors.stat().st_mtime_ns)
        return self.subject.identity() | self.subject.inputs() | settings


@functools.cache
def _digest(path: Path, _modified: int) -> str:
    """GloVe's file takes a gigabyte, and every trial asks."""
    return file_digest(path)[:16]
