"""Joining the words that an edit has left: commas, articles, capitals and the verb's number."""

import itertools
import re
from typing import NamedTuple

from ...grounded.naming.lists import article
from .edits import SUBJECTS, Edit, Items
from .parser import Doc, Token

_SINGULAR = {"are": "is", "were": "was", "have": "has"}


class Word(NamedTuple):
    place: int
    text: str
    # The space after it, if any.
    gap: str


def words_left(edit: Edit) -> list[Word]:
    doc, texts = edit.doc, dict(edit.words)
    for first, items in edit.lists.items():
        _link_items(doc, texts, items)
        _make_verb_agree(texts, doc[first])
    has_capital = edit.sentence.text.lstrip()[0].isupper()
    words: list[Word] = []
    for place, following in itertools.pairwise([*sorted(texts), None]):
        assert place is not None
        text = texts[place]
        next_text = "" if following is None else texts[following]
        is_before_cut = following != place + 1
        is_stray = text in ",;" and (not words or (is_before_cut and next_text in ".,!?;:"))
        # As in "and, she", from "and in her hand, she".
        is_stray |= text == "," and place - 1 not in texts and _ends_in_link(doc, words)
        if is_before_cut and next_text and text.lower() in ("a", "an"):
            text = text[0] + article(next_text)[1:]
        if has_capital and not words:
            text = text[0].upper() + text[1:]
        if words and not is_stray and text[0] in ".,!?;:)":
            words[-1] = _before_mark(doc, words[-1], place, text)
        if not is_stray:
            has_new_neighbour = is_before_cut or next_text != doc[place + 1].text
            words.append(Word(place, text, " " if has_new_neighbour else doc[place].whitespace_))
    if words:
        words[-1] = words[-1]._replace(gap="")
    return words


def _ends_in_link(doc: Doc, words: list[Word]) -> bool:
    return bool(words) and doc[words[-1].place].dep_ in ("cc", "mark")


def _before_mark(doc: Doc, word: Word, place: int, mark: str) -> Word:
    """A mark closes up to a word that is new before it. A stop that had a space keeps that."""
    if word.place == place - 1 and mark == doc[place].text:
        return word
    return word._replace(gap=doc[place - 1].whitespace_ if mark == "." else "")


def _link_items(doc: Doc, texts: dict[int, str], items: Items) -> None:
    """Set the commas and the "and" between the items that are left."""
    between = sorted(set(range(items[0][0], items[-1][-1])).difference(*items))
    conjunction = next((doc[place].text for place in between if doc[place].is_alpha), "")
    has_serial_comma = doc[items[-1][0] - 2].text == ","
    kept = [[place for place in item if place in texts] for item in items]
    kept = [item for item in kept if item]
    for place in between:
        texts.pop(place, None)
    for before, item in itertools.pairwise(kept):
        if not conjunction or item is not kept[-1]:
            link = ","
        elif has_serial_comma and len(kept) > 2:
            link = f", {conjunction}"
        else:
            link = conjunction
        if free := [place for place in between if before[-1] < place < item[0]]:
            texts[free[0]] = link


def _make_verb_agree(texts: dict[int, str], first: Token) -> None:
    """With the list that began with `first`."""
    nouns = [each for each in (first, *first.conjuncts) if each.i in texts]
    if not nouns or first.dep_ not in (*SUBJECTS, "attr") or nouns[0].tag_ != "NN":
        return
    # In "there is a cup and a fork", the verb follows the first noun alone.
    has_new_first = first.dep_ == "attr" and first.i not in texts
    if len(nouns) == 1 or has_new_first:
        for verb in (first.head, *first.head.lefts):
            if verb.i in texts and verb.tag_ in ("VBP", "VBD"):
                texts[verb.i] = _singular(verb)


def _singular(verb: Token) -> str:
    text: str = verb.text
    if verb.lower_ in _SINGULAR:
        return _SINGULAR[verb.lower_]
    if verb.tag_ == "VBD":
        return text
    if re.search("[^aeiou]y$", text):
        return text[:-1] + "ies"
    return text + ("es" if text[-1] in "osxzh" else "s")
