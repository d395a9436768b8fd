"""A model behind OpenAI's chat API as a judge."""

import io
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from PIL import Image

from captioner.data.model_text import without_marks

from ..views.photos import UnreadablePhoto
from .questions import ChatJudge, Question, within_side

if TYPE_CHECKING:
    from ..pretrained.chat_replies import Reply

_REQUESTS, _SECONDS, _RIVALS, _MOST_TOKENS = 8, 300, 10, 8
# The chance of an answer that is not among the likeliest, where the server tells no more.
_UNSAID = 0.002


class ServedJudge(ChatJudge):
    # So that each photo's verdicts are kept as soon as they are paid for.
    batch_size = 1

    def __init__(self, name: str, endpoint: str) -> None:
        from ..pretrained.chat_client import ChatClient

        self.client = ChatClient(endpoint, name, _SECONDS, _RIVALS)
        self.client.connect()
        probe = self.client.probe()
        signature = probe and (probe.text, probe.chance and round(probe.chance, 1))
        super().__init__(f"{name}@server", settings=str(signature))

    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        from ..pretrained.chat_client import Unanswered

        within_side(photo).save(jpeg := io.BytesIO(), "JPEG", quality=90)

        def odds(question: Question) -> float:
            # A large model would explain itself.
            text = question.text + (" Answer yes or no." if "Answer" not in question.text else "")
            reply = self.client.reply(jpeg.getvalue(), text, _MOST_TOKENS)
            return question.odds(_chances(reply, question), reply.answer.text, _UNSAID)

        try:
            # The first goes alone, so that the server has the photo in its cache for the rest.
            first = odds(questions[0])
            with ThreadPoolExecutor(_REQUESTS) as pool:
                return [first, *pool.map(odds, questions[1:])]
        except Unanswered as error:
            raise UnreadablePhoto(f"The judge gave no verdict: {error}") from None


def _chances(reply: "Reply", question: Question) -> dict[str, float]:
    """Of whole first words. A server that gives no probabilities is certain of its answer.

    What would have followed a token that the model did not take is unknown. So such a token counts
    only if it is a whole answer, or if all the answers that it begins agree.
    """
    if not (said := _first_word(without_marks(reply.answer.text))):
        return {}
    chances, start, chance = defaultdict[str, float](float), "", 1.0
    for token in reply.tokens:
        if _first_word(without_marks(start)) == said:
            break
        # Marks before the word, such as "**", say nothing about it.
        if _first_word(without_marks(start + token.token)) and token.logprob is not None:
            for rival in token.top_logprobs or ():
                if rival.token != token.token and rival.logprob is not None:
                    word = question.completed(_first_word(without_marks(start + rival.token)))
                    chances[word] += chance * math.exp(min(rival.logprob, 0))
            chance *= math.exp(min(token.logprob, 0))
        start += token.token
    chances[said] += chance
    return chances


def _first_word(text: str) -> str:
    return found[0] if (found := re.search(r"[^\W_]+", text.lower())) else ""
