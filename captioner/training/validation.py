"""Scoring a stage's model on val, shared among the processes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from ..config import Config
from ..data.batches import Batch, Batches, Targets, plan_batches
from ..data.images import CaptionedImage
from ..errors import InputError
from ..generation.batch_sizes import bytes_of_an_image, images_that_fit
from ..generation.stored import StoreCaptioner, caption_images
from ..metrics import Evaluation, evaluate
from ..metrics.tally import Array
from ..runtime.ahead import one_ahead
from ..runtime.processes import Group
from ..storage import limits


class Validation(NamedTuple):
    evaluation: Evaluation
    # Eq. 10 for each word of the references, without label smoothing or dropout.
    loss: float


def validate(member: StoreCaptioner, images: Sequence[CaptionedImage], group: Group) -> Validation:
    config, ours = member.checkpoint.config, images[group.rank :: group.size]
    parts = group.gather((caption_images([member], ours), xe_losses(member, ours)))
    results = {i: caption for captions, _ in parts for i, caption in captions.items()}
    total, words = np.vstack([rows for _, rows in parts]).sum(axis=0).tolist()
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
def xe_losses(member: StoreCaptioner, images: Sequence[CaptionedImage]) -> Array:
    """[I, 2]: Eq. 10 summed over the words of each image's references, and their number."""
    model, rows = member.checkpoint.model.eval(), np.zeros((len(images), 2))
    places = [place for place, image in enumerate(images) if any(image.tokenized)]
    sums = []
    for batch in reference_batches(member, [images[place] for place in places]):
        assert batch.captions
        logits = model(batch.images, tokens := batch.captions.inputs)
        losses = F.cross_entropy(logits, batch.captions.targets, reduction="none")
        counted = torch.stack([losses, torch.ones_like(losses)], dim=1)
        sums.append(tokens.by_image.pad(counted).sum(dim=1))
    if sums:
        rows[places] = torch.cat(sums).cpu().numpy()
    return rows


def reference_batches(member: StoreCaptioner, images: Sequence[CaptionedImage]) -> Iterator[Batch]:
    (checkpoint, views), config = member, member.checkpoint.config
    targets = Targets(images, checkpoint.vocabulary, config.data.word_limit())
    device = checkpoint.model.device
    size = min(config.decode.fixed_batch_size(), config.xe.batch_size)
    if device.type == "cuda":
        words = int(targets.words.max(initial=1))
        needed = bytes_of_an_image(checkpoint, views.largest(images), words, at_once=words)
        size = min(images_that_fit(device, needed), config.decode.batch_size or limits.BATCH)
    batches = one_ahead(
        Batches(images, views, targets).__getitem__, plan_batches(len(images), size)
    )
    return (batch.to(device) for batch in batches)
