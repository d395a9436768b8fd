"""Reports of result files, and of runs."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from captioner.errors import InputError
from captioner.files import refuse_overwrite
from captioner.inference import caption_images, choose_device, place_model

from ..photos import locate_photos
from ..prediction import find_checkpoint, images_to_caption, load_member
from ..run_data import RunData
from ..scorer import Scorer
from .curves import read_curves
from .explanations import explain
from .page import System, write_report

logger = logging.getLogger(__name__)


def report_results(out: Path, files: Mapping[str, Path], data: RunData) -> None:
    """`files` are by system name. Two are scored on the images that both have."""
    assert data.captions
    scorer = Scorer(data.captions, data.instances)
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
    out: Path, runs: Mapping[str, Path], given: RunData, split: str, device: str
) -> None:
    """Each run captions the first one's split, from its stored features."""
    paths: Sequence[Path] = list(runs.values())
    members = [load_member(path) for path in paths]
    config = members[0].checkpoint.config
    data = given.completed(paths[0], config)
    refuse_overwrite(out, vars(data).values())
    captions = data.require("captions", paths[0], "--references")
    images = [i for i in images_to_caption(paths[0], config, captions, split) if i.captions]
    if not data.images:
        logger.warning("%s: its photos are unknown, or have moved. Give --images.", paths[0])
    photos = locate_photos(images, data.images) if data.images else {}
    scorer, systems = Scorer(captions, data.instances), []
    if (
        scorer.chair
        and not given.instances
        and {i.id for i in images} - scorer.chair.objects.keys()
    ):
        logger.warning("No CHAIR: %s lacks some of the %s images.", data.instances, split)
        scorer.chair = None
    for (name, path), member in zip(runs.items(), members, strict=True):
        place_model(member.checkpoint.model, choose_device(device))
        results = caption_images([member], images)
        evaluation = scorer.score(results)
        metrics = {**evaluation.summary(), "split": split, "selected": member.checkpoint.stage}
        curves = read_curves(find_checkpoint(path).parent.parent)
        systems.append(System(name, evaluation, metrics, curves, explain(member, results)))
    write_report(out, systems, images, photos, scorer.chair)
