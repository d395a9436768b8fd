"""Consensus decoding: of a beam's captions, the one that agrees best with stand-in references."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from captioner.data.vocabulary import Vocabulary
from captioner.generation.decoding import Decoding
from captioner.generation.search import Hypothesis
from captioner.metrics.tally import Array
from captioner.modeling.inputs import ViewBatch
from captioner.modeling.tokens import END

from ..diagnostics.grammar import is_broken
from ..diagnostics.repetition import repeats
from .beams import Said
from .classifier import Findings
from .naming.evidence import Evidence, Nouns, supported
from .neighbour_index import NeighbourIndex
from .pairwise import pairwise_cider

# All chosen on val. The beam's width, for a model whose own is not meant for consensus.
BEAM_SIZE = 32
SAMPLES, SAMPLING = 32, Decoding(top_k=30, top_p=0.9)
# At least so many nearest images, and more of them until they have about so many captions.
_NEIGHBOURS, _THEIR_CAPTIONS, _RIDGE = 20, 100, 1.0
# Their part of the references' weight, beside samples.
_NEIGHBOURS_SHARE = 0.8
_STOPS = frozenset(".!?;")
# What the object penalty costs in CIDEr. Neighbours name objects that the photo lacks.
_DOUBT = 0.1
# With a forecast: that cost, and the worth of a named object and of the log-probability.
_LEARNED_DOUBT, _SHOWN, _LIKELY = 0.3, 0.2, 0.04
# And what the log of a noun's evidence is worth.
_NOUN_DOUBT = 0.2
# What each word gets back, since that log-probability favours short captions.
_PER_WORD = 0.02
# And each pair of words that people hardly wrote, as in "a photo of a eating a tree".
_RARE_PAIR = 0.1
# More than any CIDEr, so that a caption which repeats itself or is broken is a last resort.
_FAULT = 10

# Captions as word ids, and the weight of each.
References = tuple[list[list[int]], list[float]]
Ranked = list[tuple[Hypothesis, float]]


class Beam(NamedTuple):
    """One image's candidates, and the captions that stand in for its references."""

    candidates: Sequence[Hypothesis]
    samples: Sequence[Hypothesis] = ()
    neighbours: References | None = None


def sample_uniforms(steps: int, seed: int) -> Tensor:
    """[steps, SAMPLES] random numbers, evenly spread in each step, for every image alike."""
    order, within = torch.rand(2, steps, SAMPLES, generator=torch.Generator().manual_seed(seed))
    return torch.clamp_max((order.argsort(dim=1) + within) / SAMPLES, 1 - 1e-6)


class Consensus:
    def __init__(self, neighbour_index: NeighbourIndex, vocabulary: Vocabulary) -> None:
        self.neighbour_index, self.vocabulary = neighbour_index, vocabulary
        self.keys, self.frequencies = neighbour_index.keys.float(), neighbour_index.frequencies

    def neighbours(self, primary: ViewBatch) -> list[References]:
        """For each image, the captions of the nearest training images.

        Ridge regression weighs those, so that ten photos of the same thing do not count ten times.
        """
        cosines = self.neighbour_index.keys_of(primary) @ self.keys.T
        each = (len(self.neighbour_index.caption_ends) - 1) / len(self.keys)
        count = min(max(_NEIGHBOURS, round(_THEIR_CAPTIONS / each)), len(self.keys))
        cosines, nearest = cosines.topk(count)
        gram = self.keys[nearest] @ self.keys[nearest].mT + _RIDGE * torch.eye(nearest.shape[1])
        weights = torch.linalg.solve(gram, cosines).clamp_min(1e-6)
        weights /= weights.sum(dim=1, keepdim=True)
        found: list[References] = []
        for images, shares in zip(nearest.tolist(), weights.tolist(), strict=True):
            groups = list(map(self.neighbour_index.captions, images))
            parts = [w / len(group) for group, w in zip(groups, shares, strict=True) for _ in group]
            found.append(([caption for group in groups for caption in group], parts))
        return found

    def rank(
        self,
        beams: Sequence[Beam],
        grams: Array | None = None,
        found: Findings | None = None,
        check: float = 1.0,
        nouns: Nouns | None = None,
        most: int | None = None,
    ) -> list[Ranked]:
        """Each image's `most` best candidates, in order, each with its agreement.

        `grams` are the images' forecasts, which take the place of references. `found`, `check` and
        `nouns` are the object penalty's.
        """
        beams = list(map(self._unstuck, beams))
        counts = [len(beam.candidates) for beam in beams]
        every = [each for beam in beams for each in beam.candidates]
        said = Said.of([each.ids for each in every], np.repeat(np.arange(len(beams)), counts))
        words, forecast = list(map(_words, every)), self.neighbour_index.forecast
        if forecast and grams is not None:
            values = forecast.cider(grams, words, said.images, self.frequencies)
            values += [_LIKELY * e.log_probability + _PER_WORD * len(e.ids) for e in every]
            values += _SHOWN * found.shown(said) if found else 0
            cost = _LEARNED_DOUBT
        else:
            values, cost = np.concatenate(list(map(self._agreement, beams))), _DOUBT
        values -= _RARE_PAIR * self.frequencies.rare_pairs(words)
        if found:
            values -= cost * check * found.doubts(said)
        if nouns:
            values += _NOUN_DOUBT * check * nouns.log_support(said)
        by_image = np.split(values, np.cumsum(counts)[:-1])
        return [
            self._best(beam.candidates, own, nouns.of(image) if nouns else None, most)
            for image, (beam, own) in enumerate(zip(beams, by_image, strict=True))
        ]

    def _unstuck(self, beam: Beam) -> Beam:
        """On a photo unlike any in training, a whole beam can get stuck on one word."""
        if not beam.samples or not all(map(self._is_faulty, beam.candidates)):
            return beam
        distinct = {tuple(each.ids): each for each in (*beam.samples, *beam.candidates)}
        return beam._replace(candidates=list(distinct.values()))

    def _best(
        self,
        candidates: Sequence[Hypothesis],
        values: Array,
        nouns: Evidence | None,
        most: int | None,
    ) -> Ranked:
        best: dict[tuple[int, ...], tuple[Hypothesis, float]] = {}
        for each, value in self._in_order(candidates, values):
            words = self.vocabulary.plain_words(each.ids)
            end = supported(words, nouns) if nouns else 0
            kept = each._replace(ids=[*each.ids[:end], END]) if 0 < end < len(words) else each
            # Two may now be the same.
            best.setdefault(tuple(kept.ids), (kept, value))
            if len(best) == most:
                break
        return list(best.values())

    def _in_order(
        self, candidates: Sequence[Hypothesis], values: Array
    ) -> Iterator[tuple[Hypothesis, float]]:
        """Faults take long to find, so they are sought only as far as the caller reads."""
        waiting = [(-value, place, False) for place, value in enumerate(values.tolist())]
        heapq.heapify(waiting)
        while waiting:
            loss, place, has_paid = heapq.heappop(waiting)
            if not has_paid and self._is_faulty(candidates[place]):
                heapq.heappush(waiting, (loss + _FAULT, place, True))
            else:
                yield candidates[place], -loss

    def _agreement(self, beam: Beam) -> Array:
        candidates, samples, neighbours = beam
        said = list(map(_words, candidates))
        captions, parts = neighbours or ([], [])
        share = _NEIGHBOURS_SHARE if samples and neighbours else float(not samples)
        weights = [(1 - share) / len(samples) for _ in samples] + [share * part for part in parts]
        return pairwise_cider(said, [*map(_words, samples), *captions], self.frequencies) @ weights

    def _is_faulty(self, caption: Hypothesis) -> bool:
        if caption.ids[-1] != END:
            return True
        # A later sentence may well say again what an earlier one did.
        by_stop = itertools.groupby(self.vocabulary.plain_words(caption.ids), _STOPS.__contains__)
        sentences = (list(words) for is_stop, words in by_stop if not is_stop)
        return any(repeats(words) or is_broken(words) for words in sentences)


def _words(hypothesis: Hypothesis) -> list[int]:
    return hypothesis.ids[:-1] if hypothesis.ids[-1] == END else hypothesis.ids
