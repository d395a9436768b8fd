"""The evidence check for another model's `generate`."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import LogitsProcessor

from captioner.errors import InputError, listing

from ..judges.sightings import CachedDetector, Photo
from ..objects.classes import coco_class, coco_classes
from ..objects.finder import MentionFinder, finder_for
from ..objects.modifiers import AFTER_FRUIT
from ..objects.words import plain, split_caption
from ..pretrained.answers import Answer
from ..pretrained.image_to_text import ImageToText
from .token_charges import Term, TokenCharges

# Chosen on val. An object that is at least this likely costs nothing.
STRENGTH, ENOUGH = 10.0, 0.8
# The draft that is written with every doubtful class charged, if it comes to that.
_LAST_DRAFT = 4
# Only the next word tells this fruit from the colour.
_ORANGE = "orange"

# Each object's probability, by its name.
Probabilities = Mapping[str, float]


class EvidenceCheck(LogitsProcessor):
    """Naming an object whose probability p is under `enough` costs `strength * log(enough / p)`.

    Give one photo for each prompt of the batch. In place of a photo, a mapping gives its classes'
    probabilities. `objects` are checked beside COCO's 80.
    """

    def __init__(
        self,
        tokenizer: Any,
        photos: Photo | Probabilities | Sequence[Photo | Probabilities],
        *,
        strength: float = STRENGTH,
        enough: float = ENOUGH,
        objects: Iterable[str] = (),
        detector: str | None = None,
        device: str = "auto",
    ) -> None:
        if not (0 <= strength < math.inf and 0 < enough <= 1):
            raise InputError("strength must be 0 or more, and enough over 0 and at most 1.")
        if isinstance(photos, str | Path | bytes | Image.Image | Mapping):
            photos = [photos]
        photos = list(photos)
        if not photos:
            raise InputError("Give one photo for each prompt.")
        if isinstance(objects, str):
            objects = objects.split(",")
        more = [plain(name) for name in objects]
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self.probabilities = _probabilities(photos, more, detector, device)
        classes = sorted(set(coco_classes()).union(*self.probabilities))
        self.finder = MentionFinder(classes)

        # The last column costs nothing. It is for phrases that name no class, as "dog leash".
        chances = torch.tensor(
            [[*self._chances(each, classes), 1.0] for each in self.probabilities]
        )
        costs = strength * (enough / chances.clamp_min(1e-6)).log().clamp_min(0)
        terms = [
            Term(tuple(words), classes.index(name) if name else -1)
            for words, name in self.finder.terms()
        ]
        # The word after "orange" pays for the fruit, unless `objects` asks for the word itself.
        self.orange_costs = torch.zeros(len(photos))
        if _ORANGE not in more:
            self.orange_costs = costs[:, classes.index(_ORANGE)]
            terms = [term for term in terms if term.words != (_ORANGE,)]
        self.charges = TokenCharges(self.tokenizer, terms, costs)

    def _chances(self, probabilities: Probabilities, classes: Sequence[str]) -> list[float]:
        """A class that is not given is taken to be there."""
        known = {self.finder.class_of(name): chance for name, chance in probabilities.items()}
        return [known.get(name, 1.0) for name in classes]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        photos = len(self.probabilities)
        if len(scores) % photos:
            raise InputError(f"The check has {photos} photos, and generate has {len(scores)} rows.")
        # Each prompt's beams or samples follow one another.
        rows_per_photo = len(scores) // photos
        # A model may have more or fewer outputs than its tokenizer has tokens.
        width = min(scores.shape[1], self.charges.vocabulary_size)
        is_best = (scores >= scores.amax(dim=1, keepdim=True))[:, :width].cpu()
        penalties = torch.zeros(scores.shape)
        for row, written in enumerate(input_ids[:, -self.charges.longest_run - 1 :].tolist()):
            photo = row // rows_per_photo
            charges = self.charges.after(written, photo)
            if self.orange_costs[photo]:
                charges[self._making_orange_a_fruit(input_ids[row])] += self.orange_costs[photo]
            charges = charges[:width]
            # A refund only goes to what the model would write anyway, or it would be a lure.
            penalties[row, :width] = charges.masked_fill((charges < 0) & ~is_best[row], 0)
        return scores - penalties.to(scores)

    def _making_orange_a_fruit(self, written: Tensor) -> list[int]:
        """After "orange", the tokens that make it a fruit whatever follows them."""
        text = self.tokenizer.decode(written[-12:])
        if not text.lower().endswith(_ORANGE):
            return []
        words, tokens = split_caption(text), []
        fruit = len(words) - 1, len(words), _ORANGE
        for word in AFTER_FRUIT:
            if all(fruit in self.finder.locate([*words, word, then]) for then in ("the", "white")):
                pair = f"{_ORANGE} {word}" if word.isalpha() else _ORANGE + word
                last = self.tokenizer.encode(pair, add_special_tokens=False)[-1]
                if self.tokenizer.decode([last]).strip() == word:
                    tokens.append(last)
        return tokens


def checked_answers(
    model: ImageToText,
    photos: Sequence[Image.Image],
    prompt: str | None,
    max_tokens: int,
    weight: float,
) -> list[Answer]:
    """Only a whole sentence shows whether "a dog" names one, or goes on to "a dog leash". So an
    object is charged once a draft has named it, and that answer is then written again."""
    answers = model.generate(photos, prompt, max_tokens)
    if not weight:
        return answers
    drafts = [_Drafts() for _ in photos]
    for number in range(2, _LAST_DRAFT + 1):
        named = [each.uncharged(answer.text) for each, answer in zip(drafts, answers, strict=True)]
        # The detector looks only at photos whose draft has named an object.
        if unseen := [k for k, each in enumerate(drafts) if named[k] and each.doubtful is None]:
            seen = _probabilities([photos[k] for k in unseen], [], None, str(model.device))
            for k, chances in zip(unseen, seen, strict=True):
                drafts[k].doubtful = {name: p for name, p in chances.items() if p < ENOUGH}
        again = [k for k, each in enumerate(drafts) if each.charge(named[k], number == _LAST_DRAFT)]
        if not again:
            break
        charged = [drafts[k].charged for k in again]
        strength = weight * STRENGTH
        check = EvidenceCheck(model.tokenizer, charged, objects=[_ORANGE], strength=strength)
        written = model.generate([photos[k] for k in again], prompt, max_tokens, [check])
        for k, answer in zip(again, written, strict=True):
            answers[k] = answer
    return answers


class _Drafts:
    """The objects that are charged in one photo's next draft."""

    def __init__(self) -> None:
        self.charged: dict[str, float] = {}
        self.doubtful: dict[str, float] | None = None

    def uncharged(self, draft: str) -> set[str]:
        mentions = finder_for(frozenset(coco_classes())).mentions(draft)
        return {mention.name for mention in mentions} - self.charged.keys()

    def charge(self, named: set[str], is_next_the_last: bool) -> bool:
        """Whether one of these is doubtful, so that the draft is done again."""
        if not self.doubtful or named.isdisjoint(self.doubtful):
            return False
        for name, chance in self.doubtful.items():
            if name in named or (is_next_the_last and name != _ORANGE):
                self.charged[name] = chance
        return True


def _probabilities(
    photos: Sequence[Photo | Probabilities], more: list[str], detector: str | None, device: str
) -> list[Probabilities]:
    real = [photo for photo in photos if not isinstance(photo, Mapping)]
    detected = iter(_detected(real, more, detector, device) if real else ())
    return [_given(each, more) if isinstance(each, Mapping) else next(detected) for each in photos]


# One detector serves every batch.
_open_detector = functools.lru_cache(maxsize=1)(CachedDetector)


def _detected(
    photos: Sequence[Photo], more: list[str], name: str | None, device: str
) -> list[Probabilities]:
    detector = _open_detector(name, device)
    if not detector.calibrated:
        raise InputError(
            f"{detector.identity}: its scores are not calibrated, so the check would bar "
            "true objects. Use the default detector, or give probabilities of your own."
        )
    return [
        {each: detector.probability(sighting) for each, sighting in seen.classes.items()}
        for seen in detector.each(photos, more)
    ]


def _given(chances: Probabilities, more: list[str]) -> Probabilities:
    classes = {name: plain(name) if plain(name) in more else coco_class(name) for name in chances}
    if unknown := [name for name, known in classes.items() if not known]:
        raise InputError(
            f"{listing(unknown)}: none of COCO's classes. Correct the name, or add it to `objects`."
        )
    found: dict[str, float] = {}
    for name, chance in chances.items():
        if not (isinstance(chance, Real | Tensor) and 0 <= float(chance) <= 1):
            raise InputError(f"The probability of {name!r} must be from 0 to 1, not {chance!r}.")
        # A man and a woman are both a person.
        known = str(classes[name])
        found[known] = max(float(chance), found.get(known, 0))
    return found
