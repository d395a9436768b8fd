"""Scoring one caption for each image against references."""

import hashlib
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import __version__
from ..errors import InputError, listing
from ..objects import finder
from . import tokenizer
from .bleu import bleu
from .chair import Chair, ObjectCheck, rank_hallucinated, tally_objects
from .cider import CiderD
from .diagnostics import diagnose
from .java import MetricUnavailable
from .meteor import Meteor
from .rouge import rouge_l
from .scripts import by_characters, is_unspaced
from .spice import Spice
from .tally import RESAMPLES, Array, Tally, interval, ratio, resample, totals

logger = logging.getLogger(__name__)

# In the order of the paper's tables.
METRICS = ("bleu", "meteor", "rouge", "cider", "spice", "chair")
_JAVA: dict[str, type[Meteor | Spice]] = {"meteor": Meteor, "spice": Spice}
_FEW_IMAGES = 20

References = Mapping[str, Sequence[str]]
# From captions by id, to a measure's tally and its parts of the signature.
Extra = Callable[[Mapping[str, str]], tuple[Tally, dict[str, str]]]


@dataclass(frozen=True)
class Evaluation:
    # Sorted by id, so that nothing depends on the order of a file.
    captions: dict[str, str]
    # Times 100 and unrounded.
    scores: dict[str, float]
    # None where no image bears on the value.
    diagnostics: dict[str, float | None]
    # The cause, for each metric that was asked for and could not be computed.
    unavailable: dict[str, str]
    # How the scores were computed; only scores with equal signatures compare.
    signature: str
    # By image id; empty without CHAIR.
    objects: dict[str, ObjectCheck] = field(repr=False)
    tallies: list[Tally] = field(repr=False, compare=False)

    @property
    def images(self) -> int:
        return len(self.captions)

    def resampled(self, resamples: int = RESAMPLES) -> dict[str, Array]:
        return resample(self.tallies, resamples) if resamples else {}

    def per_image(self) -> dict[str, dict[str, float | None]]:
        """Each image's scores and diagnostics, by id."""
        columns = {
            name: values.tolist()
            for tally in self.tallies
            for name, values in tally.scores(tally.rows).items()
        }
        return {
            image_id: {name: _defined(values[row]) for name, values in columns.items()}
            for row, image_id in enumerate(self.captions)
        }

    def summary(self, resamples: int = RESAMPLES) -> dict[str, Any]:
        """What `ciic evaluate --json` prints. Intervals are 95% bootstrap ones over images."""
        summary = {
            "images": self.images,
            "scores": dict(self.scores),
            "diagnostics": dict(self.diagnostics),
            "intervals": {name: interval(v) for name, v in self.resampled(resamples).items()},
            "resamples": resamples,
            "unavailable": dict(self.unavailable),
            "signature": self.signature,
        }
        if self.objects:
            summary["hallucinated"] = rank_hallucinated(self.objects.values())
        return summary


def evaluate(
    results: Mapping[str, str],
    references: References,
    metrics: Sequence[str] | None = None,
    *,
    chair: Chair | None = None,
    cider_corpus: References | None = None,
    extra: Extra | None = None,
) -> Evaluation:
    """Score one caption for each image id. References without a result are left out.

    The default metrics are BLEU, ROUGE-L and CIDEr, and CHAIR if `chair` is given. CIDEr weighs
    n-grams by the images scored, or by those of `cider_corpus`. With no references at all, only
    CHAIR can be scored, and any `extra` measure.
    """
    metrics = _choose(metrics, chair, bool(references))
    check_ids(results, references, chair if "chair" in metrics else None)
    unavailable: dict[str, str] = {}
    # Looked for first, so that nobody waits for the other metrics to learn that one is missing.
    jars = {}
    for name in (name for name in metrics if name in _JAVA):
        try:
            jars[name] = _JAVA[name]()
        except MetricUnavailable as error:
            _give_up(name, error, unavailable)

    results = dict(sorted(results.items()))
    groups = [references.get(image_id, ()) for image_id in results]
    sides = list(results.values()), list(itertools.chain(*groups))
    characters = any(map(is_unspaced, sides))
    ours, theirs = _Text(sides[0], characters), [_Text(group, characters) for group in groups]
    coder = _Coder()
    coded = coder(ours.words), [coder(group.words) for group in theirs]
    signature = {
        "ciic": __version__,
        "tok": tokenizer.NAME + "+char" * characters,
        "images": str(len(results)),
    }
    signature["refs"] = _describe(theirs) if references else "none"
    tallies, checks = [], {}
    for name in metrics:
        if name == "bleu":
            tallies.append(bleu(*coded))
        elif name == "rouge":
            pairs = zip(ours.tokens, theirs, strict=True)
            tallies.append(ratio("ROUGE-L", [rouge_l(c, group.tokens) for c, group in pairs]))
        elif name == "cider":
            corpus = [_Text(group, characters) for group in (cider_corpus or {}).values() if group]
            _warn_if_few(len(corpus or results))
            scorer = CiderD(coded[1], [coder(group.words) for group in corpus])
            tallies.append(ratio("CIDEr", scorer.score(range(len(results)), coded[0])))
            signature["df"] = _describe(corpus) if corpus else "refs"
        elif name == "chair" and chair:
            checks = {i: chair.check(i, text, references.get(i, ())) for i, text in results.items()}
            chair.warn_of_unnamed(itertools.chain(results.values(), *references.values()))
            tallies += tally_objects(list(checks.values()))
            version = f".v{finder.VERSION}" * (chair.rules_name == "corrected")
            signature["chair"] = f"{chair.rules_name}{version}.{_digest(chair.rules.words.items())}"
            signature["objects"] = _digest(sorted(check.present) for check in checks.values())
            if chair.labelled_by:
                signature["model-labelled"] = chair.labelled_by.replace("|", " ")
        elif name in jars:
            try:
                tallies.append(jars[name](ours.lines, [group.lines for group in theirs]))
                signature[name] = jars[name].VERSION
            except MetricUnavailable as error:
                _give_up(name, error, unavailable)

    if extra:
        tally, parts = extra(results)
        tallies.append(tally)
        signature |= parts

    described = diagnose(ours.words, [group.words for group in theirs], (sides[0], groups))
    diagnostics = {name: _defined(value) for name, value in totals(described).items()}
    diagnostics["Vocabulary"] = len({word for words in ours.words for word in words})
    text = "|".join(f"{key}:{value}" for key, value in signature.items())
    return Evaluation(
        results, totals(tallies), diagnostics, unavailable, text, checks, tallies + described
    )


class _Text:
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


def _choose(metrics: Sequence[str] | None, chair: Chair | None, referenced: bool) -> list[str]:
    if metrics is None:
        metrics = ["bleu", "rouge", "cider"] * referenced + ["chair"] * bool(chair)
    if unknown := [repr(name) for name in metrics if name not in METRICS]:
        raise InputError(f"No metric {listing(unknown)}. Choose from {', '.join(METRICS)}.")
    if "chair" in metrics and chair is None:
        raise InputError("CHAIR needs each image's objects. Give them as --instances.")
    if not referenced and (needy := [name for name in metrics if name != "chair"]):
        raise InputError(f"No reference captions, which {listing(needy)} need. Give --references.")
    return [name for name in METRICS if name in metrics]


def check_ids(results: Mapping[str, str], references: References, chair: Chair | None) -> None:
    """Refuse results that could not all be scored."""
    if not results:
        raise InputError("There are no results to score.")
    if references and (lacking := [str(i) for i in results if not references.get(i)]):
        raise InputError(
            f"No reference captions for the result ids {listing(lacking)}. "
            "Remove those results, or give the references of their split."
        )
    if chair and (lacking := [str(i) for i in results if i not in chair.objects]):
        raise InputError(
            f"The instances lack the images {listing(lacking)}, so CHAIR cannot judge them. "
            "Give the instances of their split."
        )


def _give_up(name: str, error: MetricUnavailable, unavailable: dict[str, str]) -> None:
    logger.warning("%s is unavailable. %s", name.upper(), error)
    unavailable[name.upper()] = str(error)


def _warn_if_few(images: int) -> None:
    if images < _FEW_IMAGES:
        logger.warning(
            "CIDEr weighs an n-gram by how few of the images have it, so it %s. Take the "
            "weights from a larger caption file with `ciic evaluate --cider-frequencies`.",
            "is 0 for a single image" if images == 1 else f"means little on {images} images",
        )


def _defined(value: float) -> float | None:
    return None if math.isnan(value) else value


def _describe(groups: Sequence[_Text]) -> str:
    """The number of captions, and a hash of their tokens that is the same in any file format."""
    captions = sum(len(group.lines) for group in groups)
    return f"{captions}.{_digest(sorted(group.lines) for group in groups)}"


def _digest(items: Iterable[Sequence[str]]) -> str:
    return hashlib.sha256(json.dumps(sorted(items, key=tuple)).encode()).hexdigest()[:8]
