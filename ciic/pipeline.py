"""Every stage, from photos and captions to a scored model."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.config import Config, given_keys
from captioner.data.splits import Splits, usable
from captioner.errors import ChangedInputs, InputError
from captioner.runtime.devices import choose_device
from captioner.storage.locks import lock_folder
from captioner.storage.reading import read_json
from captioner.storage.writing import write_json
from captioner.training.given import Given
from captioner.training.stage_settings import follow, follow_start, keep_precision
from captioner.training.trainer import train

from .evaluation.score_run import MoreScores, score_run
from .formats.annotations import photo_folder, read_caption_file
from .formats.boxes.coco import MODEL_LABELLED
from .formats.overlap import count_overlap
from .grounded.additions import additions
from .grounded.stage import check_grounding
from .inspection.before_training import checked_splits, split_ids
from .model import Model, load
from .report.sources import report_scored_run
from .runs.dataset_paths import DatasetPaths
from .runs.detector.source import DetectorSource
from .runs.earlier import seen_before
from .runs.extractors import load_views
from .runs.folder import RunFolder
from .runs.names import NamesStage
from .runs.origin import Origin
from .runs.presets import Preset, default_preset, load_preset
from .runs.stages import check_stage, require_word_vectors
from .views.extraction import View, check_store, extract_all
from .views.partial import held_out_first
from .views.photos import locate_photos, photo_contents
from .views.primary import PrimaryView

logger = logging.getLogger(__name__)

_DECIDED_BY_FIT = {
    ("out", "data.captions", "data.instances"): "Give --out, --captions or --instances instead.",
    ("data.primary", "data.iod"): "`fit` extracts its features. `train` and `study` take yours.",
    ("model.uft",): "It needs --instances or --detector. For one view, set model.uft=false.",
    ("grounded",): "It needs --instances, or data.objects=captions.",
    ("model.whole",): "It needs primary.whole=true.",
}


def fit(
    captions: str | Path,
    images: str | Path | None = None,
    *,
    out: str | Path,
    instances: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    allow_pickle: bool = False,
    trained_on: str | Path | None = None,
    overrides: Sequence[str] = (),
    from_model: str | Path | None = None,
) -> Model:
    """Train on the photos in `images` and return the model. Called again, it goes on.

    With `instances` (COCO boxes) it trains the detector. Otherwise it uses `detector`, one trained
    elsewhere, or with neither the primary view alone. `config` and `detector_config` replace the
    preset's captioner and detector; `overrides` are `key=value` settings. `from_model` is
    "starter", a run or an exported file to fine-tune, in place of a preset. The preset is by
    default "siglip", or for a run that has begun, its own.
    """
    source = DetectorSource(instances, detector, detector_config, allow_pickle, trained_on)
    chosen, origin = choose_settings(RunFolder(Path(out)), preset, overrides, config, from_model)
    photos = Path(images) if images else None
    run_stages(Path(captions), photos, RunFolder(Path(out)), chosen, source, origin=origin)
    return load(Path(out), device=chosen.captioner.device)


def choose_settings(
    run: RunFolder,
    preset: str | None,
    overrides: Sequence[str],
    config: str | Path | None,
    from_model: str | Path | None,
) -> tuple[Preset, Origin | None]:
    if from_model is None:
        chosen, origin = load_preset(preset or default_preset(run), overrides, config), None
    else:
        if preset:
            logger.warning("The preset %s is not used: --from brings its own networks.", preset)
        origin = Origin(from_model)
        own = origin.config(overrides, config)
        chosen = replace(load_preset("small"), captioner=own, given=Given(config, overrides))
    chosen.captioner.out = str(run.captioner)
    keep_precision(chosen.captioner, "scst", given_keys(config, overrides))
    return chosen, origin


def run_stages(
    captions: Path,
    images: Path | None,
    run: RunFolder,
    preset: Preset,
    source: DetectorSource,
    more_scores: MoreScores | None = None,
    origin: Origin | None = None,
) -> None:
    """The work of `fit`. `more_scores` adds scores of the test captions, given by image id."""
    # Whatever can be refused is refused here, before hours of work and before any file is written.
    if run.root.is_file():
        raise InputError(f"{run.root}: is a file. Give a folder for the run.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(
            "`ciic fit` is one process. docs/paper.md runs its stages on several GPUs."
        )
    config = _settled(preset, run, captions, source, origin)
    device = str(choose_device(config.device))
    read = read_caption_file(captions)
    images = photo_folder(read, captions, images)
    config.data.images = str(images)
    preset.given.require_obeyed(config, "Give it as --images.", preset.given.keys & {"data.images"})
    locate_photos(usable(read.images), images)
    instances = Path(config.data.instances) if config.data.instances else None
    data = DatasetPaths(captions, images, instances)
    seen = origin.checkpoint.seen or frozenset() if origin else seen_before(config)
    with _offering_from(run):
        splits, labelled_by = checked_splits(read, data, run, config, seen)
        photos = locate_photos(held_out_first(splits), images)
        # Before its first stage, a fine-tuning has no copy of its starting model yet.
        if not origin or run.models() or run.start.exists():
            for stage in config.stages():
                check_stage(config, stage, splits, photo_contents(photos))
        primary, obtain_detector = _networks(
            preset, source, origin, data, splits, photos, run, device
        )
    names = NamesStage(config, primary)

    with lock_folder(run.root):
        run.unfinished.touch()
        write_json(run.split, split_ids(splits))
        data.save(run, preset.name)
        if origin:
            origin.keep_in(run)
        with _timed(run, "primary view"):
            extract_all(primary, "primary", photos, run, config.data.extract_batch)
            primary.keep_weights(run.extractor("primary"))
        details: dict[str, Any] = {MODEL_LABELLED: labelled_by} if labelled_by else {}
        if obtain_detector:
            with _timed(run, "detector"):
                view, details["detector"] = obtain_detector()
            details["detector_overlap"] = count_overlap(view.provenance.trained_on, splits)
            with _timed(run, "iod view"):
                extract_all(view, "iod", photos, run, config.data.extract_batch)
            if view.encoder and primary.config.store_weights:
                view.encoder.store(run.extractor("iod"))
            run.clear_token_cache()
        for stage in config.stages():
            with _timed(run, stage):
                train(config, stage, splits)
        names.write(run, splits["train"], additions(origin.checkpoint).names if origin else None)
        write_scores(run, config, splits, photos, details, more_scores, instances, primary)
        run.unfinished.unlink()


def write_scores(
    run: RunFolder,
    config: Config,
    splits: Splits,
    photos: Mapping[str, Path],
    details: Mapping[str, Any],
    more_scores: MoreScores | None,
    instances: str | Path | None,
    primary: View | None = None,
) -> None:
    """The last stage: the confidence, results.json, metrics.json and report.html."""
    scored = score_run(run, config, splits, details, more_scores, instances, primary)
    report_scored_run(run, scored, splits[scored.metrics["split"]], photos)


def _settled(
    preset: Preset, run: RunFolder, captions: Path, source: DetectorSource, origin: Origin | None
) -> Config:
    """The captioner's config, with its paths, and without what these data cannot support."""
    config, given, two_views = preset.captioner, preset.given, source.gives_view
    if origin:
        if source.trained or source.config or source.trained_on:
            raise InputError("--from brings its own detector, if it has one. Leave --detector out.")
        origin.check(run)
        config.xe.init, two_views = str(run.start), "iod" in origin.checkpoint.views
        follow(config, origin.checkpoint.config, given, "With --from, that model decides it.")
    else:
        source.check(has_overrides=bool(preset.detector_overrides))
        config.out = str(run.captioner)
        for stage in config.stages():
            if getattr(config, stage).init:
                follow_start(config, stage, given)
    config = _in_run(config, run, captions, two_views=two_views)
    if source.instances:
        config.data.instances = str(source.instances)
    config.grounded &= config.can_ground()
    _require_obeyed(given, config)
    check_grounding(config)
    return config


def _require_obeyed(given: Given, config: Config) -> None:
    for keys, cause in _DECIDED_BY_FIT.items():
        given.require_obeyed(config, cause, given.keys.intersection(keys))
    given.require_obeyed(config, "Leave it out.", given.keys - {"data.images"})
    given.require_effective(config)
    if config.scst.skip and "scst.skip" not in given.typed:
        of_scst = [key for key in given.typed if key.startswith("scst.")]
        given.refuse(of_scst, "this recipe has no SCST. Add scst.skip=false.")


def _networks(
    preset: Preset,
    source: DetectorSource,
    origin: Origin | None,
    data: DatasetPaths,
    splits: Splits,
    photos: Mapping[str, Path],
    run: RunFolder,
    device: str,
) -> tuple[PrimaryView, Callable[[], tuple[Any, Any]] | None]:
    """The primary view, and the call that gives any detector with its AP."""
    if origin:
        views: Any = load_views(origin.checkpoint, origin.path, device)
        for name, view in views.items():
            check_store(view, name, photos, run)
        return views["primary"], (lambda: (views["iod"], {})) if "iod" in views else None
    primary = PrimaryView.open(preset.primary, run.extractor("primary"), device)
    check_store(primary, "primary", photos, run)
    if not source.gives_view:
        logger.warning("No --instances and no --detector: training on the primary view alone.")
        return primary, None
    from .runs.detector.training import prepare_detector

    assert data.captions
    assert data.images
    return primary, prepare_detector(
        source, preset, splits, data.captions, data.images, run, device, primary.encoder
    )


def _in_run(config: Config, run: RunFolder, captions: str | Path, *, two_views: bool) -> Config:
    run.set_paths(config, captions, two_views=two_views)
    config.model.uft &= two_views
    started = (run.captioner / "xe" / "last.pt").exists()
    if started and two_views and not run.extractor("iod").exists():
        raise InputError(f"{run.root}: was trained on one view. For two, choose another --out.")
    if not started:
        require_word_vectors(config)
    return config


@contextlib.contextmanager
def _offering_from(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except ChangedInputs as error:
        if not any(run.captioner.glob("*/best.pt")):
            raise
        raise ChangedInputs(
            f"{error} To train on from its model, give another --out with `--from {run.root}`. "
            "If you changed nothing, an earlier release drew another split or took a background "
            "category for an object, and that is the way to go on."
        ) from error


@contextlib.contextmanager
def _timed(run: RunFolder, stage: str) -> Iterator[None]:
    """Add a stage's seconds to the run's timings.json."""
    start, path = time.monotonic(), run.root / "timings.json"
    yield
    seconds = read_json(path) if path.exists() else {}
    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - start, 1)
    write_json(path, seconds)
