"""The evidence for every noun of a caption, and leaving out the phrases that lack it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from captioner.data.vocabulary import Vocabulary
from captioner.metrics.tally import Array
from captioner.modeling.inputs import ImageBatch

from ...objects.nouns import noun_forms
from ...objects.words import word_set
from ..beams import OncePerBatch, Said
from ..classifier import ObjectClassifier
from ..neighbour_index import NeighbourIndex
from .names import Names

# The log-odds that a judge affirms a noun are a sum with these weights. They are a logistic
# regression on the nouns of the starter's captions of its val photos.
_FORECAST_WEIGHT = 0.5
_SIGLIP_WEIGHT = 0.7
_CLASSIFIER_WEIGHT = 0.74
_IS_CLASS_WEIGHT = 0.45
_BIAS = 2.66
# A word's part of a forecast is not told apart below this.
_FLOOR = 1e-5
# Of a true noun, for a model without SigLIP's nouns, or a noun that is not among them.
_USUAL_FIT = 2.0
# With less evidence than this, a noun is left out.
_LEAST = 0.5
_PICTURES = word_set("image photo photograph picture")
# The list of nouns lacks these.
_MORE = word_set("board dirt ground head screen")
_LINKS = word_set("""above across against along and are around at behind beside by down filled for
    from has in inside is near next of on outside over that through to topped under up while
    with""")

# Each noun's probability, by its word.
Evidence = Mapping[str, float]


class Nouns(NamedTuple):
    """The evidence in a batch of images."""

    # [B, W]: the probability of each of the W words.
    chances: Array
    words: list[str]
    # [V]: each token's place among those words, or -1.
    of_ids: Array
    # The images' forecasts, which consensus needs too.
    forecasts: Array

    def of(self, image: int) -> Evidence:
        return dict(zip(self.words, self.chances[image].tolist(), strict=True))

    def log_support(self, said: Said) -> Array:
        """For each caption, that all the nouns which end a phrase are there."""
        columns = self.of_ids[said.words]
        is_last = (columns[:, :-1] >= 0) & (columns[:, 1:] < 0)
        captions, places = is_last.nonzero()
        chances = self.chances[said.images[captions], columns[captions, places]]
        return np.bincount(captions, np.log(chances), len(columns))


class NounEvidence:
    def __init__(
        self,
        vocabulary: Vocabulary,
        neighbour_index: NeighbourIndex,
        classifier: ObjectClassifier,
        names: Names | None,
    ) -> None:
        assert neighbour_index.forecast
        self.neighbour_index, self.classifier, self.names = neighbour_index, classifier, names
        classes = dict(zip(vocabulary.tokens, classifier.words.tolist(), strict=False))
        none, forms = len(classifier.offset), noun_forms()
        self.words = [w for w in vocabulary.words if w in forms or w in _MORE or classes[w] < none]
        self.words = [word for word in self.words if word not in _PICTURES]
        self.classes = [classes[word] for word in self.words]
        ids = [vocabulary.encode(word)[0] for word in self.words]
        columns = neighbour_index.forecast.columns(ids, neighbour_index.frequencies)
        # A word that the forecast lacks gets a last column of zeros.
        self.columns = [columns.get(k, -1) for k in ids]
        nouns = [forms[word].name if word in forms else word for word in self.words]
        # The singular and the plural speak for each other.
        self.groups = np.unique(nouns, return_inverse=True)[1]
        self.numbers = [names.numbers.get(noun, -1) if names else -1 for noun in nouns]
        columns_of_words = {word: column for column, word in enumerate(self.words)}
        self.of_ids = np.array(
            [
                columns_of_words.get(plain, columns_of_words.get(token, -1))
                for token, plain in zip(vocabulary.tokens, vocabulary.plain, strict=True)
            ]
        )
        self._found = OncePerBatch(self._find)

    def __call__(self, images: ImageBatch) -> Nouns:
        return self._found(images)

    @torch.no_grad()
    def _find(self, images: ImageBatch) -> Nouns:
        assert self.neighbour_index.forecast
        wholes = self.neighbour_index.summaries(images.primary).cpu()
        forecasts = self.neighbour_index.forecast(wholes)
        fits: Tensor = torch.full((len(wholes), 1), _USUAL_FIT)
        if self.names:
            fits = torch.cat([self.names.fits(wholes), fits], dim=1)
        logits = self.classifier(images.to(self.classifier.weight.device)).float().cpu()
        logs = np.pad(torch.nn.functional.logsigmoid(logits).numpy(), ((0, 0), (0, 1)))
        is_class = np.array(self.classes) < logits.shape[1]
        log_odds = (
            _FORECAST_WEIGHT * self._shares(forecasts)
            + _SIGLIP_WEIGHT * fits.double().numpy()[:, self.numbers]
            + _CLASSIFIER_WEIGHT * logs.astype(float)[:, self.classes]
            + _IS_CLASS_WEIGHT * is_class
            + _BIAS
        )
        return Nouns(expit(log_odds), self.words, self.of_ids, forecasts)

    def _shares(self, forecasts: Array) -> Array:
        """The log of each noun's part of the forecast."""
        own = np.pad(forecasts, ((0, 0), (0, 1)))[:, self.columns]
        totals = np.stack([np.bincount(self.groups, row) for row in own])
        shares: Array = np.log(totals[:, self.groups] + _FLOOR)
        return shares


def nouns_in(words: Sequence[str], evidence: Evidence) -> list[int]:
    """The places of the nouns that end a phrase, and so not the "tennis" of "a tennis court"."""
    ends = zip(words, [*words[1:], ""], strict=False)
    return [k for k, (word, then) in enumerate(ends) if word in evidence and then not in evidence]


def supported(words: Sequence[str], evidence: Evidence) -> int:
    """How many of the first words make a caption whose nouns all have evidence. It may be 0."""
    end = 0
    for place in (places := nouns_in(words, evidence)):
        # "A cat with its eyes" has lost its "closed".
        is_broken_off = place + 1 == len(words) and words[place - 2 : place] == ["with", "its"]
        if evidence[words[place]] < _LEAST or is_broken_off:
            return end
        then = words[place + 1 : place + 2]
        if not then or then[0] in _LINKS or re.search("(ing|ed|s)$", then[0]):
            end = place + 1
    return len(words) if places else 0
