"""Captions and scores for images whose features are stored."""

from collections.abc import Sequence

import torch
from tqdm import tqdm

from .checkpoint import Checkpoint
from .data.annotations import CaptionedImage
from .data.batches import Batches, Views, plan_batches
from .errors import InputError
from .metrics import Evaluation, evaluate
from .modeling.inputs import ImageBatch
from .search import beam_search


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"Device {name!r} is not available here. Use auto, cpu or cuda."
        ) from error


def caption_batch(checkpoint: Checkpoint, images: ImageBatch) -> list[str]:
    model, decode = checkpoint.model.eval(), checkpoint.config.decode
    found = beam_search(model, images.to(model.device), decode.beam_size, decode.max_words)
    return [checkpoint.vocabulary.decode(best.ids) for best, *_ in found]


def score_split(
    checkpoint: Checkpoint, images: Sequence[CaptionedImage], views: Views
) -> tuple[dict[str, str], Evaluation]:
    """The model's caption for each image, by id, and their scores."""
    views.require(images)
    for name, store in views.stores.items():
        checkpoint.require_view(name, store.provenance, store.path)
    batches = Batches(images, views)
    plan = plan_batches(len(images), checkpoint.config.decode.batch_size)
    captions = [
        caption
        for indices in tqdm(plan, desc="captioning", unit="batch", leave=False, delay=5)
        for caption in caption_batch(checkpoint, batches[indices].images)
    ]
    results = dict(zip(batches.ids, captions, strict=True))
    return results, evaluate(results, {image.id: image.captions for image in images})
