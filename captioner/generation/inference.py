"""Captioning and scoring images whose features are in a store."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from ciic.diagnostics.partners import Partners
from ciic.grounded.classifier import Findings, ObjectClassifier
from ciic.grounded.consensus import BEAM_SIZE, SAMPLES, SAMPLING, Consensus, sample_uniforms
from ciic.grounded.naming.evidence import supported
from ciic.grounded.naming.plain import Namer
from ciic.grounded.precedents import Precedents

from ..checkpoint import Checkpoint
from ..config import Config
from ..data.batches import Views, plan_batches
from ..data.images import CaptionedImage
from ..errors import InputError
from ..metrics import Chair, Evaluation, evaluate
from ..modeling.inputs import ImageBatch
from ..modeling.model import CIIC
from ..runtime.ahead import one_ahead
from ..runtime.devices import has_bfloat16, using_tf32
from ..runtime.packed_weights import has_int8, pack_linears
from ..storage import limits
from .batch_sizes import bytes_of_an_image, images_that_fit
from .decoding import Barred, Constraints, Decoding
from .frozen import encoded
from .search import Hypothesis, Members, ensemble_sample, ensemble_search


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
    if int8 and (device.type != "cpu" or not has_int8()):
        raise InputError(
            "int8 needs --device cpu, and a torch with quantized kernels for this processor."
        )
    model.to(device).eval()
    for layer in pack_linears(model):
        layer.int8 = int8


def set_search_precision(model: CIIC, precision: str) -> None:
    """Only "auto" reaches search. int8 has its own kernels, which take float32."""
    is_reduced = precision == "auto" and not _is_int8(model) and has_bfloat16(model.device)
    model.search_dtype = torch.bfloat16 if is_reduced else None


def _is_int8(model: CIIC) -> bool:
    return bool(getattr(model.decoder.output, "int8", False))


class Alternative(NamedTuple):
    caption: str
    # The log-probability, less any evidence check, over length ** length_penalty. With consensus,
    # the mean CIDEr against the stand-in references, less its penalties.
    score: float


class Search:
    """A model or ensemble with fixed decoding options. The first model supplies the defaults."""

    def __init__(self, checkpoints: Sequence[Checkpoint], decoding: Decoding | None = None) -> None:
        self.models, self.decoding = [c.model for c in checkpoints], decoding or Decoding()
        self.vocabulary, self.own = checkpoints[0].vocabulary, checkpoints[0].config.decode
        for checkpoint in checkpoints:
            set_search_precision(checkpoint.model, checkpoint.config.precision)
        self.tf32 = checkpoints[0].config.tf32
        asked = self.decoding.check
        self.classifiers = [c.classifier and c.classifier.to(c.model.device) for c in checkpoints]
        if asked and not any(self.classifiers):
            raise InputError("The evidence check needs a model trained with grounded=true.")
        self.check = self.own.check if asked is None else asked
        self.constraints = self.decoding.constraints(self.vocabulary)
        self.namer = _namer(checkpoints[0], self.decoding)
        self.generator = torch.Generator(self.models[0].device).manual_seed(int(self.decoding.seed))
        own = "none" if self.decoding.samples else self.own.consensus
        self.stand_ins, self.consensus = self.decoding.consensus or own, None
        size = self.own.beam_size
        if self.stand_ins != "none":
            self.consensus = Consensus(_precedents(checkpoints[0]), self.vocabulary)
            _require_stand_ins(self.stand_ins, self.consensus.precedents)
            size = max(size, BEAM_SIZE) if own == "none" else size
        self.nouns = checkpoints[0].nouns() if self.consensus and self.check else None
        self.beam_size = self.decoding.beam_size or size
        self.captions_an_image = max(self.beam_size, self.decoding.n_best)
        self.most_images = max(1, limits.SEARCH_ROWS // self.captions_an_image)
        self.batch_size = min(self.own.fixed_batch_size(), self.most_images)

    def hypotheses(
        self, *images: ImageBatch, barred: Barred | None = None
    ) -> list[list[Hypothesis]]:
        """Each image's captions, best first. Give one batch of `images` for each model."""
        return [[each for each, _ in found] for found in self._scored(images, barred)]

    def alternatives(
        self, *images: ImageBatch, barred: Barred | None = None
    ) -> list[list[Alternative]]:
        """As `hypotheses`, in words. A plain caption comes first, with the next one's score."""
        listed = [
            [Alternative(self.vocabulary.decode(each.ids), score) for each, score in found]
            for found in self._scored(images, barred)
        ]
        plain: Sequence[str | None] = ()
        if self.namer:
            best = [found[0].caption for found in listed]
            is_unsupported = [False] * len(best)
            if self.nouns:
                pairs = zip(best, self.nouns(images[0]), strict=True)
                is_unsupported = [not supported(text.split(), nouns) for text, nouns in pairs]
            plain = self.namer.instead(images[0], best, is_unsupported)
        for found, caption in zip(listed, plain, strict=False):
            if caption:
                others = [each for each in found if each.caption != caption]
                found[:] = [Alternative(caption, found[0].score), *others][: self.decoding.n_best]
        return listed

    def _scored(
        self, images: Sequence[ImageBatch], barred: Barred | None
    ) -> list[list[tuple[Hypothesis, float]]]:
        with torch.no_grad(), using_tf32(self.tf32):
            members = [
                (model, encoded(model.eval(), each.to(model.device)))
                for model, each in zip(self.models, images, strict=True)
            ]
            classifier, logits = self._classified(members) or (None, torch.empty(0))
            rules: dict[str, Any] = {"constraints": self.constraints}
            if barred is not None:
                rules["constraints"] = replace(self.constraints or Constraints(), barred=barred)
            rules["doubts"] = classifier and classifier.doubts(logits, self.check)
            found = self._found(members, rules)
            if not self.consensus:
                penalty = self.decoding.length_penalty
                return [[(each, each.score(penalty)) for each in image] for image in found]
            findings = classifier.findings(logits) if classifier else None
            return list(self._agreed(self.consensus, members, images[0], found, rules, findings))

    def _classified(self, members: Members) -> tuple[ObjectClassifier, torch.Tensor] | None:
        """An ensemble's members share their vocabulary, so the first that can check does so."""
        for classifier, (_, images) in zip(self.classifiers, members, strict=True):
            if classifier and self.check:
                return classifier, classifier(images)
        return None

    def _found(self, members: Members, rules: dict[str, Any]) -> list[list[Hypothesis]]:
        decoding, limit = self.decoding, self.own.max_words
        count, penalty = decoding.n_best, decoding.length_penalty
        if decoding.samples:
            drawn = ensemble_sample(
                members, count, limit, decoding=decoding, generator=self.generator, **rules
            )
            return [sorted(each, key=lambda found: -found.score(penalty)) for each in drawn]
        size = max(count, self.beam_size)
        kept = size if self.consensus else count
        return ensemble_search(members, size, limit, n_best=kept, length_penalty=penalty, **rules)

    def _agreed(
        self,
        judge: Consensus,
        members: Members,
        images: ImageBatch,
        beams: Sequence[Sequence[Hypothesis]],
        rules: dict[str, Any],
        findings: Sequence[Findings] | None,
    ) -> Iterator[list[tuple[Hypothesis, float]]]:
        """`images` are as they were given, and so need not be read back from the device."""
        samples = neighbours = grams = None
        if self.stand_ins in ("samples", "both"):
            limit = self.own.max_words
            uniforms = sample_uniforms(limit, int(self.decoding.seed))
            samples = ensemble_sample(
                members, SAMPLES, limit, decoding=SAMPLING, uniforms=uniforms, **rules
            )
        if self.stand_ins in ("neighbours", "both"):
            neighbours = judge.neighbours(images.primary)
        if self.stand_ins == "learned" and (forecast := judge.precedents.forecast):
            grams = forecast(judge.precedents.summaries(images.primary))
        nouns = self.nouns(images) if self.nouns else None
        for row, beam in enumerate(beams):
            yield judge.rank(
                beam,
                samples[row] if samples else (),
                neighbours[row] if neighbours else None,
                None if grams is None else grams[row],
                findings[row] if findings else None,
                self.check,
                nouns[row] if nouns else None,
            )[: self.decoding.n_best]


def _require_stand_ins(kind: str, precedents: Precedents) -> None:
    if kind == "learned" and not precedents.forecast:
        raise InputError("Learned consensus needs a model trained with decode.consensus=learned.")
    if kind in ("neighbours", "both") and not precedents.has_captions:
        raise InputError(
            f"Consensus by {kind} needs the training captions, which this model was exported "
            "without. Use samples or none."
        )


def _namer(checkpoint: Checkpoint, decoding: Decoding) -> Namer | None:
    if decoding.names and not checkpoint.names:
        raise InputError("This model has no nouns. Run its `ciic fit` with decode.names=true.")
    # Whoever samples asks for the captioner's own words.
    is_wanted = not decoding.samples if decoding.names is None else decoding.names
    if not (checkpoint.names and is_wanted):
        return None
    return Namer(checkpoint.names, checkpoint.vocabulary, checkpoint.classifier, decoding.banned)


def _precedents(checkpoint: Checkpoint) -> Precedents:
    if checkpoint.precedents:
        return checkpoint.precedents
    if checkpoint.gather_precedents is None:
        raise InputError(
            "Consensus needs the training captions, and this checkpoint holds none. Load it from "
            "its run folder, or train with decode.consensus=both."
        )
    return checkpoint.gather_precedents()


def caption_images(
    members: Sequence[StoreCaptioner],
    images: Sequence[CaptionedImage],
    decoding: Decoding | None = None,
) -> dict[str, str]:
    """A caption for each image, by id. An ensemble's members must share their vocabulary."""
    for member in members:
        member.require(images)
    search = Search([member.checkpoint for member in members], decoding)
    plan = plan_batches(len(images), _batch_size(search, members, images))

    def read(indices: list[int]) -> list[ImageBatch]:
        return [member.views.batch([images[k].id for k in indices]) for member in members]

    captions: list[str] = []
    batches = one_ahead(read, plan)
    for views in tqdm(batches, "captioning", len(plan), leave=False, unit="batch", delay=5):
        captions += [best.caption for best, *_ in search.alternatives(*views)]
    return {image.id: caption for image, caption in zip(images, captions, strict=True)}


def _batch_size(
    search: Search, members: Sequence[StoreCaptioner], images: Sequence[CaptionedImage]
) -> int:
    device, at_once = search.models[0].device, search.captions_an_image
    # What a seed draws depends on the batch, so for sampling that may not follow the memory.
    if device.type != "cuda" or search.own.batch_size or search.decoding.samples:
        return search.batch_size
    if search.stand_ins in ("samples", "both"):
        at_once = max(at_once, SAMPLES)
    tokens = at_once * search.own.max_words
    needed = sum(
        bytes_of_an_image(*member, images, tokens=tokens, tokens_at_once=at_once)
        for member in members
    )
    return min(images_that_fit(device, needed), search.most_images)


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
    metrics = [*asked.val_metrics(), *["chair"] * bool(chair)]
    return results, evaluate(
        results, references, metrics, chair=chair, partners=partners, settings=asked.plugins
    )
