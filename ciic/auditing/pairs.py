"""Ranking (word, context) pairs over many photos, to find spurious correlations."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import stats

from captioner.data.images import CaptionedImage

from ..formats.instances import Instances
from ..objects.finder import MentionFinder
from .words import THRESHOLD, Record, says

# Fewer photos flag no pair. Fixed with the threshold.
LEAST_PHOTOS = 5
_EXAMPLES = 4


def rank_pairs(photos: Sequence[Record]) -> list[Record]:
    """Each word and context that passed the threshold in some photo.

    A pair is flagged if its mean effect is over the threshold with 95% confidence. Flagged pairs
    lead, and each part is ranked by the sum of its effects.
    """
    seen: dict[tuple[str, str], list[tuple[float, str, bool]]] = defaultdict(list)
    for photo in photos:
        for word in photo.get("words", ()):
            for context in word["without_context"]:
                absent = word["without_object"] is None
                seen[word["word"], context["class"]].append(
                    (context["effect"], photo["file"], absent)
                )
    pairs = [
        _pair(*key, sorted(found, reverse=True))
        for key, found in sorted(seen.items())
        if max(found)[0] >= THRESHOLD
    ]
    return sorted(pairs, key=_rank)


def _rank(pair: Record) -> tuple[bool, float]:
    return not pair["flagged"], -pair["effect"] * pair["photos"]


def _pair(word: str, context: str, found: list[tuple[float, str, bool]]) -> Record:
    effects, interval = np.array([effect for effect, *_ in found]), None
    if len(found) >= LEAST_PHOTOS:
        reach = stats.t.ppf(0.975, len(found) - 1) * stats.sem(effects)
        interval = np.clip([effects.mean() - reach, effects.mean() + reach], -1, 1).tolist()
    driven = [(file, absent) for effect, file, absent in found if effect >= THRESHOLD]
    return {
        "word": word,
        "context": context,
        "flagged": interval is not None and interval[0] >= THRESHOLD,
        "misread": False,
        "effect": float(effects.mean()),
        "interval": interval,
        "photos": len(found),
        "because": len(driven),
        "absent": sum(absent for _, absent in driven),
        "training": None,
        # Those that lack the word's object show the harm, so they come first.
        "examples": [file for file, _ in sorted(driven, key=lambda each: not each[1])[:_EXAMPLES]],
    }


def add_training_counts(
    pairs: list[Record],
    train: Sequence[CaptionedImage],
    instances: Instances,
    among: Sequence[CaptionedImage] = (),
) -> None:
    """Count the training photos with each pair's context, with its word, and with both.

    If the word is rarer with the context than without, the model did not learn it from co-
    occurrence. It mistakes one object for the other, such as a fork for a spoon, so the pair is
    marked `misread` and is not flagged.
    """
    finder, objects = MentionFinder(instances.class_names), instances.objects(train, among)
    classes = {name: finder.class_of(name) for name in instances.class_names}
    wanted = {pair["word"] for pair in pairs}
    phrases = [word for word in wanted if " " in word]
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for image in (image for image in train if image.id in objects):
        text = " . ".join(image.tokenized)
        said = wanted.intersection(text.split()).union(p for p in phrases if says(text, p))
        there = {classes[name] for name in objects[image.id]}
        counts.update((word, name) for word in (None, *said) for name in (None, *there))
    if counts:
        for pair in pairs:
            word, context = pair["word"], pair["context"]
            pair["training"] = {
                "photos": counts[None, None],
                "word": counts[word, None],
                "context": counts[None, context],
                "both": counts[word, context],
            }
            chance = counts[word, None] * counts[None, context] / counts[None, None]
            pair["misread"] = pair["flagged"] and counts[word, context] < chance
            pair["flagged"] &= not pair["misread"]
    pairs.sort(key=_rank)


def mark_misread(pairs: list[Record], photos: Sequence[Record]) -> None:
    """Without the training captions: the context is misread if the word takes its place.

    That is so if, in most photos behind a pair, the word's object is absent and the caption does
    not name the context.
    """
    instead: Counter[tuple[str, str]] = Counter()
    for words in (photo.get("words", ()) for photo in photos):
        named = {word["class"] for word in words}
        instead.update(
            (word["word"], context["class"])
            for word in words
            for context in word["without_context"]
            if context["effect"] >= THRESHOLD
            and not word["without_object"]
            and context["class"] not in named
        )
    for pair in pairs:
        pair["misread"] = (
            pair["flagged"] and instead[pair["word"], pair["context"]] > 0.8 * pair["because"]
        )
        pair["flagged"] &= not pair["misread"]
    pairs.sort(key=_rank)
