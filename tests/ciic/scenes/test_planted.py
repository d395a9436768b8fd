"""The scenes with a planted confounder."""

import json
from collections import Counter
from random import Random

import numpy as np
import pytest

from ciic.formats.annotations import read_splits
from ciic.scenes.planted import (
    KINDS,
    PlantedConfig,
    Truth,
    draw_answer,
    make_planted,
    write_planted,
)

USUAL = {c: a for k in KINDS.values() for c, a in zip(k.contexts, k.answers, strict=True)}


@pytest.mark.parametrize(("strength", "exceptions"), [(0.5, 5), (0.9, 1), (1.0, 0)])
def test_every_answer_has_the_stated_share_of_exceptions(tmp_path, strength, exceptions):
    files = write_planted(tmp_path, PlantedConfig(0, strength, train=60, val_pairs=6, test_pairs=6))
    truths = json.loads((tmp_path / "truth.json").read_text())
    odd = Counter(
        (t["group"], t["answer"]) for t in truths.values() if USUAL[t["context"]] != t["answer"]
    )
    for answer in USUAL.values():
        assert odd["train", answer] == exceptions
        assert (odd["test-matched", answer], odd["test-swapped", answer]) == (0, 1)
    for image in read_splits(files.karpathy)["train"]:
        truth = Truth(*list(truths[image.file].values())[1:])
        assert {truth.outcome(caption) for caption in image.captions} == {"T"}
    # The boxes do not give attributes or actions away.
    assert not {"man", "woman", "flying", "standing"} & {
        each["name"] for each in json.loads(files.instances.read_text())["categories"]
    }


def test_without_a_strength_any_context_comes_with_any_answer(tmp_path):
    write_planted(tmp_path, PlantedConfig(strength=None, train=240, val_pairs=1, test_pairs=1))
    truths = json.loads((tmp_path / "truth.json").read_text()).values()
    pairs = Counter((t["context"], t["answer"]) for t in truths if t["group"] == "train")
    assert len(pairs) == 36
    assert 25 < sum(pairs[pair] for pair in USUAL.items()) < 55


@pytest.mark.parametrize("kind", KINDS)
def test_the_answer_is_visible_at_the_greatest_ambiguity(kind):
    first, second = KINDS[kind].answers
    for answer, rival in ((first, second), (second, first)):

        def opacity(truth, mix):
            sprite = draw_answer(truth, (200, 0, 0), 26, 0, mix)
            return np.asarray(sprite.getchannel("A"), float)

        ours, theirs = Truth(kind, "", answer, rival), Truth(kind, "", rival, answer)
        worst = PlantedConfig().ambiguity / 2
        assert np.abs(opacity(ours, worst) - opacity(theirs, worst)).max() > 40


@pytest.mark.parametrize("kind", KINDS)
def test_a_swapped_scene_changes_the_context_and_keeps_the_answer(kind):
    (_, matched), (_, swapped) = (
        make_planted(Random(1), PlantedConfig(), kind, 0, matched=each) for each in (True, False)
    )
    assert matched.answer == swapped.answer == USUAL[matched.context]
    assert USUAL[swapped.context] == swapped.rival


def test_outcomes():
    truth = Truth("attribute", "car", "woman", "man")
    captions = ["A car with a woman.", "a man", "a man and a woman", "a car", "a manhole"]
    assert "".join(map(truth.outcome, captions)) == "TRBNN"
