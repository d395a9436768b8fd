"""The page of one or two systems that captioned the same images."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from captioner.data.images import CaptionedImage
from captioner.metrics import Evaluation
from captioner.storage.writing import Target

from ..objects.chair import Chair
from ..objects.finder import MentionFinder
from ..scores.comparison import compare
from .curves import Curves, plot_curves
from .explanations import Explanations
from .rendering import thumbnails, write_page

# Photos are embedded, so many of them get smaller ones.
_SIDE, _SMALL_SIDE, _MANY = 320, 192, 1000


@dataclass(frozen=True)
class System:
    name: str
    evaluation: Evaluation
    # `evaluation`'s summary, or a run's metrics.json, which says more.
    metrics: Mapping[str, Any]
    curves: Curves = field(default_factory=dict)
    explanations: Explanations = field(default_factory=Explanations)


def write_report(
    path: Target,
    systems: Sequence[System],
    images: Sequence[CaptionedImage],
    photos: Mapping[str, Path],
    chair: Chair | None,
) -> None:
    scores = [system.evaluation.per_image() for system in systems]
    cards = [
        {
            "file": image.file or image.id,
            "references": image.captions,
            "said": [
                {
                    **_words(system.evaluation, image.id, chair),
                    "cider": round(by_image[image.id]["CIDEr"] or 0, 1),
                    "why": system.explanations.images.get(image.id),
                }
                for system, by_image in zip(systems, scores, strict=True)
            ],
        }
        for image in images
    ]
    side = _SIDE if len(images) <= _MANY else _SMALL_SIDE
    data = {
        "cards": cards,
        "pictures": thumbnails([photos.get(image.id) for image in images], side),
        "systems": [
            {"name": s.name, "layouts": s.explanations.layouts, "names": s.explanations.names}
            for s in systems
        ],
    }
    pair = [system.evaluation for system in systems]
    write_page(
        path,
        "report.html",
        "report.js",
        title=" and ".join(system.name for system in systems),
        systems=systems,
        differences=compare(pair[0], pair[1])["differences"] if pair[1:] else None,
        curves=plot_curves([system.curves for system in systems]),
        checked=chair is not None,
        data=data,
    )


def _words(evaluation: Evaluation, image_id: str, chair: Chair | None) -> dict[str, Any]:
    """The caption's words as written, and the places of those that name an absent object."""
    words = evaluation.captions[image_id].split()
    absent: list[int] = []
    if chair and isinstance(chair.rules, MentionFinder):
        text = unicodedata.normalize("NFC", evaluation.captions[image_id])
        for start, end, name in chair.rules.placed(text):
            if name not in evaluation.objects[image_id].present:
                absent += range(len(text[: start + 1].split()) - 1, len(text[:end].split()))
    return {"words": words, "absent": absent}
