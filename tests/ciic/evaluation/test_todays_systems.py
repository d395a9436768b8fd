"""Result files of language models, scores without references, and several systems at once."""

import json

import pytest
import torch
import transformers
from PIL import Image

import ciic
from ciic.formats.captions.keys import Keys
from ciic.formats.results import read_results
from ciic.objects.classes import coco_classes
from ciic.objects.finder import MentionFinder
from tests.encoders import SIGLIP, require_download, save_detector
from tests.support import boxes_of, python, save_json


@pytest.mark.parametrize(
    "text",
    [
        '{"question_id": 7, "prompt": "Describe.", "text": "A dog"}\n',
        '[{"id": 7, "answer": "A dog"}]',
        '[{"image_id": 7.0, "output": ["A dog"]}]',
        '{"sentences": [{"image_id": 7, "caption": "A dog"}], "overall_metrics": {}}',
        '{"7": "A dog"}',
    ],
)
def test_a_result_file(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    assert read_results(tmp_path / "r.json") == {"7": "A dog"}


@pytest.mark.parametrize("other", ["text", "caption"])
def test_of_two_keys_the_user_chooses(tmp_path, other):
    path = save_json(tmp_path / "r.json", [{"image_id": 1, other: "Describe.", "answer": "A dog"}])
    with pytest.raises(ciic.InputError, match=f"'{other}', 'answer' could each be"):
        read_results(path)
    assert read_results(path, keys=Keys(caption="answer")) == {"1": "A dog"}


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("There is no dog.", ""),
        ("There are no other people, cars or large birds near the bench.", "bench"),
        ("A cat without a collar or a bowl", "cat"),
        ("It isn't a dog but a cat", "cat"),
        ("The man is not wearing a tie.", "person"),
        ("I do not see any cars, and the bus is not visible.", ""),
        ("Neither a dog nor a cat", ""),
        ("no people and no cars", ""),
        ("A man with no shirt riding horses", "person horse"),
        ("A man with no shirt and a dog", "person dog"),
        ("With no leash, dogs run.", "dog"),
        ("A no parking sign next to a car", "car"),
        ("Not only a dog. No, a cat too.", "dog cat"),
        ("A man without a helmet on a bike", "person bicycle"),
        ("He is not looking at the dog", "dog"),
    ],
)
def test_a_denied_object_is_not_named(caption, expected):
    found = MentionFinder(coco_classes()).mentions(caption)
    assert [mention.name for mention in found] == expected.split()


def test_llava_has_its_published_chair_without_references(real_data):
    folder, words = real_data / "long-captions", real_data / "karpathy-test/chair_synonyms.txt"
    options = {
        "instances": folder / "objects.json",
        "chair_rules": "original",
        "chair_synonyms": words,
    }
    found = ciic.score(folder / "results_llava.jsonl", **options)
    assert found["scores"]["CHAIRs"] == pytest.approx(45.0)
    assert "refs:none" in found["signature"]


def test_several_systems_are_compared_from_boxes_alone_and_without_torch(tmp_path):
    boxes = save_json(
        tmp_path / "b.json", boxes_of([(f"{n}.jpg", ["dog"]) for n in range(20)], ["dog", "cat"])
    )
    files = [
        save_json(
            tmp_path / f"s{wrong}.json",
            {f"{n}.jpg": "a cat" if n < wrong else "a dog" for n in range(20)},
        )
        for wrong in (10, 0, 11)
    ]
    script = "import sys, ciic.cli; ciic.cli.main(); assert 'torch' not in sys.modules"
    done = python("-c", script, "compare", *files, "--instances", boxes, "--json")
    assert done.returncode == 0, done.stderr
    better, same = (each["differences"]["CHAIRs"] for each in json.loads(done.stdout))
    assert (better["difference"], better["interval"][1] < 0, same["interval"][0]) == (-50, True, 0)
    table = python("-c", script, "compare", *files, "--instances", boxes).stdout
    assert table.split("\n")[0].split() == [
        "Metric",
        "s10",
        "s0",
        "Difference",
        "s11",
        "Difference",
    ]
    with pytest.raises(ciic.InputError, match="Give --references"):
        ciic.score(files[0], instances=boxes, metrics=["cider"])


def test_clip_gives_clipscore_as_transformers_would(scenes, tmp_path):
    folder, photo = save_detector(tmp_path / "clip", "CLIP"), scenes.images / "test_00000.png"
    model, processor = (
        kind.from_pretrained(folder)
        for kind in (transformers.CLIPModel, transformers.CLIPProcessor)
    )
    values = []
    for caption in ("a cup", "a cup"):
        # One of the two cosines is negative, and counts as 0.
        model.text_projection.weight.data *= -1
        model.save_pretrained(folder)
        with torch.no_grad():
            both = model(
                **processor(
                    text=f"A photo depicts {caption}", images=Image.open(photo), return_tensors="pt"
                )
            )
        values.append(250 * max(0, float(both.image_embeds @ both.text_embeds.T)))
        found = ciic.score({photo.name: caption}, images=scenes.images, image_text_model=folder)
        assert found["scores"] == {"CLIPScore": pytest.approx(values[-1], abs=1)}
    assert any(values)
    assert "imagetext:clip@" in found["signature"]


def test_the_default_image_text_model_prefers_the_true_caption(real_data):
    require_download(SIGLIP)
    right, wrong = (
        ciic.score({285: caption}, images=real_data / "coco-mini/images")
        for caption in ("a bear in the grass", "a bus on a street")
    )
    assert right["scores"]["ImageText"] > wrong["scores"]["ImageText"] + 5
    assert f"imagetext:{SIGLIP}@" in right["signature"]


@pytest.mark.parametrize(
    "text",
    [
        "Run 3, beam 5\n\nImage,Caption\na.jpg,A dog.\n",
        "sep=;\nimage;caption\na.jpg;A dog.\n",
        "```csv\nimage,caption\na.jpg,A dog.\n```\n",
        "image,caption\na.jpg,\x1b[32mA dog.\x1b[0m\n",
    ],
)
def test_results_in_a_table_may_have_a_title_or_colour_codes(text, tmp_path):
    (file := tmp_path / "results.csv").write_text(text)
    assert read_results(file) == {"a.jpg": "A dog."}
