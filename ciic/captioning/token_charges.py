"""From what each object costs to what each token costs, for any model's tokenizer.

A term is a word or a phrase that names an object. A run is the tokens with which a term begins.
"""

import bisect
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Words that start like an object's name, which a tokenizer's pieces do not reveal.
_OTHER_WORDS = ("bulldozer", "dough", "flaming", "grey", "hamburg", "mop", "orange", "roost")
# With which byte-level BPE and SentencePiece mark a space.
_SPACE_MARKS = ("\u0120", "\u2581")

Run = tuple[int, ...]


class Term(NamedTuple):
    words: tuple[str, ...]
    # Among the costs.
    column: int


class _Spelling(NamedTuple):
    column: int
    # After this many of its tokens, it can become nothing else.
    certain_after: int


class _NextTokens(NamedTuple):
    # [N], and what each costs each photo, [B, N].
    tokens: Tensor
    charges: Tensor


class TokenCharges:
    """A run has paid for the cheapest term that it is certain to be. Each next token pays the rest.

    "Gira" can only become a giraffe, so it pays. "To", "snow" and "hot" start other words too, so
    only "aster", "board" and "dog" do.
    """

    def __init__(self, tokenizer: Any, terms: Sequence[Term], costs: Tensor) -> None:
        """`costs` is [B, columns]."""
        self.continues_word, self.ends_in_letter = _letters(tokenizer)
        self.vocabulary_size = len(self.continues_word)
        self.paid = _paid_by_runs(_spellings(tokenizer, tuple(terms)), costs)
        self.longest_run = max(map(len, self.paid))
        following: dict[Run, dict[int, Tensor]] = defaultdict(dict)
        for run, cost in self.paid.items():
            following[run[:-1]][run[-1]] = cost - self.paid.get(run[:-1], 0)
        self.next_tokens = {
            run: _NextTokens(torch.tensor(list(each)), torch.stack(list(each.values()), dim=1))
            for run, each in following.items()
        }

    def after(self, written: Sequence[int], photo: int) -> Tensor:
        """[V]: what each token costs as the next. A refund is negative."""
        charges = torch.zeros(self.vocabulary_size)
        # The longest run comes last, and decides: after "hot", "dog" is no dog.
        for start in reversed(range(len(written) + 1)):
            run = tuple(written[start:])
            follows_letter = start > 0 and written[start - 1] in self.ends_in_letter
            if run and follows_letter and self.continues_word[run[0] % self.vocabulary_size]:
                # No term begins inside a word.
                continue
            if run in self.paid:
                # "Car" has paid, and gets that back if it goes on to "carousel".
                charges[self.continues_word] = -self.paid[run][photo]
            if following := self.next_tokens.get(run):
                own = following.charges[photo]
                if follows_letter and not run:
                    own = own.masked_fill(self.continues_word[following.tokens], 0)
                charges[following.tokens] = own
        return charges


def _paid_by_runs(spellings: dict[Run, _Spelling], costs: Tensor) -> dict[Run, Tensor]:
    """Each is [B]."""
    columns: dict[Run, set[int]] = defaultdict(set)
    for tokens, spelling in spellings.items():
        for length in range(spelling.certain_after, len(tokens) + 1):
            columns[tokens[:length]].add(spelling.column)
    # A whole term is charged as itself, whatever it may still become.
    for tokens, spelling in spellings.items():
        columns[tokens] = {spelling.column}
    return {run: costs[:, sorted(each)].amin(dim=1) for run, each in columns.items()}


@functools.lru_cache(maxsize=1)
def _letters(tokenizer: Any) -> tuple[Tensor, frozenset[int]]:
    """Whether each token goes on with the word before it, and the tokens that end in a letter."""
    pieces = tokenizer.get_vocab()
    marks_spaces = any(piece.startswith(_SPACE_MARKS) for piece in pieces)
    continuing = re.compile("[A-Za-z]" if marks_spaces else "##[A-Za-z]")
    continues_word = torch.zeros(max(pieces.values()) + 1, dtype=torch.bool)
    continues_word[[token for piece, token in pieces.items() if continuing.match(piece)]] = True
    ends_in_letter = [token for piece, token in pieces.items() if re.search("[A-Za-z]$", piece)]
    return continues_word, frozenset(ends_in_letter)


@functools.lru_cache(maxsize=1)
def _spellings(tokenizer: Any, terms: tuple[Term, ...]) -> dict[Run, _Spelling]:
    """Each way to write each term, by its tokens."""
    speller, spellings = _Speller(tokenizer), {}
    for term in terms:
        text = " ".join(term.words)
        cases = (text, text.capitalize(), text.title(), text.upper())
        for written in {space + case for case in cases for space in " \n"}:
            tokens = speller.encode(written)
            if tokens and tokenizer.unk_token_id not in tokens:
                spellings[tokens] = _Spelling(term.column, speller.certain_after(tokens, term))
    return spellings


class _Speller:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        marks = "".join(_SPACE_MARKS) + "#"
        self.pieces = {piece.lstrip(marks).lower() for piece in tokenizer.get_vocab()}
        self.sorted_pieces = sorted(self.pieces)
        self.can_only_become = functools.cache(self._can_only_become)

    def encode(self, text: str) -> Run:
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        # A line break, and in SentencePiece a leading space, may be a token of its own.
        return tuple(itertools.dropwhile(lambda token: not self._decode([token]), tokens))

    def certain_after(self, tokens: Run, term: Term) -> int:
        last_word = term.words[-1]
        last_word_start = len(" ".join(term.words)) - len(last_word)
        for length in range(1, len(tokens)):
            begun = self._decode(tokens[:length]).lower()[last_word_start:]
            if self.can_only_become(begun, last_word):
                return length
        return len(tokens)

    def _can_only_become(self, begun: str, word: str) -> bool:
        if not begun or not word.startswith(begun):
            return False
        rest = word.removeprefix(begun)
        is_compound = len(rest) > 3 and rest in self.pieces
        if is_compound or any(other.startswith(begun) for other in _OTHER_WORDS):
            return False
        pieces = self.sorted_pieces
        longer = pieces[bisect.bisect(pieces, begun) : bisect.bisect(pieces, begun + "\uffff")]
        return all(word.startswith(other) or other.startswith(word) for other in longer)

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens).strip())
