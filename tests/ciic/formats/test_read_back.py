"""What is written back is read again, and the formats' own traps are mended or refused."""

import datetime
import io
import json
import os
import platform
import subprocess
import sys
import tarfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ciic
from captioner.errors import InputError
from captioner.storage.writing import atomic_write
from ciic.formats.captions import rewriting
from ciic.storage.outputs import claim
from tests.ciic.formats.test_rewriting import load_workbook, opened, rewritten, save_workbook


@pytest.mark.parametrize(
    "fault", [("cat", "cow"), ("kept", "lost"), ("b.jpg,A cat.,kept\n", ""), ("b.jpg", "c.jpg")]
)
def test_an_output_that_is_not_as_intended_is_not_kept(tmp_path, fault):
    (path := tmp_path / "r.csv").write_text(
        "image,caption,note\na.jpg,A dog.,\nb.jpg,A rat.,kept\n"
    )
    results = opened(path)
    write = results.source.write

    def faulty(rows, out):
        write(rows, out)
        out.write_text(out.read_text().replace(*fault))

    results.source = results.source._replace(write=faulty)
    with pytest.raises(InputError, match=r"o\.csv: was not kept.*row 2"):
        rewriting.rewrite(results, tmp_path / "o.csv", ["A dog.", "A cat."])
    assert list(tmp_path.iterdir()) == [path]


def test_a_killed_command_leaves_anothers_output_whole_and_is_cleared_away(tmp_path):
    code = """import os, sys
from captioner.storage.writing import atomic_write
from ciic.storage.outputs import claim
with atomic_write(claim(sys.argv[1], overwrite=False)) as partial:
    partial.write_text("theirs")
    os._exit(9)"""
    with atomic_write(claim(out := tmp_path / "o.csv", overwrite=False)) as partial:
        with partial.open("w") as file:
            subprocess.run([sys.executable, "-c", code, out], check=False)
            file.write("ours, whole")
        assert f"{platform.node()[:30]}.{os.getpid()}" in partial.name
    assert (out.read_text(), len(list(tmp_path.glob("o.*")))) == ("ours, whole", 2)
    claim(out, overwrite=False)
    assert list(tmp_path.glob("o.*")) == [out]


def test_a_workbook_takes_a_caption_in_an_empty_cell_and_keeps_line_breaks(tmp_path):
    texts = [None, "A dog.\nA piano.\n\nA cup.", None]
    rows = [{"image": f"{n}.jpg", "caption": t, "n": n or None} for n, t in enumerate(texts)]
    save_workbook(path := tmp_path / "r.xlsx", rows)
    new = ["Typed.", list(opened(path))[1].caption.replace("A piano.", "A cat."), "Too."]
    out = rewritten(path, *new)
    assert [(row["caption"], row["n"]) for row in load_workbook(out)] == [
        ("Typed.", None),
        ("A dog.\nA cat.\n\nA cup.", 1),
        ("Too.", 2),
    ]
    assert openpyxl.load_workbook(out).active["B4"].value == "Too."


def test_parquet_keeps_far_dates_views_and_each_columns_codec(tmp_path):
    dates = [datetime.datetime.fromisoformat(each) for each in ("9999-12-31", "2020-01-02")] * 2
    columns = {
        "image": [f"{n}.jpg" for n in range(4)],
        "caption": pa.array(["A dog."] * 4, pa.string_view()),
        "until": pa.array(dates, pa.timestamp("us")),
        "tags": [["a"], [], None, ["b"]],
    }
    codecs = {"image": "none", "caption": "zstd", "until": "gzip", "tags.list.element": "brotli"}
    options = {"compression": codecs, "use_deprecated_int96_timestamps": True}
    pq.write_table(pa.table(columns), path := tmp_path / "r.parquet", **options)
    out = rewritten(path, "A cat.", None, "A dog.", "A cow.")
    table = pq.read_table(out, coerce_int96_timestamp_unit="us")
    assert table["until"].to_pylist() == [dates[0], dates[2], dates[3]]
    assert table["caption"].to_pylist() == ["A cat.", "A dog.", "A cow."]

    def layout(file):
        found = pq.read_metadata(file).row_group(0).to_dict()["columns"]
        return [(each["compression"], each["physical_type"]) for each in found]

    assert layout(out) == layout(path)
    pq.write_table(
        pa.table(columns | {"until": pa.array([1] * 4, "timestamp[ns]")}), path, **options
    )
    with pytest.raises(InputError, match="'until' has nanoseconds"):
        opened(path)


def save_tar(path, *members):
    with tarfile.open(path, "w") as archive:
        for name, text in members:
            (member := tarfile.TarInfo(name)).size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def test_a_shards_samples_go_by_their_keys(tmp_path, caplog):
    twice = [("a.jpg", "1"), ("a.txt", "A dog."), ("a.jpg", "2"), ("a.txt", "A cat.")]
    with pytest.raises(InputError, match=r"holds a\.jpg twice"):
        list(opened(save_tar(tmp_path / "twice.tar", *twice)))
    with pytest.raises(InputError, match="unclear which"):
        opened(save_tar(tmp_path / "two.tar", ("a.l.jpg", ""), ("a.r.jpg", ""), twice[1]))

    members = [
        ("a.left.jpg", "1"),
        ("a.txt", "A caf\xe9."),
        ("b.left.jpg", "2"),
        ("b.txt", "A cat."),
    ]
    members += [("a.json", json.dumps({"caption": "A caf\xe9."})), ("b.cls", "7")]
    with tarfile.open(rewritten(save_tar(tmp_path / "r.tar", *members), "A bar.", None)) as out:
        assert out.getnames() == ["a.left.jpg", "a.txt", "a.json"]
        assert out.extractfile("a.txt").read() == b"A bar."
    assert "in 1 sample, the .json file still holds the old text" in caplog.text


def test_a_table_keeps_the_users_dash_and_a_long_cell(tmp_path):
    long = '"' + "A line of a log.\n" * 3000 + '"'
    text = f"image,caption,log\na.jpg,- A dog. A cat.,{long}\nb.jpg,- A dog. =1+1,\n"
    (path := tmp_path / "r.csv").write_text(text)
    expected = f"image,caption,log\na.jpg,- A dog.,{long}\nb.jpg,'=1+1,\n"
    assert rewritten(path, "- A dog.", "=1+1").read_text() == expected


@pytest.mark.parametrize("name", ["o.xlsx", "o.JSON", "o.csv.gz"])
def test_an_output_is_not_named_after_another_format(tmp_path, name):
    (path := tmp_path / "r.csv").write_text("image,caption\na.jpg,A dog.\n")
    with pytest.raises(InputError, match=r"End its name in \.csv"):
        ciic.correct(path, tmp_path, tmp_path / name)
    with pytest.raises(InputError, match=r"End its name in \.csv"):
        ciic.verify(path, tmp_path, kept=tmp_path / name)


def test_a_reviewers_text_stands_as_typed_also_in_an_error_row(tmp_path):
    rows = [
        {"file": "a.jpg", "caption": "a dog", "text": "A dog."},
        {"file": "b.jpg", "error": "x"},
    ]
    (path := tmp_path / "r.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    out = rewritten(path, typed := rewriting.Typed("iPhone ... cute?"), rewriting.Typed("Mine"))
    first, second = map(json.loads, out.read_text().splitlines())
    assert (first["caption"], first["text"], second["caption"]) == (typed, typed, "Mine")
