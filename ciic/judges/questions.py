"""A chat model as a judge: each claim becomes a question with a one-word answer."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image
from scipy.special import expit

from ..cleaning.claims.reading import NUMBERS, Claim
from ..grounded.naming.lists import article
from ..objects.colours import BASIC, WORDS
from .interface import Judge


class Question(NamedTuple):
    text: str
    # The answers that bear the claim out, and those that do not.
    right: tuple[str, ...] = ("yes",)
    wrong: tuple[str, ...] = ("no",)


class ChatJudge(Judge):
    @abstractmethod
    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        """For each, the log-odds of a right answer over a wrong one."""

    def key(self, claim: Claim) -> str:
        question = question_for(claim)
        return f"{question.text} {question.right[0]}"

    def __call__(self, photo: Image.Image, claims: Sequence[Claim]) -> Sequence[float]:
        return list(expit(self.answers(photo, list(map(question_for, claims)))))


def question_for(claim: Claim) -> Question:
    """The wordings were chosen on val. A colour or a number is told far better when it is not
    put in the model's mouth."""
    noun, value = claim.noun, claim.value
    match claim.kind:
        case "sentence":
            return Question(f'Does this image show "{claim.words.rstrip(". ")}"? Answer yes or no.')
        case "colour":
            right = tuple(word for word, basic in WORDS.items() if basic == value)
            wrong = tuple(colour for colour in BASIC if colour != value)
            return Question(f"What color is the {noun}? Answer in one word.", right, wrong)
        case "count":
            forms = {word: (word, str(n)) for n, word in enumerate(NUMBERS, 1)}
            wrong = tuple(form for word in NUMBERS if word != value for form in forms[word])
            return Question(f"How many {noun} are there? Answer in one word.", forms[value], wrong)
        case "attribute":
            return Question(f"Is the {noun} {value}? Answer yes or no.")
        case "person":
            noun = value
        case _ if claim.name == "person" and not claim.qualifies:
            noun = "person"
        case _ if value:
            return Question(f"Are there any {noun} in the image?")
    return Question(f"Is there {article(noun)} {noun} in the image?")
