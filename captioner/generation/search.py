"""Batched beam search and sampling, over the decoder's cache."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..grounding.classifier import Doubts
from ..modeling.decoder import Memory
from ..modeling.inputs import ImageBatch, Tokens
from ..modeling.intervention import Entries
from ..modeling.model import CIIC
from ..modeling.packing import Packing
from ..modeling.tokens import END, PAD, SPECIALS, START, UNKNOWN
from ..runtime.packed_weights import Product, pack, pack_linears, packed_dtype
from .decoding import Constraints, Decoding, chances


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


@dataclass(frozen=True, kw_only=True)
class _PackedEntries(Entries):
    """Every layer and step reads the same dictionary, so a large one is packed once."""

    by_keys: Product
    by_values: Product

    @classmethod
    def of(cls, plain: Entries) -> Entries:
        if not (dtype := packed_dtype(plain.keys)):
            return plain
        by_keys, by_values = (pack(each, None, dtype) for each in (plain.keys, plain.values.T))
        return cls(**vars(plain), by_keys=by_keys, by_values=by_values)

    def scores(self, queries: Tensor) -> Tensor:
        return self.by_keys(queries)

    def mean(self, weights: Tensor) -> Tensor:
        return self.by_values(weights)


def _remembered(model: CIIC, images: ImageBatch) -> Memory:
    pack_linears(model)
    memory = model.encode(images)
    return replace(memory, dictionaries=list(map(_PackedEntries.of, memory.dictionaries)))


class _State:
    """Each model's cache and memory of the images still being decoded."""

    def __init__(
        self,
        members: Sequence[tuple[CIIC, ImageBatch]],
        min_words: int,
        doubts: Doubts | None,
        constraints: Constraints | None,
    ) -> None:
        self.constraints = constraints and constraints.with_barred(constraints.barred)
        self.models, self.min_words = [model for model, _ in members], min_words
        with self._precision():
            self.memories = [_remembered(model, images) for model, images in members]
        self.caches = [model.new_cache() for model in self.models]
        self.doubts = doubts

    def next_word(self, words: Tensor) -> Tensor:
        """Log-probabilities [B, K, V] after `words` [B, K, T], from START; -inf if forbidden."""
        last, step = words[:, :, -1], words.shape[2] - 1
        images, rows = last.shape
        ids = last.flatten()
        tokens = Tokens(
            ids, torch.full_like(ids, step), Packing(len(ids), 1), Packing(images, rows)
        )
        with self._precision():
            each = [
                model.decoder(tokens, memory, cache).float().log_softmax(dim=-1)
                for model, memory, cache in zip(
                    self.models, self.memories, self.caches, strict=True
                )
            ]
        mean = torch.stack(each).logsumexp(dim=0) - math.log(len(each)) if each[1:] else each[0]
        # Masked after the softmax: renormalising would favour prefixes that lead to <unk>.
        scores = allowed_words(mean, tokens.positions, self.min_words).view(images, rows, -1)
        if self.constraints:
            self.constraints.apply(scores, words[:, :, 1:])
        return self.doubts.penalise(scores, last) if self.doubts else scores

    def _precision(self) -> contextlib.AbstractContextManager[object]:
        dtype, device = self.models[0].search_dtype, self.models[0].device
        return torch.autocast(device.type, dtype) if dtype else contextlib.nullcontext()

    def keep_images(self, images: Tensor) -> None:
        self.memories = [memory.select(images) for memory in self.memories]
        self.doubts = self.doubts and self.doubts.select(images)
        if self.constraints:
            self.constraints.keep_images(images)
        for cache in self.caches:
            cache.keep_images(images)

    def follow(self, parents: Tensor) -> None:
        for cache in self.caches:
            cache.follow(parents)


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
    members: Sequence[tuple[CIIC, ImageBatch]],
    beam_size: int,
    max_words: int,
    *,
    n_best: int = 1,
    min_words: int = 1,
    doubts: Doubts | None = None,
    constraints: Constraints | None = None,
    length_penalty: float = 0.0,
) -> list[list[Hypothesis]]:
    """Beam search on the mean probabilities of models, each with its own views of the images.

    A finished caption keeps its place in the beam. Scores only fall, so an image is done, and
    leaves the batch, once its `n_best` leading captions have finished. With a length penalty they
    may rise, so all must finish. With `doubts`, they include the cost of objects without evidence.
    """
    state = _State(members, min_words, doubts, constraints)
    settled = beam_size if length_penalty else n_best
    device, images = members[0][0].device, members[0][1]
    results: list[list[Hypothesis]] = [[] for _ in range(len(images))]
    active = list(range(len(images)))
    # The beam starts one wide, so the first step runs once for each image.
    words = torch.full((len(images), 1, 1), START, device=device)
    scores = torch.zeros(len(images), 1, device=device)
    finished = torch.zeros(len(images), 1, dtype=torch.bool, device=device)
    for step in range(max_words):
        next_word = state.next_word(words)
        batch, width, vocabulary = next_word.shape
        next_word.masked_fill_(finished[:, :, None], -math.inf)
        next_word[:, :, PAD].masked_fill_(finished, 0)
        totals = next_word.add_(scores[:, :, None]).flatten(1)
        ranks = totals
        if length_penalty:
            # With the start token counted, that is an unfinished caption's next length.
            lengths = (words != PAD).sum(dim=2) - finished.long()
            ranks = (next_word / lengths[:, :, None].float() ** length_penalty).flatten(1)
        best = ranks.topk(min(beam_size, totals.shape[1])).indices
        scores = totals.gather(1, best)
        parents, chosen = best // vocabulary, best % vocabulary
        rows = parents + width * torch.arange(batch, device=device)[:, None]
        words = torch.cat([words.flatten(0, 1)[rows], chosen[:, :, None]], dim=2)
        finished = finished.flatten()[rows] | (chosen == END) | scores.isinf()

        state.follow(parents)
        last_step = step == max_words - 1
        if not last_step and (step + 1) % steps_between_checks(device):
            continue
        done = [True] * batch if last_step else finished[:, :settled].all(dim=1).tolist()
        if any(done):
            leaving = [row for row in range(batch) if done[row]]
            for row, found in zip(
                leaving, _hypotheses(words[leaving, :, 1:], scores[leaving]), strict=True
            ):
                found.sort(key=lambda hypothesis: hypothesis.ids[-1] != END)
                results[active[row]] = found[:n_best]
            if all(done):
                break
            staying = [row for row in range(batch) if not done[row]]
            active = [active[row] for row in staying]
            keep = torch.tensor(staying, device=device)
            words, scores, finished = words[keep], scores[keep], finished[keep]
            state.keep_images(keep)
    return results


def sample(
    model: CIIC, images: ImageBatch, count: int, max_words: int, *, min_words: int = 1
) -> list[list[Hypothesis]]:
    """`count` independent captions for each image, drawn from the words that may be emitted."""
    return ensemble_sample([(model, images)], count, max_words, min_words=min_words)


@torch.no_grad()
def ensemble_sample(
    members: Sequence[tuple[CIIC, ImageBatch]],
    count: int,
    max_words: int,
    *,
    min_words: int = 1,
    doubts: Doubts | None = None,
    constraints: Constraints | None = None,
    decoding: Decoding | None = None,
    generator: torch.Generator | None = None,
    uniforms: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Sample from the models' mean probabilities. Temperature and top-k or p change no score.

    `uniforms` [max_words, count] replace the random numbers, and serve every image alike.
    """
    state, decoding = _State(members, min_words, doubts, constraints), decoding or Decoding()
    device, images = members[0][0].device, len(members[0][1])
    words = torch.full((images, count, 1 + max_words), PAD, device=device)
    words[:, :, 0] = START
    scores = torch.zeros(images, count, device=device)
    active = torch.arange(images, device=device)
    for step in range(max_words):
        said = words[active, :, : step + 1]
        finished = (said[:, :, -1] == END) | (said[:, :, -1] == PAD)
        next_word = state.next_word(said)
        # Inverse transform sampling takes one random number a row; `multinomial` takes V.
        cumulative = chances(next_word, decoding).cumsum(dim=2)
        if uniforms is None:
            uniform = torch.rand(*finished.shape, 1, device=device, generator=generator)
        else:
            uniform = uniforms[step, :, None].to(device)
        point = (1 - uniform) * cumulative[:, :, -1:]
        drawn = torch.searchsorted(cumulative, point).clamp_max_(cumulative.shape[2] - 1)
        scores[active] += next_word.gather(2, drawn)[:, :, 0].masked_fill(finished, 0)
        last = words[active, :, step + 1] = drawn[:, :, 0].masked_fill(finished, PAD)
        if (step + 1) % steps_between_checks(device):
            continue
        keep = (~(finished | (last == END)).all(dim=1)).nonzero()[:, 0]
        if not len(keep):
            break
        if len(keep) < len(active):
            active = active[keep]
            state.keep_images(keep)
    return _hypotheses(words[:, :, 1:], scores)


def _hypotheses(words: Tensor, scores: Tensor) -> list[list[Hypothesis]]:
    """Convert ids [B, K, T] and scores [B, K] to lists, dropping the beam's empty slots."""
    if scores.isnan().any():
        raise FloatingPointError("The model's scores are not numbers: its weights have diverged.")
    return [
        [
            Hypothesis([word for word in ids if word != PAD], score)
            for ids, score in zip(image_ids, image_scores, strict=True)
            if score > -math.inf
        ]
        for image_ids, image_scores in zip(words.tolist(), scores.tolist(), strict=True)
    ]
