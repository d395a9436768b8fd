"""One word of beam search or sampling. A step reads nothing back, so it can be recorded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..modeling.cache import Cache, followed
from ..modeling.decoder import Decoder, Memory
from ..modeling.inputs import Tokens
from ..modeling.packing import Packing
from ..modeling.tokens import END, PAD, SPECIALS
from .decoding import Decoding, ScoreProcessor, chances


@dataclass
class State:
    """B images with K captions each, and each model's memory and cache of them."""

    # [B, K, 1 + max_words], with the newest word last: PAD, START, the caption, and PAD after END.
    words: Tensor
    # [B, K]. An empty place in the beam has -inf, and counts as finished.
    scores: Tensor
    finished: Tensor
    # [1]: of the next word.
    position: Tensor
    # What is added to the special tokens' scores at each position, [max_words, 4].
    specials: Tensor
    # [V]: the scores of what follows a finished caption, which is only PAD.
    ended: Tensor
    memories: list[Memory]
    caches: list[Cache]
    processors: Sequence[ScoreProcessor]

    def next_word(self, decoders: Sequence[Decoder]) -> Tensor:
        """Log-probabilities [B, K, V], with -inf for what is forbidden."""
        images, captions = self.scores.shape
        ids, by_model = self.words[:, :, -1].flatten(), []
        tokens = Tokens(
            ids, self.position.expand(len(ids)), Packing(len(ids), 1), Packing(images, captions)
        )
        for decoder, memory, cache in zip(decoders, self.memories, self.caches, strict=True):
            cache.add_step()
            by_model.append(decoder(tokens, memory, cache).float().log_softmax(dim=-1))
        mean = by_model[0]
        if len(by_model) > 1:
            mean = torch.stack(by_model).logsumexp(dim=0) - math.log(len(by_model))
        scores = mean.view(images, captions, -1)
        # After the softmax: renormalising would favour prefixes that lead to <unk>.
        scores[:, :, : len(SPECIALS)].add_(self.specials.index_select(0, self.position))
        for processor in self.processors:
            processor.apply(scores, self.words)
        return torch.where(self.finished[:, :, None], self.ended, scores)

    def add_words(self, before: Tensor, chosen: Tensor, scores: Tensor) -> None:
        """Go on from the captions `before` with the words `chosen` [B, K]."""
        self.words = torch.cat([before[:, :, 1:], chosen[:, :, None]], dim=2)
        self.scores = scores
        # The ids up to END are PAD, which follows it, and START, which only an empty place gets.
        self.finished = (chosen <= END) | scores.isneginf()
        self.position.add_(1)

    def select(self, images: Tensor) -> Self:
        return replace(
            self,
            words=self.words[images],
            scores=self.scores[images],
            finished=self.finished[images],
            memories=[memory.select(images) for memory in self.memories],
            caches=[cache.select(images) for cache in self.caches],
            processors=[processor.select(images) for processor in self.processors],
        )


def beam_step(state: State, decoders: Sequence[Decoder], size: int, length_penalty: float) -> None:
    """A finished caption keeps its place in the beam."""
    totals = state.next_word(decoders).add_(state.scores[:, :, None])
    _, width, vocabulary = totals.shape
    size = min(size, width * vocabulary)
    if length_penalty:
        # With the start token counted, that is an unfinished caption's next length.
        lengths = (state.words != PAD).sum(dim=2) - state.finished.long()
        penalised = totals / lengths[:, :, None].float() ** length_penalty
        best = penalised.flatten(1).topk(size).indices
        scores = totals.flatten(1).gather(1, best)
    else:
        scores, best = totals.flatten(1).topk(size)
    parents = best // vocabulary
    for cache in state.caches:
        cache.follow(parents)
    state.add_words(followed(state.words, parents), best % vocabulary, scores)


def sampling_step(
    state: State, decoders: Sequence[Decoder], decoding: Decoding, uniform: Tensor
) -> None:
    """By inverse transform, which takes one `uniform` number a caption. `multinomial` takes V."""
    next_word = state.next_word(decoders)
    cumulative = chances(next_word, decoding).cumsum(dim=2)
    point = (1 - uniform) * cumulative[:, :, -1:]
    drawn = torch.searchsorted(cumulative, point).clamp_max_(cumulative.shape[2] - 1)
    state.add_words(state.words, drawn[:, :, 0], state.scores + next_word.gather(2, drawn)[:, :, 0])
