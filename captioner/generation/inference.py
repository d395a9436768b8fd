"""From a checkpoint and decoding options to captions, with whatever is registered to take part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..checkpoint import Checkpoint
from ..modeling.inputs import ImageBatch
from ..modeling.model import CIIC
from ..registry import PROCESSORS, RANKERS
from ..runtime.devices import has_bfloat16, using_tf32
from ..storage import limits
from .decoding import Decoding, ScoreProcessor
from .frozen import encoded
from .search import Hypothesis, Members, ensemble_sample, ensemble_search


def set_search_precision(model: CIIC, precision: str) -> None:
    """Only "auto" reaches search. int8 has its own kernels, which take float32."""
    is_int8 = getattr(model.decoder.output, "int8", False)
    is_reduced = precision == "auto" and not is_int8 and has_bfloat16(model.device)
    model.search_dtype = torch.bfloat16 if is_reduced else None


class Alternative(NamedTuple):
    caption: str
    # The log-probability, as any processor left it, over length ** length_penalty. Or a ranker's.
    score: float


class Candidate(NamedTuple):
    caption: str
    score: float
    # None for a caption that a ranker wrote.
    hypothesis: Hypothesis | None = None


@dataclass(frozen=True)
class SearchTask:
    """What a registered processor or ranker is made from. The first model has the defaults."""

    checkpoints: Sequence[Checkpoint]
    decoding: Decoding


@dataclass(frozen=True)
class SearchedBatch:
    # Each model with its own views of the images, encoded and on its device.
    members: Members
    # The first model's views as they were given, which need not be read back from a device.
    images: ImageBatch
    processors: Sequence[ScoreProcessor]


class Ranker:
    """Chooses among what search has found."""

    # Whether it wants every caption of the beam, and not only the `n_best`.
    needs_whole_beam = False
    # The beam's least width, unless the user gives one.
    least_beam_size = 1
    # The most captions of an image that it draws by itself, for which memory is needed.
    samples = 0

    def __call__(self, batch: SearchedBatch, found: list[list[Candidate]]) -> list[list[Candidate]]:
        """Each image's candidates, best first."""
        raise NotImplementedError


class Search:
    """A model or ensemble with fixed decoding options. The first model supplies the defaults."""

    def __init__(self, checkpoints: Sequence[Checkpoint], decoding: Decoding | None = None) -> None:
        first, self.decoding = checkpoints[0], decoding or Decoding()
        self.models, self.vocabulary = [each.model for each in checkpoints], first.vocabulary
        self.own, self.tf32 = first.config.decode, first.config.tf32
        for checkpoint in checkpoints:
            set_search_precision(checkpoint.model, checkpoint.config.precision)
        self.generator = torch.Generator(self.models[0].device).manual_seed(int(self.decoding.seed))
        self.constraints = self.decoding.constraints(self.vocabulary)
        self.task = SearchTask(checkpoints, self.decoding)
        # Each of these gives the processor for one batch's `Members`.
        self.processors = PROCESSORS.make_all(first.config.plugins, self.task)
        self.rankers: dict[str, Ranker] = RANKERS.make_all(first.config.plugins, self.task)

        wanted = [ranker.least_beam_size for ranker in self.rankers.values()]
        self.beam_size = self.decoding.beam_size or max([self.own.beam_size, *wanted])
        self.captions_an_image = max(self.beam_size, self.decoding.n_best)
        self.most_images = max(1, limits.SEARCH_ROWS // self.captions_an_image)
        self.batch_size = min(self.own.fixed_batch_size(), self.most_images)

    def alternatives(
        self, *images: ImageBatch, processors: Sequence[ScoreProcessor] = ()
    ) -> list[list[Alternative]]:
        """As `candidates`, with only their words and scores."""
        found = self.candidates(*images, processors=processors)
        return [[Alternative(each.caption, each.score) for each in image] for image in found]

    @torch.no_grad()
    def candidates(
        self, *images: ImageBatch, processors: Sequence[ScoreProcessor] = ()
    ) -> list[list[Candidate]]:
        """Each image's `n_best`. Give one batch of `images` for each model."""
        with using_tf32(self.tf32):
            members = [
                (model, encoded(model.eval(), each.to(model.device)))
                for model, each in zip(self.models, images, strict=True)
            ]
            processors = [*processors, *(make(members) for make in self.processors.values())]
            if self.constraints:
                processors.insert(0, self.constraints)
            batch = SearchedBatch(members, images[0], processors)
            found = [list(map(self._candidate, image)) for image in self._hypotheses(batch)]
            for ranker in self.rankers.values():
                found = ranker(batch, found)
        return [image[: self.decoding.n_best] for image in found]

    def _hypotheses(self, batch: SearchedBatch) -> list[list[Hypothesis]]:
        decoding, penalty = self.decoding, self.decoding.length_penalty
        if decoding.samples:
            drawn = ensemble_sample(
                batch.members,
                decoding.n_best,
                self.own.word_limit(),
                processors=batch.processors,
                decoding=decoding,
                generator=self.generator,
            )
            return [sorted(image, key=lambda each: -each.score(penalty)) for image in drawn]
        is_whole = any(ranker.needs_whole_beam for ranker in self.rankers.values())
        return ensemble_search(
            batch.members,
            self.captions_an_image,
            self.own.word_limit(),
            n_best=self.captions_an_image if is_whole else decoding.n_best,
            processors=batch.processors,
            length_penalty=penalty,
        )

    def _candidate(self, hypothesis: Hypothesis) -> Candidate:
        score = hypothesis.score(self.decoding.length_penalty)
        return Candidate(self.vocabulary.decode(hypothesis.ids), score, hypothesis)
