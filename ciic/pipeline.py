"""Every stage, from photos and captions to a scored model."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from captioner.config import Config
from captioner.data.annotations import make_splits, photo_folder, read_caption_file
from captioner.data.captions.images import CaptionFile
from captioner.data.overlap import Splits, count_overlap, every
from captioner.data.store import FeatureStore
from captioner.data.word_vectors import require_word_vectors
from captioner.errors import InputError, listing
from captioner.runtime.devices import choose_device
from captioner.runtime.locks import lock_folder
from captioner.storage.reading import read_json
from captioner.storage.writing import write_json
from captioner.training.start import check_grounding, check_stage
from captioner.training.trainer import train

from .evaluation.score_run import MoreScores, score_run
from .inspection.captions import inspect_data
from .model import Model
from .report.sources import report_scored_run
from .runs.dataset_paths import DatasetPaths
from .runs.folder import RunFolder
from .runs.presets import Preset, load_preset
from .views.detector_source import DetectorSource
from .views.extraction import check_store, extract_all
from .views.photos import locate_photos
from .views.primary import PrimaryView

logger = logging.getLogger(__name__)


def fit(
    captions: str | Path,
    images: str | Path | None = None,
    *,
    out: str | Path,
    instances: str | Path | None = None,
    preset: str = "small",
    config: str | Path | None = None,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    allow_pickle: bool = False,
    trained_on: str | Path | None = None,
    overrides: Sequence[str] = (),
) -> Model:
    """Train on the photos in `images` and return the model. Called again, it goes on.

    With `instances` (COCO boxes) it trains the detector. Otherwise it uses `detector`, one trained
    elsewhere, or with neither the primary view alone. `config` and `detector_config` replace the
    preset's captioner and detector; `overrides` are `key=value` settings.
    """
    source = DetectorSource(instances, detector, detector_config, allow_pickle, trained_on)
    chosen = load_preset(preset, overrides, config)
    run_stages(
        Path(captions), Path(images) if images else None, RunFolder(Path(out)), chosen, source
    )
    return Model.load(out, device=chosen.captioner.device)


def run_stages(
    captions: Path,
    images: Path | None,
    run: RunFolder,
    preset: Preset,
    source: DetectorSource,
    more_scores: MoreScores | None = None,
) -> None:
    """The work of `fit`. `more_scores` adds scores of the test captions, given by image id."""
    # Whatever can be refused is refused here, before hours of work.
    if run.root.is_file():
        raise InputError(f"{run.root}: is a file. Give a folder for the run.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(
            "`ciic fit` is one process. docs/paper.md runs its stages on several GPUs."
        )
    source.check(has_overrides=bool(preset.detector_overrides))
    config = _in_run(preset.captioner, run, captions, two_views=source.gives_view)
    if source.instances:
        config.data.instances = str(source.instances)
    config.grounded &= config.can_ground()
    check_grounding(config)
    device = str(choose_device(config.device))
    read = read_caption_file(captions)
    images = photo_folder(read, captions, images)
    photos = locate_photos(every(make_splits(read.images, captions)), images)
    instances = Path(source.instances) if source.instances else None
    splits = _inspected(read, DatasetPaths(captions, images, instances), run, config)
    photos = {image.id: photos[image.id] for image in every(splits)}
    for stage in config.stages():
        check_stage(config, stage, splits)
    primary = PrimaryView.open(preset.primary, run.extractor("primary"), device)
    check_store(primary, "primary", photos, run)
    obtain_detector = None
    if source.gives_view:
        from .views.detector import prepare_detector

        obtain_detector = prepare_detector(
            source, preset, splits, captions, images, run, device, primary.encoder
        )
    else:
        logger.warning("No --instances and no --detector: training on the primary view alone.")

    with lock_folder(run.root):
        write_json(run.split, _ids(splits))
        DatasetPaths(captions, images, instances).save(run)
        with _timed(run, "primary view"):
            extract_all(primary, "primary", photos, run)
            primary.keep_weights(run.extractor("primary"))
        details: dict[str, Any] = {}
        if obtain_detector:
            with _timed(run, "detector"):
                view, details["detector"] = obtain_detector()
            details["detector_overlap"] = count_overlap(view.provenance.trained_on, splits)
            with _timed(run, "iod view"):
                extract_all(view, "iod", photos, run)
            if view.encoder and preset.primary.store_weights:
                view.encoder.store(run.extractor("iod"))
            run.clear_token_cache()
        for stage in config.stages():
            with _timed(run, stage):
                train(config, stage, splits)
        write_scores(run, config, splits, photos, details, more_scores, source.instances)


def write_scores(
    run: RunFolder,
    config: Config,
    splits: Splits,
    photos: Mapping[str, Path],
    details: Mapping[str, Any],
    more_scores: MoreScores | None,
    instances: str | Path | None,
) -> None:
    """The last stage: results.json, metrics.json and report.html."""
    scored = score_run(run, config, splits, details, more_scores, instances)
    report_scored_run(run, scored, splits[scored.metrics["split"]], photos)


def _in_run(config: Config, run: RunFolder, captions: str | Path, *, two_views: bool) -> Config:
    run.set_paths(config, captions, two_views=two_views)
    config.model.uft &= two_views
    started = (run.captioner / "xe" / "last.pt").exists()
    if started and two_views and not run.extractor("iod").exists():
        raise InputError(f"{run.root}: was trained on one view. For two, choose another --out.")
    if not started:
        require_word_vectors(config)
    return config


def _inspected(read: CaptionFile, data: DatasetPaths, run: RunFolder, config: Config) -> Splits:
    """The splits to train on, after the checks of `ciic inspect`."""
    assert data.captions
    store = run.store("primary")
    decoded = set(FeatureStore(store).ids) if store.exists() else set()
    report, splits = inspect_data(
        read, data.captions, data.images, data.instances, config.data, decoded
    )
    for warning in report["warnings"]:
        logger.warning("%s: %s", data.captions, warning)
    if report["problems"]:
        raise InputError(
            f"{' '.join(report['problems'])} Nothing was trained. Mend that, and run again."
        )
    return _as_trained(splits or make_splits(read.images, data.captions), run, data.captions)


def _as_trained(splits: Splits, run: RunFolder, captions: Path) -> Splits:
    """Refuse a train or val split that changed since training began."""
    trained = any(run.captioner.glob("*/last.pt")) or any(run.detector.glob("*/*.pth"))
    ids = _ids(splits)
    saved = read_json(run.split) if trained and run.split.exists() else ids
    for name in ("train", "val"):
        if changed := sorted(set(ids[name]).symmetric_difference(saved[name])):
            if kept := _drawn_by_ids(splits, saved, captions):
                return kept
            raise InputError(
                f"{captions}: its {name} split differs in {listing(changed, 5)} from the one that "
                f"{run.root} was trained with. Restore the file, or choose another --out."
            )
    return splits


def _drawn_by_ids(splits: Splits, saved: Mapping[str, list[str]], captions: Path) -> Splits | None:
    """The saved split, if it is the first release's, which heeded neither folders nor copies."""
    images = {image.id: image for image in every(splits)}
    drawn = _ids(
        make_splits(
            [replace(i, file=f"{n}/", split="") for n, i in enumerate(images.values())], captions
        )
    )
    if any(set(drawn[name]) != set(saved[name]) for name in drawn):
        return None
    logger.warning(
        "Keeping the run's split, which was drawn by id alone. A new run would follow the splits "
        "of %s, and keep a photo's copies together.",
        captions,
    )
    return {name: [replace(images[i], split=name) for i in saved[name]] for name in drawn}


def _ids(splits: Splits) -> dict[str, list[str]]:
    return {name: [image.id for image in images] for name, images in splits.items()}


@contextlib.contextmanager
def _timed(run: RunFolder, stage: str) -> Iterator[None]:
    """Add a stage's seconds to the run's timings.json."""
    start, path = time.monotonic(), run.root / "timings.json"
    yield
    seconds = read_json(path) if path.exists() else {}
    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - start, 1)
    write_json(path, seconds)
