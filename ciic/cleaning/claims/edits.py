"""Removing words from one parsed sentence, with whatever depends on them."""

import itertools
import re
from collections.abc import Sequence

from ...grounded.naming.lists import article
from ...objects.colours import SHADES, WORDS
from ...objects.words import word_set
from .parser import LONE_VERBS, Sentence, Token

SUBJECTS = word_set("nsubj nsubjpass")
_CLAUSES = word_set("acl advcl relcl")
_COMPLEMENTS = word_set("acomp attr dobj oprd prep xcomp")
_SINGULAR = {"are": "is", "were": "was", "have": "has"}


class Edit:
    def __init__(self, sentence: Sentence) -> None:
        self.sentence, self.doc = sentence, sentence.doc
        # Those that are left, by their places.
        self.words: dict[int, str] = {t.i: t.text for t in sentence if not t.is_space}
        # Lists that have lost an item, by their first, with each item's places.
        self.lists: dict[int, list[list[int]]] = {}
        self.is_lost = False

    def remove(self, kind: str, token: Token) -> None:
        """A claim of this kind, by its last word."""
        if token.i not in self.words:
            return
        if kind == "sentence":
            self.is_lost = True
        elif kind == "person" and not (token.conjuncts and self._item(token)):
            # Somebody is there, but perhaps no woman, man or child.
            word = "people" if token.tag_ in ("NNS", "NNPS") else "person"
            self.words[token.i] = word.capitalize() if token.is_title else word
            self._drop(*(each.i for each in token.lefts if each.lower_ in ("little", "small")))
        elif kind == "count":
            self._drop(token.i)
            self.is_lost |= token.head.head.head.lower_ == "total"
        elif kind != "person" and (kind == "object" or not self._adjective(token)):
            self.is_lost |= not self._climb(token)

    def _climb(self, token: Token) -> bool:
        """The one rule: go up to the first phrase that the rest can do without, and remove that."""
        while not self._item(token):
            first = _first(token) if token.pos_ not in ("VERB", "AUX") else token
            if first.dep_ == "ROOT":
                return self._keep_later_clause(first)
            if self._is_optional(first):
                self._cut(first)
                return True
            token = first.head
        return True

    def _is_optional(self, phrase: Token) -> bool:
        role, above = phrase.dep_, phrase.head
        if role == "conj":
            return not any(each.dep_ == "conj" for each in phrase.rights)
        if role == "appos":
            return not phrase.conjuncts
        if role in _CLAUSES:
            # "Both" cannot stay without its "holding a knife".
            return above.pos_ not in ("PRON", "DET", "NUM") and above.dep_ not in ("appos", "dep")
        if above.dep_ in ("appos", "dep", "npadvmod") and above.pos_ in ("PRON", "DET"):
            return False
        if role in ("dep", "npadvmod") and phrase.pos_ in ("PRON", "DET"):
            return True
        # "Next to" and "out of" go as one.
        is_link = role in ("prep", "agent") or (role == "advmod" and phrase.n_rights)
        if not is_link or phrase.lower_ == "of" or above.dep_ in ("prep", "advmod"):
            return False
        if above.pos_ in ("NOUN", "PROPN") or phrase.i < above.i:
            return True
        # "A cup sitting" says nothing, where "two dogs playing" does.
        is_idle = above.dep_ in _CLAUSES and above.lemma_ in ("park", "rest", "see", "sit", "stand")
        others = (t for t in above.rights if t.dep_ in _COMPLEMENTS and t != phrase)
        is_complete = above.lemma_ in LONE_VERBS | {"present", "visible"} and not is_idle
        return is_complete or any(each.i in self.words for each in others)

    def _cut(self, token: Token) -> None:
        """With all below it, the "and" that joined it, and the commas that set it off."""
        start, end, doc = token.left_edge.i, token.right_edge.i, self.doc
        while end > start and (doc[end].is_space or doc[end].text in ".!?"):
            end -= 1
        # The "containing food" after "holding a bottle," may be said of what has gone.
        rest = doc[end + 1 : self.sentence.end]
        follower = next((t for t in rest[1:3] if t.tag_ in ("VBG", "WDT")), None)
        if rest[:1].text == "," and follower is not None:
            end = max(end, (follower.head if follower.tag_ == "WDT" else follower).right_edge.i)
            end -= doc[end].text in ".!?"
        start -= token.dep_ == "conj" and doc[start - 1].dep_ == "cc"
        before, after = (doc[k : k + 1].text == "," for k in (start - 1, end + 1))
        is_inset = before and (not after or token.head.pos_ == "NOUN")
        self._drop(
            *range(start - is_inset, end + 1 + (is_inset and after and token.head.dep_ in SUBJECTS))
        )

    def _item(self, token: Token) -> bool:
        """Remove one noun of a list, if another stays."""
        first = _first(token)
        heads = sorted([first, *first.conjuncts], key=lambda each: each.i)
        if not any(each != token and each.i in self.words for each in heads):
            return False
        # In "some on a chair and others on the floor", the list is one of places.
        is_nouns = all(t.pos_ in ("NOUN", "PROPN") and t.lemma_ != "other" for t in heads)
        needs_two = first.head.lower_ == "between" or any(t.dep_ == "preconj" for t in first.lefts)
        needs_two |= first.head.head.lemma_ in ("blend", "combination", "mix", "mixture")
        if needs_two or not is_nouns or token not in heads or (items := _items(heads)) is None:
            return False
        opener = next((t for t in first.lefts if t.dep_ in ("det", "poss")), None)
        is_bare = not any(t.dep_ in ("det", "poss") or t.lower_ == "other" for t in heads[1].lefts)
        if (
            token == first
            and opener
            and is_bare
            and heads[1].tag_ == "NN"
            and items[1][0] in self.words
        ):
            # In "a fork and knife", the knife needs the article.
            word = self.words[items[1][0]]
            self.words[items[1][0]] = (
                f"{article(word) if opener.lower_ in ('a', 'an') else opener.lower_} {word}"
            )
        self.lists.setdefault(first.i, items)
        self._drop(*items[heads.index(token)])
        # The parser may give the "walking by" of "boats and people walking by" to the boats.
        rest = self.doc[items[-1][-1] + 1 : self.sentence.end]
        if token == heads[-1] and len(rest) and rest[0].dep_ == "acl":
            self._cut(rest[0])
        return True

    def _keep_later_clause(self, verb: Token) -> bool:
        """One that can stand alone, as after "and" or "while"."""
        for other in (t for t in verb.rights if t.pos_ in ("VERB", "AUX") and t.i in self.words):
            roles = {child.dep_: child for child in other.lefts}
            is_while = "mark" in roles and roles["mark"].lower_ == "while"
            subject = next((roles[role] for role in SUBJECTS if role in roles), None)
            if (is_while or other.dep_ == "conj") and subject and subject.pos_ == "NOUN":
                start = other.left_edge.i + is_while
                clause = self.doc[start : other.right_edge.i + 1].text.lower()
                self._drop(*range(self.sentence.start, start))
                return not re.search(r"\b(also|(an)?others?|its?|his|her|the[mi]r?|both)\b", clause)
        return False

    def _adjective(self, word: Token) -> bool:
        """False if it is all that its clause says."""
        start, doc = min([word.i, *(t.i for t in word.lefts if t.dep_ == "advmod")]), self.doc
        start -= start > self.sentence.start and doc[start - 1].lower_ in SHADES

        def is_like(place: int) -> bool:
            return place in self.words and (doc[place].pos_ == "ADJ" or doc[place].lower_ in WORDS)

        after, before = (doc[k : k + 1].text.lower() for k in (word.i + 1, start - 1))
        if after in ("and", ",") and is_like(word.i + 2):
            self._drop(*range(start, word.i + 2))
        elif before in ("and", ",") and is_like(start - 2):
            self._drop(*range(start - 1, word.i + 1))
        elif _first(word).dep_ in ("acomp", "attr"):
            return False
        else:
            # As in "red-brick", a word that is joined to another stays.
            self._drop(*(() if "-" in (before, after) else range(start, word.i + 1)))
        return True

    def _drop(self, *places: int) -> None:
        for place in places:
            self.words.pop(place, None)

    def tokens(self) -> list[tuple[int, str, str]]:
        """What is left: each word's place, its text, and the gap after it."""
        words = dict(self.words)
        for first, items in self.lists.items():
            self._relist(words, self.doc[first], items)
        found: list[tuple[int, str, str]] = []
        places = sorted(words)
        for place, following in zip(places, [*places[1:], None], strict=True):
            word, then = words[place], "" if following is None else words[following]
            is_cut = following != place + 1
            is_stray = word in ",;" and (not found or (is_cut and then in ".,!?;:"))
            if is_cut and then and word.lower() in ("a", "an"):
                word = word[0] + article(then)[1:]
            if not found and self.sentence.text.lstrip()[0].isupper():
                word = word[0].upper() + word[1:]
            if (
                found
                and word[0] in ".,!?;:)"
                and (found[-1][0] != place - 1 or word != self.doc[place].text)
            ):
                found[-1] = (*found[-1][:2], self.doc[place - 1].whitespace_ * (word == "."))
            if not is_stray:
                is_moved = is_cut or then != self.doc[place + 1].text
                found.append((place, word, " " if is_moved else self.doc[place].whitespace_))
        return [*found[:-1], *((place, word, "") for place, word, _ in found[-1:])]

    def _relist(self, words: dict[int, str], first: Token, items: list[list[int]]) -> None:
        """Set the commas and the "and" between the items that are left."""
        between = sorted(set(range(items[0][0], items[-1][-1])).difference(*items))
        joiner = next((self.doc[k].text for k in between if self.doc[k].is_alpha), "")
        is_serial = self.doc[items[-1][0] - 2].text == ","
        kept = [left for item in items if (left := [place for place in item if place in words])]
        for place in between:
            words.pop(place, None)
        for number, (before, item) in enumerate(itertools.pairwise(kept), 2):
            free = [k for k in between if before[-1] < k < item[0]]
            is_last = joiner and number == len(kept)
            link = "," * (len(kept) > 2 and is_serial) + f" {joiner}" if is_last else ","
            if free:
                words[free[0]] = link.strip()
        heads = [each for each in (first, *first.conjuncts) if each.i in words]
        if heads and first.dep_ in (*SUBJECTS, "attr") and heads[0].tag_ == "NN":
            is_there = first.dep_ == "attr" and first.i not in words
            for verb in (first.head, *first.head.lefts) if len(heads) == 1 or is_there else ():
                if verb.i in words and verb.tag_ in ("VBP", "VBD"):
                    words[verb.i] = _singular(verb)


def _first(token: Token) -> Token:
    while token.dep_ == "conj":
        token = token.head
    return token


def _items(heads: Sequence[Token]) -> list[list[int]] | None:
    """The places of each item's tokens. None if anything but "and" and commas lies between."""
    items: list[list[int]] = []
    doc = heads[0].doc
    for head, following in zip(heads, [*heads[1:], None], strict=True):
        end = head.right_edge.i + 1 if following is None else following.left_edge.i
        while doc[end - 1].is_punct or doc[end - 1].is_space or doc[end - 1].dep_ == "cc":
            end -= 1
        places = list(range(head.left_edge.i, end))
        if head.i not in places or re.search(r"\bas well\b|[()]", doc[places[0] : end + 1].text):
            return None
        items.append(places)
    return items


def _singular(verb: Token) -> str:
    if verb.lower_ in _SINGULAR or verb.tag_ == "VBD":
        return str(_SINGULAR.get(verb.lower_, verb.text))
    return (
        re.sub(r"(?<=[^aeiou])y$|(?<=[osxzh])$", lambda m: "ie" if m[0] else "e", verb.text) + "s"
    )
