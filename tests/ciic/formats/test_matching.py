"""Which entries of two files are the same photo."""

import random

import pytest

import ciic
from captioner.data.contents import Content
from captioner.data.images import Photo, captioned
from captioner.errors import InputError
from ciic.formats.annotations import read_captions, read_splits
from ciic.formats.instances import read_instances
from ciic.formats.look_alikes import make_splits
from ciic.formats.matching import match_photos
from tests.support import boxes_of, save_json

COCO = "val2014/COCO_val2014_000000000139.jpg"


def matched(ours, theirs):
    """Entries are numbered alike on both sides, so a join by id would show."""
    sides = (
        [
            Photo(str(n), name) if "." in name or "/" in name else Photo(name)
            for n, name in enumerate(side)
        ]
        for side in (ours, theirs)
    )
    return [[theirs[k] for k in places] for places in match_photos(*sides, "f")]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a.jpg", "C:\\photos\\a.jpg"),
        ("train/a.jpg", "images/a.jpg"),
        ("valid/a.jpg", "val/a.jpg"),
        ("yard.jpg", "images\\40a2894e-yard.jpg"),
        ("my yard (2).JPG", "/data/upload/1/40a2894e-my_yard_2.JPG"),
        ("my yard.png", "my-yard_png.rf.0123456789abcdef0123456789abcdef.jpg"),
        ("my yard.jpg", "my%20yard.jpg"),
        ("caf\xe9.jpg", "cafe\u0301.jpg"),
        ("a.heic", "a.jpg"),
        ("a.jpg", "train/a"),
        (COCO, "train2017/000000000139.jpg"),
        (COCO, "139"),
        ("yard.jpg", "yard"),
    ],
)
def test_the_same_photo_is_found_in_both_directions(ours, theirs):
    assert matched([ours], ["other.jpg", theirs]) == [[theirs]]
    assert matched([theirs], ["other.jpg", ours]) == [[ours]]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["a.jpg"], ["b.jpg"], [[]]),
        (["test/1.jpg"], ["train/1.jpg"], [[]]),
        (["20240101-1.jpg"], ["20240102-1.jpg"], [[]]),
        (["cats/1.jpg", "dogs/2.jpg"], ["dogs/1.jpg"], [[], []]),
        (["cats/1.jpg", "dogs/1.jpg"], ["x/dogs/1.jpg"], [[], ["x/dogs/1.jpg"]]),
        (["a.png", "b.jpg"], ["a.jpg", "b.jpg"], [[], ["b.jpg"]]),
        # The photos' own ids are 0 and 1, and one COCO number happens to be among them.
        (
            ["1", "7"],
            ["000000000001.jpg", "000000000007.jpg"],
            [["000000000001.jpg"], ["000000000007.jpg"]],
        ),
    ],
)
def test_no_photo_is_taken_for_another(ours, theirs, expected):
    assert matched(ours, theirs) == expected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["cats/1.jpg", "dogs/1.jpg"], ["1.jpg"]),
        (["a.jpg"], ["40a2894e-a.jpg", "d4ea5c3a-a.jpg"]),
        (["0", "1"], ["000000000001.jpg", "000000000000.jpg"]),
    ],
)
def test_an_ambiguous_name_is_refused(ours, theirs):
    with pytest.raises(InputError, match=r"^f: "):
        matched(ours, theirs)


def test_a_name_listed_twice_keeps_all_its_boxes_or_is_refused(tmp_path):
    images = [captioned("a.jpg", "a.jpg", "", ["x"])]
    twice = boxes_of([("a.jpg", ["dog"]), ("a.jpg", ["cat"])])
    assert read_instances(save_json(tmp_path / "b.json", twice)).objects(images) == {
        "a.jpg": ["dog", "cat"]
    }
    for split, name in (("train", "dog"), ("val", "cat")):
        save_json(
            tmp_path / f"instances_{split}.json", boxes_of([("a.jpg", [name])], ["dog", "cat"])
        )
    with pytest.raises(InputError, match=r"a\.jpg is listed again in .*instances_val"):
        read_instances(tmp_path).objects(images)


def test_a_drawn_split_keeps_a_photo_and_its_copies_together():
    images = [captioned(str(n), f"{n % 30}.jpg", "", ["a dog"]) for n in range(90)]
    splits = make_splits(images, "f", {str(n): Content(1 + n % 15, 0) for n in range(90)})
    photos = [{int(image.id) % 15 for image in part} for part in splits.values()]
    assert list(map(len, photos)) == [13, 1, 1]


def test_folders_give_the_splits(tmp_path):
    rows = ["train/a.jpg", "train/b.jpg", "validation/c.jpg", "test/dogs/d.jpg"]
    (tmp_path / "metadata.csv").write_text("file_name,text\n" + "".join(f"{r},x\n" for r in rows))
    assert [i.split for i in read_captions(tmp_path)] == ["train", "train", "val", "test"]
    with (tmp_path / "metadata.csv").open("a") as file:
        file.write("more/e.jpg,x\n")
    with pytest.raises(InputError, match=r"no 'split' for more/e\.jpg"):
        read_splits(tmp_path)


RENAMINGS = [
    lambda name, _: name,
    lambda name, _: f"C:\\data\\{name}".replace("/", "\\"),
    lambda name, _: name.rpartition("/")[2],
    lambda name, _: name.upper(),
    lambda name, draw: f"{draw.getrandbits(32):08x}-{name.rpartition('/')[2]}",
    lambda name, draw: name.replace(".jpg", f"_jpg.rf.{draw.getrandbits(128):032x}.jpg"),
    lambda name, draw: f"{draw.getrandbits(40)}.jpg",
]


def test_renamed_reordered_and_renumbered_files_give_the_same_scores_or_a_refusal(tmp_path):
    outcomes, animals = [], ["dog", "cat", "horse", "cow", "bird"]
    for seed in range(150):
        draw = random.Random(seed)
        pattern = draw.choice(["p{n}.jpg", "{n}.jpg", "set{half}/{rest}.jpg", "{n:012}.jpg"])
        names = [pattern.format(n=n, half=n % 2, rest=n // 2) for n in range(8)]
        there, said = ({name: draw.choice(animals) for name in names} for _ in range(2))

        def score(changed, draw=draw, names=names, there=there, said=said):
            def listed():
                rename = draw.choice(RENAMINGS) if changed else RENAMINGS[0]
                order = draw.sample(names, len(names)) if changed else names
                return [(name, rename(name, draw)) for name in order]

            ours, theirs, captioned_photos = listed(), listed(), listed()
            references = {
                "images": [{"id": n, "file_name": new} for n, (_, new) in enumerate(ours)],
                "annotations": [
                    {"image_id": n, "caption": f"an animal number {names.index(old)}"}
                    for n, (old, _) in enumerate(ours)
                ],
            }
            results = [
                {
                    "image_id": n,
                    "file_name": new,
                    "caption": f"a {said[old]} number {names.index(old)}",
                }
                for n, (old, new) in enumerate(captioned_photos)
            ]
            boxes = boxes_of([(new, [there[old]]) for old, new in theirs], animals)
            files = [
                save_json(tmp_path / f"{n}.json", v)
                for n, v in enumerate((results, references, boxes))
            ]
            return ciic.score(*files[:2], instances=files[2], metrics=["bleu", "chair"])["scores"]

        expected = score(False)
        try:
            assert score(True) == pytest.approx(expected), seed
            outcomes.append("same")
        except InputError:
            outcomes.append("refused")
    assert min(outcomes.count("same"), outcomes.count("refused")) > 30


@pytest.mark.parametrize(
    ("case", "references", "expected"),
    [
        ("blip-karpathy-test", "test.json", {"BLEU-4": 100}),
        ("boxes-file-listed-twice", "captions.json", {"CHAIRs": 0, "ObjectRecall": 75}),
        ("chair-sentences", "captions.json", {"CHAIRs": 33.3, "CHAIRi": 33.3}),
        ("labelme-background-class", "captions.json", {"CHAIRs": 0, "ObjectRecall": 100}),
        ("renamed-label-studio", "captions.json", {"CHAIRs": 0, "ObjectRecall": 100}),
        ("roboflow-root-category", "captions.json", {"CHAIRs": 0, "ObjectRecall": 100}),
        ("stair-japanese", "captions.json", {"BLEU-4": 100, "CIDEr": 630.5}),
        ("vizwiz-flags", "val.json", {"BLEU-1": 0, "ROUGE-L": 0}),
        ("voc-class-names", "captions.json", {"CHAIRs": 100, "CHAIRi": 50}),
    ],
)
def test_files_as_users_bring_them(real_data, case, references, expected):
    folder = real_data / "cases" / case
    boxes = folder / "boxes.json" if "CHAIRs" in expected else None
    scores = ciic.score(folder / "results.json", folder / references, instances=boxes)["scores"]
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.05)
