"""Captions and scores for images whose features are stored."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from tqdm import tqdm

from .checkpoint import Checkpoint
from .data.annotations import CaptionedImage
from .data.batches import Views, plan_batches
from .errors import InputError
from .memory import keep_freed_memory
from .metrics import Chair, Evaluation, evaluate
from .modeling.evidence import Check
from .modeling.inputs import ImageBatch
from .modeling.model import CIIC
from .modeling.products import HAS_INT8, use_int8
from .search import ensemble_search


class Member(NamedTuple):
    """A model, and the stores that it reads."""

    checkpoint: Checkpoint
    views: Views


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"Device {name!r} is not available here. Use auto, cpu or cuda."
        ) from error


def place_model(model: CIIC, device: torch.device, *, int8: bool = False) -> None:
    """Make a model ready to caption on `device`."""
    if int8 and (device.type != "cpu" or not HAS_INT8):
        raise InputError("int8 needs --device cpu, and a torch with quantized kernels.")
    keep_freed_memory(device.type)
    model.to(device).eval()
    if int8:
        use_int8(model)


def caption_batch(members: Sequence[tuple[Checkpoint, ImageBatch]]) -> list[str]:
    """The captions of one model or an ensemble. The first one's decoding settings hold."""
    first = members[0][0]
    models = [(each.model.eval(), images.to(each.model.device)) for each, images in members]
    decode = first.config.decode
    check = Check(decode.check, decode.check_below) if decode.check else None
    found = ensemble_search(models, decode.beam_size, decode.max_words, check=check)
    return [first.vocabulary.decode(best.ids) for best, *_ in found]


def caption_images(members: Sequence[Member], images: Sequence[CaptionedImage]) -> dict[str, str]:
    """A caption for each image, by id. An ensemble's members must share their vocabulary."""
    for checkpoint, views in members:
        views.require(images)
        for name, store in views.stores.items():
            checkpoint.require_view(name, store.provenance, store.path)
    plan = plan_batches(len(images), members[0].checkpoint.config.decode.batch_size)
    results: dict[str, str] = {}
    for indices in tqdm(plan, desc="captioning", unit="batch", leave=False, delay=5):
        ids = [images[index].id for index in indices]
        captions = caption_batch([(checkpoint, views.batch(ids)) for checkpoint, views in members])
        results.update(zip(ids, captions, strict=True))
    return results


def score_split(
    checkpoint: Checkpoint,
    images: Sequence[CaptionedImage],
    views: Views,
    chair: Chair | None = None,
) -> tuple[dict[str, str], Evaluation]:
    """The model's caption for each image, by id, and their scores."""
    results = caption_images([Member(checkpoint, views)], images)
    return results, evaluate(results, {image.id: image.captions for image in images}, chair=chair)
