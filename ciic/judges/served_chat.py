"""A model behind OpenAI's chat API as a judge."""

import io
import math
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from ..views.photos import UnreadablePhoto
from .questions import ChatJudge, Question

_REQUESTS, _SIDE, _SECONDS, _RIVALS, _MOST_TOKENS = 8, 1024, 300, 10, 8
# The chance of an answer that is not among the likeliest, where the server tells no more.
_UNSAID = 0.002


class ServedJudge(ChatJudge):
    def __init__(self, name: str, endpoint: str) -> None:
        from ..pretrained.chat_client import ChatClient

        super().__init__(f"{name}@server")
        self.client = ChatClient(endpoint, name, _SECONDS, _RIVALS)
        self.client.connect()

    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        from ..pretrained.chat_client import Unanswered

        (small := photo.copy()).thumbnail((_SIDE, _SIDE))
        small.save(jpeg := io.BytesIO(), "JPEG", quality=90)

        def odds(question: Question) -> float:
            # A large model would explain itself.
            text = question.text + (" Answer yes or no." if "Answer" not in question.text else "")
            said = [
                (re.sub(r"(?s)^\W*(\w*).*", r"\1", words.lower()), math.exp(log))
                for words, log in self.client.first_words(jpeg.getvalue(), text, _MOST_TOKENS)
            ]
            right, wrong = (sum(p for word, p in said if word in each) for each in question[1:])
            if not (right or wrong or question.right != ("yes",)):
                raise Unanswered(f"it said {said[0][0]!r}, and neither yes nor no.")
            return math.log((right + _UNSAID) / (wrong + _UNSAID))

        try:
            # The first goes alone, so that the server has the photo in its cache for the rest.
            first = odds(questions[0])
            with ThreadPoolExecutor(_REQUESTS) as pool:
                return [first, *pool.map(odds, questions[1:])]
        except Unanswered as error:
            raise UnreadablePhoto(f"The judge gave no verdict: {error}") from None
