"""What a caption claims: its sentences, its objects, and what it says of those."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...diagnostics.grammar import SAME_IN_PLURAL
from ...objects.classes import coco_class, coco_classes, with_plurals
from ...objects.colours import WORDS
from ...objects.finder import affirmed, finder_for
from ...objects.modifiers import ANIMALS
from ...objects.nouns import noun_forms
from ...objects.words import plain, token_spans, word_set
from .figures import quotations, unclaimed
from .parser import Doc, Token, parse
from .problems import problem_of
from .segments import Segment, Span, segments_of

NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNTS = {word: name for n, name in enumerate(NUMBERS[1:], 2) for word in (name, str(n))}
PEOPLE = with_plurals({kind: kind for kind in ("man", "woman", "boy", "girl", "child")})
PEOPLE |= with_plurals({"guy": "man", "lady": "woman", "kid": "child", "toddler": "child"})
# These speak of the picture, and not of things in it.
_FRAMING = word_set("""addition angle atmosphere background backdrop bottom center centre color
    colour corner detail distance edge focus foreground frame front image left middle other palette
    part photo photograph picture right scale scene setting shot side subject top view viewer""")
# Adjectives that tell how many or which, and not what a thing is like.
_POINTING = word_set("""additional different entire few first left main many more most multiple
    nearby overall possible third next numerous other own present right same second several single
    such various visible""")
# Half an emoji, which JSON can hold and the parser cannot.
_HALF = re.compile("[\0\ud800-\udfff]")


class Claim(NamedTuple):
    # "object", "colour", "count", "person", "attribute" or "sentence".
    kind: str
    # As they are written.
    words: str
    # In the caption, with its accents composed: an object's mentions, or the attribute's own word.
    spans: tuple[Span, ...]
    # The object that it is about: its COCO class or its singular, and its noun as it is written.
    name: str = ""
    noun: str = ""
    # The basic colour, the number, the kind of person or the adjective. "many" for a plural object.
    value: str = ""
    # An object that only qualifies another, as in "a dirt bike race".
    qualifies: bool = False

    @property
    def is_class(self) -> bool:
        return self.name in coco_classes()


class Reading(NamedTuple):
    text: str
    segments: list[tuple[Segment, Doc]]
    claims: list[Claim]
    # What no cut may touch.
    protected: list[Span]
    problem: str | None = None


class Reader:
    """`more` are nouns to claim whatever the grammar says, and `protected` words to leave alone."""

    def __init__(
        self, more: Iterable[str] = (), ignored: Iterable[str] = (), protected: Iterable[str] = ()
    ) -> None:
        self.known = {form: noun.name for form, noun in noun_forms().items()}
        # "A yellow jacket" is more often worn than a wasp.
        for form in [form for form in self.known if form.partition(" ")[0] in WORDS]:
            if form.partition(" ")[2] in self.known:
                del self.known[form]
        self.own = with_plurals({name: name for name in map(plain, more) if name})
        self.known |= self.own
        names = {name: name for name in map(plain, ignored) if name}
        self.ignored = {*with_plurals(names), *(self.known.get(name, name) for name in names)}
        self.ignored |= {coco_class(name) or name for name in names}
        self.longest = max(form.count(" ") for form in self.known) + 1
        kept = [re.escape(each.strip()) for each in protected if each.strip()]
        self.protected = re.compile(rf"(?i)(?<!\w)(?:{'|'.join(kept) or '(?!)'})(?!\w)")

    def __call__(self, captions: Iterable[str]) -> Iterator[Reading]:
        texts = [_HALF.sub("\ufffd", unicodedata.normalize("NFC", each)) for each in captions]
        segments = [list(segments_of(text)) for text in texts]
        docs = parse(segment.text for each in segments for segment in each)
        for text, own in zip(texts, segments, strict=True):
            yield self._reading(text, list(zip(own, itertools.islice(docs, len(own)), strict=True)))

    def _reading(self, text: str, segments: list[tuple[Segment, Doc]]) -> Reading:
        protected = [found.span() for found in self.protected.finditer(text)]
        quoted = [
            segment.in_caption(*span)
            for segment, _ in segments
            for span in quotations(segment.text)
        ]
        said = " ".join(
            "".join(
                c
                for c, k in zip(p.text, p.places, strict=True)
                if not _within(k, protected + quoted)
            )
            for p, _ in segments
        )
        if problem := problem_of(text, said if segments else text):
            return Reading(text, [], [], [], problem)
        objects, others = dict[str, Claim](), list[Claim]()
        for segment, doc in segments:
            for claim in self._claims(segment, doc, protected):
                if claim.kind != "object":
                    others.append(claim)
                    continue
                first = objects.get(claim.name, claim._replace(spans=()))
                # The judge is asked about its first mention as a thing of its own.
                best = claim if first.qualifies and not claim.qualifies else first
                objects[claim.name] = best._replace(spans=first.spans + claim.spans)
        return Reading(text, segments, [*objects.values(), *others], protected + quoted)

    def _claims(self, segment: Segment, doc: Doc, protected: list[Span]) -> Iterator[Claim]:
        silent = unclaimed(doc) | {t.i for t in doc if _within(segment.places[t.idx], protected)}
        owners: dict[int, Claim] = {}
        for start, end, name in self._nouns(doc, is_tag=segment.is_tag):
            tokens = doc.char_span(start, end, alignment_mode="expand")
            if tokens[-1].i in silent or not self.ignored.isdisjoint([name, plain(tokens.text)]):
                continue
            noun, qualifies = _compound(tokens, silent)
            span = segment.in_caption(start, end)
            many = "many" if tokens[-1].tag_.endswith("S") else ""
            claim = Claim("object", doc.text[start:end], (span,), name, noun, many, qualifies)
            owners |= {token.i: claim for token in tokens}
            yield claim
        for token in (token for token in doc if token.i not in silent):
            kind, value, noun_token = _said_of(token, owners)
            if kind and noun_token.i in owners:
                owner, span = (
                    owners[noun_token.i],
                    segment.in_caption(token.idx, token.idx + len(token)),
                )
                words = doc[min(token.i, noun_token.i) : max(token.i, noun_token.i) + 1].text
                yield Claim(
                    kind,
                    words,
                    (span,),
                    owner.name,
                    noun_token.lower_ if owner.qualifies else owner.noun,
                    value,
                )
        if not segment.is_tag:
            for sentence in doc.sents:
                if re.search(r"[^\W\d]", words := sentence.text.strip()):
                    start = sentence.start_char + sentence.text.index(words)
                    yield Claim("sentence", words, (segment.in_caption(start, start + len(words)),))

    def _nouns(self, doc: Doc, *, is_tag: bool) -> list[tuple[int, int, str]]:
        """COCO's classes by CHAIR's rules, and every other noun that heads a phrase."""
        classes = finder_for(frozenset(coco_classes())).placed(doc.text)
        text, spans = token_spans(doc.text)
        words = [text[start:end].lower() for start, end in spans]
        taken = {k for k, (at, _) in enumerate(spans) if any(a <= at < b for a, b, _ in classes)}
        tokens, found = {token.idx + len(token): token for token in doc}, []
        for end in reversed(range(1, len(words) + 1)):
            if end - 1 in taken or (token := tokens.get(spans[end - 1][1])) is None:
                continue
            starts = range(max(0, end - self.longest), end)
            runs = ((k, " ".join(words[k:end])) for k in starts if taken.isdisjoint(range(k, end)))
            start, form = next(
                (run for run in runs if run[1] in self.known), (end - 1, words[end - 1])
            )
            name = self.known.get(form, token.lemma_.lower())
            # The parser knows little of a word that stands alone.
            is_noun = _is_head_noun(token) or (is_tag and end == len(words) and form in self.known)
            # "An orange" that CHAIR's rules passed over is no thing either.
            is_thing = not (
                coco_class(form) or coco_class(name) or name in _FRAMING or name in WORDS
            )
            if (is_noun and is_thing and not _is_an_animals(token)) or form in self.own:
                found.append((start, end, name))
                taken.update(range(start, end))
        others = [(spans[a][0], spans[b - 1][1], name) for a, b, name in affirmed(words, found)]
        return sorted(classes + others)


def _within(place: int, spans: Iterable[Span]) -> bool:
    return any(start <= place < end for start, end in spans)


def _is_head_noun(token: Token) -> bool:
    """Not as "brick" in "a brick house"."""
    after = token.doc[token.i + 1 : token.i + 2].text
    leads = token.dep_ in ("compound", "nmod", "amod", "npadvmod") and after not in (",", "and")
    is_word = token.is_alpha and len(token) > 2 and not token.is_stop
    return bool(token.pos_ in ("NOUN", "PROPN") and is_word and not leads and after != "-")


def _is_an_animals(token: Token) -> bool:
    """Its own, and no garment or luggage."""
    if token.lemma_.lower() not in ("coat", "comb", "horn", "nail", "shell", "trunk"):
        return False
    named = {coco_class(each.lower_) for each in token.sent}
    return "person" not in named and any(coco_class(t.lower_) in ANIMALS for t in token.doc)


def _compound(tokens: Doc, silent: set[int]) -> tuple[str, bool]:
    """A noun with those that are joined to it, and whether it only qualifies the last of them."""
    doc, start, end = tokens.doc, tokens.start, tokens.end
    while (
        start
        and start - 1 not in silent
        and doc[start - 1].dep_ == "compound"
        and doc[start - 1].pos_ == "NOUN"
    ):
        start -= 1
    # The parser takes the verb of "a dog runs" for a noun too.
    while (
        end < len(doc)
        and doc[end - 1].dep_ == "compound"
        and doc[end].tag_ == "NN"
        and not doc[end].lower_.endswith("ing")
    ):
        end += 1
    is_owner = doc[end : end + 1].text in ("'s", "\u2019s") and tokens[-1].tag_ == "NNS"
    return doc[start:end].text.lower(), end > tokens.end or is_owner


def _said_of(token: Token, owners: dict[int, Claim]) -> tuple[str, str, Token]:
    """The kind of claim that a word makes, if any, with its value and its noun."""
    word, doc = token.lower_, token.doc
    if token.i in owners:
        # "A lady's slipper" needs no lady.
        is_owner = any(each.dep_ == "case" for each in token.rights)
        is_kind = word in PEOPLE and owners[token.i].name == "person" and not is_owner
        return (
            "person" if is_kind and not owners[token.i].qualifies else "",
            PEOPLE.get(word, ""),
            token,
        )
    if word in _COUNTS and token.dep_ == "nummod":
        # "At least two", "two other" and "a three person team" give no count.
        around = doc[max(0, token.i - 2) : token.head.i + 1].text.lower()
        is_open = re.search(rf"\b(more|other|additional|or|to|an? {word})\b|-", around)
        is_count = not (token.n_lefts or token.n_rights or is_open or _is_in_a_name(token))
        return "count" if is_count else "", _COUNTS[word], token.head
    is_adjective = token.tag_ == "JJ" and token.is_alpha and word not in _POINTING
    if not (word in WORDS or is_adjective) or (noun := _described(token)) is None:
        return "", "", token
    # The parser may take the "stop" of "a red stop sign" for the noun.
    while noun.i in owners and owners.get(noun.i + 1) is owners[noun.i]:
        noun = noun.nbor()
    if word not in WORDS:
        is_joined = "-" in doc[max(0, token.i - 1) : token.i + 2].text
        return "" if is_joined else "attribute", word, noun
    # Of a person, "white" or "black" is no colour that a photo shows.
    is_person = noun.i in owners and owners[noun.i].name == "person"
    return "" if is_person else "colour", WORDS[word], noun


def _is_in_a_name(number: Token) -> bool:
    """As in "Windows 10 laptops" and "a 7 iron". A count opens its phrase, and counts several."""
    before = number.doc[max(0, number.i - 1) : number.i]
    follows_name = number.is_digit and any(each.pos_ in ("NOUN", "PROPN", "X") for each in before)
    is_several = number.head.tag_.endswith("S") or number.head.lower_ in SAME_IN_PLURAL
    return follows_name or not is_several


def _described(adjective: Token) -> Token | None:
    """The noun that it is said of, before it or after "is"."""
    doc, place = adjective.doc, adjective.i + 1
    # The parser often mistakes the words between: "a red and white fire hydrant".
    while place < len(doc) and (doc[place].lower_ in (*WORDS, "and", ",", "-")):
        place += 1
    if place < len(doc) and doc[place - 1].lower_ in (*WORDS, adjective.lower_):
        while place < len(doc) - 1 and doc[place].dep_ in ("amod", "compound", "nmod"):
            place += 1
        if doc[place].pos_ in ("NOUN", "PROPN"):
            return doc[place]
    while adjective.dep_ == "conj" and adjective.head.pos_ == "ADJ":
        adjective = adjective.head
    if adjective.dep_ == "amod":
        return adjective.head
    roles = {child.dep_: child for child in adjective.head.children}
    is_stated = adjective.dep_ in ("acomp", "attr") and adjective.head.lemma_ == "be"
    return (
        roles.get("nsubj") if is_stated and "neg" not in roles and not adjective.n_rights else None
    )
