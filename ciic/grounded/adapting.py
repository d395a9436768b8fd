"""Fitting a trained model to other data, before it trains on: its words and its dictionaries."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import torch.nn.functional as F

from captioner.checkpoint import Checkpoint
from captioner.config import Config
from captioner.data.images import CaptionedImage
from captioner.data.vocabulary import Vocabulary
from captioner.modeling.model import Tables, build_model
from captioner.modeling.tokens import SPECIALS
from captioner.runtime.processes import Group
from captioner.training.dictionaries import build_tables

from .classifier import ObjectClassifier
from .spelling import Spelling


def least_count(config: Config, train: Sequence[CaptionedImage]) -> int:
    return config.data.min_count or min(5, 2 + sum(len(image.tokenized) for image in train) // 5000)


def adapt(old: Checkpoint, train: Sequence[CaptionedImage], group: Group) -> Checkpoint:
    """`old` has the new config. New words follow the old ones, which keep their ids and weights."""
    config, captions = old.config, [caption for image in train for caption in image.tokenized]
    added = Vocabulary.build(captions, least_count(config, train)).words
    vocabulary = Vocabulary(
        [*old.vocabulary.words, *(w for w in added if w not in old.vocabulary.ids)]
    )
    held = Tables.from_weights(old.model.state_dict())
    held = dataclasses.replace(held, visual_names=tuple(old.visual_names))
    tables = group.from_leader(lambda: build_tables(config, vocabulary, train, held))
    model = build_model(
        config, len(vocabulary), {name: v.width for name, v in old.views.items()}, tables
    )

    weights, before, known = model.state_dict(), old.model.state_dict(), len(old.vocabulary)
    # D1, and a D2 of word vectors, are built anew from the data. A learned D2 trains on.
    built = ["decoder.dictionaries.0.entries"]
    built += ["decoder.dictionaries.1.entries"] * (tables.linguistic is not None)
    for name in weights.keys() - built:
        rows = len(before[name])
        if len(weights[name]) > rows and "dictionaries" in name:
            # Longer entries than the old ones would draw all the attention.
            weights[name].mul_(before[name].std() / weights[name].std())
        elif len(weights[name]) > rows and "vectors" not in name:
            # Near the rarer half of the old words, so that a new one starts as unlikely as they.
            weights[name].mul_(0.5).add_(before[name][max(len(SPECIALS), known // 2) :].mean(dim=0))
        weights[name][:rows] = before[name]
    if classifier := old.classifier:
        words = F.pad(classifier.words, (0, len(vocabulary) - known), value=len(classifier.offset))
        classifier = ObjectClassifier(**classifier.state_dict() | {"words": words})

    seen = Counter(word for caption in captions for word in caption.split())
    spelling = Spelling.learn((text for image in train for text in image.captions), vocabulary)
    return dataclasses.replace(
        old,
        vocabulary=vocabulary,
        model=model,
        classifier=classifier,
        visual_names=tables.visual_names,
        spelling=spelling.over(old.spelling, {word for word, n in seen.items() if n > 1}),
    )
