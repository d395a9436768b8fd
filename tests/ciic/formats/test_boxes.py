"""Boxes in each format, and labels that cannot be true."""

import random

import pytest

import ciic
from captioner.data.images import captioned
from captioner.errors import InputError
from ciic.formats.instances import read_instances
from tests.support import boxes_of, save_json

CONVENTIONS = {
    "fractions": lambda x, y, w, h: (x / 640, y / 480, w / 640, h / 480),
    "percentages": lambda x, y, w, h: (x / 6.4, y / 4.8, w / 6.4, h / 4.8),
    "left, top, right, bottom": lambda x, y, w, h: (x, y, x + w, y + h),
    "centres": lambda x, y, w, h: (x + w / 2, y + h / 2, w, h),
    "larger or turned": lambda *box: [2 * value for value in box],
}


@pytest.mark.parametrize("cause", CONVENTIONS)
def test_boxes_in_another_convention_are_refused_with_its_name(tmp_path, cause):
    draw, data = random.Random(0), boxes_of([("a.jpg", ["dog"] * 40)], size=(640, 480))
    for entry in data["annotations"]:
        x, y = draw.uniform(0, 500), draw.uniform(0, 400)
        entry["bbox"] = [x, y, draw.uniform(9, 640 - x), draw.uniform(9, 480 - y)]
    assert len(read_instances(save_json(tmp_path / "b.json", data)).images[0].boxes) == 40
    for entry in data["annotations"]:
        entry["bbox"] = CONVENTIONS[cause](*entry["bbox"])
    with pytest.raises(InputError, match=cause):
        read_instances(save_json(tmp_path / "b.json", data))


def test_inspect_and_fit_both_stop_at_such_boxes(cli, scenes, tmp_path):
    data = boxes_of([("train_00000.png", ["dog"])], box=(0.1, 0.1, 0.5, 0.5))
    files = ["--images", scenes.images, "--instances", save_json(tmp_path / "b.json", data)]
    done = cli("inspect", scenes.karpathy, *files)
    assert (done.status, "under one pixel" in done.out) == (1, True)
    done = cli(
        "fit", "--captions", scenes.karpathy, *files, "--preset", "tiny", "--out", tmp_path / "r"
    )
    assert (done.status, "under one pixel" in done.err) == (2, True)
    assert not (tmp_path / "r").exists()


def test_background_and_parents_without_a_box_are_no_objects(tmp_path):
    data = boxes_of(
        [("a.jpg", ["dog", "__ignore__", "pet"])],
        ["_background_", "animals", "dog", "__ignore__", "pet", "cat"],
    )
    data["categories"][2]["supercategory"], data["categories"][5]["supercategory"] = (
        "animals",
        "pet",
    )
    found = read_instances(save_json(tmp_path / "b.json", data))
    assert found.class_names == ["dog", "pet", "cat"]
    assert found.objects([captioned("a.jpg", "a.jpg", "", [])]) == {"a.jpg": ["dog", "pet"]}


@pytest.mark.parametrize(
    ("name", "said"),
    [("tvmonitor", "tv"), ("sofa", "couch"), ("Cell_Phones", "phone"), ("DiningTable", "desk")],
)
def test_a_class_under_another_name_is_counted(tmp_path, name, said):
    boxes = save_json(tmp_path / "b.json", boxes_of([("a.jpg", [name]), ("b.jpg", [])]))
    references = dict.fromkeys(["a.jpg", "b.jpg"], "a room")
    scores = ciic.score(dict.fromkeys(references, f"a {said}"), references, instances=boxes)
    assert (scores["scores"]["CHAIRs"], scores["scores"]["ObjectRecall"]) == (50, 100)


def test_a_class_that_no_caption_names_gets_a_warning(tmp_path, caplog):
    boxes = save_json(tmp_path / "b.json", boxes_of([("a.jpg", ["n02084071", "wolf", "cat"])]))
    ciic.score({"a.jpg": "a wolf"}, {"a.jpg": "a dog"}, instances=boxes)
    assert "names the classes n02084071, and" in caplog.text


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


VOC = """<annotation><filename>old.jpg</filename><size><width>200</width><height>100</height></size>
<object><name>dog</name><bndbox><xmin>51</xmin><ymin>11</ymin><xmax>150</xmax><ymax>60</ymax></bndbox>
<part><name>head</name></part></object></annotation>"""
YOLO = {"data.yaml": "names: {0: cat, 1: dog}", "images/train/b.jpg": ""}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        ({"Annotations/a.xml": VOC}, "."),
        ({**YOLO, "labels/train/a.txt": "1 0.5 0.35 0.5 0.5\n"}, "data.yaml"),
        ({**YOLO, "labels/train/a.txt": "1 0.5 0.35 0.5 0.5 0.9"}, "labels"),
        ({**YOLO, "train/labels/a.txt": "1 .25 .1 .75 .1 .5 .6", "README.txt": "hello"}, "."),
        ({"classes.txt": "cat\ndog\n", "a.txt": "1 0.5 0.35 0.5 0.5"}, "."),
    ],
)
def test_voc_and_yolo_give_the_same_box(tmp_path, files, given):
    write(tmp_path, files)
    found = read_instances(tmp_path / given)
    image = found.match([captioned("7", "train/a.jpg", "", [])])["7"]
    (box,) = (image.scaled((200, 100)) if image.size == (1, 1) else image).boxes
    assert (found.class_names[box.label], box.xywh) == ("dog", pytest.approx((50, 10, 100, 50)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "1 0.5 0.5 0.1 0.1"}, "no data.yaml or classes.txt"),
        ({**YOLO, "a.txt": "2 0.5 0.5 0.1 0.1"}, r"a\.txt, line 1: no class 2"),
        ({**YOLO, "a.txt": "\n1 50 50 10 10"}, "line 2: YOLO's numbers are parts"),
        ({"data.yaml": "names: [yes, dog]", "a.txt": ""}, "Quote a name"),
        ({"a.xml": VOC[:60]}, "not valid XML"),
        ({"a.xml": VOC.replace(">150<", ">40<")}, "ends before it starts"),
    ],
)
def test_bad_voc_and_yolo_are_refused(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(InputError, match=message):
        read_instances(tmp_path)
