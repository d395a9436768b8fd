"""Fitting a trained model to other data, before it trains on: its words and its dictionaries."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import torch.nn.functional as F

from captioner.checkpoint import Checkpoint
from captioner.data.images import CaptionedImage
from captioner.data.vocabulary import Vocabulary
from captioner.modeling.model import Tables, build_model
from captioner.modeling.tokens import SPECIALS
from captioner.runtime.processes import Group
from captioner.training.dictionaries import build_tables
from captioner.training.hooks import StageHook
from captioner.training.start import least_count

from ..seams import ADDITIONS
from .additions import additions
from .classifier import ObjectClassifier
from .spelling import Spelling


class WordsHook(StageHook):
    """A new model learns how its words are spelt. With `xe.adapt`, a trained one gains words."""

    def begin(self, state: Checkpoint) -> Checkpoint:
        task, train = self.task, self.task.splits["train"]
        if task.source is None:
            additions(state).spelling = _spelling(train, state.vocabulary)
        elif task.stage == "xe" and task.config.xe.adapt:
            return adapt(state, train, task.group)
        return state


def _spelling(train: Sequence[CaptionedImage], vocabulary: Vocabulary) -> Spelling:
    captions = (text for image in train for text in image.captions)
    if vocabulary.splitting == "typed":
        return Spelling.of_typed(captions)
    return Spelling.learn(captions, vocabulary)


def adapt(old: Checkpoint, train: Sequence[CaptionedImage], group: Group) -> Checkpoint:
    """`old` has the new config. New words follow the old ones, which keep their ids and weights."""
    config, captions = old.config, [caption for image in train for caption in image.tokenized]
    added = Vocabulary.build(captions, least_count(config, train)).words
    words = [*old.vocabulary.words, *(w for w in added if w not in old.vocabulary.ids)]
    vocabulary = Vocabulary(words, config.data.splitting)
    held = Tables.from_weights(old.model.state_dict())
    held = dataclasses.replace(held, visual_names=tuple(old.visual_names))
    tables = group.from_leader(lambda: build_tables(config, vocabulary, train, held))
    model = build_model(
        config, len(vocabulary), {name: v.width for name, v in old.views.items()}, tables
    )

    weights, before, known = model.state_dict(), old.model.state_dict(), len(old.vocabulary)
    # D1, and a D2 of word vectors, are built anew from the data. A learned D2 trains on.
    built = ["decoder.dictionaries.0.entries"]
    if tables.linguistic is not None:
        built.append("decoder.dictionaries.1.entries")
    for name in weights.keys() - built:
        rows = len(before[name])
        if len(weights[name]) > rows and "dictionaries" in name:
            # Longer entries than the old ones would draw all the attention.
            weights[name].mul_(before[name].std() / weights[name].std())
        elif len(weights[name]) > rows and "vectors" not in name:
            # Near the rarer half of the old words, so that a new one starts as unlikely as they.
            weights[name].mul_(0.5).add_(before[name][max(len(SPECIALS), known // 2) :].mean(dim=0))
        weights[name][:rows] = before[name]
    own = additions(old)
    if classifier := own.classifier:
        classes = F.pad(
            classifier.words, (0, len(vocabulary) - known), value=len(classifier.offset)
        )
        classifier = ObjectClassifier(**classifier.state_dict() | {"words": classes})

    seen = Counter(word for caption in captions for word in caption.split())
    # A typed model writes its own capitals and marks for every word that it has seen.
    least = 1 if vocabulary.splitting == "typed" else 2
    known_now = {word for word, count in seen.items() if count >= least}
    spelling = _spelling(train, vocabulary).over(own.spelling, known_now)
    return dataclasses.replace(
        old,
        vocabulary=vocabulary,
        model=model,
        visual_names=tables.visual_names,
        extras=old.extras
        | {ADDITIONS: dataclasses.replace(own, classifier=classifier, spelling=spelling)},
    )
