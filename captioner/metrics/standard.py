"""What a metric is given, and our own six as the registry holds them."""

import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..errors import MetricUnavailable
from ..registry import METRICS
from . import tokenizer
from .bleu import bleu
from .chair import Chair, ObjectCheck, tally_objects
from .cider import CiderD
from .language import are_english
from .rouge import rouge_l
from .scripts import by_characters, is_unspaced
from .tally import Tally, ratio

if TYPE_CHECKING:
    from .meteor import Meteor
    from .spice import Spice

logger = logging.getLogger(__name__)

# In the order of the paper's tables.
STANDARD = ("bleu", "meteor", "rouge", "cider", "spice", "chair")
JAVA = ("meteor", "spice")
_FEW_IMAGES = 20
_ENGLISH_OBJECTS = {"woman", "child", "puppy", "horse", "kitten", "bike", "people"}

References = Mapping[str, Sequence[str]]


class Text:
    """Captions in the forms that the metrics read."""

    __slots__ = ("lines", "tokens", "words")

    def __init__(self, captions: Iterable[str], characters: bool) -> None:
        captions = map(by_characters, captions) if characters else captions
        self.tokens = [tokenizer.tokenize(caption) for caption in captions]
        self.lines = [" ".join(tokens) for tokens in self.tokens]
        # pycocoevalcap's BLEU and CIDEr cut "1 1/2" at its no-break space; its ROUGE-L does not.
        self.words = [
            line.split() if "\xa0" in line else tokens
            for line, tokens in zip(self.lines, self.tokens, strict=True)
        ]


class _Coder(dict[str, int]):
    """Numbers words as it meets them."""

    def __missing__(self, word: str) -> int:
        return self.setdefault(word, len(self))

    def __call__(self, captions: Iterable[Sequence[str]]) -> list[list[int]]:
        return [list(map(self.__getitem__, words)) for words in captions]


@dataclass
class Scoring:
    """One system's captions. `ids`, `captions` and `references` have an entry for each image."""

    ids: list[str]
    captions: list[str]
    references: list[Sequence[str]]
    chair: Chair | None = None
    cider_corpus: References | None = None
    # What the metrics leave here: their parts of the signature, and CHAIR's findings by id.
    signature: dict[str, str] = field(default_factory=dict)
    checks: dict[str, ObjectCheck] = field(default_factory=dict)

    def __post_init__(self) -> None:
        sides = self.captions, list(itertools.chain(*self.references))
        self.characters, self.coder = any(map(is_unspaced, sides)), _Coder()
        self.ours = Text(self.captions, self.characters)
        self.theirs = [Text(group, self.characters) for group in self.references]

    @functools.cached_property
    def is_english(self) -> bool:
        # A model that has hardly learned writes no language, but it has its references' words.
        known = {word for group in self.theirs for words in group.words for word in words}
        found = [word in known for words in self.ours.words for word in words]
        fits = sum(found) > 0.7 * len(found) or are_english(self.captions)
        return fits and are_english(list(itertools.chain(*self.references)))

    def require_english(self) -> None:
        if not self.is_english:
            raise MetricUnavailable("It knows only English, and these captions are not in English.")

    @functools.cached_property
    def coded(self) -> tuple[list[list[int]], list[list[list[int]]]]:
        return self.coder(self.ours.words), [self.coder(group.words) for group in self.theirs]


@METRICS.register("bleu")
def _bleu(scoring: Scoring) -> Tally:
    return bleu(*scoring.coded)


@METRICS.register("rouge")
def _rouge(scoring: Scoring) -> Tally:
    pairs = zip(scoring.ours.tokens, scoring.theirs, strict=True)
    return ratio("ROUGE-L", [rouge_l(ours, group.tokens) for ours, group in pairs])


@METRICS.register("cider")
def _cider(scoring: Scoring) -> Tally:
    (ours, theirs), given = scoring.coded, (scoring.cider_corpus or {}).values()
    corpus = [Text(group, scoring.characters) for group in given if group]
    if (images := len(corpus or ours)) < _FEW_IMAGES:
        logger.warning(
            "CIDEr weighs an n-gram by how few of the images have it, so it %s. Take the "
            "weights from a larger caption file with `ciic evaluate --cider-frequencies`.",
            "is 0 for a single image" if images == 1 else f"means little on {images} images",
        )
    scorer = CiderD(theirs, [scoring.coder(group.words) for group in corpus])
    scoring.signature["df"] = describe(corpus) if corpus else "refs"
    return ratio("CIDEr", scorer.score(range(len(ours)), ours))


@METRICS.register("chair")
def _chair(scoring: Scoring) -> list[Tally]:
    chair, signature = scoring.chair, scoring.signature
    assert chair
    checks = chair.check_all(scoring.ids, scoring.captions, scoring.references)
    # A list in another language is the user's own, and finds something in most captions.
    finds_little = sum(bool(check.mentioned) for check in checks) < len(checks) / 4
    has_english_words = len(_ENGLISH_OBJECTS & chair.rules.words.keys()) > 1
    if (finds_little or has_english_words) and not scoring.is_english:
        raise MetricUnavailable(
            "These captions are not in English. Give a word list in their language as "
            "--chair-synonyms."
        )
    scoring.checks = dict(zip(scoring.ids, checks, strict=True))
    signature["chair"] = f"{chair.rules.name}.{digest(chair.rules.words.items())}"
    signature["objects"] = digest(sorted(check.present) for check in checks)
    if chair.labelled_by:
        signature["model-labelled"] = chair.labelled_by.replace("|", " ")
    return tally_objects(checks)


def java_metric(name: str) -> "Meteor | Spice":
    """It raises `MetricUnavailable` if Java or the metric's own files are missing."""
    from .meteor import Meteor
    from .spice import Spice

    return Meteor() if name == "meteor" else Spice()


def _in_java(name: str, scoring: Scoring) -> Tally:
    scoring.require_english()
    metric = java_metric(name)
    tally = metric(scoring.ours.lines, [group.lines for group in scoring.theirs])
    scoring.signature[name] = metric.VERSION
    return tally


for _name in JAVA:
    METRICS.register(_name)(functools.partial(_in_java, _name))


def describe(groups: Sequence[Text]) -> str:
    """The number of captions, and a hash of their tokens that is the same in any file format."""
    captions = sum(len(group.lines) for group in groups)
    return f"{captions}.{digest(sorted(group.lines) for group in groups)}"


def digest(items: Iterable[Sequence[str]]) -> str:
    return hashlib.sha256(json.dumps(sorted(items, key=tuple)).encode()).hexdigest()[:8]
