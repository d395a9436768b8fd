"""Scoring a set of captions against references."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import InputError, listing
from . import tokenizer
from .bleu import bleu
from .cider import CiderD
from .rouge import rouge_l

logger = logging.getLogger(__name__)

METRICS = ("bleu", "rouge", "cider")


@dataclass(frozen=True)
class Evaluation:
    images: int
    # Times 100 and unrounded.
    scores: dict[str, float]
    # ROUGE-L and CIDEr by image id. BLEU is a property of the whole set.
    per_image: dict[str, dict[str, float]]
    # How the scores were computed; only scores with equal signatures compare.
    signature: str

    def summary(self) -> dict[str, Any]:
        return {"images": self.images, "scores": dict(self.scores), "signature": self.signature}


def evaluate(
    results: Mapping[str, str],
    references: Mapping[str, Sequence[str]],
    metrics: Sequence[str] = METRICS,
) -> Evaluation:
    """Score one caption for each image id. References without a result are left out."""
    if unknown := [name for name in metrics if name not in METRICS]:
        raise InputError(f"No metric {listing(unknown)}. Choose from {', '.join(METRICS)}.")
    if not results:
        raise InputError("There are no results to score.")
    if lacking := [image_id for image_id in results if not references.get(image_id)]:
        raise InputError(f"No reference captions for the result ids {listing(lacking)}.")
    candidates = [tokenizer.tokenize(caption) for caption in results.values()]
    truths = [[tokenizer.tokenize(caption) for caption in references[i]] for i in results]

    scores: dict[str, float] = {}
    columns: dict[str, list[float]] = {}
    if "bleu" in metrics:
        scores |= {f"BLEU-{n}": 100 * v for n, v in enumerate(bleu(candidates, truths), 1)}
    if "rouge" in metrics:
        columns["ROUGE-L"] = [100 * rouge_l(c, t) for c, t in zip(candidates, truths, strict=True)]
    if "cider" in metrics:
        columns["CIDEr"] = [100 * value for value in _cider(candidates, truths)]
    scores |= {name: statistics.fmean(values) for name, values in columns.items()}
    per_image = {
        image_id: {name: values[row] for name, values in columns.items()}
        for row, image_id in enumerate(results)
    }
    signature = f"tok:{tokenizer.NAME}|images:{len(results)}|refs:{sum(map(len, truths))}"
    return Evaluation(len(results), scores, per_image, signature)


def _cider(candidates: list[list[str]], truths: list[list[list[str]]]) -> list[float]:
    if len(candidates) == 1:
        logger.warning(
            "CIDEr is 0 for a single image, whatever its caption: it weighs an n-gram by how "
            "rare it is across the images scored. Score more images together."
        )
    ids: dict[str, int] = {}

    def encode(words: list[str]) -> list[int]:
        return [ids.setdefault(word, len(ids)) for word in words]

    scorer = CiderD([[encode(words) for words in group] for group in truths])
    values: list[float] = scorer.score(range(len(truths)), list(map(encode, candidates))).tolist()
    return values
