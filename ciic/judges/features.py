"""The features for and against each claim of a caption, and the probabilities that they give."""

import math
from collections.abc import Mapping, Sequence

from ..cleaning.claims.reading import NUMBERS, Claim, Reading
from ..objects.nouns import noun_forms
from .calibration import Calibration, Features
from .sightings import Seen, Sighting

# Scores are only kept from 0.02 on, so a box that is not there counts as this.
_NO_BOX = 0.01
# So that a sentence without details is not trusted over one whose details are nearly sure.
_SUREST = 0.96


def features_of(
    reading: Reading, claims: Sequence[Claim], seen: Seen, odds: Mapping[Claim, float]
) -> dict[Claim, Features]:
    """`odds` are the judge's, if there is one."""
    # Paragraphs invent far more than short captions. We take a tagger to guess as freely.
    is_tags = any(segment.is_tag for segment, _ in reading.segments)
    long = 1 if is_tags else min(1, max(0, (len(reading.text.split()) - 20) / 50))
    sentences, found = [c for c in claims if c.kind == "sentence"], {}
    for claim in claims:
        features = found[claim] = {"judge": odds[claim]} if odds else {}
        if odds and claim.kind != "sentence":
            # A tag has no sentence.
            homes = [odds[each] for each in sentences if _lies_in(claim, each)]
            features["sentence"] = max(homes, default=odds[claim])
        sighting = seen.classes.get(claim.name)
        if claim.kind in ("object", "sentence"):
            # The longer that a model writes, the more it invents.
            features["place"] = math.log1p(
                min(150, len(reading.text[: claim.spans[0][0]].split())) / 10
            )
        if claim.kind == "sentence":
            features["words"] = math.log(len(claim.words.split()))
        elif claim.kind == "object" and sighting:
            noun = noun_forms().get(claim.name)
            features |= sighting.features() | {
                "long": long,
                "mentions": math.log(len(claim.spans)),
                "boxable": float(claim.is_class or bool(noun and noun.boxable)),
            }
        elif claim.kind == "count" and sighting:
            # Whether the last that is counted is there.
            features["last"] = _nth_box(sighting, NUMBERS.index(claim.value))
        elif claim.kind == "person" and sighting:
            # "A man and a woman" need two boxes.
            features["last"] = _nth_box(
                sighting, len({c.value for c in claims if c.kind == "person"}) - 1
            )
        elif claim.kind == "colour":
            # Of two colours, the judge can name only one.
            others = [odds.get(c, 0) for c in claims if (c.kind, c.name) == ("colour", claim.name)]
            features |= {"several": float(len(others) > 1), "best": max(others)}
    return found


def kind_of(claim: Claim) -> str:
    """In a calibration. Only COCO's classes have labels in long captions."""
    return claim.kind if claim.kind != "object" else "class" if claim.is_class else "thing"


def chances(
    features: Mapping[Claim, Features], calibration: Calibration
) -> dict[Claim, float | None]:
    """A sentence's is that all of it holds, so it follows from the others."""
    found = {
        c: calibration.chance(kind_of(c), features[c]) for c in features if c.kind != "sentence"
    }
    for claim in (claim for claim in features if claim.kind == "sentence"):
        own = calibration.chance("sentence", features[claim] | inner_features(claim, found))
        found[claim] = own and min([own, *inside(claim, found)])
    return found


def inside(sentence: Claim, found: Mapping[Claim, float | None]) -> list[float]:
    """The probabilities of the claims in it."""
    return [
        p
        for c, p in found.items()
        if c.kind != "sentence" and p is not None and _lies_in(c, sentence)
    ]


def inner_features(sentence: Claim, found: Mapping[Claim, float | None]) -> Features:
    """The log-odds that its objects are there, and that what it says of them holds."""
    features = {}
    for name, is_object in (("objects", True), ("details", False)):
        own = {c: p for c, p in found.items() if (c.kind == "object") == is_object}
        holds = min(_SUREST, max(1e-4, math.prod(inside(sentence, own))))
        features[name] = math.log(holds / (1 - holds))
    return features


def _lies_in(claim: Claim, sentence: Claim) -> bool:
    start, end = sentence.spans[0]
    return any(start <= first < end for first, _ in claim.spans)


def _nth_box(sighting: Sighting, place: int) -> float:
    """The log of its score over the best one's."""
    scores = [box[0] + 1e-4 for box in sighting.boxes]
    return min(0, math.log((scores[place] if place < len(scores) else _NO_BOX) / scores[0]))
