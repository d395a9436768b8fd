"""Consensus decoding: of a beam's captions, the one that agrees best with stand-in references."""

import itertools
from collections.abc import Sequence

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
from .classifier import Findings
from .naming.evidence import Evidence, chances_in, supported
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
        candidates: Sequence[Hypothesis],
        samples: Sequence[Hypothesis],
        neighbours: References | None,
        grams: Array | None = None,
        found: Findings | None = None,
        check: float = 1.0,
        nouns: Evidence | None = None,
    ) -> list[tuple[Hypothesis, float]]:
        """One image's candidates, best first, each with its agreement.

        `grams` is the image's forecast, which takes the place of references. The others are the
        object penalty's.
        """
        if all(map(self._is_faulty, candidates)):
            # On a photo unlike any in training, a whole beam can get stuck on one word.
            candidates = list({tuple(each.ids): each for each in (*samples, *candidates)}.values())
        said, forecast = list(map(_words, candidates)), self.neighbour_index.forecast
        if forecast and grams is not None:
            worth = [
                _LIKELY * each.score(0)
                + _PER_WORD * len(each.ids)
                + (_SHOWN * found.shown(each.ids) if found else 0)
                for each in candidates
            ]
            scores, cost = forecast.cider(grams, said, self.frequencies) + worth, _LEARNED_DOUBT
        else:
            scores, cost = self._agreement(said, samples, neighbours), _DOUBT
        penalties = [
            _FAULT * self._is_faulty(each) + (cost * check * found.doubt(each.ids) if found else 0)
            for each in candidates
        ]
        values = scores - penalties - _RARE_PAIR * self.frequencies.rare_pairs(said)
        if nouns:
            texts = [self.vocabulary.plain_words(each.ids) for each in candidates]
            values += [
                _NOUN_DOUBT * check * np.log(chances_in(text, nouns)).sum() for text in texts
            ]
            ends = (supported(text, nouns) or len(text) for text in texts)
            candidates = [
                each if end == len(text) else each._replace(ids=[*each.ids[:end], END])
                for each, text, end in zip(candidates, texts, ends, strict=True)
            ]
        # Two may now be the same.
        best: dict[tuple[int, ...], tuple[Hypothesis, float]] = {}
        for k in np.argsort(-values, kind="stable"):
            best.setdefault(tuple(candidates[k].ids), (candidates[k], float(values[k])))
        return list(best.values())

    def _agreement(
        self, said: list[list[int]], samples: Sequence[Hypothesis], neighbours: References | None
    ) -> Array:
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
    return [word for word in hypothesis.ids if word != END]
