"""Scoring a finished run, into its results.json and metrics.json."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from captioner.checkpoint import Checkpoint, best_checkpoint
from captioner.config import Config
from captioner.data.batches import Views
from captioner.data.images import CaptionedImage
from captioner.data.results import write_results
from captioner.data.splits import Splits, every
from captioner.generation.stored import StoreCaptioner, caption_images
from captioner.metrics import Evaluation, evaluate
from captioner.runtime.devices import choose_device
from captioner.storage.writing import write_json

from ..diagnostics.partners import Partners, tally_apart, usual_partners
from ..grounded.additions import additions
from ..objects.chair import Chair
from ..runs.folder import RunFolder
from ..runs.loading import stored_names
from ..scores.comparison import compare
from ..views.extraction import View
from .confidence import check_confidence, fit_confidence
from .score_files import chair_if_complete, read_chair

logger = logging.getLogger(__name__)

MoreScores = Callable[[Mapping[str, str]], dict[str, float]]


class ScoredRun(NamedTuple):
    """The selected model, and what it scored."""

    captioner: StoreCaptioner
    results: dict[str, str]
    evaluation: Evaluation
    metrics: dict[str, Any]
    chair: Chair | None


def score_split(
    checkpoint: Checkpoint,
    images: Sequence[CaptionedImage],
    views: Views,
    chair: Chair | None = None,
    asked: Config | None = None,
    partners: Partners | None = None,
) -> tuple[dict[str, str], Evaluation]:
    """The model's caption for each image, by id, and their scores, with any `asked` for."""
    results = caption_images([StoreCaptioner(checkpoint, views)], images)
    references, asked = {image.id: image.captions for image in images}, asked or Config()
    return results, evaluate(
        results,
        references,
        [*asked.val_metrics(), "chair"] if chair else asked.val_metrics(),
        chair=chair,
        more_diagnostics=functools.partial(tally_apart, partners),
        settings=asked.plugins,
    )


def score_run(
    run: RunFolder,
    config: Config,
    splits: Splits,
    details: Mapping[str, Any],
    more_scores: MoreScores | None,
    instances: str | Path | None,
    primary: View | None = None,
) -> ScoredRun:
    """Score each stage's best checkpoint on test. The one that won on val gives the headline.

    With its `primary` view, that model's confidence is fitted too.
    """
    split = "test" if splits["test"] else "val"
    if split == "val":
        logger.warning("There is no test split, so the scores are those of val.")
    views, stages, scored = Views(config), {}, {}
    chair = None
    if instances:
        chair = chair_if_complete(read_chair(instances, every(splits)), splits[split], instances)
    partners = usual_partners(chair, (image.id for image in splits["train"])) if chair else None
    how = splits[split], views, chair, config, partners
    selected = best_checkpoint(run.captioner).parent.name
    for stage in dict.fromkeys([*config.stages(), selected]):
        checkpoint = Checkpoint.load(run.captioner / stage / "best.pt")
        checkpoint.model.to(choose_device(config.device))
        additions(checkpoint).names = stored_names(run)
        scored[stage] = *score_split(checkpoint, *how), checkpoint
        scores = {"val": checkpoint.val_scores, split: scored[stage][1].scores}
        stages[stage] = {"step": checkpoint.step, **scores}
    results, evaluation, checkpoint = scored[selected]
    metrics = {
        **evaluation.summary(),
        "split": split,
        "selected": selected,
        "stages": stages,
        "views": {name: view.description for name, view in checkpoint.views.items()},
        **details,
    }
    member = StoreCaptioner(checkpoint, views)
    if primary:
        file = run.captioner / selected / "best.pt"
        confidence = fit_confidence(run, file, member, splits, primary, chair)
        metrics["confidence"] = check_confidence(member, confidence, evaluation)
    if config.xe.init == str(run.start):
        (start := Checkpoint.load(run.start)).model.to(choose_device(config.device))
        before = score_split(start, *how)[1]
        metrics["before"] = before.summary()
        metrics["change"] = compare(before, evaluation)["differences"]
    if more_scores:
        metrics["scores"] |= more_scores(results)
    write_results(run.results, results)
    write_json(run.metrics, metrics)
    return ScoredRun(member, results, evaluation, metrics, chair)
