"""The chances of whole answers, from those of their tokens."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

Tokens = tuple[int, ...]
# A start of an answer that is less likely than this is not followed to its end.
_WORTH_FOLLOWING = 0.002


class Spellings:
    """Some words, however an answer may begin with them, as a tree of tokens."""

    def __init__(self, tokenizer: Any, words: Sequence[str]) -> None:
        self.words: dict[Tokens, str] = {
            tuple(tokenizer.encode(gap + form, add_special_tokens=False)): word
            for word in words
            for form in (word, word.capitalize(), word.upper())
            for gap in ("", " ")
        }
        # The tokens that go on from each start.
        self.following: dict[Tokens, set[int]] = {}
        for tokens in self.words:
            for length, token in enumerate(tokens):
                self.following.setdefault(tokens[:length], set()).add(token)


class Answering:
    """One question, as far as the model has answered it."""

    def __init__(self, spellings: Spellings) -> None:
        self.spellings = spellings
        self._chances = {Tokens(): 1.0}
        # The likeliest first token, for an error message.
        self.said = 0

    def note(self, start: Tokens, chances: Mapping[int, float], likeliest: int) -> list[Tokens]:
        """Take the chances of the token after `start`. Returns the starts to ask about next."""
        following, further = self.spellings.following, []
        if not start:
            self.said = likeliest
        for token in following.get(start, ()):
            longer = (*start, token)
            self._chances[longer] = self._chances[start] * chances[token]
            if longer in following and self._chances[longer] > _WORTH_FOLLOWING:
                further.append(longer)
        return further

    def by_word(self) -> dict[str, float]:
        """The chance of "1" does not count that of "10"."""
        own = dict(self._chances)
        for tokens, chance in self._chances.items():
            own[tokens[:-1]] -= chance
        found = defaultdict[str, float](float)
        for tokens in own.keys() & self.spellings.words.keys():
            found[self.spellings.words[tokens]] += max(0, own[tokens])
        return found
