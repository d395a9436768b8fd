"""Taking claims out of a caption: the least that leaves a whole sentence, and nothing added."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from captioner.metrics.grammar import is_broken
from captioner.naming.lists import article
from captioner.objects.words import word_set

from ..colours import WORDS
from .claims import tokens_of
from .parser import Doc, Sentence, Token

Change = dict[str, Any]

_SUBJECTS = word_set("nsubj nsubjpass")
_CLAUSES = word_set("acl advcl relcl")
_SHADES = word_set("bright dark deep light pale vibrant vivid")
# These verbs are whole without a phrase after them.
_COMPLETE = word_set("""cook dance drink eat fly graze jump laugh park play pose relax rest ride run
    see sit skate ski sleep smile stand surf swim travel wait walk work""")
# And these adjectives. "Close" is not, nor "full".
_LONE = word_set("present visible")
# After such a word, a phrase only adds to the noun before it.
_EXAMPLES = word_set("as including like")
_MIXES = word_set("blend combination mix mixture")
_REFERRING = word_set("""another both each he her his it its one others she some their them these
    they this those""")
_SINGULAR = {"are": "is", "were": "was", "have": "has"}
_BULLET = re.compile(r"\s*(?:(?:[-*\u2022]|\d+[.)])\s+)?")


def prune(doc: Doc, doubts: Sequence[Mapping[str, Any]]) -> list[Change]:
    """One change for each sentence that has a doubt. `doubts` are objects and claims."""
    changes: list[Change] = []
    # What the sentences just before were removed for.
    lost: set[str] = set()
    for sentence in doc.sents:
        edit, reasons = _Edit(sentence), []
        for doubt in doubts:
            for tokens in (tokens_of(doc, span) for span in doubt["spans"]):
                if tokens and sentence.start <= tokens[-1].i < sentence.end:
                    edit.remove(doubt.get("kind", "object"), tokens[-1])
                    reasons.append({key: doubt[key] for key in ("words", "name", "probability")})
        is_orphan = bool(lost) and _refers_back(sentence, lost)
        after = "" if is_orphan else edit.text()
        lost = set() if after else lost | {reason["name"] for reason in reasons}
        if reasons or is_orphan:
            before = sentence.text.strip()
            start = sentence.start_char + sentence.text.index(before)
            change = {"start": start, "end": start + len(before), "before": before, "after": after}
            changes.append(change | {"doubts": list({r["words"]: r for r in reasons}.values())})
    return changes


def changed(caption: str, changes: Iterable[Change]) -> str:
    """The caption, with its accents composed, after these changes."""
    for change in sorted(changes, key=lambda each: -each["start"]):
        head, tail = caption[: change["start"]], caption[change["end"] :]
        if not change["after"]:
            # Of the space on both sides, the wider break stays.
            gaps = head[len(head.rstrip()) :], tail[: len(tail) - len(tail.lstrip())]
            gap = max(gaps, key=lambda each: each.count("\n"))
            head, tail = head.rstrip(), tail.lstrip()
            head += gap * bool(head and tail)
        caption = head + change["after"] + tail
    return caption


def _refers_back(sentence: Sentence, lost: set[str]) -> bool:
    """As "It is red" or "One of them is near", which cannot stay after what they speak of."""
    for subject in (each for each in sentence.root.children if each.dep_ in _SUBJECTS):
        first = subject.left_edge.lower_
        if first in ("he", "her", "his", "she"):
            return "person" in lost
        is_whole_photo = subject.lemma_ in ("image", "photo", "picture", "scene")
        is_dummy = first == "it" and sentence.root.lemma_ in ("appear", "seem", "look")
        return first in _REFERRING and not (is_whole_photo or is_dummy)
    return False


class _Edit:
    """Of one sentence. Whatever cannot be cut out safely takes the whole sentence with it."""

    def __init__(self, sentence: Sentence) -> None:
        self.sentence, self.doc = sentence, sentence.doc
        self.gone, self.doubted = set[int](), set[int]()
        # Lists that have lost an item, by their first, with each item's tokens.
        self.lists: dict[int, list[list[int]]] = {}
        self.words = {token.i: token.text for token in sentence}
        self.is_lost = False

    def remove(self, kind: str, token: Token) -> None:
        if token.i not in self.gone:
            removers = {"object": self._noun, "colour": self._colour, "count": self._count}
            removers["person"] = self._person
            self.is_lost |= not removers[kind](token)

    def text(self) -> str:
        if self.is_lost:
            return ""
        if not self.gone and all(self.words[token.i] == token.text for token in self.sentence):
            return str(self.sentence.text.strip())
        before = self.sentence.text.strip()
        bullet, text = _BULLET.match(before), self._joined()
        assert bullet
        text = re.sub(r"\s*,(\s*,)+", ",", re.sub(r"\(\s*\)", "", text))
        text = re.sub(r"\s*[,;]\s*(?=[.!?;:]|$)|\s+(?=[,.!?;:])", "", " ".join(text.split()))
        text = text.removeprefix(bullet[0]).lstrip(", ")
        if before[bullet.end() :][:1].isupper():
            text = text[:1].upper() + text[1:]
        words, old = (re.findall(r"\w+", each.lower()) for each in (text, before))
        is_spoilt = len(words) < 2 or (is_broken(words) and not is_broken(old))
        return "" if is_spoilt or self._is_lopsided() else bullet[0] + text

    def _is_lopsided(self) -> bool:
        """As "Is the dog?", "and others" without its "some", or "some" without its books."""
        kept = [t for t in self.sentence if t.i not in self.gone and not t.is_punct]
        for before, token in itertools.pairwise(kept):
            between = self.doc[before.i + 1 : token.i]
            is_parted = between.text.endswith(",") and any(t.tag_ == "NNS" for t in between)
            if is_parted and token.lower_ in ("some", "each"):
                return True
        first = next((k for k in sorted(self.gone) if self.doc[k].lower_ in ("some", "one")), None)
        rest = () if first is None else self.doc[first : self.sentence.end]
        return self.sentence.text.rstrip().endswith("?") or any(
            t.lower_ in ("others", "another") and t.i not in self.gone for t in rest
        )

    def _joined(self) -> str:
        words = {place: word for place, word in self.words.items() if place not in self.gone}
        for first, items in self.lists.items():
            self._relist(words, self.doc[first], items)
        places, parts = sorted(words), []
        for place, following in zip(places, [*places[1:], None], strict=True):
            word = words[place]
            if following is not None and following > place + 1 and word.lower() in ("a", "an"):
                word = word[0] + article(words[following])[1:]
            gap = self.doc[place].whitespace_ if following == place + 1 else " "
            parts.append(word + gap)
        return "".join(parts)

    def _relist(self, words: dict[int, str], first: Token, items: list[list[int]]) -> None:
        """Set the commas and the "and" between the items that are left."""
        between = set(range(items[0][0], items[-1][-1])).difference(*items)
        joiner = next((self.doc[k].text for k in sorted(between) if self.doc[k].is_alpha), "")
        for place in between:
            words.pop(place, None)
        kept = [left for item in items if (left := [place for place in item if place in words])]
        for number, item in enumerate(kept[1:], 2):
            comma = "," if len(kept) > 2 or not joiner else ""
            words[kept[number - 2][-1]] += comma
            if number == len(kept) and joiner:
                words[item[0]] = f"{joiner} {words[item[0]]}"
        heads = [each for each in (first, *first.conjuncts) if each.i in words]
        if heads and first.dep_ in (*_SUBJECTS, "attr") and heads[0].tag_ == "NN":
            is_there = first.dep_ == "attr" and first.i not in words
            for verb in (first.head, *first.head.lefts) if len(heads) == 1 or is_there else ():
                if verb.i in words and verb.tag_ in ("VBP", "VBD"):
                    words[verb.i] = _singular(verb)

    def _noun(self, noun: Token) -> bool:
        """Remove a noun's phrase, with whatever cannot stand without it."""
        role, above = noun.dep_, noun.head
        self.doubted.add(noun.i)
        if role in ("compound", "poss", "nmod", "amod"):
            return self._noun(above)
        if self._item(noun):
            return True
        # It stands alone now, or in a list that goes with it.
        role, above = _first(noun).dep_, _first(noun).head
        if role == "appos":
            return not noun.conjuncts and self._cut(noun)
        if role == "pobj":
            return self._phrase(above)
        return role in (*_SUBJECTS, "dobj", "attr") and self._clause(above)

    def _item(self, token: Token) -> bool:
        """Remove one item of a list, if another stays."""
        first = _first(token)
        heads = sorted([first, *first.conjuncts], key=lambda each: each.i)
        if not [each for each in heads if each.i != token.i and each.i not in self.gone]:
            return False
        # In "some on a chair and others on the floor", the list is one of places.
        is_nouns = all(t.pos_ in ("NOUN", "PROPN") and t.lemma_ != "other" for t in heads)
        link = first.head
        needs_two = link.lower_ == "between" or (link.lower_ == "of" and link.head.lemma_ in _MIXES)
        needs_two |= any(t.dep_ == "preconj" for t in first.lefts)
        if needs_two or not is_nouns or (items := _items(heads)) is None:
            return False
        ours = items[heads.index(token)]
        openers = [each for each in first.lefts if each.dep_ in ("det", "poss")]
        if token == first and openers:
            # In "a fork and knife", the knife needs the article.
            following = heads[1]
            if following.tag_ == "NN" and not any(
                t.dep_ in ("det", "poss") or t.lower_ == "other" for t in following.lefts
            ):
                self.words[items[1][0]] = _with_opener(openers[0].text, self.words[items[1][0]])
        self.lists.setdefault(first.i, items)
        self.gone.update(ours)
        # The parser may give the "walking by" of "boats and people walking by" to the boats.
        rest = self.doc[ours[-1] + 1 : self.sentence.end]
        if token == heads[-1] and len(rest) and rest[0].dep_ == "acl":
            return self._cut(rest[0])
        return True

    def _phrase(self, link: Token) -> bool:
        """Remove a preposition with its object."""
        above = link.head
        if link.dep_ not in ("prep", "agent") or link.conjuncts:
            return False
        if above.dep_ in ("prep", "advmod") and above.lower_ not in _EXAMPLES:
            # "Next to", "out of".
            return self._optional(above)
        if link.lower_ == "of":
            return above.pos_ in ("NOUN", "NUM", "PRON") and self._noun(above)
        return self._optional(link)

    def _optional(self, phrase: Token) -> bool:
        above = phrase.head
        if above.pos_ in ("NOUN", "PROPN"):
            # "A cat with a hat" stays a cat, but "the side with a door" says nothing.
            return self._cut(phrase)
        others = [
            each
            for each in above.rights
            if each.dep_ in ("dobj", "attr", "acomp", "prep", "oprd", "xcomp")
            and each != phrase
            and each.i not in self.gone
        ]
        is_placing = above.lemma_ in ("place", "put", "set") and not others
        if phrase.i < above.i or others or above.lower_ in _LONE:
            return not is_placing and self._cut(phrase)
        if above.lemma_ in _COMPLETE and above.dep_ not in _CLAUSES:
            return self._cut(phrase)
        return self._clause(above)

    def _clause(self, verb: Token) -> bool:
        role, above = verb.dep_, verb.head
        if verb.pos_ not in ("VERB", "AUX"):
            return False
        if role in _CLAUSES:
            # "Both" cannot stay without its "holding a knife".
            is_absolute = above.dep_ in ("appos", "dep", "npadvmod") and verb.tag_ in ("VBG", "VBN")
            return self._cut(above if is_absolute else verb)
        if role == "pcomp":
            return self._phrase(above)
        if role == "xcomp":
            return self._clause(above)
        if role == "ROOT":
            return self._main_clause(verb)
        if role == "conj" and not any(each.dep_ == "conj" for each in verb.rights):
            start = verb.left_edge.i
            joiners = [t for t in above.rights if t.dep_ == "cc" and 0 < start - t.i <= 2]
            self.gone.update(range(joiners[0].i, start) if joiners else ())
            return bool(joiners) and self._cut(verb)
        return False

    def _main_clause(self, verb: Token) -> bool:
        """Keep a later clause that can stand alone, as after "and" or "while"."""
        for other in (t for t in verb.rights if t.pos_ in ("VERB", "AUX") and t.i not in self.gone):
            roles = {child.dep_: child for child in other.lefts}
            is_while = other.dep_ == "advcl" and "mark" in roles and roles["mark"].lower_ == "while"
            if not (is_while or other.dep_ == "conj"):
                continue
            start, end = other.left_edge.i + is_while, other.right_edge.i
            if subject := next((roles[role] for role in _SUBJECTS if role in roles), None):
                if any(
                    t.lower_ in _REFERRING | {"other", "also"} for t in self.doc[start : end + 1]
                ):
                    return False
                if subject.pos_ not in ("NOUN", "PROPN"):
                    return False
                self.gone.update(range(self.sentence.start, start))
                return True
            # "He wears a hat and has a bag" keeps its subject.
            own = [t for t in verb.lefts if t.dep_ in _SUBJECTS and t.i not in self.doubted]
            if own and other.tag_ in ("VBZ", "VBP") and other.dep_ == "conj" and not roles:
                self.gone.update(range(own[0].right_edge.i + 1, start))
                return True
        return False

    def _colour(self, word: Token) -> bool:
        start, doc = word.i, self.doc
        while start > self.sentence.start and doc[start - 1].lower_ in _SHADES:
            start -= 1

        def is_left(place: int) -> bool:
            inside = self.sentence.start <= place < self.sentence.end
            return inside and doc[place].lower_ in WORDS and place not in self.gone

        after = doc[word.i + 1 : word.i + 3].text.lower().split()
        before = doc[max(0, start - 2) : start].text.lower().split()
        if after[:1] == ["and"] and is_left(word.i + 2):
            self.gone.update(range(start, word.i + 2))
        elif before[-1:] == ["and"] and is_left(start - 2):
            self.gone.update(range(start - 1, word.i + 1))
        elif word.dep_ in ("acomp", "attr") or _first(word).dep_ in ("acomp", "attr"):
            return self._clause(_first(word).head)
        elif "-" in doc[max(0, start - 1) : word.i + 2].text or before[-1:] == ["and"] != after[:1]:
            # As in "red-brick", or "a small and red car".
            is_own = before[-1:] == ["and"] and doc[start - 2].pos_ in ("NOUN", "PROPN")
            self.gone.update(range(start, word.i + 1))
            return is_own or start - 2 in self.gone
        else:
            self.gone.update(range(start, word.i + 1))
            commas = [k for k in (word.i + 1, start - 1) if doc[k : k + 1].text == ","]
            self.gone.update(k for k in commas[:1] if k > word.i or doc[k - 1].pos_ == "ADJ")
        return True

    def _person(self, noun: Token) -> bool:
        """Somebody is there, but perhaps no woman, man or child."""
        if noun.conjuncts and self._item(noun):
            return True
        word = "people" if noun.tag_ in ("NNS", "NNPS") else "person"
        self.words[noun.i] = word.capitalize() if noun.is_title else word
        self.gone.update(each.i for each in noun.lefts if each.lower_ in ("little", "small"))
        return True

    def _count(self, number: Token) -> bool:
        self.gone.add(number.i)
        # "A group of" is whole without its number, and "a total of" is not.
        return bool(number.head.head.head.lower_ != "total")

    def _cut(self, token: Token) -> bool:
        """Remove a token with all below it, and the commas that set it off."""
        start, end = token.left_edge.i, token.right_edge.i
        while self.doc[end].is_space or self.doc[end].text in ".!?":
            end -= 1
        # The "containing food" after "holding a bottle," may be said of what has gone.
        rest = self.doc[end + 1 : self.sentence.end]
        follower = next((t for t in rest[1:3] if t.tag_ == "VBG"), None)
        if rest[:1].text == "," and follower is not None and token.dep_ in _CLAUSES:
            end = follower.right_edge.i
        self.gone.update(range(start, end + 1))
        before, after = (self.doc[k : k + 1].text == "," for k in (start - 1, end + 1))
        if before and (not after or token.head.pos_ == "NOUN") and start > self.sentence.start:
            self.gone.update([start - 1] + [end + 1] * (after and token.head.dep_ in _SUBJECTS))
        return True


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
        # In "likely a crane or excavator", the doubt is about both.
        while (
            not items and places and doc[places[0]].dep_ == "advmod" and doc[places[0]].head == head
        ):
            places.pop(0)
        if head.i not in places or re.search(r"\bas well\b|[()]", doc[places[0] : end + 1].text):
            return None
        items.append(places)
    return items


def _with_opener(opener: str, word: str) -> str:
    return f"{article(word) if opener.lower() in ('a', 'an') else opener.lower()} {word}"


def _singular(verb: Token) -> str:
    if verb.lower_ in _SINGULAR or verb.tag_ == "VBD":
        return str(_SINGULAR.get(verb.lower_, verb.text))
    return (
        re.sub(r"(?<=[^aeiou])y$|(?<=[osxzh])$", lambda m: "ie" if m[0] else "e", verb.text) + "s"
    )
