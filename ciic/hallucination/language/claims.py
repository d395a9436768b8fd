"""What a caption claims: its objects, their colours and counts, and its kinds of people."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from captioner.objects.classes import coco_class, coco_classes, with_plurals
from captioner.objects.finder import affirmed, finder_for
from captioner.objects.nouns import noun_forms
from captioner.objects.words import plain, token_spans, word_set

from ..colours import WORDS
from .parser import Doc, Token, parse

# Of characters in the caption, with its accents composed.
Span = tuple[int, int]

NUMBERS = {"two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8}
NUMBERS |= {"nine": 9, "ten": 10}
NUMBERS |= {str(number): number for number in NUMBERS.values()}
PEOPLE = with_plurals({kind: kind for kind in ("man", "woman", "boy", "girl", "child")})
PEOPLE |= with_plurals({"guy": "man", "lady": "woman", "kid": "child", "toddler": "child"})
# These speak of the picture, and not of things in it.
_FRAMING = word_set("""addition angle atmosphere background center centre color colour corner detail
    distance edge focus foreground frame front image left middle other palette part photo
    photograph picture right scale scene setting shot side subject top view viewer""")
_VESSELS = word_set("bottle bowl box can cup glass jar mug")
_TOWARDS = word_set("at by for from into of to toward towards")
# An animal's own, and no garment or luggage.
_ANATOMY = word_set("coat comb horn nail shell trunk")
# Things with an article, and materials without.
_MATERIALS = word_set("brick iron marble rock stone tile")
_ANIMALS = word_set("bear bird cat cow dog elephant giraffe horse sheep zebra")


class Named(NamedTuple):
    # The COCO class, or a thing's name in the singular.
    name: str
    is_class: bool
    # Its first mention as written, and all its mentions.
    words: str
    spans: list[Span]


class Claim(NamedTuple):
    # "colour", "count" or "person", and the basic colour, the number or the kind of person.
    kind: str
    value: str | int
    # What it is said of.
    name: str
    words: str
    # Of that value's own word.
    span: Span


class Reading(NamedTuple):
    doc: Doc
    objects: list[Named]
    claims: list[Claim]
    # The nouns that are no known thing, or are to be ignored.
    unchecked: list[str]


class Reader:
    """It knows COCO's classes, the everyday things that a box can hold, and `more`."""

    def __init__(self, more: Iterable[str] = (), ignored: Iterable[str] = ()) -> None:
        self.things = {form: noun.name for form, noun in noun_forms().items() if noun.boxable}
        # "A yellow jacket" is more often worn than a wasp.
        for form in [form for form in self.things if form.partition(" ")[0] in WORDS]:
            if form.partition(" ")[2] in self.things:
                del self.things[form]
        self.own = with_plurals({name: name for name in map(plain, more) if name})
        self.things |= self.own
        names = {name: name for name in map(plain, ignored) if name}
        self.ignored = {*with_plurals(names), *(self.things.get(name, name) for name in names)}
        self.ignored |= {coco_class(name) or name for name in names}
        self.longest = max(form.count(" ") for form in self.things) + 1

    def __call__(self, captions: Iterable[str]) -> Iterator[Reading]:
        return map(self._reading, parse(unicodedata.normalize("NFC", each) for each in captions))

    def _reading(self, doc: Doc) -> Reading:
        text, objects, owners = doc.text, dict[str, Named](), dict[int, str]()
        classes = finder_for(frozenset(coco_classes())).placed(text)
        for start, end, name in sorted(classes + self._things(doc, classes)):
            if self.ignored.isdisjoint([name, plain(text[start:end])]):
                entry = Named(name, (start, end, name) in classes, text[start:end], [])
                objects.setdefault(name, entry).spans.append((start, end))
                owners |= {token.i: name for token in tokens_of(doc, (start, end))}
        rest = [token for token in doc if _is_head_noun(token) and token.i not in owners]
        unchecked = dict.fromkeys(token.lemma_.lower() for token in rest)
        claims = (self._colour(t, owners) or _count(t, owners) or _person(t, owners) for t in doc)
        return Reading(
            doc,
            list(objects.values()),
            list(filter(None, claims)),
            [noun for noun in unchecked if noun not in _FRAMING],
        )

    def _things(self, doc: Doc, classes: list[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
        text, spans = token_spans(doc.text)
        words = [text[start:end].lower() for start, end in spans]
        taken = {k for k, (at, _) in enumerate(spans) if any(a <= at < b for a, b, _ in classes)}
        tokens = {token.idx + len(token): token for token in doc}
        found = []
        for end in reversed(range(1, len(words) + 1)):
            starts = range(max(0, end - self.longest), end)
            runs = ((k, " ".join(words[k:end])) for k in starts if taken.isdisjoint(range(k, end)))
            start, form = next(((k, run) for k, run in runs if run in self.things), (0, ""))
            token = tokens.get(spans[end - 1][1])
            if not (form and token is not None):
                continue
            # "An orange" that CHAIR's rules passed over is no thing either.
            is_thing = _is_head_noun(token) and not coco_class(form) and not _is_idiom(token)
            if is_thing or form in self.own:
                found.append((start, end, self.things[form]))
                taken.update(range(start, end))
        return [(spans[a][0], spans[b - 1][1], name) for a, b, name in affirmed(words, found)]

    def _colour(self, token: Token, owners: dict[int, str]) -> Claim | None:
        if token.lower_ not in WORDS or token.i in owners or (noun := _coloured(token)) is None:
            return None
        # The parser may take the "stop" of "a red stop sign" for the noun.
        while noun.i in owners and owners.get(noun.i + 1) == owners[noun.i]:
            noun = noun.nbor()
        name = owners.get(noun.i, noun.lemma_.lower())
        # Of a person, "white" or "black" is no colour that a photo shows.
        if name == "person" or name in _FRAMING or name in WORDS or name in self.ignored:
            return None
        # In "a girl in pink balances", the parser takes the verb for a noun.
        is_worn = token.doc[token.i - 1].lower_ in ("in", "wearing")
        if is_worn and noun.i not in owners and noun.lower_ not in noun_forms():
            return None
        return _claim("colour", WORDS[token.lower_], name, token, noun)


def tokens_of(doc: Doc, span: Span) -> list[Token]:
    return list(doc.char_span(*span, alignment_mode="expand") or ())


def _is_head_noun(token: Token) -> bool:
    """Not as "brick" in "a brick house"."""
    is_noun = token.pos_ == "NOUN" or (token.pos_ == "PROPN" and token.text.islower())
    after = token.doc[token.i + 1 : token.i + 2].text
    leads = token.dep_ in ("compound", "nmod", "amod", "npadvmod") and after not in (",", "and")
    return bool(is_noun and token.is_alpha and not leads and after != "-")


def _is_idiom(token: Token) -> bool:
    """As "the camera" that a person looks at, or a dog's "coat"."""
    noun, above = token.lemma_.lower(), token.head
    if noun == "camera" and token.doc[token.i - 1].lower_ == "the":
        return above.lower_ in _TOWARDS or above.lemma_ == "face" or token.dep_ != "dobj"
    if token.lower_ in _MATERIALS:
        return not any(each.dep_ == "det" for each in token.lefts)
    if noun in _ANATOMY:
        named = {coco_class(each.lower_) for each in token.sent}
        anywhere = {coco_class(each.lower_) for each in token.doc}
        return not _ANIMALS.isdisjoint(anywhere) and "person" not in named
    # The wine in "a bottle of wine" cannot be seen as a thing of its own.
    is_content = above.lower_ == "of" and above.head.lemma_ in _VESSELS and token.tag_ == "NN"
    return is_content or noun in _FRAMING


def _coloured(colour: Token) -> Token | None:
    """The noun that a colour is said of, before it or after "is"."""
    doc, place = colour.doc, colour.i + 1
    # The parser often mistakes the words between: "a red and white fire hydrant".
    while place < len(doc) and (doc[place].lower_ in (*WORDS, "and", ",", "-")):
        place += 1
    if place < len(doc) and doc[place - 1].lower_ in WORDS:
        while place < len(doc) - 1 and doc[place].dep_ in ("amod", "compound", "nmod"):
            place += 1
        if doc[place].pos_ in ("NOUN", "PROPN"):
            return doc[place]
    while colour.dep_ == "conj" and colour.head.lower_ in WORDS:
        colour = colour.head
    if colour.dep_ not in ("acomp", "attr") or colour.head.lemma_ != "be":
        return None
    roles = {child.dep_: child for child in colour.head.children}
    subject = roles.get("nsubj")
    return (
        subject if subject is not None and subject.pos_ == "NOUN" and "neg" not in roles else None
    )


def _count(token: Token, owners: dict[int, str]) -> Claim | None:
    noun = token.head
    if token.lower_ not in NUMBERS or token.dep_ != "nummod" or noun.i not in owners:
        return None
    # "At least two" and "two other" give no count.
    around = token.doc[max(0, token.i - 2) : noun.i + 1].text.lower()
    if token.n_lefts or token.n_rights or re.search(r"\b(more|other|additional|or|to)\b|-", around):
        return None
    return _claim("count", NUMBERS[token.lower_], owners[noun.i], token, noun)


def _person(token: Token, owners: dict[int, str]) -> Claim | None:
    if token.lower_ not in PEOPLE or owners.get(token.i) != "person" or token.dep_ == "compound":
        return None
    return _claim("person", PEOPLE[token.lower_], "person", token, token)


def _claim(kind: str, value: str | int, name: str, word: Token, noun: Token) -> Claim:
    words = word.doc[min(word.i, noun.i) : max(word.i, noun.i) + 1].text
    return Claim(kind, value, name, words, (word.idx, word.idx + len(word)))
