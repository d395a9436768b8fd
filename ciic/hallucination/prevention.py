"""The evidence check for another model's `generate`."""

import bisect
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import LogitsProcessor

from captioner.errors import InputError
from captioner.objects.classes import coco_classes
from captioner.objects.finder import MentionFinder
from captioner.objects.words import plain

from .sightings import Looker, Photo

# Chosen on val. An object that is at least this likely costs nothing.
STRENGTH, ENOUGH = 10.0, 0.8
# Words that start like an object's name, which a tokenizer's pieces do not reveal.
_OTHER_WORDS = ("bulldozer", "dough", "flaming", "grey", "hamburg", "mop", "roost")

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
            [photos] if isinstance(photos, str | Path | Image.Image | Mapping) else list(photos)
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
        self.steps = _charges(_spellings(getattr(tokenizer, "tokenizer", tokenizer), terms), costs)
        self.longest = max(map(len, self.steps))

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        photos = len(self.probabilities)
        if len(scores) % photos:
            raise InputError(f"The check has {photos} photos, and generate has {len(scores)} rows.")
        # Each prompt's beams or samples follow one another.
        owners = torch.arange(len(scores)) // (len(scores) // photos)
        penalties = torch.zeros(scores.shape)
        tokens, charges = self.steps[()]
        penalties[:, tokens] = charges[owners]
        for row, said in enumerate(input_ids[:, -max(1, self.longest) :].tolist()):
            # The longest comes last, and decides: after "hot", "dog" is no dog.
            for length in range(1, len(said) + 1):
                if step := self.steps.get(tuple(said[-length:])):
                    penalties[row, step[0]] = step[1][owners[row]]
        return scores - penalties.to(scores)


def _probabilities(
    photos: Sequence[Photo | Mapping[str, float]],
    more: list[str],
    detector: str | None,
    device: str,
) -> list[Mapping[str, float]]:
    found: list[Mapping[str, float]] = []
    for photo in photos:
        if isinstance(photo, Mapping):
            found.append({plain(name): chance for name, chance in photo.items()})
        else:
            looker = _looker(detector, device)
            found.append({n: looker.probability(s) for n, s in looker(photo, more).classes.items()})
    return found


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
        # SentencePiece may spell the leading space as a token of its own.
        return tuple(itertools.dropwhile(lambda token: not tokenizer.decode([token]).strip(), ids))

    spellings = {}
    for words, number in terms:
        term, last = " ".join(words), words[-1]
        forms = (term, term.capitalize(), term.title(), term.upper())
        for ids in map(encode, {term.capitalize(), *(f" {form}" for form in forms)}):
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
) -> dict[Tokens, tuple[Tensor, Tensor]]:
    """After each run of tokens, those that may follow, and what each costs each photo.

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
        steps[run[:-1]][run[-1]] = (cost - paid.get(run[:-1], 0)).clamp_min(0)
    return {
        run: (torch.tensor(list(s)), torch.stack(list(s.values()), dim=1))
        for run, s in steps.items()
    }
