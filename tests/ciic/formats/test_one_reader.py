"""Whatever passes as references passes as results, and a photo is its whole path."""

import csv
import io
import json
import random
import tarfile

import openpyxl
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

import ciic
from captioner.data.ids import identify
from captioner.data.images import Photo
from captioner.data.model_text import without_marks
from captioner.errors import InputError
from ciic.formats import matching
from ciic.formats.annotations import read_caption_file, read_captions, read_splits
from ciic.formats.captions.keys import Keys
from ciic.formats.instances import read_instances
from ciic.formats.results import read_results
from ciic.judges.labelling import photos_in
from ciic.views.photos import locate_photos, photos_for
from tests.support import save_json

NAMES = ["cats/1.png", "dogs/1.png", "dogs/2.png", "dogs/photo  (1).png", "dogs/9\u202fAM.png"]


def picture(text):
    Image.new("RGB", (8, 8), random.Random(text).getrandbits(24)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def table(separator, header, encoding="utf-8", ending="\n"):
    def write(path, rows):
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator, lineterminator=ending).writerows([*header, *rows])

    return write


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [("Image", "Caption"), *rows]:
        book.active.append(row)
    book.save(path)


def beside(suffix, text=str):
    def write(path, rows):
        for name, caption in rows:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(picture(caption))
            (path / name).with_suffix(suffix).write_text(text(caption))

    return write


def shard(path, rows):
    beside(".txt")(folder := path.with_name(f"{path.name}-files"), rows)
    with tarfile.open(path, "w") as archive:
        archive.add(folder, ".")


def with_photos(path, rows):
    records = [{"image": {"bytes": picture(c), "path": n}, "text": c} for n, c in rows]
    parquet.write_table(pyarrow.Table.from_pylist(records), path)


def records(record, indent=None):
    def write(path, rows):
        path.write_text("\n".join(json.dumps(record(*row), indent=indent) for row in rows))

    return write


def chat(name, caption):
    asked = [{"type": "image", "image": name}, {"type": "text", "text": "Is there a horse?"}]
    return {
        "messages": [{"role": "user", "content": asked}, {"role": "assistant", "content": caption}]
    }


SHAPES = [
    table("|", [("photo", "comment")], "utf-16", "\r"),
    table(";", [], "utf-8-sig", "\r\n"),
    table("\t", [("file_name", "prediction")]),
    workbook,
    beside(".txt"),
    beside(".caption"),
    beside(".json", lambda caption: json.dumps({"caption": caption}, indent=1)),
    shard,
    with_photos,
    records(lambda name, caption: {"doc": {"file_name": name}, "output": [caption]}, indent=2),
    records(chat),
    lambda path, rows: save_json(path, dict(rows)),
    lambda path, rows: save_json(path, {"image": list(dict(rows)), "text": [c for _, c in rows]}),
    lambda path, rows: save_json(path, {"v": 1, "out": [{"img": n, "pred": c} for n, c in rows]}),
    lambda path, rows: save_json(path, {"images": [{"file_name": n, "text": c} for n, c in rows]}),
]


@pytest.mark.parametrize("seed", range(len(SHAPES)))
def test_every_shape_serves_as_both_in_any_order(tmp_path, seed):
    draw = random.Random(seed)
    rows = [(name, f"A photo, number {n}, of an animal.") for n, name in enumerate(NAMES)]
    SHAPES[seed](tmp_path / "references", draw.sample(rows, len(rows)))
    images = read_captions(tmp_path / "references")
    for number, write in enumerate(SHAPES):
        write(tmp_path / str(number), some := draw.sample(rows, draw.randint(1, len(rows))))
        found = read_results(tmp_path / str(number), images)
        assert found == {i.id: i.captions[0] for i in images if i.file in dict(some)}, number
        assert sorted(found.values()) == sorted(dict(some).values())


def test_nested_keys_are_named_and_suggested(cli, tmp_path):
    entry = {"meta": {"shot": "a.jpg"}, "runs": [{"said": "A cat."}, {"said": "A dog."}]}
    file = save_json(tmp_path / "c.json", [entry])
    assert read_results(file, keys=Keys("meta.shot", "runs.1.said")) == {"a.jpg": "A dog."}
    err = cli("inspect", file).err
    assert ("'meta.shot'" in err, "--caption-key" in err) == (True, True)
    options = ["--photo-key", "meta.shot", "--caption-key", "runs.said"]
    assert cli("inspect", file, *options, "--out", tmp_path / "plain.jsonl").status == 0
    (image,) = read_captions(tmp_path / "plain.jsonl")
    assert (image.file, image.captions) == ("a.jpg", ("A cat.", "A dog."))


def test_a_harnesss_references_are_never_taken_for_its_results(tmp_path):
    entries = [{"image": "a.jpg", "doc": {"answer": "A dog."}}]
    entries += [{"image": "a.jpg", "answer": "A dog.", "prediction": "A cat."}]
    for entry in entries:
        with pytest.raises(InputError, match="--caption-key"):
            read_results(save_json(tmp_path / "r.json", [entry]))


@pytest.mark.parametrize(
    ("raw", "caption"),
    [
        ("USER: <image>\nIs there a cat? ASSISTANT: A dog.</s>", "A dog."),
        ("<|im_start|>user\nA cat?<|im_end|>\n<|im_start|>assistant\nA dog.<|im_end|>", "A dog."),
        ("system\nBe brief.\nuser\nA cat?\nassistant\nA dog.", "A dog."),
        ("[INST] A cat? [/INST] A dog.", "A dog."),
        ("<think>A cat?</think><answer>A dog.</answer>", "A dog."),
        ("<think>It may be a cat, or", ""),
        ("Describe the cat. A dog.", "A dog."),
        ("[CLS] a <unk> dog [SEP]", "a <unk> dog"),
        ("A shop assistant:  a  model of 3 < 4 > 2", "A shop assistant:  a  model of 3 < 4 > 2"),
    ],
)
def test_raw_model_text(raw, caption):
    assert without_marks(raw, "<image>\nDescribe the cat.") == caption


def test_lines_that_may_be_paragraphs_are_asked_about(tmp_path):
    beside(".txt")(tmp_path, [("a.png", "A dog runs. It is wet.\n\nThe sky is grey.")])
    with pytest.raises(InputError, match="`whole` for one a file"):
        read_captions(tmp_path)
    counts = [len(read_captions(tmp_path, Keys(caption=k))[0].captions) for k in ("whole", "lines")]
    assert counts == [1, 2]


def test_an_unknown_split_serves_as_references_and_is_not_trained_on(tmp_path, caplog):
    rows = [(f"{s}.jpg", "a dog runs fast", s) for s in ("train2017", "val", "holdout")]
    table(",", [("image", "caption", "split")])(file := tmp_path / "c.csv", rows)
    assert [len(part) for part in read_splits(file).values()] == [1, 1, 0]
    assert "1 records of the unknown split 'holdout'" in caplog.text
    assert ciic.score({"holdout.jpg": "a dog runs fast"}, file)["images"] == 1


def test_parquet_photos_of_one_name_are_not_mixed_up(tmp_path):
    for split, caption in (("train2017", "a cat"), ("val2017", "a dog")):
        with_photos(tmp_path / f"{split}-00000-of-00001.parquet", [("0.png", caption)])
    assert [image.split for image in read_captions(tmp_path)] == ["train", "val"]
    with pytest.raises(InputError, match="cannot tell which"):
        ciic.score({"0.png": "a dog"}, tmp_path)


def test_merged_cells_formulas_and_a_stray_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in [("image", "caption"), ("a.jpg", "one"), (None, "two"), ("b.jpg", '=B2&"!"')]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "c.xlsx")
    read = read_caption_file(tmp_path / "c.xlsx")
    assert [image.captions for image in read.images] == [("one", "two"), ()]
    assert [any(word in note for note in read.notes) for word in ("formula", "far to")] == [
        True
    ] * 2
    with pytest.raises(InputError, match="#FORMULA! in place of a caption"):
        read_results(tmp_path / "c.xlsx")


def test_binary_and_cut_off_files_are_called_so(tmp_path):
    (tmp_path / "c.csv").write_bytes(picture(""))
    with pytest.raises(InputError, match="is a binary file"):
        read_captions(tmp_path / "c.csv")
    (tmp_path / "c.json").write_text('```json\n[{"image": "a.jpg", "caption": "a dog"}]\n```')
    with pytest.raises(InputError, match="line 1, column 1: not valid JSON"):
        read_captions(tmp_path / "c.json")
    shard(file := tmp_path / "c.tar", [(name, name) for name in NAMES])
    with tarfile.open(file) as archive:
        ends = [member.offset for member in archive.getmembers()[-2:]]
    whole = file.read_bytes()
    for end in (*ends, ends[0] + 700):
        file.write_bytes(whole[:end])
        with pytest.raises(InputError, match="cut off"):
            read_captions(file)


@pytest.mark.parametrize(
    ("name", "photo", "is_it"),
    [
        ("dogs/1.png", "cats/1.png", False),
        ("/data/dogs/1.png", "cats/1.png", False),
        ("dog_photos/1.png", "cat_photos/1.png", False),
        ("obj_train_data/1.png", "train/1.png", True),
        ("/data/cats/1.png", "cats/1.png", True),
        ("/data/images/1.png", "cats/1.png", True),
        ("139", "000000000139.png", True),
        ("139", "IMG_0139.png", True),
        ("39", "IMG_0139.png", False),
    ],
)
def test_a_name_in_a_folder(tmp_path, name, photo, is_it):
    beside(".txt")(tmp_path, [(photo, "a cat")])
    assert photos_for([Photo(name)], tmp_path) == [tmp_path / photo if is_it else None]
    if is_it and name.isdecimal():
        table(",", [("image_id", "caption")])(tmp_path / "c.csv", [(name, "a cat")])
        assert locate_photos(read_captions(tmp_path / "c.csv"), tmp_path) == {
            name: tmp_path / photo
        }


def test_equal_names_in_many_folders_are_not_all_compared(monkeypatch):
    calls, elsewhere = [], matching._elsewhere
    monkeypatch.setattr(matching, "_elsewhere", lambda *a: calls.append(1) or elsewhere(*a))
    ours, theirs = ([Photo(f"{side}{n}/img.jpg") for n in range(2000)] for side in "ab")
    assert identify(ours, theirs, "f") == [None] * 2000
    assert len(calls) < 20_000


def test_labelled_photos_keep_their_numbers(tmp_path):
    names = [*(f"{n}.png" for n in range(1, 13)), "a/13.png", "b/13.png", "c.png"]
    beside(".txt")(tmp_path, [(name, name) for name in names])
    ids = {photo.file: int(photo.id) for photo in photos_in(tmp_path)}
    assert [ids[name] for name in names[:12]] == list(range(1, 13))
    assert len({ids[name] for name in names[12:] if ids[name] > 10**13}) == 3


def test_labels_and_captions_behind_links_and_under_common_names(tmp_path):
    beside(".txt")(tmp_path / "far", [(n, "0 .5 .5 .2 .2") for n in ("train.1.png", "test.png")])
    (tmp_path / "set/labels").mkdir(parents=True)
    (tmp_path / "set/labels/val").symlink_to(tmp_path / "far")
    (tmp_path / "set/labels/train.txt").write_text("images/val/test.png\n")
    (tmp_path / "set/classes.txt").write_text("dog\n")
    boxes = {image.file: len(image.boxes) for image in read_instances(tmp_path / "set").images}
    assert boxes == {"val/test": 1, "val/train.1": 1}
    (tmp_path / "far/test.txt").write_text("0 .5 .5 .4 .4 .4 .4 .5 .6 .6 .4")
    (tmp_path / "far/train.1.txt").write_text("")
    with pytest.raises(InputError, match="pose labels"):
        read_instances(tmp_path / "set")
    (tmp_path / "far/test.txt").write_text("a dog")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/more").symlink_to(tmp_path / "far")
    assert read_captions(tmp_path / "photos")[0].captions == ("a dog",)


def test_a_difficult_voc_box_is_neither_hit_nor_miss(tmp_path):
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>40</xmax><ymax>40</ymax></bndbox>"
    things = (f"<object><name>dog</name><difficult>{n}</difficult>{box}</object>" for n in (0, 1))
    size = "<size><width>64</width><height>64</height></size>"
    (tmp_path / "a.xml").write_text(f"<annotation>{size}{''.join(things)}</annotation>")
    (image,) = read_instances(tmp_path).images
    assert [box.crowd for box in image.boxes] == [False, True]
    assert not any(box.crowd for box in image.to_train_on())


@pytest.mark.parametrize(
    ("classes", "true", "false"),
    [
        (["car_(automobile)", "bow_(weapon)"], "a taxi", "a bow"),
        (["Monitor/TV", "Cabinet/shelf"], "a television", "a shelf"),
        (["dog.n.01", "cat.n.01"], "a puppy", "a kitten"),
        (["Man", "Woman", "Person"], "a person", "a woman"),
        (["Human face", "Person", "Dog"], "a person", "a dog"),
    ],
)
def test_class_names_as_large_data_sets_write_them(tmp_path, classes, true, false):
    boxes = {
        "images": [{"id": 1}],
        "annotations": [{"image_id": 1, "category_id": 0}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes)],
    }
    found = ciic.score({1: f"{true} and {false}"}, instances=save_json(tmp_path / "b.json", boxes))
    assert found["scores"]["CHAIRi"] == 50


@pytest.mark.parametrize("seed", range(5))
def test_every_format_of_boxes_keeps_equal_names_apart(tmp_path, seed):
    draw, classes = random.Random(seed), ["bird", "cat", "cow", "dog", "horse"]
    there = dict(zip(draw.sample(NAMES, 4), draw.sample(classes, 4), strict=True))
    save_json(tmp_path / "c.json", dict.fromkeys(draw.sample(NAMES, len(NAMES)), "an animal"))
    rows = list(there.items())
    beside(".txt", lambda name: f"{classes.index(name)} .5 .5 .2 .2")(tmp_path / "yolo", rows)
    (tmp_path / "yolo/classes.txt").write_text("\n".join(classes))
    xml = "<annotation><object><name>{}</name></object></annotation>"
    beside(".xml", xml.format)(tmp_path / "voc", rows)
    coco = {
        "images": [{"id": n, "file_name": f"/data/{name}"} for n, name in enumerate(there)],
        "annotations": [{"image_id": n, "category_id": n} for n in range(4)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(there.values())],
    }
    for source in (tmp_path / "yolo", tmp_path / "voc", save_json(tmp_path / "coco.json", coco)):
        found = read_instances(source, boxes=False).objects(read_captions(tmp_path / "c.json"))
        assert found == {name: [thing] for name, thing in rows}, source
