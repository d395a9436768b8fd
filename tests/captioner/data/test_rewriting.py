"""Results are written back in their own format, with their other fields."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from captioner.data.captions.keys import Keys
from captioner.data.captions.rewriting import Rewriter
from captioner.data.results import read_entries
from captioner.errors import InputError

OLD, NEW = "A dog, and a café.", "A café."
# The same caption for two photos and as a reference, of which only the second photo's changes.
ROWS = [{"image": f"{name}.jpg", "caption": OLD, "n": 1.5, "more": [OLD]} for name in "ab"]
JSON = {"ensure_ascii": False}
TEXTS = {
    "r.jsonl": lambda rows: "".join(json.dumps(row, **JSON) + "\n" for row in rows),
    "r.json": lambda rows: json.dumps({"model": "m", "results": rows}, indent=2) + "\n",
    "r.csv": lambda rows: (
        "\ufeffimage;caption\r\n" + "".join(f"{r['image']};{r['caption']}\r\n" for r in rows)
    ),
    "r.tsv": lambda rows: "".join(f"{r['image']}\t{r['caption']}\n" for r in rows),
    "typed.csv": lambda rows: (
        "image,caption\n" + "".join(f"{r['image']},{r['caption']}\n" for r in rows)
    ),
}


def rewriter(path):
    return Rewriter(path, Keys(), read_entries(path))


@pytest.mark.parametrize("name", TEXTS)
def test_text_files_change_in_that_caption_alone(tmp_path, name):
    (path := tmp_path / name).write_bytes(TEXTS[name](ROWS).encode())
    made, out = rewriter(path), tmp_path / "out"
    made.write(out, {1: NEW})
    assert out.read_bytes().decode() == TEXTS[name]([ROWS[0], ROWS[1] | {"caption": NEW}])
    for left_out, kept in (({0}, ROWS[1:]), ({0, 1}, [])):
        made.write(out, {}, left_out)
        assert out.read_bytes().decode() == TEXTS[name](kept)


def test_an_empty_caption_can_be_left_out_of_a_table_typed_with_spaces(tmp_path):
    (path := tmp_path / "r.csv").write_text(f'image, caption, n\na.jpg, , 1\nb.jpg, "{OLD}", 2\n')
    rewriter(path).write(out := tmp_path / "out.csv", {1: NEW}, {0})
    assert [(photo.id, caption) for photo, caption in read_entries(out)] == [("b.jpg", NEW)]


def test_workbooks_parquet_and_folders(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "caption", "n"], ["a.jpg", OLD, 1], ["b.jpg", OLD, "=1+1"]):
        book.active.append(row)
    book.save(tmp_path / "r.xlsx")
    rewriter(tmp_path / "r.xlsx").write(tmp_path / "o.xlsx", {1: "=A1"}, {0})
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active[2]
    assert [(c.value, c.data_type) for c in cells] == [("b.jpg", "s"), ("=A1", "s"), ("=1+1", "f")]

    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "r.parquet")
    rewriter(tmp_path / "r.parquet").write(tmp_path / "o.parquet", {1: NEW})
    assert pq.read_table(tmp_path / "o.parquet").to_pylist() == [
        ROWS[0],
        ROWS[1] | {"caption": NEW},
    ]

    (folder := tmp_path / "photos").mkdir()
    for name in "ab":
        (folder / f"{name}.jpg").write_bytes(b"photo")
        (folder / f"{name}.txt").write_text(OLD + "\n")
    rewriter(folder).write(tmp_path / "clean", {1: NEW})
    found = {path.name: path.read_text() for path in (tmp_path / "clean").iterdir()}
    assert found == {"a.txt": OLD + "\n", "b.txt": NEW + "\n"}


def test_our_own_rows_change_in_both_spellings_and_start_no_formula(tmp_path):
    (path := tmp_path / "r.csv").write_text(
        "file,caption,text\na.jpg,a cat on a tv,A cat on a TV.\nb.jpg,A - B,A - B\n"
    )
    rewriter(path).write(tmp_path / "o.csv", {0: "a tv", 1: "- B"})
    assert (
        tmp_path / "o.csv"
    ).read_text() == "file,caption,text\na.jpg,a tv,A TV.\nb.jpg,'- B,'- B\n"


def test_what_cannot_be_written_back_is_refused(tmp_path):
    (path := tmp_path / "r.csv").write_text("image,caption\na.jpg,\"['A dog', 'A cat']\"\n")
    with pytest.raises(InputError, match=r"r\.csv: its captions cannot be written back"):
        rewriter(path)
