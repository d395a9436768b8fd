from collections import Counter
from random import Random

import numpy as np
import pytest
from pycocotools.coco import COCO

from captioner.data.words import split_words
from ciic.scenes import is_accurate, scene_accuracy
from ciic.scenes.scene import make_scene


@pytest.fixture(scope="module")
def drawn():
    return [make_scene(Random(seed)) for seed in range(400)]


def test_scenes_vary_and_their_captions_are_true(drawn):
    assert {len(scene.objects) for scene in drawn} == {2, 3, 4}
    assert len({(o.name, o.colour) for scene in drawn for o in scene.objects}) == 10 * 7
    assert np.mean([len(set(scene.captions)) for scene in drawn]) > 4.5
    for scene in drawn:
        colours = {o.name: o.colour for o in scene.objects}
        for caption in scene.captions:
            words = split_words(caption)
            assert is_accurate(caption, colours)
            assert all(
                words[k - 1] in ("a", "an", colours[w]) for k, w in enumerate(words) if w in colours
            )


def test_boxes_hold_all_that_is_drawn(drawn):
    for scene in drawn[:50]:
        pixels = np.array(scene.picture)
        painted = (pixels != np.median(pixels, axis=(0, 1))).any(axis=2)
        for x, y, width, height in (thing.box for thing in scene.objects):
            assert painted[y : y + height, x : x + width].mean() > 0.2
            painted[y : y + height, x : x + width] = False
        assert not painted.any()


@pytest.mark.parametrize(
    ("context", "usual", "rare"), [("cake", "fork", "spoon"), ("cup", "spoon", "fork")]
)
def test_the_planted_co_occurrence(drawn, context, usual, rare):
    groups = [[thing.name for thing in scene.objects] for scene in drawn]
    seen = Counter(name for names in groups if context in names for name in names)
    assert seen[usual] + seen[rare] == seen[context]
    assert 0.8 < seen[usual] / seen[context] < 0.97


def test_the_coco_tools_read_the_files(scenes):
    assert len(COCO(scenes.instances).getCatIds()) == 10
    assert len(COCO(scenes.captions).getAnnIds()) == 5 * 54


def test_accuracy_needs_two_present_objects_and_no_absent_one():
    captions = ["a cake and a fork", "a cake and a cake", "a cake, a fork and spoons", ""]
    present = dict.fromkeys(range(4), ("cake", "fork", "car"))
    assert scene_accuracy(dict(enumerate(captions)), present) == 25
