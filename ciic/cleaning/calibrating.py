"""Fitting a judge's calibration to labelled claims."""

import difflib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from captioner.errors import InputError, listing

from ..judges.calibration import Calibration, Example, Features
from ..judges.examining import Caption
from ..judges.features import chances, inner_features, kind_of
from .checking import Checker, photo_hash
from .claims.reading import Claim
from .decisions import Decisions

logger = logging.getLogger(__name__)


class Labelled(NamedTuple):
    """One caption's claims."""

    features: Mapping[Claim, Features]
    # Of those that are known, with what each weighs.
    labels: Mapping[Claim, tuple[bool, float]]


def fitted(models: list[str], captions: Sequence[Labelled]) -> Calibration:
    calibration, examples = Calibration(models, {}), defaultdict(list)
    for features, labels in captions:
        for claim in (claim for claim in labels if claim.kind != "sentence" and features[claim]):
            examples[kind_of(claim)].append(Example(features[claim], *labels[claim]))
    for kind, own in sorted(examples.items()):
        calibration.fit(kind, own)
    # A sentence's features include the probabilities of the claims in it.
    sentences = [
        Example(
            features[claim] | inner_features(claim, chances(features, calibration)), *labels[claim]
        )
        for features, labels in captions
        for claim in labels
        if claim.kind == "sentence" and "judge" in features[claim]
    ]
    calibration.fit("sentence", sentences)
    return calibration


def labelled_in(path: Path, images: Path, checker: Checker) -> Iterator[Labelled]:
    """From records of a photo's `file`, its `original` caption and the right `caption`."""
    known, changed = {}, []
    for (digest, _), decision in Decisions(path).items():
        photo = images / decision.file
        # A review knows the photo that it saw. A plain list of claims has only its name.
        if not digest.startswith("file ") and photo.is_file() and photo_hash(photo) != digest:
            changed.append(decision.file)
        elif not decision.dropped and decision.original:
            known[Caption(photo, decision.original)] = decision.caption
    if changed:
        raise InputError(
            f"{path}: was made with other photos under the names {listing(changed, 5)}. Give the "
            "folder as it was reviewed, or remove those decisions."
        )
    captions = sorted(known)
    judged = tqdm(checker.evidence(captions), "judging", len(captions), unit="caption", delay=2)
    for caption, (reading, evidence) in zip(captions, judged, strict=True):
        if isinstance(evidence, InputError):
            raise InputError(f"{path}: {evidence} Give the photos' folder as --images.")
        labels = labels_by(reading.text, known[caption], evidence.features)
        yield Labelled(evidence.features, labels)


def labels_by(
    original: str, right: str, claims: Iterable[Claim]
) -> dict[Claim, tuple[bool, float]]:
    """A claim is true if its words are still there. Of several that went together, as in a whole
    sentence, only that one of them was false is known."""
    before, after = (
        list(re.finditer(r"\w+", unicodedata.normalize("NFC", each).lower()))
        for each in (original, right)
    )
    matcher = difflib.SequenceMatcher(
        None, [m[0] for m in before], [m[0] for m in after], autojunk=False
    )
    cuts = [
        range(before[a].start(), before[b - 1].end())
        for tag, a, b, _, _ in matcher.get_opcodes()
        if tag != "equal" and b > a
    ]

    def is_cut(claim: Claim, cut: range) -> bool:
        return any(start < cut.stop and cut.start < end for start, end in claim.spans)

    claims, labels = list(claims), {}
    for claim in claims:
        touching = [cut for cut in cuts if is_cut(claim, cut)]
        if claim.kind == "sentence" or not touching:
            labels[claim] = not touching, 1.0
        elif all(
            not any(
                is_cut(other, cut)
                for other in claims
                if other.name not in ("", claim.name) or (other.kind == "object" and other != claim)
            )
            for cut in touching
        ) and len(touching) >= len(claim.spans):
            labels[claim] = False, 1.0
    return labels
