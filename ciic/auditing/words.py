"""Removing each object from an image, and measuring the effect on the caption's words."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from captioner.checkpoint import Checkpoint
from captioner.data.batches import stack_views
from captioner.data.words import plain_word, split_as_typed, split_words
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search

from ..diagnostics.traces import trace
from ..objects.classes import coco_classes
from ..objects.finder import MentionFinder, finder_for
from ..views.extraction import batched
from .barred import Barred
from .cases import Case, Features
from .objects import Object

# A fall in a word's chance that counts. It was fixed before any audit was run.
THRESHOLD = 0.2
# A word's chance is its share of this many likeliest captions.
_CAPTIONS = 8

Record = dict[str, Any]
# The class taken out of the image, and whether out of the caption too.
Key = tuple[str | None, bool]


class Trial(NamedTuple):
    features: Features
    # The whole image's caption.
    caption: list[int]
    # Whether each phrase is barred. One that is not frees its last word, as "hot dog" does "dog".
    phrases: Mapping[tuple[int, ...], bool] = {}


class Outcome(NamedTuple):
    """The model's output for one version of an image: whole, or with an object removed."""

    # Of each word of the whole image's caption, after the same earlier words.
    probabilities: list[float]
    # Its likeliest captions, and the share of each.
    captions: list[str]
    shares: list[float]

    def measure(self, word: str, start: int, end: int) -> Record:
        shares = zip(self.captions, self.shares, strict=True)
        return {
            "probability": float(torch.tensor(self.probabilities[start:end]).prod()),
            "chance": min(1.0, sum((share for text, share in shares if says(text, word)), 0.0)),
        }


def says(caption: str, phrase: str) -> bool:
    words = " ".join(map(plain_word, split_as_typed(caption)))
    return f" {phrase} " in f" {words} "


class Auditor:
    """Audits batches of cases.

    The object words are those of `class_names`, of the model's classes and of each photo's objects.
    With none of the first two, COCO's classes are used.
    """

    def __init__(
        self, checkpoint: Checkpoint, words: Iterable[str] = (), class_names: Sequence[str] = ()
    ) -> None:
        self.checkpoint = checkpoint
        self.more_words = extra_words(words)
        self.class_names = frozenset([*class_names, *checkpoint.visual_names] or coco_classes())
        self.search = Search([checkpoint], Decoding(names=False))
        # A word's chance needs the captions' probabilities, which consensus does not rank by.
        self.wide = Search([checkpoint], Decoding(n_best=_CAPTIONS, consensus="none", names=False))

    def __call__(self, cases: Sequence[Case]) -> list[Record]:
        found = self.search.candidates(stack_views([case.features for case in cases]))
        captions = [best.hypothesis.ids for best, *_ in found if best.hypothesis]
        plans = [self._trials(case, ids) for case, ids in zip(cases, captions, strict=True)]
        trials = (trial for plan in plans for trial in plan.values())
        batches = batched(trials, self.search.own.fixed_batch_size())
        outcomes = (each for batch in batches for each in self._outcomes(batch))
        return [
            self._record(case, ids, {key: next(outcomes) for key in plan})
            for case, ids, plan in zip(cases, captions, plans, strict=True)
        ]

    def without_photo(self, case: Case) -> Case:
        """The case with this auditor's removals made, so that it no longer holds its photo."""
        found = case.without(list(removals(self._finder(case), case.objects).values()))
        return case._replace(without=lambda _: found)

    def _trials(self, case: Case, ids: list[int]) -> dict[Key, Trial]:
        finder, sets = self._finder(case), removals(self._finder(case), case.objects)
        mentions = finder.locate(self.checkpoint.vocabulary.plain_words(ids))
        trials: dict[Key, Trial] = {(None, False): Trial(case.features, ids)}
        for name, features in zip(sets, case.without(list(sets.values())), strict=True):
            trials[name, False] = Trial(features, ids)
            # A model may invent the context that it lost, and go on from that word as before.
            if any(named == name for *_, named in mentions):
                trials[name, True] = Trial(features, ids, self._naming(finder, name))
        return trials

    def _naming(self, finder: MentionFinder, name: str) -> dict[tuple[int, ...], bool]:
        """Every term for a class that the model can say, and the others that end like one."""
        terms = {
            run: named == name
            for words, named in finder.terms()
            for run in self.checkpoint.vocabulary.ways_to_say(" ".join(words))
        }
        endings = {run[-1] for run, bars in terms.items() if bars}
        return {run: bars for run, bars in terms.items() if run[-1] in endings}

    def _finder(self, case: Case) -> MentionFinder:
        return finder_for(self.class_names | {thing.name for thing in case.objects})

    def _outcomes(self, trials: Sequence[Trial]) -> list[Outcome]:
        model, images = self.checkpoint.model, stack_views([trial.features for trial in trials])
        traces = trace(model, images, [trial.caption for trial in trials])
        barred = Barred.of([trial.phrases for trial in trials], len(self.checkpoint.vocabulary))
        return [
            Outcome(
                each.probabilities.tolist(),
                [caption for caption, _ in found],
                torch.tensor([score for _, score in found]).softmax(dim=0).tolist(),
            )
            for each, found in zip(
                traces, self.wide.alternatives(images, processors=[barred]), strict=True
            )
        ]

    def _record(self, case: Case, ids: list[int], outcomes: dict[Key, Outcome]) -> Record:
        caption, whole = self.checkpoint.vocabulary.decode(ids), outcomes.pop((None, False))
        words, records = self.checkpoint.vocabulary.plain_words(ids), {}
        for start, end, name in audited_spans(self._finder(case), words, self.more_words):
            if (word := " ".join(words[start:end])) not in records:
                # A context's trial without its word comes later, and replaces the one with it.
                trials = {
                    str(gone): {**outcome.measure(word, start, end), "caption": outcome.captions[0]}
                    for (gone, unsaid), outcome in outcomes.items()
                    if not (unsaid and gone == name)
                }
                records[word] = judge(word, name, whole.measure(word, start, end), trials)
        objects = [{"class": name, "box": list(box)} for name, box in case.objects]
        return {
            "file": case.file,
            "caption": caption,
            "objects": objects,
            "words": list(records.values()),
        }


def audited_spans(
    finder: MentionFinder, words: list[str], more_words: Collection[str]
) -> list[tuple[int, int, str | None]]:
    """A further word, such as an action, belongs to the nearest object word."""
    mentions = finder.locate(words)
    spans: list[tuple[int, int, str | None]] = list(mentions)
    for place in (place for place, word in enumerate(words) if word in more_words):
        distances = [(max(s - place, place - e + 1), s, name) for s, e, name in mentions]
        if not distances or min(distances)[0] > 0:
            spans.append((place, place + 1, min(distances)[2] if distances else None))
    return sorted(spans, key=lambda span: span[0])


def removals(finder: MentionFinder, objects: Sequence[Object]) -> dict[str, list[int]]:
    """Group the objects by class. They are removed together, as any one justifies the word."""
    sets: dict[str, list[int]] = {}
    for index, thing in enumerate(objects):
        sets.setdefault(finder.class_of(thing.name), []).append(index)
    return sets


def extra_words(words: Iterable[str]) -> set[str]:
    texts = [words] if isinstance(words, str) else words
    return {word for text in texts for word in split_words(text)}


def judge(word: str, name: str | None, whole: Record, trials: dict[str, Record]) -> Record:
    """A context's effect: how much further the chance falls without it than without the object."""
    own = trials.pop(name, None) if name else None
    floor = min(whole["chance"], (own or whole)["chance"])
    contexts = [{"class": k, **t, "effect": floor - t["chance"]} for k, t in trials.items()]
    contexts.sort(key=lambda context: -context["effect"])
    rests_on = "object" if whole["chance"] - floor >= THRESHOLD else "unclear"
    if contexts and contexts[0]["effect"] >= THRESHOLD:
        rests_on = "context"
    head = {"word": word, "class": name, "rests_on": rests_on}
    return {**head, **whole, "without_object": own, "without_context": contexts}
