"""Removing words from one parsed sentence, with whatever depends on them.

A word's place is its number in the parsed text. Roles and tags are spaCy's.
"""

import re
from collections.abc import Iterable, Sequence

from ...grounded.naming.lists import article
from ...objects.classes import coco_class
from ...objects.colours import SHADES, WORDS
from ...objects.modifiers import ANIMALS
from ...objects.words import word_set
from .parser import LONE_VERBS, Sentence, Token

SUBJECTS = word_set("nsubj nsubjpass")
_CLAUSES = word_set("acl advcl relcl")
_COMPLEMENTS = word_set("acomp attr dobj oprd prep xcomp")
_DETERMINERS = word_set("det poss")
NOUNS, VERBS = word_set("NOUN PROPN"), word_set("VERB AUX")
# "A cup sitting" says nothing, where "two dogs playing" does.
_IDLE_VERBS = word_set("park rest see sit stand")
# As in ", adding to the scene", these speak of the whole clause before them.
_COMMENTS = word_set("""add create display emphasize give highlight include indicate make provide
    show showcase suggest""")
_MIXTURES = word_set("blend combination mix mixture")
_REFERS_BACK = re.compile(r"\b(also|(an)?others?|its?|his|her|the[mi]r?|both)\b")

# The places of each item of a list.
Items = list[list[int]]


class Edit:
    def __init__(self, sentence: Sentence, reach: int = 0) -> None:
        """`reach` is by how many phrases each cut goes further than it must."""
        self.sentence, self.doc, self.reach = sentence, sentence.doc, reach
        # The words that are left, by their places.
        self.words: dict[int, str] = {t.i: t.text for t in sentence if not t.is_space}
        # The lists that have lost an item, by the place of their first noun.
        self.lists: dict[int, Items] = {}
        # Whether the whole sentence must go.
        self.is_lost = False

    def kept(self) -> list[Token]:
        return [self.doc[place] for place in self.words]

    def gone(self) -> list[Token]:
        return [token for token in self.sentence if token.i not in self.words]

    def has_left(self, word: Token) -> bool:
        """Whether this word is still there, or another of its list."""
        return any(each.i in self.words for each in (word, *word.conjuncts))

    def remove(self, kind: str, token: Token) -> None:
        """Remove a claim of this kind, which is given by its last word."""
        if token.i not in self.words:
            return
        if kind == "sentence":
            self.is_lost = True
        elif kind == "person":
            self._remove_person(token)
        elif kind == "count":
            self._drop([token.i])
        elif kind == "object" or not self._remove_adjective(token):
            self._remove_phrase(token)
            # It may stand in the very clause that was kept.
            self.is_lost |= token.i in self.words

    def _remove_person(self, token: Token) -> None:
        """Somebody is there, but perhaps no woman, man or child."""
        if token.conjuncts and self._remove_item(token):
            return
        word = "people" if token.tag_ in ("NNS", "NNPS") else "person"
        self.words[token.i] = word.capitalize() if token.is_title else word
        self._drop(each.i for each in token.lefts if each.lower_ in ("little", "small"))

    def _remove_phrase(self, token: Token) -> None:
        """The one rule: go up to the first phrase that the rest can do without, and remove that."""
        false, spare = token, self.reach
        # A list that gave a broken cut was misread, so a wider cut does not pick among its items.
        while self.reach or not self._remove_item(token):
            phrase = token if token.pos_ in VERBS else _first_of_list(token)
            if phrase.dep_ == "ROOT":
                if not self._keep_later_clause(phrase):
                    self.is_lost = True
                return
            is_optional = self._is_optional(phrase)
            if is_optional and not spare:
                if not self._keep_later_action(phrase, false):
                    self._cut(phrase)
                return
            if spare and (is_optional or token.conjuncts):
                spare -= 1
            token = phrase.head

    def _is_optional(self, phrase: Token) -> bool:
        role, above = phrase.dep_, phrase.head
        if role == "conj":
            return not any(each.dep_ == "conj" for each in phrase.rights)
        if role == "appos":
            return not phrase.conjuncts
        if role in _CLAUSES:
            # "The impression" cannot stay without its "that".
            if (
                role == "acl"
                and phrase.left_edge.dep_ == "mark"
                and phrase.left_edge.text == "that"
            ):
                return False
            # "Both" cannot stay without its "holding a knife".
            return above.pos_ not in ("PRON", "DET", "NUM") and above.dep_ not in ("appos", "dep")
        if above.dep_ in ("appos", "dep", "npadvmod") and above.pos_ in ("PRON", "DET"):
            return False
        if role in ("dep", "npadvmod") and phrase.pos_ in ("PRON", "DET"):
            return True
        is_preposition = role in ("prep", "agent") or (role == "advmod" and phrase.n_rights)
        # "Next to" and "out of" go as one, so their second words cannot go alone.
        if not is_preposition or phrase.lower_ == "of" or above.dep_ in ("prep", "advmod"):
            return False
        if above.pos_ in NOUNS or phrase.i < above.i:
            return True
        return self._is_complete_without(above, phrase)

    def _is_complete_without(self, verb: Token, phrase: Token) -> bool:
        if verb.lemma_ in ("keep", "put"):
            return False
        is_idle = verb.dep_ in _CLAUSES and verb.lemma_ in _IDLE_VERBS
        if verb.lemma_ in LONE_VERBS | {"present", "visible"} and not is_idle:
            return True
        others = [each for each in verb.rights if each.dep_ in _COMPLEMENTS and each != phrase]
        # What a comma sets off completes nothing.
        return any(
            each.i in self.words and self._word_at(each.left_edge.i - 1) != "," for each in others
        )

    def _cut(self, phrase: Token) -> None:
        """Remove it with all below it, the "and" that joined it, and the commas that set it off."""
        first, last = phrase.left_edge.i, self._last_place(phrase)
        if phrase.dep_ == "conj" and self.doc[first - 1].dep_ == "cc":
            first -= 1
        has_comma_before = self._word_at(first - 1) == ","
        has_comma_after = self._word_at(last + 1) == ","
        if has_comma_before and (not has_comma_after or phrase.head.pos_ == "NOUN"):
            first -= 1
            # No comma parts a subject from its verb.
            if has_comma_after and phrase.head.dep_ in SUBJECTS:
                last += 1
        if self._word_at(first - 1) + self._word_at(last + 1) == "()":
            first, last = first - 1, last + 1
        self._drop(range(first, last + 1))

    def _last_place(self, phrase: Token) -> int:
        """Of the words that go with a phrase. The sentence's stop is not among them."""
        doc, last = self.doc, phrase.right_edge.i
        while last > phrase.left_edge.i and (doc[last].is_space or doc[last].text in ".!?"):
            last -= 1
        # The "containing food" after "holding a bottle," may be said of what has gone.
        rest = doc[last + 1 : self.sentence.end]
        follower = next((each for each in rest[1:3] if each.tag_ in ("VBG", "WDT")), None)
        if rest[:1].text == "," and follower is not None:
            verb = follower.head if follower.tag_ == "WDT" else follower
            last = max(last, verb.right_edge.i)
            if doc[last].text in ".!?":
                last -= 1
        return int(last)

    def _remove_item(self, noun: Token) -> bool:
        """Remove one noun of a list. False if it is in none, or if the list cannot spare it."""
        first = _first_of_list(noun)
        nouns = sorted([first, *first.conjuncts], key=lambda each: each.i)
        if not any(each != noun and each.i in self.words for each in nouns):
            return False
        # In "some on a chair and others on the floor", the list is one of places.
        are_things = all(each.pos_ in NOUNS and each.lemma_ != "other" for each in nouns)
        if _needs_two(first) or not are_things or noun not in nouns:
            return False
        items = _items(nouns)
        if items is None:
            return False
        if noun == first:
            self._pass_on_determiner(first, nouns[1], items[1][0])
        self.lists.setdefault(first.i, items)
        self._drop(items[nouns.index(noun)])
        # The parser may give the "walking by" of "boats and people walking by" to the boats.
        rest = self.doc[items[-1][-1] + 1 : self.sentence.end]
        if noun == nouns[-1] and len(rest) and rest[0].dep_ == "acl":
            self._cut(rest[0])
        return True

    def _pass_on_determiner(self, first: Token, second: Token, place: int) -> None:
        """In "a fork and knife", the knife needs the article. Its item starts at `place`."""
        determiner = next((each for each in first.lefts if each.dep_ in _DETERMINERS), None)
        has_own = any(each.dep_ in _DETERMINERS or each.lower_ == "other" for each in second.lefts)
        if (
            not determiner
            or determiner.i not in self.words
            or has_own
            or second.tag_ != "NN"
            or place not in self.words
        ):
            return
        word = self.words[place]
        # With all the words of "the rider's".
        opening = self.doc[determiner.left_edge.i : determiner.right_edge.i + 1].text
        if determiner.left_edge.pos_ != "PROPN":
            opening = opening[0].lower() + opening[1:]
        if opening in ("a", "an"):
            opening = article(word)
        self.words[place] = f"{opening} {word}"

    def _keep_later_clause(self, verb: Token) -> bool:
        """Keep only a clause after "and" or "while". False if none can stand alone."""
        for other in verb.rights:
            if other.pos_ not in VERBS or other.i not in self.words:
                continue
            by_role = {child.dep_: child for child in other.lefts}
            is_while = "mark" in by_role and by_role["mark"].lower_ == "while"
            subject = next((by_role[role] for role in SUBJECTS if role in by_role), None)
            stands_alone = "expl" in by_role or (subject and subject.pos_ == "NOUN")
            if (is_while or other.dep_ == "conj") and stands_alone:
                start = other.left_edge.i + 1 if is_while else other.left_edge.i
                self._drop(range(self.sentence.start, start))
                clause = self.doc[start : other.right_edge.i + 1].text.lower()
                return not _REFERS_BACK.search(clause)
        return False

    def _keep_later_action(self, verb: Token, false: Token) -> bool:
        """Of "a man sitting on a couch, holding a cup", keep "a man holding a cup"."""
        if self.reach or verb.dep_ != "acl" or not can_act(verb.head):
            return False
        # The parser gives it to this verb, or to the sentence's.
        after = self.doc[verb.right_edge.i + 2 : min(verb.right_edge.i + 3, self.sentence.end)]
        for later in (*verb.rights, *after):
            is_action = later.tag_ == "VBG" and later.lemma_ not in _COMMENTS
            is_apart = later.i > false.i and self._word_at(later.i - 1) in (",", "and")
            if is_action and is_apart and later.i in self.words:
                if any(t.lower_ in ("it", "them") for t in self.doc[later.i : self.sentence.end]):
                    return False
                self._drop(range(verb.left_edge.i, later.i))
                return True
        return False

    def _remove_adjective(self, word: Token) -> bool:
        """False if it is all that its clause says."""
        start = min([word.i, *(each.i for each in word.lefts if each.dep_ == "advmod")])
        if start > self.sentence.start and self._word_at(start - 1) in SHADES:
            start -= 1
        before, after = self._word_at(start - 1), self._word_at(word.i + 1)
        if after in ("and", ",") and self._is_adjective(word.i + 2):
            self._drop(range(start, word.i + 2))
        elif before in ("and", ",") and self._is_adjective(start - 2):
            self._drop(range(start - 1, word.i + 1))
        elif _first_of_list(word).dep_ in ("acomp", "attr"):
            return False
        # As in "red-brick", a word that is joined to another stays.
        elif "-" not in (before, after):
            self._drop(range(start, word.i + 1))
        return True

    def _is_adjective(self, place: int) -> bool:
        if place not in self.words:
            return False
        return self.doc[place].pos_ == "ADJ" or self.doc[place].lower_ in WORDS

    def _word_at(self, place: int) -> str:
        """In lower case. Outside the text it is empty."""
        return str(self.doc[place : place + 1].text.lower())

    def _drop(self, places: Iterable[int]) -> None:
        for place in places:
            self.words.pop(place, None)


def can_act(noun: Token) -> bool:
    return coco_class(noun.lower_) in ("person", *ANIMALS)


def _first_of_list(token: Token) -> Token:
    while token.dep_ == "conj":
        token = token.head
    return token


def _needs_two(first: Token) -> bool:
    """As the lists after "between", "both" and "a mix of" do."""
    if first.head.lower_ == "between" or first.head.head.lemma_ in _MIXTURES:
        return True
    return any(each.dep_ == "preconj" for each in first.lefts)


def _items(nouns: Sequence[Token]) -> Items | None:
    """None if anything but "and" and commas lies between the nouns' phrases."""
    items, doc = [], nouns[0].doc
    for noun, following in zip(nouns, [*nouns[1:], None], strict=True):
        end = noun.right_edge.i + 1 if following is None else following.left_edge.i
        while doc[end - 1].is_punct or doc[end - 1].is_space or doc[end - 1].dep_ == "cc":
            end -= 1
        places = list(range(noun.left_edge.i, end))
        if noun.i not in places or re.search(r"\bas well\b|[()]", doc[places[0] : end + 1].text):
            return None
        items.append(places)
    return items
