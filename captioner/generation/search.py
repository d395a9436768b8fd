"""Batched beam search and sampling, over the decoder's cache."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..modeling.cache import CacheSize
from ..modeling.inputs import ImageBatch
from ..modeling.model import CIIC
from ..modeling.tokens import END, PAD, SPECIALS, START, UNKNOWN
from ..runtime.trees import map_tensors
from .decoding import Decoding, ScoreProcessor
from .frozen import decoder_in, encoded, memory_of, search_dtype
from .steps import State, beam_step, sampling_step

# Models, each with its own views of the same images.
Members = Sequence[tuple[CIIC, ImageBatch]]


def allowed_words(logits: Tensor, positions: Tensor, min_words: int = 1) -> Tensor:
    """Set to -inf, in place, the logits [t, V] that search may not emit at `positions` [t]."""
    forbidden = torch.zeros_like(logits[:, : len(SPECIALS)], dtype=torch.bool)
    for token in (PAD, START, UNKNOWN):
        forbidden[:, token] = True
    forbidden[:, END] = positions < min_words
    logits[:, : len(SPECIALS)].masked_fill_(forbidden, -math.inf)
    return logits


def steps_between_checks(device: torch.device) -> int:
    """How often search looks for finished images. On a GPU, each look forces a synchronisation."""
    return 1 if device.type == "cpu" else 4


class Hypothesis(NamedTuple):
    # Ends in END unless the length limit cut it.
    ids: list[int]
    log_probability: float

    def score(self, length_penalty: float) -> float:
        return self.log_probability / math.pow(len(self.ids), length_penalty)


class _Run:
    """One search of one batch.

    It saves what work it can: a beam starts one wide, attention sees only the tokens so far, and
    an image leaves the batch once it is done.
    """

    def __init__(
        self, members: Members, max_words: int, processors: Sequence[ScoreProcessor] = ()
    ) -> None:
        self.members = [(model, encoded(model, images)) for model, images in members]
        self.decoders = [decoder_in(model, search_dtype(model)) for model, _ in members]
        self.device, self.images = members[0][0].device, len(members[0][1])
        self.max_words = max_words
        self.processors = map_tensors(list(processors), lambda tensor: tensor.to(self.device))

    def start(self, captions: int, most: int, min_words: int) -> State:
        """With so many empty `captions` of each image, of which there may come to be `most`."""
        device = self.device
        words = torch.full((self.images, captions, 1 + self.max_words), PAD, device=device)
        words[:, :, -1] = START
        scores = torch.zeros(self.images, captions, device=device)
        positions = torch.arange(self.max_words, device=device)
        specials = allowed_words(
            scores.new_zeros(len(positions), len(SPECIALS)), positions, min_words
        )
        ended = scores.new_full([self.decoders[0].output.out_features], -math.inf)
        # Assigning to one element would copy from the CPU, which a CUDA graph cannot record.
        ended[PAD].fill_(0)
        size = CacheSize(self.images, captions, most * self.max_words)
        pairs = zip(self.decoders, self.members, strict=True)
        return State(
            words=words,
            scores=scores,
            finished=scores.isinf(),
            position=positions[:1].clone(),
            specials=specials,
            ended=ended,
            memories=[memory_of(decoder, images) for decoder, (_, images) in pairs],
            caches=[decoder.new_cache(size) for decoder in self.decoders],
            processors=self.processors,
        )

    def finish(
        self, state: State, step: Callable[[State, int], None], settled: int
    ) -> list[list[Hypothesis]]:
        """Take `step` at each position, until each image's first `settled` captions have ended."""
        # The images that are still in the batch, and what the others left it with.
        active, left = list(range(self.images)), list[tuple[list[int], Tensor, Tensor]]()
        for position in range(self.max_words):
            step(state, position)
            if (position + 1) % steps_between_checks(self.device):
                continue
            done = state.finished[:, :settled].all(dim=1).tolist()
            if all(done):
                break
            if leaving := [row for row, is_done in enumerate(done) if is_done]:
                images = [active[row] for row in leaving]
                left.append((images, state.words[leaving], state.scores[leaving]))
                staying = [row for row, is_done in enumerate(done) if not is_done]
                active = [active[row] for row in staying]
                state = state.select(torch.tensor(staying, device=self.device))
        left.append((active, state.words, state.scores))
        found: dict[int, list[Hypothesis]] = {}
        for images, words, scores in left:
            found.update(zip(images, hypotheses_of(words, scores), strict=True))
        return [found[image] for image in range(self.images)]


def beam_search(
    model: CIIC,
    images: ImageBatch,
    beam_size: int,
    max_words: int,
    *,
    n_best: int = 1,
    min_words: int = 1,
) -> list[list[Hypothesis]]:
    """Up to `n_best` captions for each image: finished ones first, each kind by probability."""
    members = [(model, images)]
    return ensemble_search(members, beam_size, max_words, n_best=n_best, min_words=min_words)


@torch.no_grad()
def ensemble_search(
    members: Members,
    beam_size: int,
    max_words: int,
    *,
    n_best: int = 1,
    min_words: int = 1,
    processors: Sequence[ScoreProcessor] = (),
    length_penalty: float = 0.0,
) -> list[list[Hypothesis]]:
    """Beam search on the models' mean probabilities.

    Scores only fall, so an image is done once its `n_best` leading captions have finished. With a
    length penalty they may rise, so all must finish. They include what the `processors` did.
    """
    run = _Run(members, max_words, processors)
    settled = beam_size if length_penalty else n_best

    def step(state: State, _: int) -> None:
        beam_step(state, run.decoders, beam_size, length_penalty)

    with torch.autocast(run.device.type, enabled=False):
        found = run.finish(run.start(1, beam_size, min_words), step, settled)
    return [sorted(beam, key=lambda each: each.ids[-1] != END)[:n_best] for beam in found]


def sample(
    model: CIIC,
    images: ImageBatch,
    count: int,
    max_words: int,
    *,
    min_words: int = 1,
    temperature: float = 1.0,
) -> list[list[Hypothesis]]:
    """`count` independent captions for each image, drawn from the words that may be emitted."""
    members, decoding = [(model, images)], Decoding(temperature=temperature)
    return ensemble_sample(members, count, max_words, min_words=min_words, decoding=decoding)


@torch.no_grad()
def ensemble_sample(
    members: Members,
    count: int,
    max_words: int,
    *,
    min_words: int = 1,
    processors: Sequence[ScoreProcessor] = (),
    decoding: Decoding | None = None,
    generator: torch.Generator | None = None,
    uniforms: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Sample from the models' mean probabilities. Temperature and top-k or p change no score.

    `uniforms` [max_words, count] replace the random numbers, and serve every image alike.
    """
    run, decoding = _Run(members, max_words, processors), decoding or Decoding()
    fixed = None if uniforms is None else uniforms.to(run.device)

    def step(state: State, position: int) -> None:
        images = len(state.words)
        if fixed is None:
            uniform = torch.rand(images, count, 1, device=run.device, generator=generator)
        else:
            uniform = fixed[position, :, None].repeat(images, 1, 1)
        sampling_step(state, run.decoders, decoding, uniform)

    with torch.autocast(run.device.type, enabled=False):
        return run.finish(run.start(count, count, min_words), step, count)


@torch.no_grad()
def search_to_the_limit(
    model: CIIC, images: ImageBatch, count: int, max_words: int, temperature: float | None
) -> list[Tensor]:
    """A beam of `count`, or with a temperature so many samples, as `hypotheses_of` takes them.

    It never asks the device which captions have finished, so a CUDA graph can record it whole.
    """
    run = _Run([(model, images)], max_words)
    with torch.autocast(run.device.type, enabled=False):
        state = run.start(count if temperature else 1, count, min_words=1)
        for _ in range(max_words):
            if temperature:
                uniform = torch.rand(run.images, count, 1, device=run.device)
                sampling_step(state, run.decoders, Decoding(temperature=temperature), uniform)
            else:
                beam_step(state, run.decoders, count, length_penalty=0.0)
    return [state.words, state.scores]


def hypotheses_of(words: Tensor, scores: Tensor) -> list[list[Hypothesis]]:
    """Convert ids [B, K, T] and scores [B, K] to lists, dropping the beam's empty slots."""
    values = scores.tolist()
    if any(map(math.isnan, itertools.chain(*values))):
        raise FloatingPointError("The model's scores are not numbers: its weights have diverged.")
    return [
        [
            Hypothesis([word for word in ids if word > START], score)
            for ids, score in zip(image_ids, image_scores, strict=True)
            if score > -math.inf
        ]
        for image_ids, image_scores in zip(words.tolist(), values, strict=True)
    ]
