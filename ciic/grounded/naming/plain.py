"""On a photo unlike those of training, a plain caption that says only what has evidence."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from captioner.data.vocabulary import Vocabulary
from captioner.data.words import split_words
from captioner.metrics.tally import Array
from captioner.modeling.inputs import ImageBatch

from ...objects.nouns import noun_forms
from ..beams import OncePerBatch, Said
from ..classifier import ObjectClassifier
from .lists import article
from .names import Names

# All of these were chosen on val.
# A noun gives way to one of its kinds that has this part of its chance: readily from "animal" to
# "bird", and from there only when sure.
_FIRST_STEP = 0.35
_NEXT_STEP = 0.7
# A rare noun needs a greater part: SigLIP takes a mink for a lemming.
_RARE_BELOW_ZIPF = 3.1
_MORE_IF_RARE = 0.25
# With a smaller chance, a thing is not named at all.
_LEAST_CHANCE = 0.25
# In cosines: how near to the best noun a form must come, and what a style must add to a photo.
_FORM_MARGIN = -0.012
_LEAST_STYLE_GAIN = 0.022
# What a place or a colour must add, and by how much it must lead the next.
_LEAST_DETAIL_GAIN = 0.014
_LEAST_DETAIL_LEAD = 0.015
# The object classifier must give this much to any object that a place names.
_LEAST_PRESENCE = 0.8
# The log-odds that the captioner's caption names the subject and invents nothing are a sum with
# these weights, which are a logistic regression.
_SEEN_WEIGHT = 1.18
_NAMED_WEIGHT = 0.43
_PLAIN_CHANCE_WEIGHT = 0.56
_BIAS = -1.14
# Looks do not tell a person's gender or trade.
_PERSON = "person"
_COLOURED = re.compile(r"\b(black|blue|brown|gold\w*|gr[ae]y|green|orange|red|white|yellow)")


class Plain(NamedTuple):
    caption: str
    # That it is right.
    chance: float
    is_photo: bool = True


class Judgement(NamedTuple):
    """Of one photo and the captioner's caption of it."""

    plain: Plain | None
    # The chance that the captioner has learned this kind of photo, and got it right.
    familiar: float
    # A factor for that caption's confidence.
    trust: float


class _Subject(NamedTuple):
    """What a photo shows, whatever is said of it."""

    # Of each noun: alone, and with its kinds.
    chances: Array
    totals: Array
    # How many training photos showed the same, as a log.
    seen: float
    plain: Plain | None


class Namer:
    """It never says one of the `banned` words and phrases."""

    def __init__(
        self,
        names: Names,
        vocabulary: Vocabulary,
        classifier: ObjectClassifier | None = None,
        banned: Iterable[str] = (),
    ) -> None:
        self.names, self.vocabulary, self.classifier = names, vocabulary, classifier
        self.banned = [f" {' '.join(words)} " for words in map(split_words, banned) if words]
        self._subjects = OncePerBatch(self._find_subjects)

    def instead(
        self, images: ImageBatch, captions: Sequence[str], unsupported: Sequence[bool]
    ) -> list[str | None]:
        """For each of the captioner's captions, the plain one if that is the safer."""
        return [
            plain.caption if plain and (familiar < 0.5 or is_bare or not plain.is_photo) else None
            for (plain, familiar, _), is_bare in zip(
                self.judged(images, captions), unsupported, strict=True
            )
        ]

    def judged(self, images: ImageBatch, captions: Sequence[str]) -> list[Judgement]:
        found = []
        for caption, (chances, totals, seen, plain) in zip(
            captions, self._subjects(images), strict=True
        ):
            named, rivals = self._agreement(caption, chances, totals)
            log_odds = (
                _SEEN_WEIGHT * seen
                + _NAMED_WEIGHT * math.log(max(named, 1e-4))
                + _PLAIN_CHANCE_WEIGHT * (plain.chance if plain else 0)
                + _BIAS
            )
            familiar = 1 / (1 + math.exp(-log_odds))
            # What SigLIP confirms holds. The rest holds only on a kind of photo that is well known.
            trust = (1 - rivals) * (named + (1 - named) * familiar**2)
            found.append(Judgement(plain, familiar, trust))
        return found

    def _agreement(self, caption: str, chances: Array, totals: Array) -> tuple[float, float]:
        """The chance that a caption names the subject, and that it takes it for a similar thing.

        For "a cat", the second is that of all other animals.
        """
        lines = [list(self.names.lineage(noun)) for noun in self.names.said(caption)]
        person = self.names.numbers.get(_PERSON)
        # Any person will do for any other.
        lines = [line[-1:] if line[-1] == person else line for line in lines]
        said = {line[0] for line in lines if not any(other[0] in line[1:] for other in lines)}
        wider = {noun for line in lines if line[0] in said for noun in line[1:]}
        named = float(totals[list(said)].sum())
        alike = totals[list({line[-1] for line in lines})].sum() - chances[list(wider)].sum()
        return min(named, 1), min(max(float(alike) - named, 0), 1)

    @torch.no_grad()
    def _find_subjects(self, images: ImageBatch) -> list[_Subject]:
        cosines = self.names.cosines(torch.stack([each[-1] for each in images.primary.by_image()]))
        chances = self.names.chances(cosines)
        totals = self.names.with_narrower(chances).numpy()
        seen = (chances @ (self.names.counts + 0.01).log()).tolist()
        found = None
        if classifier := self.classifier:
            found = classifier.findings(classifier(images.to(classifier.weight.device)))

        def shows(row: int, words: str) -> bool:
            said = Said.of([self.vocabulary.encode(" ".join(split_words(words)))], [row])
            return not found or found.doubts(said)[0] < -math.log(_LEAST_PRESENCE)

        plains = [
            self._plain(own, totals[row], functools.partial(shows, row))
            for row, own in enumerate(cosines.numpy())
        ]
        return list(map(_Subject, chances.numpy(), totals, seen, plains))

    def _plain(self, cosines: Array, totals: Array, shows: Callable[[str], bool]) -> Plain | None:
        entries, best = self.names.entries, float(cosines[: len(totals)].max())
        form, value, _ = self._best("form", cosines)
        if value - best > _FORM_MARGIN and (said := self._allowed(entries[form].words)):
            return Plain(said, 1 / (1 + math.exp(-100 * (value - best))), is_photo=False)
        style, value, _ = self._best("style", cosines)
        is_drawn = value > _LEAST_STYLE_GAIN
        opening = entries[style].words if is_drawn else "a photo of"
        for noun in self.names.lineage(self._subject(totals)):
            words, known = entries[noun].words, noun_forms().get(entries[noun].name)
            choices = [f"{opening} {words}", words]
            if not is_drawn:
                coloured = self._coloured(noun, cosines)
                place = self._detail("place", noun, cosines)
                placed = [place.format(coloured)] if place and shows(place) else []
                choices = [*placed, f"{opening} {coloured}", *choices]
            if totals[noun] < _LEAST_CHANCE and (not known or known.boxable):
                vague = "a person" if self.classifier and shows(_PERSON) else "an object"
                choices = [f"{opening} {vague}"]
            if said := next(filter(None, map(self._allowed, choices)), ""):
                return Plain(said, min(float(totals[noun]), 0.99), not is_drawn)
        return None

    def _subject(self, totals: Array) -> int:
        """Down from the likeliest of the widest nouns, for as long as one kind stands out."""
        kinds, part = self.names.narrower[""], _FIRST_STEP
        noun = kinds[int(totals[kinds].argmax())]
        while (name := self.names.entries[noun].name) != _PERSON and name in self.names.narrower:
            kinds = self.names.narrower[name]
            kind = kinds[int(totals[kinds].argmax())]
            if self.names.entries[kind].zipf < _RARE_BELOW_ZIPF:
                part += _MORE_IF_RARE
            if totals[kind] < part * totals[noun]:
                break
            noun, part = kind, _NEXT_STEP
        return noun

    def _coloured(self, noun: int, cosines: Array) -> str:
        words, colour = self.names.entries[noun].words, self._detail("colour", noun, cosines)
        if not colour or _COLOURED.search(words):
            return words
        rest = re.sub("^an? ", "", words)
        return f"{colour} {words}" if rest == words else f"{article(colour)} {colour} {rest}"

    def _detail(self, kind: str, noun: int, cosines: Array) -> str:
        """Those that do not go with the noun still compete: "on a leaf" is not "in the grass"."""
        number, value, lead = self._best(kind, cosines)
        entry = self.names.entries[number]
        ours = {self.names.entries[k].name for k in self.names.lineage(noun)}
        fits = not ours.isdisjoint(entry.wider.split("|"))
        return (
            entry.words if fits and value > _LEAST_DETAIL_GAIN and lead > _LEAST_DETAIL_LEAD else ""
        )

    def _best(self, kind: str, cosines: Array) -> tuple[int, float, float]:
        """An entry of this kind, its cosine, and its lead."""
        numbers = self.names.of_kind[kind]
        own = cosines[numbers]
        second, first = np.sort(own)[-2:].tolist()
        return numbers[own.argmax()], first, first - second

    def _allowed(self, words: str) -> str:
        caption = " ".join(split_words(words))
        return "" if any(phrase in f" {caption} " for phrase in self.banned) else caption
