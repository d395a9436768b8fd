"""A finished run's results.json, metrics.json and report.html."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from captioner.checkpoint import STAGES, Checkpoint, best_checkpoint
from captioner.config import Config
from captioner.data.annotations import CaptionedImage
from captioner.data.batches import Views
from captioner.data.instances import read_instances
from captioner.data.overlap import Splits
from captioner.data.results import write_results
from captioner.files import write_json
from captioner.inference import Member, choose_device, score_split
from captioner.metrics import Chair

from .report.curves import read_curves
from .report.explanations import explain
from .report.page import System, write_report
from .run import RunFolder

logger = logging.getLogger(__name__)

MoreScores = Callable[[Mapping[str, str]], dict[str, float]]


def write_scores(
    run: RunFolder,
    config: Config,
    splits: Splits,
    photos: Mapping[str, Path],
    details: Mapping[str, Any],
    more_scores: MoreScores | None,
    instances: str | Path | None,
) -> None:
    """Score each stage's best checkpoint on test. The one that won on val gives the headline."""
    split = "test" if splits["test"] else "val"
    if split == "val":
        logger.warning("There is no test split, so the scores are those of val.")
    views, stages, scored = Views(config), {}, {}
    chair = _chair(instances, splits[split]) if instances else None
    for stage in STAGES:
        checkpoint = Checkpoint.load(run.captioner / stage / "best.pt")
        checkpoint.model.to(choose_device(config.device))
        scored[stage] = *score_split(checkpoint, splits[split], views, chair), checkpoint
        scores = {"val": checkpoint.val_scores, split: scored[stage][1].scores}
        stages[stage] = {"step": checkpoint.step, **scores}
    selected = best_checkpoint(run.captioner).parent.name
    results, evaluation, checkpoint = scored[selected]
    metrics = {
        **evaluation.summary(),
        "split": split,
        "selected": selected,
        "stages": stages,
        "views": {name: view.description for name, view in checkpoint.views.items()},
        **details,
    }
    if more_scores:
        metrics["scores"] |= more_scores(results)
    write_results(run.results, results)
    write_json(run.metrics, metrics)
    why = explain(Member(checkpoint, views), results)
    system = System(run.root.resolve().name, evaluation, metrics, read_curves(run.captioner), why)
    write_report(run.report, [system], splits[split], photos, chair)


def _chair(path: str | Path, images: Sequence[CaptionedImage]) -> Chair | None:
    instances = read_instances(path, boxes=False)
    objects = instances.objects(images)
    if len(objects) < len(images):
        logger.warning("No CHAIR: %s lacks %d scored images.", path, len(images) - len(objects))
        return None
    return Chair(objects, instances.class_names)
