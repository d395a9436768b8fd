"""The evidence check for another model's `generate`."""

import bisect
import functools
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import LogitsProcessor

from captioner.errors import InputError, listing

from ..judges.sightings import Looker, Photo
from ..objects.classes import coco_class, coco_classes
from ..objects.finder import MentionFinder, finder_for
from ..objects.modifiers import AFTER_FRUIT
from ..objects.words import plain, split_caption
from ..pretrained.answers import Answer
from ..pretrained.image_to_text import ImageToText

# Chosen on val. An object that is at least this likely costs nothing.
STRENGTH, ENOUGH = 10.0, 0.8
# Words that start like an object's name, which a tokenizer's pieces do not reveal.
_OTHER_WORDS = ("bulldozer", "dough", "flaming", "grey", "hamburg", "mop", "orange", "roost")
# The draft that is written with every doubtful class charged, if it comes to that.
_LAST_DRAFT = 4

Tokens = tuple[int, ...]


class EvidenceCheck(LogitsProcessor):
    """Naming an object whose probability p is under `enough` costs `strength * log(enough / p)`.

    Give one photo for each prompt of the batch. In place of a photo, a mapping gives its classes'
    probabilities. `objects` are checked beside COCO's 80.
    """

    def __init__(
        self,
        tokenizer: Any,
        photos: Photo | Mapping[str, float] | Sequence[Photo | Mapping[str, float]],
        *,
        strength: float = STRENGTH,
        enough: float = ENOUGH,
        objects: Iterable[str] = (),
        detector: str | None = None,
        device: str = "auto",
    ) -> None:
        if not (0 <= strength < math.inf and 0 < enough <= 1):
            raise InputError("strength must be 0 or more, and enough over 0 and at most 1.")
        photos = (
            [photos]
            if isinstance(photos, str | Path | bytes | Image.Image | Mapping)
            else list(photos)
        )
        if not photos:
            raise InputError("Give one photo for each prompt.")
        more = list(map(plain, objects.split(",") if isinstance(objects, str) else objects))
        self.probabilities = _probabilities(photos, more, detector, device)
        classes = sorted({*coco_classes(), *(name for each in self.probabilities for name in each)})
        finder = MentionFinder(classes)
        known = [
            {finder.class_of(name): p for name, p in each.items()} for each in self.probabilities
        ]
        chances = torch.tensor([[each.get(name, 1.0) for name in [*classes, ""]] for each in known])
        costs = strength * (enough / chances.clamp_min(1e-6)).log().clamp_min(0)
        terms = tuple((tuple(w), classes.index(name) if name else -1) for w, name in finder.terms())
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        # Only the next word tells the fruit from the colour, so that one pays, unless asked.
        is_late = "orange" not in more
        terms = tuple(term for term in terms if not is_late or term[0] != ("orange",))
        self.fruit = costs[:, classes.index("orange")] * is_late
        self.tokenizer, self.finder = tokenizer, finder
        self.steps, self.paid = _charges(_spellings(tokenizer, terms), costs)
        self.joins, self.ends_in_letter = _letters(tokenizer)
        self.longest = max(map(len, self.paid))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        photos = len(self.probabilities)
        if len(scores) % photos:
            raise InputError(f"The check has {photos} photos, and generate has {len(scores)} rows.")
        # Each prompt's beams or samples follow one another.
        owners = torch.arange(len(scores)) // (len(scores) // photos)
        # A model may have more rows in its output than its tokenizer has tokens.
        known = min(scores.shape[1], len(self.joins))
        best = (scores >= scores.amax(dim=1, keepdim=True))[:, :known].cpu()
        penalties = torch.zeros(len(scores), max(scores.shape[1], len(self.joins)))
        for row, said in enumerate(input_ids[:, -self.longest - 1 :].tolist()):
            own = penalties[row]
            # The longest comes last, and decides: after "hot", "dog" is no dog.
            for start in reversed(range(len(said) + 1)):
                run, in_word = tuple(said[start:]), start and said[start - 1] in self.ends_in_letter
                if run and in_word and self.joins[run[0] % len(self.joins)]:
                    continue
                if run in self.paid:
                    # "Car" has paid, and gets that back if it goes on to "carousel".
                    own[: len(self.joins)][self.joins] = -self.paid[run][owners[row]]
                if run in self.steps:
                    tokens, charges = self.steps[run]
                    is_inside = self.joins[tokens] & bool(in_word and not run)
                    own[tokens] = charges[owners[row]].masked_fill(is_inside, 0)
            if self.fruit[owners[row]]:
                own[self._settling_fruit(input_ids[row, -12:])] += self.fruit[owners[row]]
            # A refund only goes to what the model would write anyway, or it would be a lure.
            own[:known][(own[:known] < 0) & ~best[row]] = 0
        return scores - penalties[:, : scores.shape[1]].to(scores)

    def _settling_fruit(self, said: Tensor) -> list[int]:
        """After "orange", the tokens that make it a fruit whatever follows them."""
        if not (text := self.tokenizer.decode(said)).lower().endswith("orange"):
            return []
        words, tokens = split_caption(text), []
        fruit = len(words) - 1, len(words), "orange"
        for word in AFTER_FRUIT:
            ids = self.tokenizer.encode(
                f"orange{' ' * word.isalpha()}{word}", add_special_tokens=False
            )
            if all(fruit in self.finder.locate([*words, word, then]) for then in ("the", "white")):
                tokens += ids[-1:] * (self.tokenizer.decode(ids[-1:]).strip() == word)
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
    finder, doubted = finder_for(frozenset(coco_classes())), [dict[str, float]() for _ in photos]

    @functools.cache
    def doubts(k: int) -> dict[str, float]:
        (chances,) = _probabilities([photos[k]], [], None, str(model.device))
        return {name: chance for name, chance in chances.items() if chance < ENOUGH}

    for draft in range(2, _LAST_DRAFT + 1) if weight else ():
        again = []
        for k, answer in enumerate(answers):
            named = {mention.name for mention in finder.mentions(answer.text)} - doubted[k].keys()
            if named and (new := {n: p for n, p in doubts(k).items() if n in named}):
                others = doubts(k).items() if draft == _LAST_DRAFT else ()
                doubted[k] |= new | {n: p for n, p in others if n != "orange"}
                again.append(k)
        if not again:
            break
        evidence, strength = [doubted[k] for k in again], weight * STRENGTH
        check = EvidenceCheck(model.tokenizer, evidence, objects=["orange"], strength=strength)
        written = model.generate([photos[k] for k in again], prompt, max_tokens, [check])
        for k, answer in zip(again, written, strict=True):
            answers[k] = answer
    return answers


def _probabilities(
    photos: Sequence[Photo | Mapping[str, float]],
    more: list[str],
    detector: str | None,
    device: str,
) -> list[Mapping[str, float]]:
    found: list[Mapping[str, float]] = []
    for photo in photos:
        if isinstance(photo, Mapping):
            found.append(_given(photo, more))
        else:
            if not (looker := _looker(detector, device)).calibrated:
                raise InputError(
                    f"{looker.identity}: its scores are not calibrated, so the check would bar "
                    "true objects. Use the default detector, or give probabilities of your own."
                )
            found.append({n: looker.probability(s) for n, s in looker(photo, more).classes.items()})
    return found


def _given(chances: Mapping[str, float], more: list[str]) -> dict[str, float]:
    names = {name: plain(name) if plain(name) in more else coco_class(name) for name in chances}
    if unknown := [name for name, known in names.items() if not known]:
        raise InputError(
            f"{listing(unknown)}: none of COCO's classes. Correct the name, or add it to `objects`."
        )
    found: dict[str, float] = {}
    for name, known in names.items():
        chance = chances[name]
        if not (isinstance(chance, Real | Tensor) and 0 <= float(chance) <= 1):
            raise InputError(f"The probability of {name!r} must be from 0 to 1, not {chance!r}.")
        # A man and a woman are both a person.
        found[str(known)] = max(float(chance), found.get(str(known), 0))
    return found


@functools.lru_cache(maxsize=1)
def _letters(tokenizer: Any) -> tuple[Tensor, frozenset[int]]:
    """Whether each token goes on with the word before it, and those that end in a letter."""
    pieces = tokenizer.get_vocab()
    marks_spaces = any(piece.startswith(("\u0120", "\u2581")) for piece in pieces)
    joining = re.compile("[A-Za-z]" if marks_spaces else "##[A-Za-z]")
    joins = torch.zeros(max(pieces.values()) + 1, dtype=torch.bool)
    joins[[token for piece, token in pieces.items() if joining.match(piece)]] = True
    return joins, frozenset(k for piece, k in pieces.items() if re.search("[A-Za-z]$", piece))


# One detector serves every batch.
_looker = functools.lru_cache(maxsize=1)(Looker)


@functools.lru_cache(maxsize=1)
def _spellings(
    tokenizer: Any, terms: tuple[tuple[tuple[str, ...], int], ...]
) -> dict[Tokens, tuple[int, int]]:
    """For each way to write a term: its class, and how many of its tokens commit to it.

    "Gira" can only become a giraffe, so it pays. "To", "snow" and "hot" start other words too, so
    only "aster", "board" and "dog" do.
    """
    pieces = {token.lstrip("\u0120\u2581#").lower() for token in tokenizer.get_vocab()}
    known = sorted(pieces)

    @functools.cache
    def commits(start: str, word: str) -> bool:
        rest = word.removeprefix(start)
        if not start or rest == word or (len(rest) > 3 and rest in pieces):
            return False
        if any(other.startswith(start) for other in _OTHER_WORDS):
            return False
        longer = known[bisect.bisect(known, start) : bisect.bisect(known, start + "\uffff")]
        return all(word.startswith(other) or other.startswith(word) for other in longer)

    def encode(text: str) -> Tokens:
        ids = tokenizer.encode(text, add_special_tokens=False)
        # A line break, and in SentencePiece a leading space, may be a token of its own.
        return tuple(itertools.dropwhile(lambda token: not tokenizer.decode([token]).strip(), ids))

    spellings = {}
    for words, number in terms:
        term, last = " ".join(words), words[-1]
        forms = (term, term.capitalize(), term.title(), term.upper())
        for ids in map(encode, {space + form for form in forms for space in " \n"}):
            if ids and tokenizer.unk_token_id not in ids:
                said = (tokenizer.decode(ids[:k]).strip().lower() for k in range(1, len(ids)))
                sure = (commits(text[len(term) - len(last) :], last) for text in said)
                spellings[ids] = (
                    number,
                    next(itertools.compress(itertools.count(1), sure), len(ids)),
                )
    return spellings


def _charges(
    spellings: Mapping[Tokens, tuple[int, int]], costs: Tensor
) -> tuple[dict[Tokens, tuple[Tensor, Tensor]], dict[Tokens, Tensor]]:
    """After each run of tokens, those that may follow, and what each costs each photo. And what
    each run has paid.

    A run has paid for the cheapest term that it commits to, and each next token pays the rest.
    """
    below: dict[Tokens, set[int]] = defaultdict(set)
    for ids, (number, commits) in spellings.items():
        for length in range(commits, len(ids) + 1):
            below[ids[:length]].add(number)
    # A whole term is charged as itself, whatever it may still become.
    below |= {ids: {number} for ids, (number, _) in spellings.items()}
    paid = {run: costs[:, sorted(numbers)].amin(dim=1) for run, numbers in below.items()}
    steps: dict[Tokens, dict[int, Tensor]] = defaultdict(dict)
    for run, cost in paid.items():
        steps[run[:-1]][run[-1]] = cost - paid.get(run[:-1], 0)
    return {
        run: (torch.tensor(list(s)), torch.stack(list(s.values()), dim=1))
        for run, s in steps.items()
    }, paid
