"""Fitting a run's confidence on its val split, and checking it on the split that is scored."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from captioner.data.batches import stack_views
from captioner.data.images import CaptionedImage
from captioner.data.splits import Splits
from captioner.generation.decoding import Decoding
from captioner.generation.stored import StoreCaptioner, caption_images
from captioner.metrics import Evaluation, evaluate
from captioner.modeling.inputs import ImageBatch
from captioner.storage.digests import file_digest, value_digest
from captioner.storage.stage_records import StageRecord
from captioner.storage.writing import write_versioned_json

from ..grounded.additions import Grounds, with_additions
from ..grounded.confidence import Confidence, photo_features
from ..grounded.rating import confidences, features_of
from ..objects.chair import Chair
from ..runs.folder import RunFolder
from ..runs.loading import CONFIDENCE_FORMAT, stored_confidence
from ..views.extraction import BATCH_SIZE, View, batched
from .non_photos import non_photos

logger = logging.getLogger(__name__)

_MOST_IMAGES = 500


def fit_confidence(
    run: RunFolder,
    file: Path,
    member: StoreCaptioner,
    splits: Splits,
    view: View,
    chair: Chair | None,
) -> Confidence:
    """For the checkpoint in `file`. `view` is its primary one."""
    val, train = (_sample(splits[name]) for name in ("val", "train"))
    chair = chair if chair and all(image.id in chair.objects for image in val) else None
    references = {image.id: image.captions for image in val}
    objects = chair and [sorted(chair.objects[image.id]) for image in val]
    inputs = {"model": file_digest(file), "val": value_digest([references, objects])}
    record = StageRecord(run.confidence.parent)
    if (known := stored_confidence(run, file)) and not record.changed(inputs):
        return known

    results = caption_images([member], val, Decoding(names=False))
    corpus = {image.id: image.captions for image in (*train, *val)}
    metrics = ["cider", "chair"] if chair else ["cider"]
    judged = evaluate(results, references, metrics, chair=chair, cider_corpus=corpus)
    least, each = judged.scores["CIDEr"] / 2, judged.per_image()
    good = [(each[i]["CIDEr"] or 0) > least and not each[i].get("CHAIRs") for i in results]
    features = [features_of(member.checkpoint, *batch) for batch in _batches(member, results)]
    photos = [
        photo_features(member.views.batch([image.id for image in batch]).primary)
        for batch in batched(train, 50)
    ]
    drawn = non_photos([caption for image in train for caption in image.captions])
    found = (regions for batch in batched(drawn, BATCH_SIZE) for regions in view(batch))
    others = stack_views([{"primary": regions.features.astype(np.float16)} for regions in found])
    fitted = Confidence.fit(
        torch.cat(features), good, torch.cat(photos), photo_features(others.primary), least
    )
    write_versioned_json(
        run.confidence, *CONFIDENCE_FORMAT, {"confidence": dataclasses.asdict(fitted)}
    )
    record.save(inputs)
    return fitted


def check_confidence(
    member: StoreCaptioner, confidence: Confidence, scored: Evaluation
) -> dict[str, Any]:
    """The least confident fifth's scores beside the others', and how often captions are good."""
    rated = with_additions(member.checkpoint, confidence=confidence)
    each = list(scored.per_image().values())
    grounds, batches = Grounds(rated), _batches(member, scored.captions)
    values = np.concatenate([confidences(rated, *batch, grounds) for batch in batches])
    order, fifth = np.argsort(values, kind="stable"), math.ceil(len(values) / 5)
    good = [(e["CIDEr"] or 0) > confidence.least_cider and not e.get("CHAIRs") for e in each]

    def summary(rows: Sequence[int]) -> dict[str, float]:
        names = [name for name in ("CIDEr", "CHAIRs") if name in scored.scores]
        means = {name: np.mean([each[k][name] or 0 for k in rows]) for name in names}
        means |= {"confidence": values[rows].mean(), "good": np.mean([good[k] for k in rows])}
        return {name: float(value) for name, value in means.items()}

    parts = {"least_confident_fifth": order[:fifth].tolist(), "others": order[fifth:].tolist()}
    return {"least_cider": confidence.least_cider} | {k: summary(v) for k, v in parts.items() if v}


def _sample(images: Sequence[CaptionedImage]) -> Sequence[CaptionedImage]:
    return images[:: math.ceil(len(images) / _MOST_IMAGES)]


def _batches(
    member: StoreCaptioner, results: Mapping[str, str]
) -> Iterator[tuple[ImageBatch, list[str]]]:
    for ids in batched(results, member.checkpoint.config.decode.fixed_batch_size()):
        yield member.views.batch(ids), [results[i] for i in ids]
