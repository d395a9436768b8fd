"""Words that claim no object: names, quotations, similes, hedges, shades, remarks on the camera."""

import re
from collections.abc import Iterator

from ...objects.colours import WORDS
from ...objects.nouns import noun_forms
from ...objects.words import word_set
from .parser import Doc, Token
from .segments import Span

_QUOTED = re.compile(
    r"\"[^\"]+\"|\u201c[^\u201d]+\u201d|\xab[^\xbb]+\xbb|`[^`]+`|\u2018[^\u2019]+\u2019"
    r"|(?<!\w)'(?=\w).+?'(?!\w)|https?://\S+|[#@]\w+|<[^<>]+>"
)
# Each holds until its clause ends.
_FIGURE = (
    r"(?:\b(?:like|(?<!such )(?<!well )as(?! if| though)(?= an? )|as (?:if|though)"
    r"|as \w+ as(?<!as well as)"
    r"|resembl\w+|reminiscent of|similar to|akin to|evok\w+|than"
    r"|(?:style|shape|form|size|colou?r) of"
    r"|possibly|perhaps|maybe|probably|presumably|likely|potentially|might|may|could|would"
    r"|suggest\w*|impl(?:y|ies|ying)|hint\w* at|(?:appears?|seems?) to be(?= an?\b)"
    r"|(?:shot|taken|captured|photographed|filmed) (?:on|with|using|from|by|through)"
    r"|reads?(?= ?[:,])|says|saying)\b)[^,;.()\u2014]*?"
    # Further guesses go on past a comma.
    r"(?:(?:, [^,;.()]{1,25})*, or [^,;.()\u2014]*?)?(?=[,;.()\u2014]|\s(?:while|with)\s|$)"
    r"|\b\w+(?:-like|[- ](?:shaped|colou?red|themed|sized))\b(?! like)"
    r"|\b(?:depth of field|field of view|(?:point|angle) of view|\w+ lens|lens flare|film grain)\b"
    r"|(?<!hold )(?<!holds )(?<!holding )\bthe (?:camera|lens|viewer|photographer)\b"
)
# One may begin inside another, as in "likely taken with a phone".
_FIGURES = re.compile(f"(?i)(?=({_FIGURE}))")
# Colours that are called after a creature, and need no "pink" or "blue" after them.
_CREATURES = word_set("camel canary coral fawn salmon teal")
_OF_A_COLOUR = word_set("color colors colour colours hue hues shade shades tint tints tone tones")
# Models write these with a capital.
_NO_NAMES = {"frisbee", "frisbees", "tv", "tvs", "t", "suv", "atv", "i"}


def quotations(text: str) -> list[Span]:
    """But a caption may be in quotes as a whole."""
    found = (each.span() for each in _QUOTED.finditer(text))
    return [(start, end) for start, end in found if re.search(r"\w", text[:start] + text[end:])]


def unclaimed(doc: Doc) -> set[int]:
    """The places of the tokens that claim nothing."""
    spans = quotations(text := doc.text)
    # A figure inside a quotation ends with it.
    spans += [
        f.span(1) for f in _FIGURES.finditer(text) if not any(a < f.start() < b for a, b in spans)
    ]
    inside = [token for token in doc if any(start <= token.idx < end for start, end in spans)]
    # "Like a cup, a bowl or a vase" goes on past its comma.
    listed = [
        o
        for t in inside
        if t.pos_ == "NOUN" and t.lower_ != "camera"
        for o in t.conjuncts
        if o.i > t.i and t.dep_ in ("pobj", "conj")
    ]
    return {token.i for token in (*inside, *listed, *_names(doc), *_shades(doc))}


def _names(doc: Doc) -> Iterator[Token]:
    for sentence in doc.sents:
        words = [token for token in sentence if token.text[0].isalpha()]
        capitals = [t for t in words if not t.is_lower and t.lower_ not in _NO_NAMES]
        # In a title, or in capitals, every word has one.
        if len(capitals) < len([token for token in words if not token.is_stop]) or len(words) < 3:
            opens_a_name = len(words) > 1 and words[1] in capitals and not words[0].is_stop
            yield from (token for token in capitals if token != words[0] or opens_a_name)


def _shades(doc: Doc) -> Iterator[Token]:
    """Nouns that name a colour, as in "dove grey", "shades of salmon" and "is fawn and white"."""
    for token in doc:
        if token.tag_ in ("NNS", "NNPS") or token.lower_ in WORDS:
            continue
        later = (each for each in doc[token.i + 1 : token.i + 3] if each.text != "-")
        following = next(later, token)
        # In "an apple orange and pear", the orange is a fruit.
        is_colour = following.lower_ in WORDS and following.text != "orange"
        is_noun = token.pos_ in ("NOUN", "PROPN") or token.lower_ in noun_forms()
        is_colour |= following.lower_ in _OF_A_COLOUR and following.pos_ == "NOUN"
        if is_noun and is_colour:
            yield token
            # As in "robin's egg blue".
            yield from (t for t in doc[max(0, token.i - 2) : token.i][:1] if token.lower_ == "egg")
        elif token.lower_ in _CREATURES and _stands_as_a_colour(token):
            yield token


def _stands_as_a_colour(word: Token) -> bool:
    if any(each.dep_ in ("det", "poss") for each in word.lefts):
        return False
    listed = [word, *word.conjuncts]
    return any(
        each.lower_ in WORDS
        or each.dep_ in ("acomp", "amod", "attr", "compound", "oprd")
        or each.head.lemma_ == "paint"
        or each.head.head.lower_ in _OF_A_COLOUR
        for each in listed
    )
