import copy
import json
import random

import pytest

from captioner.data.batches import Targets
from captioner.data.images import CaptionedImage
from captioner.data.vocabulary import END, UNKNOWN, Vocabulary, split_words
from captioner.data.word_vectors import read_word_vectors
from captioner.errors import InputError
from ciic.formats.annotations import read_captions, read_splits
from ciic.formats.instances import read_instances
from ciic.formats.results import read_results
from tests.support import save_json


def entry(name, split="train", **more):
    return {"filename": name, "split": split, "sentences": [{"raw": "A café, open."}], **more}


KARPATHY = {
    "images": [
        entry("a.1.jpg", imgid=0),
        entry("a.2.jpg", "restval", imgid=1),
        entry("a.1.jpg", "val", filepath="other"),
        entry("b.jpg", "test", cocoid=391895, imgid=3),
    ]
}
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}],
    "annotations": [{"image_id": 1, "caption": "a dog", "category_id": 10, "bbox": [1, 2, 3, 4]}],
    "categories": [{"id": 10, "name": "dog"}, {"id": 2, "name": "cat"}],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_karpathy_ids_and_splits(tmp_path, encoding):
    path = tmp_path / "captions.json"
    path.write_text(json.dumps(KARPATHY, ensure_ascii=False), encoding=encoding)
    splits = read_splits(path)
    assert {name: [image.id for image in images] for name, images in splits.items()} == {
        "train": ["a.1.jpg", "a.2.jpg"],
        "val": ["other/a.1.jpg"],
        "test": ["391895"],
    }
    assert splits["test"][0].tokenized == ("a café open",)


def test_both_formats_give_the_same_captions(scenes):
    karpathy, coco = read_captions(scenes.karpathy), read_captions(scenes.captions)
    assert [(i.id, i.file, i.captions, i.tokenized) for i in karpathy] == [
        (i.id, i.file, i.captions, i.tokenized) for i in coco
    ]


def test_a_file_without_splits_gets_one_that_ignores_its_order(scenes, tmp_path):
    data = json.loads(scenes.captions.read_text())
    data["images"].reverse()
    ours, theirs = read_splits(scenes.captions), read_splits(save_json(tmp_path / "r.json", data))
    assert [len(images) for images in ours.values()] == [44, 5, 5]
    assert all(set(ours[name]) == set(theirs[name]) for name in ours)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [', "line 1, column 13"),
        ("[" * 100000, "nested too deeply"),
        ("[]", "holds no captions"),
        ({"images": [entry("a.jpg", "tran")]}, "the train split has no"),
        ({"images": [entry("a.jpg"), entry("a.jpg")]}, "repeated image ids: a.jpg"),
        ({"images": [entry("a.jpg"), entry("b.jpg", "")]}, "no 'split' for b.jpg"),
        ({"images": [entry("a.jpg")]}, "train split has no"),
        ({"annotations": [{"image_id": 1, "caption": 5}]}, "'caption' must be text"),
        ({"images": [], "annotations": COCO["annotations"]}, "ids that 'images' lacks: 1"),
    ],
    ids=range(9),
)
def test_bad_caption_files_are_named(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        read_splits(path)


def damaged(value, rng):
    """A copy with one value, at any depth, removed or replaced."""
    value = parent = copy.deepcopy(value)
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not isinstance(parent[key], dict | list) or rng.random() < 0.2:
            break
        parent = parent[key]
    parent[key] = rng.choice([None, True, -1, 1e999, "", "x", [], {}, [[]], {"id": {}}])
    if rng.random() < 0.2:
        del parent[key]
    return value


@pytest.mark.parametrize(
    ("reader", "sample"),
    [
        (read_splits, KARPATHY),
        (read_captions, COCO),
        (read_instances, COCO),
        (read_results, COCO["annotations"]),
    ],
)
def test_any_damage_is_read_or_reported_with_the_file(tmp_path, reader, sample):
    rng, messages = random.Random(0), []
    for _ in range(300):
        try:
            reader(save_json(tmp_path / "damaged.json", damaged(sample, rng)))
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all("damaged.json" in message for message in messages)


def image(image_id, file, *captions):
    return CaptionedImage(image_id, file, "train", captions, captions)


def test_boxes_are_matched_by_name_and_never_by_a_coinciding_id(tmp_path):
    instances = read_instances(save_json(tmp_path / "instances_a.json", COCO))
    assert instances.class_names == ["cat", "dog"]
    assert instances.images[0].boxes == [((1, 2, 3, 4), 1, False)]
    assert list(instances.match([image("1", "b.jpg"), image("2", "train/a.jpg")])) == ["2"]
    assert list(instances.match([image("1", "COCO_a.jpg"), image("2", "COCO_b.jpg")])) == []
    assert list(instances.match([image("1", ""), image("2", "")])) == ["1"]
    assert read_instances(tmp_path) == instances


def test_original_coco_files_are_read(real_data):
    folder = real_data / "formats" / "coco-original"
    captions, instances = read_captions(folder / "captions_val2017.json"), read_instances(folder)
    assert len(instances.class_names) == 80
    assert all(key == boxed.id for key, boxed in instances.match(captions).items())
    assert instances.match(captions)


def test_words_of_any_script_survive():
    assert split_words("A man's T-shirt; кошка, कुत्ता!") == [
        "a",
        "mans",
        "t",
        "shirt",
        "кошка",
        "कुत्ता",
    ]


def test_vocabulary_keeps_words_seen_more_than_five_times_and_fixed_specials():
    vocabulary = Vocabulary.build(["dog cat <unk>"] * 5 + ["dog <unk>"], min_count=6)
    assert vocabulary.encode("dog cat") == [4, UNKNOWN]
    assert Vocabulary.build(["b a"], min_count=1).encode("a b") == [4, 5]


def test_every_caption_is_a_target_and_a_cut_one_has_no_end():
    images = [image("1", "", "a a a a"), image("2", "", *["a"] * 7), image("3", "", "a a a")]
    targets = Targets(images, Vocabulary(["a"]), most=3)
    assert [targets[k] for k in range(3)] == [[[4, 4, 4]], [[4, END]] * 7, [[4, 4, 4, END]]]


@pytest.mark.parametrize("header", ["", "5 2\n"])
def test_glove_with_a_header_and_tokens_holding_spaces(tmp_path, caplog, header):
    path = tmp_path / "glove.txt"
    path.write_text(
        header + "at name@host 9 9\r\n. . . 8 8\nat 1 2 \n\ndog 3 4\nowl 5 6\ncow 7 8\n"
    )
    with caplog.at_level("INFO"):
        vectors = read_word_vectors(path, Vocabulary(["dog", "at", "yak", "gnu"]), seed=0)
    assert vectors[4:6].tolist() == [[3, 4], [1, 2]]
    assert vectors[6].tolist() != vectors[7].tolist()
    assert "covers 2 of 4 words" in caplog.text


@pytest.mark.parametrize("line", ["dog 3", "dog 3 x", "dog 3 nan", "dog 3 4 5"])
def test_a_damaged_glove_line_is_named(tmp_path, line):
    (tmp_path / "glove.txt").write_text(f"cat 1 2\nowl 1 2\n{line}\n")
    with pytest.raises(InputError, match=r"glove\.txt, line 3"):
        read_word_vectors(tmp_path / "glove.txt", Vocabulary(["dog"]), seed=0)


def test_real_glove_vectors_are_read(real_data):
    path = real_data / "formats" / "glove.6B.300d.excerpt.txt"
    word, *values = path.read_text().splitlines()[0].split(" ")
    vectors = read_word_vectors(path, Vocabulary([word]), seed=0)
    assert vectors[4].tolist() == pytest.approx(list(map(float, values)))


def test_an_epoch_draws_at_most_so_many_of_each_images_captions():
    texts = [tuple(" ".join("a" * n) for n in range(1, count + 1)) for count in (5, 1, 2)]
    images = [CaptionedImage(str(k), "", "train", each, each) for k, each in enumerate(texts)]
    targets, seen = Targets(images, Vocabulary(["a"]), most=9), set()
    for epoch in range(9):
        targets.draw(2, (0, epoch))
        assert [len(targets[k]) for k in range(3)] == [2, 1, 2]
        assert targets.words.tolist() == [sum(map(len, targets[k])) for k in range(3)]
        seen.update(map(len, targets[0]))
    assert seen == {2, 3, 4, 5, 6}
