"""Whether what a cut has left still agrees on what is one and what is several."""

import itertools

from .edits import NOUNS, SUBJECTS, Edit
from .parser import Token
from .rejoining import words_left


def numbers_agree(edit: Edit) -> bool:
    faults = (
        _has_lost_a_partner,
        _has_lost_what_it_counts,
        _has_lost_its_plural,
        _has_wrong_article,
        _has_wrong_verb,
    )
    return not any(fault(edit) for fault in faults)


def _has_lost_a_partner(edit: Edit) -> bool:
    """As "others" its "some", "both" its two, and "in total" its number."""
    gone, needy = edit.gone(), set[str]()
    # They may as well speak of the other plurals of its list.
    if any(each.tag_ == "NNS" and not _has_plural_left(edit, each) for each in gone):
        needy |= {"some", "each"}
    if any(each.lower_ in ("some", "one") for each in gone):
        needy |= {"other", "others", "another"}
    if any(each.dep_ == "cc" for each in gone):
        needy |= {"both", "respectively"}
    if any(each.dep_ == "nummod" for each in gone):
        needy |= {"total", "both", "other"}
    return any(word.lower_ in needy and not _stands_alone(word) for word in edit.kept())


def _has_plural_left(edit: Edit, noun: Token) -> bool:
    return any(each.tag_ == "NNS" and each.i in edit.words for each in noun.conjuncts)


def _stands_alone(word: Token) -> bool:
    """As in "some trees", "other people" and "both hands", but not in "the other hand"."""
    if word.lower_ == "both":
        return word.head.lower_ in ("hands", "sides")
    follows_the = word.i > 0 and word.nbor(-1).lower_ == "the"
    is_attribute = word.lower_ in ("some", "each", "other") and word.dep_ in ("det", "amod")
    return is_attribute and not follows_the


def _has_lost_what_it_counts(edit: Edit) -> bool:
    """As "two pets, a dog" and "the phones are: a black one"."""
    counts = [each.i for each in edit.kept() if each.dep_ == "nummod"]
    named = [edit.doc[place] for place in edit.lists if edit.doc[place].dep_ == "appos"]
    if any(first.head.i > place for first in named for place in counts):
        return True
    colon = next((each.i for each in edit.kept() if each.text == ":"), edit.sentence.end)
    if not any(each.dep_ == "cc" and each.i > colon for each in edit.gone()):
        return False
    is_counted = any(place < colon for place in counts)
    return is_counted or not any(each.i > colon and _is_several(each) for each in _left(edit))


def _has_lost_its_plural(edit: Edit) -> bool:
    """As "their" or "which are", where nothing is left that is several."""
    for word in edit.kept():
        start, following = edit.sentence.start, edit.doc[word.i + 1 : word.i + 2]
        if word.tag_ in ("WDT", "WP") and any(map(_is_plural_verb, following)):
            # It speaks of the last list before it.
            start = max((place for place in edit.lists if place < word.i), default=start)
        elif word.lower_ not in ("their", "them", "they"):
            continue
        left = [each for each in _left(edit) if start <= each.i < word.i]
        if any(map(_is_several, edit.doc[start : word.i])) and not any(map(_is_several, left)):
            return True
    return False


def _has_wrong_article(edit: Edit) -> bool:
    """As "a lights"."""
    kept = edit.kept()
    for place, word in enumerate(kept):
        if word.lower_ in ("a", "an") and word.i + 1 not in edit.words:
            later = kept[place + 1 :]
            phrase = list(itertools.takewhile(lambda each: each.pos_ in (*NOUNS, "ADJ"), later))
            if phrase and phrase[-1].tag_ == "NNS":
                return True
    return False


def _has_wrong_verb(edit: Edit) -> bool:
    """As "the row of benches create", "the statues creates" and "the objects are a keyboard"."""
    for word in edit.kept():
        # The parser may give the "and" of a subject to one of its parts.
        if word.dep_ in SUBJECTS and word.tag_ == "NN" and not word.conjuncts:
            has_lost_and = any(t.dep_ == "cc" and t.i not in edit.words for t in word.subtree)
            if has_lost_and and any(map(_is_plural_verb, (word.head, *word.head.lefts))):
                return True
    for first in (edit.doc[place] for place in edit.lists):
        nouns = [each for each in (first, *first.conjuncts) if each.i in edit.words]
        if not nouns or first.dep_ not in (*SUBJECTS, "attr"):
            continue
        verbs = (first.head, *first.head.lefts)
        is_singular = any(each.tag_ == "VBZ" or each.text == "was" for each in verbs)
        if is_singular and nouns[0].tag_ == "NNS" and first.tag_ != "NNS":
            return True
        subjects = [each for each in first.head.lefts if each.dep_ in SUBJECTS and each != first]
        if len(nouns) == 1 and nouns[0].tag_ == "NN" and any(map(_is_several, subjects)):
            return True
    return False


def _is_plural_verb(word: Token) -> bool:
    return bool(word.tag_ == "VBP" or word.text == "were")


def _is_several(word: Token) -> bool:
    """A person may be "they"."""
    return word.tag_ in ("NNS", "NNPS") or word.lower_ in ("and", "person", "they")


def _left(edit: Edit) -> list[Token]:
    """Without the commas and the "and" that shorter lists have lost."""
    return [edit.doc[word.place] for word in words_left(edit)]
