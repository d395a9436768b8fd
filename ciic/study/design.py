"""A study's data, settings and folders."""

import copy
import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from captioner.checkpoint import FROM_XE
from captioner.config import Config, Role, apply_overrides, flatten, keys_with, values_of
from captioner.data.contents import Contents
from captioner.data.store import FeatureStore, index_checksum, open_hdf5
from captioner.errors import InputError
from captioner.registry import PROCESSORS, RANKERS
from captioner.storage.digests import file_digest
from captioner.storage.reading import read_json
from captioner.training.given import Given
from captioner.training.stage_settings import follow, follow_start

from ..runs.folder import RunFolder
from ..runs.presets import Preset, load_preset
from ..scenes.planted import PlantedConfig
from ..views.photos import photo_contents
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
    _configs: dict[Trial, Config] = field(default_factory=dict, repr=False, compare=False)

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
            chosen = load_preset(preset or "small", overrides, config)
            own = _own_stores(chosen.given).get("primary")
            store = (
                FeatureStore(own).path
                if own
                else RunFolder(out / "work/shared/iod").store("primary")
            )
            begun = min(out.glob("work/runs/*/*/captioner/split.json"), default=None)
            copies = chosen.captioner.data.copies
            dataset = Dataset(Path(data), *files, only, store, copies=copies, begun=begun)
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

    @functools.cached_property
    def photo_contents(self) -> Contents:
        return photo_contents(self.stages().photos())

    def own_stores(self, variant: Variant) -> dict[str, Path]:
        """The user's feature stores, by view. The study extracts the other views."""
        return _own_stores(self.preset(*variant.own).given)

    def needs_detector(self, run: Trial) -> bool:
        return self.captioner(run).data.iod == str(self.folder(run).store("iod"))

    def captioner(self, run: Trial) -> Config:
        if run not in self._configs:
            self._configs[run] = self._captioner(run)
        return copy.deepcopy(self._configs[run])

    def _captioner(self, run: Trial) -> Config:
        preset = self.preset(*run.variant.overrides, f"seed={run.seed}")
        config, users = preset.captioner, self.preset(*run.variant.own).given
        data, own, subject = config.data, _own_stores(users), self.subject
        uses_iod = config.model.uft or config.model.intervention != "none"
        two_views = uses_iod and data.iod is not None
        self.folder(run).set_paths(config, subject.captions, two_views=two_views)
        data.primary = str(own.get("primary", data.primary))
        data.iod = data.iod and str(own.get("iod", data.iod))
        data.images, data.instances = (
            str(subject.images),
            None if subject.instances is None else str(subject.instances),
        )
        self._keep_text_settings(run, config)
        _require_obeyed(users, config, run.variant)
        if start := run.variant.start:
            theirs = self.captioner(Trial(start, run.seed))
            config.xe.init = str(Path(theirs.out, FROM_XE))
            remedy = f"{start.name} is trained so. Add +xe.warm_start=true to the variant."
            follow(config, theirs, preset.given, remedy, config.xe.warm_start)
        for stage in self.training:
            # A missing file is refused before training. Results are scored without it.
            init = getattr(config, stage).init
            if init and Path(init).is_file() and not (start and stage == "xe"):
                follow_start(config, stage, preset.given)
        if self.stage == "scst":
            users.refuse(["scst.skip"], "--stage decides that.")
        return config

    def _keep_text_settings(self, run: Trial, config: Config) -> None:
        """A study from before they followed the data goes on with those that it began with."""
        others = (path for path in self.out.glob("*/results/*.json") if "+" not in path.name)
        results = [self.result(run), *sorted(others)]
        path = next(filter(Path.is_file, results), None)
        saved = read_json(path) if path else None
        before = saved.get("settings") if isinstance(saved, dict) else None
        if isinstance(before, dict) and before.get("data.splitting", "paper") == "paper":
            if config.data.splitting == "auto":
                config.data.splitting = "paper"
            if config.data.max_words is None:
                config.data.max_words = before.get("data.max_words")
                config.decode.max_words = config.decode.max_words or before.get("decode.max_words")

    def settings(self, run: Trial) -> dict[str, Any]:
        """All that decides a run's result."""
        config, preset = self.captioner(run), self.preset(*run.variant.primary)
        values = dataclasses.asdict(config) | {"primary": dataclasses.asdict(preset.primary)}
        idle = Role.INCIDENTAL if config.grounded else Role.INCIDENTAL | Role.OF_GROUNDED
        # A study extracts all its photos, whatever `data.partial` says.
        unused = {*keys_with(idle), "data.partial", "data.copies"}
        unused |= {f"primary.{key}" for key in keys_with(idle, PrimaryConfig)}
        if self.stage == "xe":
            del values["scst"]
        own = self.own_stores(run.variant)
        if "primary" in own:
            values["primary"] = {"backbone": _describe_store(own["primary"])}
        settings = {key: value for key, value in flatten(values) if key not in unused}
        if self.needs_detector(run):
            changes = [*preset.detector_overrides, *DETECTORS[run.variant.detector]]
            settings["detector"] = " ".join([preset.detector, *changes])
        elif config.data.iod:
            settings["detector"] = _describe_store(own["iod"])
        elif config.model.intervention != "none":
            settings["detector"] = "none"
        files = {
            f"the model in {stage}.init": getattr(config, stage).init for stage in self.training
        }
        if start := run.variant.start:
            settings["xe.init"], files["the model in xe.init"] = start.name, None
        if config.model.words == "glove":
            files["the word vectors"] = config.data.glove
        for name, path in files.items():
            if path and Path(path).is_file():
                settings[name] = _digest(Path(path), Path(path).stat().st_mtime_ns)
        return self.subject.identity() | self.subject.inputs() | settings | self._code(config)

    def _code(self, config: Config) -> dict[str, str]:
        """Of the plug-ins that train or decode."""
        code = PROCESSORS.code(PROCESSORS.names()) | RANKERS.code(RANKERS.names())
        for stage in self.training:
            code |= config.training_code(stage)
        return code

    def typed_settings(self, run: Trial) -> dict[str, Any]:
        """The default of each setting that the user gave."""
        keys, defaults = self.preset(*run.variant.own).given.keys, values_of(Config())
        return {key: defaults[key] for key in keys & defaults.keys()}


def _own_stores(given: Given) -> dict[str, Path]:
    paths = {view: given.values[f"data.{view}"] for view in ("primary", "iod")}
    return {v: Path(path) for v, path in paths.items() if path and f"data.{v}" in given.keys}


def _require_obeyed(users: Given, config: Config, variant: Variant) -> None:
    # A whole config file also holds what the variants are there to change.
    keys = users.typed | set(users.dropped(Config(), users.keys))
    places = keys & {"out", "data.captions", "data.images", "data.instances"}
    users.require_obeyed(config, "Give --out, --captions, --images or --instances instead.", places)
    users.require_obeyed(config, "Give --seeds instead.", keys & {"seed"})
    remedy = f"The variant {variant.kind} decides it. Add it to a variant, as in ciic+key=value."
    users.require_obeyed(config, remedy, keys - {"data.iod"})
    users.refuse([*keys_with(Role.OF_FIT), "data.partial"], "a study does not read it.")
    users.require_init(config)
    if any(each.startswith("data.copies=") for each in variant.own):
        raise InputError(f"{variant.name}: all variants share one split. Give data.copies to all.")
    own = _own_stores(users)
    if "primary" in own and variant.primary:
        raise InputError(f"{variant.name}: extracts a primary view, and data.primary gives one.")
    if "iod" in own and variant.detector != "iod":
        raise InputError(
            f"{variant.name}: needs a detector of its own, and data.iod gives features."
        )
    if config.grounded and not config.can_ground():
        raise InputError(f"{variant.name}: needs --instances, or data.objects=captions.")


def _describe_store(path: Path) -> str:
    return f"the store {_store_digest(path, path.exists() and path.stat().st_mtime_ns)}"


@functools.cache
def _store_digest(path: Path, _modified: int) -> str:
    """A store's index holds a checksum of each image's regions."""
    with open_hdf5(FeatureStore(path).path) as file:
        has_sums = "sums" in file
        return f"{index_checksum(file):08x}" if has_sums else file_digest(path)[:16]


@functools.cache
def _digest(path: Path, _modified: int) -> str:
    """GloVe's file takes a gigabyte, and every trial asks."""
    return file_digest(path)[:16]
