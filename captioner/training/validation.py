"""Scoring a stage's model on val, shared among the processes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from ..config import Config
from ..data.annotations import CaptionedImage
from ..data.batches import Batches, Targets, plan_batches
from ..errors import InputError
from ..generation.inference import StoreCaptioner, caption_images
from ..metrics import Evaluation, evaluate
from ..runtime.processes import Group


class Validation(NamedTuple):
    evaluation: Evaluation
    # Eq. 10 for each word of the references, without label smoothing or dropout.
    loss: float


def validate(member: StoreCaptioner, images: Sequence[CaptionedImage], group: Group) -> Validation:
    config, ours = member.checkpoint.config, images[group.rank :: group.size]
    parts = group.gather((caption_images([member], ours), _surprise(member, ours)))
    results = {i: caption for captions, _ in parts for i, caption in captions.items()}
    total, words = map(sum, zip(*(surprise for _, surprise in parts), strict=True))
    return Validation(_scored(config, results, images), total / max(words, 1))


def require_metrics(config: Config, images: Sequence[CaptionedImage]) -> None:
    """Try a user's own choice of metrics on a few references now, and not after an epoch."""
    if (config.metrics, config.select) != (Config.metrics, Config.select):
        few = images[:50]
        _scored(config, {image.id: image.captions[0] for image in few}, few)


def _scored(
    config: Config, results: dict[str, str], images: Sequence[CaptionedImage]
) -> Evaluation:
    references = {image.id: image.captions for image in images}
    metrics = config.val_metrics()
    if "chair" in metrics:
        raise InputError(
            "metrics: validation has no CHAIR. `ciic fit` and `ciic evaluate` give it."
        )
    evaluation = evaluate(results, references, metrics, settings=config.plugins)
    if config.select not in evaluation.scores:
        raise InputError(
            f"select: val has no score {config.select!r}. Choose from "
            f"{', '.join(evaluation.scores)}, or add its metric to the setting `metrics`."
        )
    return evaluation


@torch.no_grad()
def _surprise(member: StoreCaptioner, images: Sequence[CaptionedImage]) -> tuple[float, int]:
    """The sum over the references' words, and their number."""
    (checkpoint, views), images = member, [image for image in images if any(image.tokenized)]
    config, model = checkpoint.config, checkpoint.model.eval()
    targets = Targets(images, checkpoint.vocabulary, config.data.max_words)
    total = torch.zeros((), dtype=torch.float64, device=model.device)
    plan = plan_batches(len(images), min(config.decode.batch_size, config.xe.batch_size))
    for batch in Batches(images, views, targets).load(plan, 0, model.device):
        assert batch.captions
        logits = model(batch.images, batch.captions.inputs)
        total += F.cross_entropy(logits, batch.captions.targets, reduction="sum")
    return float(total), int(targets.words.sum())
