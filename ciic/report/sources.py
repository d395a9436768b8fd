"""Reports of result files, and of runs."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from captioner.data.images import CaptionedImage
from captioner.errors import InputError
from captioner.generation.stored import caption_images
from captioner.runtime.devices import choose_device
from captioner.storage.writing import Target

from ..evaluation.score_files import Scorer, chair_if_complete
from ..evaluation.score_run import ScoredRun
from ..runs.dataset_paths import DatasetPaths
from ..runs.folder import RunFolder
from ..runs.loading import find_checkpoint, load_checkpoint, with_stores
from ..runs.placing import place_model
from ..runs.splits import OwnPhotos
from ..storage.outputs import refuse_input
from ..views.photos import locate_photos
from .curves import read_curves
from .explanations import explain
from .page import System, write_report

logger = logging.getLogger(__name__)


def report_results(out: Target, files: Mapping[str, Path], data: DatasetPaths, **keys: Any) -> None:
    """`files` are by system name. Two are scored on the images that both have."""
    assert data.captions
    scorer = Scorer(data.captions, data.instances, **keys)
    results = {name: scorer.read(path) for name, path in files.items()}
    images = [i for i in scorer.images if all(i.id in each for each in results.values())]
    if not images:
        raise InputError(f"{' and '.join(map(str, files.values()))}: no image in common.")
    if any(len(each) > len(images) for each in results.values()):
        logger.warning("Showing and scoring the %d images that both files have.", len(images))
    photos, systems = locate_photos(images, data.images) if data.images else {}, []
    for name, each in results.items():
        evaluation = scorer.score({image.id: each[image.id] for image in images})
        systems.append(System(name, evaluation, evaluation.summary()))
    write_report(out, systems, images, photos, scorer.chair)


def report_runs(
    out: Target, runs: Mapping[str, Path], given: DatasetPaths, split: str, device: str
) -> None:
    """Each run captions the first one's split, from its stored features."""
    paths: Sequence[Path] = list(runs.values())
    files = [find_checkpoint(path) for path in paths]
    models = [with_stores(load_checkpoint(f), path) for f, path in zip(files, paths, strict=True)]
    data = given.completed(paths[0], models[0].checkpoint.config)
    refuse_input(out, vars(data).values())
    captions = data.require("captions", paths[0], "--references")
    scorer, systems = Scorer(captions, data.instances), []
    owns = [OwnPhotos(path, m.checkpoint.config) for path, m in zip(paths, models, strict=True)]
    images = [image for image in owns[0].choose(scorer.images, captions, split) if image.captions]
    if not data.images:
        logger.warning("%s: its photos are unknown, or have moved. Give --images.", paths[0])
    photos = locate_photos(images, data.images) if data.images else {}
    if scorer.chair and data.instances and not given.instances:
        scorer.chair = chair_if_complete(scorer.chair, images, data.instances)
    for name, file, model, own in zip(runs, files, models, owns, strict=True):
        own.join_stores(model.views, scorer.images, images)
        place_model(model.checkpoint.model, choose_device(device))
        results = caption_images([model], images)
        evaluation = scorer.score(results)
        metrics = {**evaluation.summary(), "split": split, "selected": model.checkpoint.stage}
        metrics["trained_on"] = own.warn_if_trained_on(scorer.images, images)
        curves = read_curves(file.parent.parent)
        systems.append(System(name, evaluation, metrics, curves, explain(model, results)))
    write_report(out, systems, images, photos, scorer.chair)


def report_scored_run(
    run: RunFolder, scored: ScoredRun, images: Sequence[CaptionedImage], photos: Mapping[str, Path]
) -> None:
    """The run's own report.html, from the captions that `ciic fit` has just scored."""
    name, curves = run.root.resolve().name, read_curves(run.captioner)
    explanations = explain(scored.captioner, scored.results)
    system = System(name, scored.evaluation, scored.metrics, curves, explanations)
    write_report(run.report, [system], images, photos, scored.chair)
