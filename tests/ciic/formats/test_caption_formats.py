"""Every caption format, as people save it, gives the clean result or a message."""

import csv
import io
import itertools
import json
import random

import pytest

from captioner.data.words import split_words
from captioner.errors import InputError
from captioner.storage import limits
from ciic.formats.annotations import read_captions, read_splits
from tests.support import save_json

CLEAN = {
    "a.1.jpg": ("A café, at noon; sunny.", '"Stop" says the sign'),
    "a.2.jpg": ("A 12\u201d pizza | cheese",),
    "sub/a.1.jpg": ("Two dogs", "It's a dog's life"),
}
ROWS = [[name, caption] for name, captions in CLEAN.items() for caption in captions]


def table(rows, separator=",", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


FORMATS = {
    "kaggle": table([["image", "caption"], *ROWS]),
    "semicolons": "sep=;\n" + table([["File Name", "CAPTION"], *ROWS], ";"),
    "quoted tabs": table([["photo", "text"], *ROWS], "\t", csv.QUOTE_ALL),
    "title and empty rows": "My photos, 2024,\n,,\n"
    + table(
        [[" Caption ", "id", "Image"], *([c, n, f] for n, (f, c) in enumerate(ROWS)), [""] * 3]
    ),
    "joined files": table([["image", "caption"], *ROWS[:2], [], ["image", "caption"], *ROWS[2:]]),
    "numbered columns": table(
        [["path", "caption_1", "caption_2"], *([name, *found] for name, found in CLEAN.items())]
    ),
    "a list in a cell": table(
        [["file_name", "text"], *([name, str(list(found))] for name, found in CLEAN.items())]
    ),
    "no header": table(ROWS),
    "flickr8k": "".join(f"{name}#{n}\t{caption}\n" for n, (name, caption) in enumerate(ROWS)),
    "flickr30k": table(
        [["image_name", " comment_number", " comment"], *([f, " 0", f" {c}"] for f, c in ROWS)], "|"
    ),
    "jsonl": lines({"file_name": name, "text": caption} for name, caption in ROWS),
    "jsonl lists": lines({"file_name": name, "caption": found} for name, found in CLEAN.items()),
    "json list": json.dumps([{"image": name, "caption": caption} for name, caption in ROWS]),
    "karpathy": json.dumps(
        {"images": [{"filename": f, "sentences": [{"raw": c} for c in CLEAN[f]]} for f in CLEAN]},
        ensure_ascii=False,
        indent=1,
    ),
}


@pytest.fixture
def read(tmp_path):
    def run(content):
        path = tmp_path / "captions.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {image.file: image.captions for image in read_captions(path)}

    return run


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_in_every_encoding(read, name):
    encodings = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
    for encoding, ending in itertools.product(encodings, ["\n", "\r\n", "\r"]):
        assert read(FORMATS[name].replace("\n", ending).encode(encoding)) == CLEAN, encoding


def test_random_tables_come_back_as_written(read):
    rng = random.Random(0)
    for _ in range(300):
        texts = ("".join(rng.choices("ab ,;|\t\"'\né", k=rng.randint(1, 9))) for _ in range(4))
        rows = [[f"{n}.jpg", text.strip() or "a"] for n, text in enumerate(texts)]
        text = table([["image", "caption"], *rows], rng.choice(",;|\t"), rng.choice([0, 1]))
        assert read(text) == {name: (caption,) for name, caption in rows}, text


@pytest.mark.parametrize(
    ("text", "captions"),
    [
        ('a.jpg#0\t"Go\nb.jpg#0\tA 5 inch nail, or 5"\n', ['"Go', 'A 5 inch nail, or 5"']),
        (
            'image,caption\na.jpg,A dog, wet, runs\nb.jpg, "Wet, cold" ,,',
            ["A dog, wet, runs", "Wet, cold"],
        ),
        ("image_name| comment_number| comment\na.jpg| 4   A dog .\nb.jpg| 0| x", ["A dog .", "x"]),
        ("file_name,text\na.jpg,\"['A dog' 'A pup']\"", ["A dog", "A pup"]),
    ],
)
def test_known_irregularities(read, text, captions):
    assert [caption for found in read(text).values() for caption in found] == captions


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,caption\na.jpg,one,two\n", "line 2: has 3 cells where 2"),
        ("a.jpg,one,two\n", "line 1: has 3 cells where 2"),
        ("image,text,comment\na.jpg,one,two\n", "'text', 'comment' could each be"),
        ("image,caption,caption\na.jpg,one,two\n", "both 'caption' and 'caption'"),
        ("image,photo,caption\na.jpg,b.jpg,x\n", "'image', 'photo' could each hold"),
        ('image,caption\na.jpg,"open\nb.jpg,closed"\n', "line 2: a quote is not closed"),
        ("image,caption\na.jpg,one\n,two\n", "line 3: 'image' is empty"),
        ("image,caption\na.jpg,one\nand more\n", "line 3: has 1 cells"),
        ("image,caption,split\na.jpg,x,train\na.jpg,y,test\n", "line 3: image a.jpg has 'test'"),
        ("image,caption\n", "no captions"),
        ("bild,beschreibung\n", "'bild', 'beschreibung'.*--caption-key"),
        (b"PK\x03\x04\x14\x00\xff\xfe\x81", "no Excel workbook"),
        (f"image,caption\na.jpg,{'x' * 10_001}", "line 2: a caption of 10,001 characters"),
        ('{"file_name": "a.jpg", "text": 5}', "'text' must be text"),
        ('{"a":' * 10**5, "past 100 levels"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_unclear_is_named(read, content, message):
    with pytest.raises(InputError, match=f"captions.txt.*{message}"):
        read(content)


def test_brackets_in_text_are_not_nesting(read):
    caption = '\\"[{' * 200 + "\\"
    deep = json.loads("[" * (limits.JSON_DEPTH - 1) + "]" * (limits.JSON_DEPTH - 1))
    assert read(lines([{"file_name": "a", "text": caption, "x": deep}])) == {"a": (caption,)}


@pytest.mark.parametrize("name", FORMATS)
def test_damage_never_gives_a_traceback(read, name):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        data = bytearray(FORMATS[name].encode())
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(data))
            data[place : place + rng.randrange(6)] = rng.choices(b'",;|\t\n\0\xff[]{#\\', k=1)
        try:
            read(bytes(data))
        except InputError as error:
            refused += "captions.txt" in str(error)
    assert refused > 10


@pytest.mark.parametrize("words", ["собака бежит", "कुत्ता दौड़ता", "سگ می\u200cدود", "犬 走る"])
def test_other_scripts_survive(read, words):
    (caption,) = read(f"image,caption\na.jpg,{words.title()}!")["a.jpg"]
    assert split_words(caption) == words.split()


def test_an_image_folder_gives_its_splits_and_val_is_drawn_from_train(tmp_path, caplog):
    for split, count in (("train", 20), ("test", 2)):
        (tmp_path / split).mkdir()
        records = ({"file_name": f"{n}.png", "text": "a dog"} for n in range(count))
        (tmp_path / split / "metadata.jsonl").write_text(lines(records))
    splits = read_splits(tmp_path)
    assert [len(images) for images in splits.values()] == [18, 2, 2]
    assert [image.file for image in splits["test"]] == ["test/0.png", "test/1.png"]
    assert "no val split" in caplog.text


def test_the_real_flickr8k(real_data, cli):
    folder = real_data / "formats/flickr8k"
    report = cli("inspect", folder / "Flickr8k.token.txt", "--json").json
    assert (report["images"], report["captions"]) == (8092, 40_460)
    assert report["splits"] == {"train": 6000, "val": 1000, "test": 1000}
    assert any("92 images are in no split" in line for line in report["warnings"])
    assert read_captions(folder / "kaggle_captions.txt")[0].id == "image_1.jpg"


def test_flickr8ks_stray_id_is_left_out_without_the_lists(tmp_path):
    names = [f"{n}.jpg" for n in range(10)] + ["9.jpg.1"]
    (tmp_path / "tokens").write_text("".join(f"{name}#0\ta dog\n" for name in names))
    assert sum(map(len, read_splits(tmp_path / "tokens").values())) == 10


def test_inspect_finds_what_would_stop_a_run(cli, scenes, stores, tmp_path):
    options = ["--images", scenes.images, "--instances", scenes.instances, "--json"]
    done = cli("inspect", scenes.karpathy, *options, "--features", stores / "iod.h5")
    assert (done.status, done.json["images"], done.json["captions"]) == (0, 54, 270)
    store = cli("inspect", stores / "iod.h5", "--json").json
    assert (store["images"], store["regions"], store["dim"]) == (54, done.json["boxes"], 10)

    (tmp_path / "bad.jpg").write_text("no photo")
    (tmp_path / "c.csv").write_text(
        "image,caption\nbad.jpg,a cafÃ©\ngone.jpg,x\x1b[2J\nmute.jpg,\n"
    )
    done = cli("inspect", tmp_path / "c.csv", "--images", tmp_path, "--features", stores / "iod.h5")
    assert done.status == 1
    for text in ("1 photos are not in", "1 photos cannot be read", "2 images have no features"):
        assert f"problem: {text}" in done.out
    assert "1 images have garbled" in done.out
    assert "no words, and are left out: mute.jpg" in done.out


def test_overlap_is_found_across_cocos_two_namings(cli, tmp_path):
    rows = [
        [f"val2014/COCO_val2014_{n:012}.jpg", "a dog", s]
        for n, s in enumerate(["train", "val", "test", "test"])
    ]
    (tmp_path / "c.csv").write_text(table([["image", "caption", "split"], *rows]))
    seen = {"images": [{"id": n, "file_name": f"{n:012}.jpg"} for n in (0, 2, 3, 9)]}
    done = cli(
        "inspect", tmp_path / "c.csv", "--trained-on", save_json(tmp_path / "2017.json", seen)
    )
    assert "trained on 0 of the val and 2 of the test images" in done.out
