"""Captioning and scoring images whose features are in a store."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ..checkpoint import Checkpoint
from ..data.annotations import CaptionedImage
from ..data.batches import Views, plan_batches
from ..errors import InputError
from ..metrics import Chair, Evaluation, evaluate
from ..modeling.inputs import ImageBatch
from ..modeling.linear import HAS_INT8, use_int8
from ..modeling.model import CIIC
from ..runtime.memory import keep_freed_memory
from .decoding import Constraints, Decoding
from .search import Hypothesis, ensemble_sample, ensemble_search


class StoreCaptioner(NamedTuple):
    """A checkpoint with the feature stores that it reads, to caption the images in them."""

    checkpoint: Checkpoint
    views: Views

    def require(self, images: Sequence[CaptionedImage]) -> None:
        """Refuse stores that lack these images, or that another extractor made."""
        self.views.require(images)
        for name, store in self.views.stores.items():
            self.checkpoint.require_view(name, store.provenance, store.path)


def place_model(model: CIIC, device: torch.device, *, int8: bool = False) -> None:
    """Make a model ready to caption on `device`."""
    if int8 and (device.type != "cpu" or not HAS_INT8):
        raise InputError("int8 needs --device cpu, and a torch with quantized kernels.")
    keep_freed_memory(device.type)
    model.to(device).eval()
    if int8:
        use_int8(model)


class Alternative(NamedTuple):
    caption: str
    # The log-probability, less any evidence check, over length ** length_penalty.
    score: float


class Search:
    """A model or ensemble with fixed decoding options. The first model supplies the defaults."""

    def __init__(self, checkpoints: Sequence[Checkpoint], decoding: Decoding | None = None) -> None:
        self.models, self.decoding = [c.model for c in checkpoints], decoding or Decoding()
        self.vocabulary, self.own = checkpoints[0].vocabulary, checkpoints[0].config.decode
        asked = self.decoding.check
        if asked and all(model.evidence is None for model in self.models):
            raise InputError("The evidence check needs a model trained with grounded=true.")
        self.check = self.own.check if asked is None else asked
        self.constraints = self.decoding.constraints(self.vocabulary)
        self.generator = torch.Generator(self.models[0].device).manual_seed(int(self.decoding.seed))

    def hypotheses(
        self, *images: ImageBatch, barred: Tensor | None = None
    ) -> list[list[Hypothesis]]:
        """Each image's captions, best first. Give one batch of `images` for each model.

        `barred` [B, V] is True on the words that an image may not get, besides the banned ones.
        """
        members = [(m.eval(), i.to(m.device)) for m, i in zip(self.models, images, strict=True)]
        decoding, limit = self.decoding, self.own.max_words
        constraints = self.constraints
        if barred is not None:
            constraints = (constraints or Constraints()).with_barred(
                barred.to(self.models[0].device)
            )
        rules: dict[str, Any] = {"check": self.check, "constraints": constraints}
        count, penalty = decoding.n_best, decoding.length_penalty
        if decoding.samples:
            drawn = ensemble_sample(
                members, count, limit, decoding=decoding, generator=self.generator, **rules
            )
            return [sorted(each, key=lambda found: -found.score(penalty)) for each in drawn]
        size = max(count, decoding.beam_size or self.own.beam_size)
        return ensemble_search(members, size, limit, n_best=count, length_penalty=penalty, **rules)

    def alternatives(
        self, *images: ImageBatch, barred: Tensor | None = None
    ) -> list[list[Alternative]]:
        penalty = self.decoding.length_penalty
        return [
            [Alternative(self.vocabulary.decode(each.ids), each.score(penalty)) for each in found]
            for found in self.hypotheses(*images, barred=barred)
        ]


def caption_images(
    members: Sequence[StoreCaptioner],
    images: Sequence[CaptionedImage],
    decoding: Decoding | None = None,
) -> dict[str, str]:
    """A caption for each image, by id. An ensemble's members must share their vocabulary."""
    for member in members:
        member.require(images)
    search = Search([member.checkpoint for member in members], decoding)
    plan = plan_batches(len(images), search.own.batch_size)
    results: dict[str, str] = {}
    for indices in tqdm(plan, desc="captioning", unit="batch", leave=False, delay=5):
        ids = [images[index].id for index in indices]
        found = search.alternatives(*(member.views.batch(ids) for member in members))
        results.update(zip(ids, (best.caption for best, *_ in found), strict=True))
    return results


def score_split(
    checkpoint: Checkpoint,
    images: Sequence[CaptionedImage],
    views: Views,
    chair: Chair | None = None,
) -> tuple[dict[str, str], Evaluation]:
    """The model's caption for each image, by id, and their scores."""
    results = caption_images([StoreCaptioner(checkpoint, views)], images)
    return results, evaluate(results, {image.id: image.captions for image in images}, chair=chair)
