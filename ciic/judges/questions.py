"""A chat model as a judge: each claim becomes a question with a one-word answer."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from PIL import Image
from scipy.special import expit

from ..cleaning.claims.reading import NUMBERS, Claim
from ..grounded.naming.lists import article
from ..objects.colours import BASIC, WORDS
from ..views.photos import UnreadablePhoto
from .interface import Judge

# The longest side of the photo that a chat model gets. Some take a token for every 28 pixels.
SIDE = 1024
# With less probability on all the answers together, their odds are only noise.
_LEAST_ANSWERED = 0.02
_VAGUE_COLOURS = ("multicolored", "multi", "colorful", "rainbow", "clear", "transparent", "cream")
_VAGUE_NUMBERS = ("many", "several", "multiple", "numerous", "few", "none", "zero", "0")


class Question(NamedTuple):
    text: str
    # The answers that bear the claim out, and those that do not.
    right: tuple[str, ...] = ("yes",)
    wrong: tuple[str, ...] = ("no",)
    # Real answers that do neither.
    neither: tuple[str, ...] = ()

    @property
    def words(self) -> tuple[str, ...]:
        return (*self.right, *self.wrong, *self.neither)

    def completed(self, start: str) -> str:
        """An answer that begins so, unless those that do disagree."""
        sides = [[word for word in side if word.startswith(start)] for side in self[1:]]
        if start in self.words or not start:
            return start
        return max(sides)[0] if sum(map(bool, sides)) == 1 else ""

    def odds(self, chances: Mapping[str, float], said: str, unsaid: float) -> float:
        """The log-odds, by the chances of whole answers. `unsaid` is added to both sides."""
        right, wrong, neither = (sum(chances.get(word, 0) for word in side) for side in self[1:])
        # A number that is too large to be listed is a real answer too.
        if any(map(str.isdecimal, self.right)):
            wrong += sum(p for w, p in chances.items() if w.isdecimal() and w not in self.words)
        if not right + wrong + neither >= _LEAST_ANSWERED:
            raise UnreadablePhoto(
                f"The judge gave no verdict: asked {self.text!r}, it said {said!r:.60}."
            )
        return math.log((right + unsaid) / (wrong + unsaid))


class ChatJudge(Judge):
    def __init__(self, identity: str, weights: str | None = None, settings: str = "") -> None:
        super().__init__(identity, weights, f"{settings} scored by whole answers")

    @abstractmethod
    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        """For each, the log-odds of a right answer over a wrong one."""

    def key(self, claim: Claim) -> str:
        question = question_for(claim)
        return f"{question.text} {question.right[0]}"

    def __call__(self, photo: Image.Image, claims: Sequence[Claim]) -> Sequence[float]:
        return list(expit(self.answers(photo, list(map(question_for, claims)))))


def within_side(photo: Image.Image) -> Image.Image:
    small = photo.copy()
    small.thumbnail((SIDE, SIDE))
    return small


def question_for(claim: Claim) -> Question:
    """The wordings were chosen on val. A colour or a number is told far better when it is not
    put in the model's mouth."""
    noun, value = claim.noun, claim.value
    match claim.kind:
        case "sentence":
            return Question(f'Does this image show "{claim.words.rstrip(". ")}"? Answer yes or no.')
        case "colour":
            return Question(f"What color is the {noun}? Answer in one word.", *_colours(value))
        case "count":
            forms = {word: (word, str(n)) for n, word in enumerate(NUMBERS, 1)}
            wrong = tuple(form for word in NUMBERS if word != value for form in forms[word])
            text = f"How many {noun} are there? Answer in one word."
            more = (*map(str, range(len(NUMBERS) + 1, 21)), "eleven", "twelve")
            return Question(text, forms[value], wrong + more, _VAGUE_NUMBERS)
        case "attribute":
            return Question(f"Is the {noun} {value}? Answer yes or no.")
        case "person":
            noun = value
        case _ if claim.name == "person" and not claim.qualifies:
            noun = "person"
        case _ if value:
            return Question(f"Are there any {noun} in the image?")
    return Question(f"Is there {article(noun)} {noun} in the image?")


@functools.cache
def _colours(colour: str) -> tuple[tuple[str, ...], ...]:
    """The right answers, the wrong ones, and the shades that are neither."""
    right = tuple(word for word, basic in WORDS.items() if basic == colour)
    wrong = tuple(other for other in BASIC if other != colour)
    return right, wrong, (*(word for word in WORDS if word not in right + wrong), *_VAGUE_COLOURS)
