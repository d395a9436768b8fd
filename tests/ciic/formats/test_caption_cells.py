"""What is a caption and what is not, in tables, workbooks, Parquet and text files."""

import io

import openpyxl
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from captioner.config import load_config
from captioner.errors import InputError
from ciic.formats.annotations import photo_folder, read_caption_file, read_images
from tests.support import save_json


def captions(path):
    return {image.id: list(image.captions) for image in read_images(path)}


def table(tmp_path, text):
    (tmp_path / "c.csv").write_text(text)
    return captions(tmp_path / "c.csv")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("""['A dog.' ' A cat.'\n '"Stop" here']""", ["A dog.", "A cat.", '"Stop" here']),
        ("""array(["It's", 'b'], dtype=object)""", ["It's", "b"]),
        ("[np.str_('a'), nan, '']", ["a"]),
        ("('a', 'b')", ["a", "b"]),
        ('["\\ud83d\\udc15", null]', ["\U0001f415"]),
        *(
            (cell, [])
            for cell in ("[]", "nan", "None", "NULL", "<NA>", "#N/A", "#DIV/0!", "#NAME?")
        ),
        *(
            (cell, [cell])
            for cell in ("[a dog]", "#1 fan!", "#blessed!", "none of them", "(a) dog")
        ),
    ],
)
def test_a_cell(tmp_path, cell, expected):
    quoted = cell.replace('"', '""')
    assert table(tmp_path, f'image,caption\na.jpg,"{quoted}"\n') == {"a.jpg": expected}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("caption,image\n# 1 fan,a.jpg\n# a note, no more\n", {"a.jpg": ["# 1 fan"]}),
        ('image_id\tcaption\n1\t"A\n2\tB"\n', {"1": ['"A'], "2": ['B"']}),
        ('caption\timage\n"A\ta.jpg\nB"\tb.jpg\n', {"a.jpg": ['"A'], "b.jpg": ['B"']}),
        ('caption,image\n"A,\nB",b.jpg\n', {"b.jpg": ["A,\nB"]}),
        ("image_id,caption\n1.0,A\n1,B\n1.10,C\n", {"1": ["A", "B"], "1.10": ["C"]}),
        ("image,caption,is_rejected\na.jpg,A,False\na.jpg,spam,TRUE\n", {"a.jpg": ["A"]}),
        (
            "image,caption,tokenized_caption\na.jpg,\u72ac\u304c,\u72ac \u304c\n",
            {"a.jpg": ["\u72ac \u304c"]},
        ),
    ],
)
def test_no_row_is_lost_or_merged(tmp_path, text, expected):
    assert table(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image_id,caption\n1,"A\n2,B"\n', "line 2: a quote is not closed"),
        ('caption,image\n"A,a.jpg\nB",b.jpg\n', "line 2: a quote is not closed"),
        ("image_id,caption\n1.23457E+11,A\n", "a spreadsheet has rounded"),
        ("image,caption\nnan,A\n", "line 2: 'image' is empty"),
        ("image,caption\na.jpg,['a' ... 'z']\n", "looks like a list"),
    ],
)
def test_what_is_unclear_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def test_what_is_left_out_is_counted(tmp_path, caplog):
    table(tmp_path, "image,caption\n# a.jpg,A\nb.jpg,#REF!\nb.jpg,NaN\n")
    assert "Left out 1 lines that start with '# '" in caplog.text
    assert "Left out 2 missing values" in caplog.text


def test_textcaps_gives_each_caption_once(tmp_path):
    image = {"image_id": "0a", "image_name": "0a", "image_path": "train/0a.jpg"}
    data = [{**image, "caption_str": text, "reference_strs": ["a", "b"]} for text in "ab"]
    assert captions(save_json(tmp_path / "c.json", {"data": data})) == {"0a": ["a", "b"]}


@pytest.mark.parametrize("text", ["xe: {epochs: 3}\nxe: {lr: 1}", "xe: {lr: 2}\nxe.lr: 1"])
def test_a_repeated_yaml_key_is_refused(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=r"'xe(\.lr)?' is repeated"):
        load_config(tmp_path / "c.yaml")


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "c.xlsx"
    book.active.append(["Notes for the team"])
    rows = [["Image ID", "Caption"], [1.0, 'A "dog",\nwet'], [], [2, "#N/A"], [3, 1984]]
    for row in rows:
        (book["train"] if "train" in book else book.create_sheet("train")).append(row)
    book.save(path)
    assert captions(path) == {"1": ['A "dog",\nwet'], "2": [], "3": ["1984"]}
    book.create_sheet("Test").append(["b.jpg", "A cat"])
    book.save(path)
    assert [image.split for image in read_images(path)] == ["train"] * 3 + ["test"]
    book["Test"].title = "old"
    book.save(path)
    with pytest.raises(InputError, match="train, old all hold captions"):
        captions(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="no Excel workbook"):
        captions(path)


def test_parquet_with_the_photos_inside(tmp_path, cache):
    def photo(colour, name):
        Image.new("RGB", (4, 4), colour).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": name}

    shards = {
        "train": [(photo("red", "../../a.png"), ["A", "B"]), (photo("blue", None), ["C"])],
        "test": [(photo("lime", "a.png"), ["D", None])],
    }
    for split, rows in shards.items():
        data = pyarrow.Table.from_pylist([{"image": image, "text": text} for image, text in rows])
        parquet.write_table(data, tmp_path / f"{split}-00000-of-00001.parquet")
    read = read_caption_file(tmp_path)
    folder = photo_folder(read, tmp_path, None)
    assert folder.is_relative_to(cache)
    assert {
        i.captions: (i.split, Image.open(folder / i.file).getpixel((0, 0))) for i in read.images
    } == {
        ("A", "B"): ("train", (255, 0, 0)),
        ("C",): ("train", (0, 0, 255)),
        ("D",): ("test", (0, 255, 0)),
    }
    (tmp_path / "cut").write_bytes((tmp_path / "test-00000-of-00001.parquet").read_bytes()[:99])
    with pytest.raises(InputError, match="cut off"):
        captions(tmp_path / "cut")


def test_a_text_file_beside_each_photo(tmp_path):
    files = {"a.jpg": "", "a.txt": "A dog\r\nA pup\r\n", "b.png": "", "b.png.txt": "B", "c.jpg": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert captions(tmp_path) == {"a.jpg": ["A dog", "A pup"], "b.png": ["B"], "c.jpg": []}
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=r"could describe a\.jpg or a\.png"):
        captions(tmp_path)
