"""Whether what a cut has left of a sentence is whole.

The parser errs, so no cut is trusted for the way that it was made. Each function here finds one
kind of thing that a sentence cannot lose.
"""

import itertools
import re

from ...diagnostics.grammar import is_broken
from ...objects.words import word_set
from .agreement import numbers_agree
from .edits import NOUNS, SUBJECTS, VERBS, Edit, can_act
from .figures import unclaimed
from .parser import Doc, Sentence, Token, parse
from .rejoining import words_left

_FINITE = word_set("MD VB VBD VBP VBZ")
# These stand for a thing that is named elsewhere, and say nothing alone.
_STAND_INS = word_set("another both each one other others some")
# A phrase seldom ends with one of these.
_LEADING_ON = word_set("fashion less manner more most next place way")
_PAIRS = {"(": ")", "[": "]", "{": "}", "\u201c": "\u201d"}


def is_whole(edit: Edit) -> bool:
    text = "".join(word + gap for _, word, gap in words_left(edit))
    if _has_broken_words(edit, text) or _has_broken_marks(edit, text):
        return False
    faults = (
        _has_lost_a_start,
        _has_lost_an_end,
        _has_open_list,
        _has_stray_words,
        _has_lost_its_owner,
    )
    if any(fault(edit) for fault in faults) or not numbers_agree(edit):
        return False
    after = next(parse([text]))
    return not (_has_lost_a_hedge(edit, after) or _has_lost_its_clause(edit, after))


def unpaired(text: str) -> list[int]:
    """For each kind of bracket and quotation mark, how many lack their partner."""
    return [text.count('"') % 2, *(text.count(a) - text.count(b) for a, b in _PAIRS.items())]


def _has_broken_words(edit: Edit, text: str) -> bool:
    words, old = (re.findall(r"\w+", each.lower()) for each in (text, edit.sentence.text))
    is_question = edit.sentence.text.rstrip().endswith("?")
    return len(words) < 2 or is_question or (is_broken(words) and not is_broken(old))


def _has_broken_marks(edit: Edit, text: str) -> bool:
    """A bracket without its partner, or two marks with nothing between them."""

    def clashes(text: str) -> int:
        return len(re.findall(r"[-(\[{,;:\u2013\u2014]\s*[)\]},;:.!?\u2013\u2014]", text))

    before = edit.sentence.text
    return unpaired(text) != unpaired(before) or clashes(text) > clashes(before)


def _has_lost_a_start(edit: Edit) -> bool:
    """As "Is a sign" and "Car on a street". Only a plural can do without its number."""
    for word in edit.kept():
        lefts = [each for each in word.lefts if not each.is_punct]
        if lefts and not any(edit.has_left(each) for each in lefts):
            opens = word.i == min(edit.words) and word.pos_ in NOUNS
            is_plural = word.tag_ == "NNS" and len(lefts) == 1
            if word.tag_ in _FINITE or (opens and not is_plural):
                return True
    return False


def _has_lost_an_end(edit: Edit) -> bool:
    """As "and others", "wearing a dress and standing", and "side by side, their fur"."""
    for word in (word for word in edit.kept() if _ends_at_a_cut(edit, word)):
        owner = word.head.head if word.head.lower_ == "of" else word
        is_later_verb = word.dep_ == "conj" and word.tag_ == "VBG" and not word.n_lefts
        if owner.lower_ in _STAND_INS or word.lower_ in _LEADING_ON or is_later_verb:
            return True
        part = _part_around(edit, word)
        had_verb = any(each.pos_ in VERBS for each in part)
        left = [each for each in part if each.i in edit.words]
        has_verb = any(each.pos_ in VERBS for each in left)
        is_added = part[0].i > edit.sentence.root.i and word.dep_ not in ("conj", "cc")
        if is_added and had_verb and not has_verb:
            return True
        # As "while another child", but not "while on a bike".
        opening = [each.i for each in left if each.lower_ == "while" and each.i < word.i]
        clause = [each for each in left if opening and opening[-1] < each.i <= word.i]
        if clause and not any(each.pos_ in (*VERBS, "ADP") for each in clause):
            return True
    return False


def _ends_at_a_cut(edit: Edit, word: Token) -> bool:
    """Whether its phrase went on, and now ends with it."""
    after = edit.doc[word.i + 1 : edit.sentence.end]
    if word.is_punct or not len(after) or after[0].i in edit.words or after[0].is_punct:
        return False
    following = next((each for each in after if each.i in edit.words), None)
    return following is None or following.is_punct or following.dep_ == "cc"


def _part_around(edit: Edit, word: Token) -> Sentence:
    """The words between two commas."""
    # Not that of "a busy, urban street".
    commas = [t.i for t in edit.sentence[1:] if t.text == "," and t.nbor(-1).dep_ != "amod"]
    start = max((place + 1 for place in commas if place < word.i), default=edit.sentence.start)
    end = min((place for place in commas if place > word.i), default=edit.sentence.end)
    return edit.doc[start:end]


def _has_open_list(edit: Edit) -> bool:
    """As "a cup, a spoon": the list began earlier than the parser saw, and its "and" has gone."""
    for items in edit.lists.values():
        left = [item for item in items if not edit.words.keys().isdisjoint(item)]
        start = items[0][0]
        if len(left) > 1 or start < edit.sentence.start + 2:
            continue
        noun, comma = edit.doc[start - 2], edit.doc[start - 1]
        follows_noun = comma.text == "," and comma.i in edit.words and noun.pos_ in NOUNS
        # But "On the table, a cup" has no list.
        if follows_noun and not any(_is_opening(each) for each in (noun, *noun.ancestors)):
            return True
    return False


def _is_opening(phrase: Token) -> bool:
    return phrase.dep_ in ("prep", "advcl", "advmod") and phrase.i < phrase.head.i


def _has_stray_words(edit: Edit) -> bool:
    """Words after a cut that were said of a noun in it: "parked", or ", likely a kitchen"."""
    for earlier, word in itertools.pairwise(edit.kept()):
        cut = [each for each in edit.doc[earlier.i + 1 : word.i] if not each.is_punct]
        if not cut or not (cut[-1].pos_ in (*NOUNS, "PRON") or cut[-1].lower_ in _STAND_INS):
            continue
        start = word.i + word.is_punct
        if [each.pos_ for each in edit.doc[start : start + 2]] == ["ADV", "DET"]:
            return True
        # They also fit an item of the same list, or somebody who acts.
        fits = earlier.pos_ in NOUNS and (cut[0].dep_ == "cc" or can_act(earlier))
        if word.tag_ in ("VBG", "VBN", "WDT", "WP") and word.dep_ != "amod" and not fits:
            return True
        # As "boys and khaki pants", from "boys in shirts and khaki pants".
        is_listed = word.dep_ == "cc" and cut[0].pos_ == "ADP" and can_act(earlier)
        if is_listed and not all(map(can_act, earlier.conjuncts)):
            return True
    return False


def _has_lost_its_owner(edit: Edit) -> bool:
    """As "His surfboard", from "A man and his surfboard"."""
    for word in edit.kept():
        if word.lower_ in ("his", "her"):
            owners = [each for each in edit.doc[edit.sentence.start : word.i] if can_act(each)]
            if owners and not any(each.i in edit.words for each in owners):
                return True
    return False


def _has_lost_a_hedge(edit: Edit, after: Doc) -> bool:
    """A hedge or a simile that has lost its first word would become a claim."""
    before, silent = edit.sentence, unclaimed(edit.doc)
    was_silent = {t.lower_ for t in before if t.i in silent and t.pos_ == "NOUN"}
    was_silent -= {t.lower_ for t in before if t.i not in silent}
    silent = unclaimed(after)
    return any(t.lower_ in was_silent and t.i not in silent for t in after)


def _has_lost_its_clause(edit: Edit, after: Doc) -> bool:
    """What had a subject and a verb must still have them."""
    if _is_clause(after) or not _is_clause(edit.sentence):
        return False
    # The parser takes the verb of a short "A bear sits" for a noun.
    root = edit.sentence.root
    subjects = (each for each in root.children if each.dep_ in SUBJECTS)
    return root.i not in edit.words or not any(edit.has_left(each) for each in subjects)


def _is_clause(tokens: Sentence) -> bool:
    return any(t.dep_ in (*SUBJECTS, "expl") and t.head.pos_ in VERBS for t in tokens)
