"""Results are written back in their own format, and only their captions change."""

import csv
import io
import json
import random
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from captioner.errors import InputError
from ciic.formats.annotations import read_captions
from ciic.formats.captions.keys import Keys
from ciic.formats.captions.rewriting import require_writable, rewrite
from ciic.formats.results import Results
from ciic.storage import text_files
from ciic.storage.outputs import claim
from tests.support import save_json

PIECES = ["a dog", "caf\xe9", "cats, wet", 'a "big" one', "one; two", "3 < 4 & 5", "it's", "x|y"]


def opened(path, caption=None, *, drops=False):
    results = Results(path, Keys(caption=caption, to_edit=True))
    require_writable(results, drops=drops)
    return results


def rewritten(path, *captions, key=None):
    out = path.with_name(f"out-{random.getrandbits(40)}{path.suffix}")
    rewrite(opened(path, key, drops=None in captions), out, captions)
    return out


# Each format is a function that saves rows, and one that reads them with another library.
def table(separator, encoding, ending):
    def save(path, rows):
        with path.open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=separator, lineterminator=ending)
            writer.writeheader()
            writer.writerows(rows)

    def load(path):
        with path.open(encoding=encoding, newline="") as file:
            return list(csv.DictReader(file, delimiter=separator))

    return save, load


def shaped(pack, unpack, **options):
    def save(path, rows):
        path.write_text(json.dumps(pack(rows), **options))

    return save, lambda path: unpack(json.loads(path.read_text()))


def lines(pack=dict, unpack=dict, encoding="utf-8", ending="\n"):
    def save(path, rows):
        texts = (json.dumps(pack(row), ensure_ascii=False) + ending for row in rows)
        path.write_bytes("".join(texts).encode(encoding))

    return save, lambda path: [unpack(json.loads(x)) for x in path.read_text(encoding).splitlines()]


def columns(rows, make=list):
    return {name: make([row[name] for row in rows]) for name in rows[0]}


def from_columns(whole):
    each = (c.values() if isinstance(c, dict) else c for c in whole.values())
    return [dict(zip(whole, values, strict=True)) for values in zip(*each, strict=True)]


def chat(row):
    reply = {"role": "assistant", "content": [{"type": "text", "text": row["caption"]}]}
    return {k: v for k, v in row.items() if k != "caption"} | {"messages": [reply]}


def from_chat(record):
    return record | {"caption": record.pop("messages")[0]["content"][0]["text"]}


def coco(rows):
    images = [{"id": n, "file_name": row["image"]} for n, row in enumerate(rows)]
    return {"images": images, "annotations": [r | {"image_id": n} for n, r in enumerate(rows)]}


def karpathy(rows):
    def image(row):
        return {"filename": row["image"], "sentences": [{"raw": row["caption"], "of": row}]}

    return {"images": list(map(image, rows))}


def save_workbook(path, rows):
    book = openpyxl.Workbook()
    for values in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(values))
    book.save(path)


def load_workbook(path):
    header, *rows = openpyxl.load_workbook(io.BytesIO(path.read_bytes())).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def save_parquet(path, rows):
    found = pa.Table.from_pylist(rows)
    pq.write_table(
        found.append_column("at", pa.array([1] * len(rows), pa.timestamp("ns"))), path, 2
    )


def load_parquet(path):
    found = pq.read_table(path)
    assert set(found["at"].cast(pa.int64()).to_pylist()) <= {1}
    return found.drop_columns("at").to_pylist()


def save_shard(path, rows):
    with tarfile.open(path, "w") as archive:
        for row in rows:
            parts = {"jpg": "photo", "txt": row["caption"], "json": json.dumps(row)}
            for ending, text in parts.items():
                (member := tarfile.TarInfo(row["image"][:-3] + ending)).size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))


def load_shard(path):
    with tarfile.open(path) as archive:
        texts = [archive.extractfile(member).read().decode() for member in archive]
    assert set(texts[::3]) <= {"photo"}
    return [
        json.loads(row) | {"caption": t} for t, row in zip(texts[1::3], texts[2::3], strict=True)
    ]


def in_folder(save, load, *names):
    def save_all(path, rows):
        for name, part in zip(names, (rows[:3], rows[3:]), strict=True):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            save(path / name, part)

    return save_all, lambda path: [row for name in names for row in load(path / name)]


def save_beside(path, rows):
    path.mkdir()
    for row in rows:
        (path / row["image"]).write_text("photo")
        save_json((path / row["image"]).with_suffix(".json"), row)


FORMATS = {
    "csv": table(",", "utf-8", "\n"),
    "csv of Excel": table(";", "cp1252", "\r\n"),
    "tsv": table("\t", "utf-16", "\r\n"),
    "pipes": table("|", "utf-8-sig", "\r"),
    "lines": lines(),
    "lines of Windows": lines(encoding="utf-16", ending="\r\n"),
    "chats": lines(chat, from_chat),
    "list": shaped(list, list, indent=2),
    "wrapped": shaped(lambda rows: {"model": "m", "results": rows}, lambda w: w["results"]),
    "splits": shaped(lambda r: {"train": r[:3], "val": r[3:]}, lambda w: w["train"] + w["val"]),
    "mapping": shaped(lambda r: {x["image"]: [x] for x in r}, lambda w: [x for (x,) in w.values()]),
    "columns": shaped(columns, from_columns),
    "pandas": shaped(lambda rows: columns(rows, lambda c: dict(enumerate(c))), from_columns),
    "coco": shaped(coco, lambda w: [a for a in w["annotations"] if a.pop("image_id") >= 0]),
    "karpathy": shaped(
        karpathy,
        lambda w: [s["of"] | {"caption": s["raw"]} for i in w["images"] for s in i["sentences"]],
    ),
    "workbook": (save_workbook, load_workbook),
    "parquet": (save_parquet, load_parquet),
    "parquet shards": in_folder(save_parquet, load_parquet, "a.parquet", "b/c.parquet"),
    "tar": (save_shard, load_shard),
    "tar shards": in_folder(save_shard, load_shard, "a.tar", "b.tar"),
    "metadata": in_folder(*lines(), "train/metadata.jsonl", "val/metadata.jsonl"),
    "beside": (
        save_beside,
        lambda path: [json.loads(f.read_text()) for f in sorted(path.iterdir())],
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_keeps_all_else(tmp_path, monkeypatch, name, seed):
    draw, (save, load) = random.Random(seed), FORMATS[name]
    # Half of the files count as large, and are streamed.
    monkeypatch.setattr(text_files, "SLOW_BYTES", [10**6, 40][seed % 2])

    def text():
        return " ".join(draw.sample(PIECES, 2))

    rows = [{"image": f"{n}.jpg", "caption": text(), "n": str(n / 4)} for n in range(7)]
    rows = [row | {"human_reference": draw.choice([row["caption"], text()])} for row in rows]
    save(path := tmp_path / "in", rows)
    assert [result.caption for result in opened(path)] == [row["caption"] for row in rows]
    new = [text(), *(draw.choice([row["caption"], text(), None]) for row in rows[1:])]
    expected = [row | {"caption": c} for row, c in zip(rows, new, strict=True) if c]
    assert load(out := rewritten(path, *new)) == expected
    if name != "beside" and all(new[k] for k in (0, 3)):
        assert [result.caption for result in opened(out)] == list(filter(None, new))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'Title\r\n"image";caption;;\r\n"a.jpg";A dog;;\r\n',
            'Title\r\n"image";caption;;\r\n"a.jpg";\'=1;;\r\n',
        ),
        ("image,caption\na.jpg,A dog, wet", "image,caption\na.jpg,'=1"),
        (
            'image, caption, n\n# mine\na.jpg, "A\ndog", 2\n',
            'image, caption, n\n# mine\na.jpg,"\'=1", 2\n',
        ),
        ('a.jpg#0\tA "big" dog\n\n', "a.jpg#0\t'=1\n\n"),
        (
            '{"image": "a.jpg", "text": "<think>Hm</think> A dog", "x": "\\ud83d \xe9"}\n',
            '{"image": "a.jpg", "text": "<think>Hm</think> =1", "x": "\\ud83d \xe9"}\n',
        ),
    ],
)
def test_a_text_file_keeps_its_form(tmp_path, before, after):
    (path := tmp_path / "r").write_bytes(before.encode())
    assert rewritten(path, "=1").read_bytes().decode() == after
    assert [result.caption for result in opened(rewritten(path, "=1"))] == ["=1"]


def test_a_caption_in_a_terminals_colours_is_changed(tmp_path):
    (path := tmp_path / "r.csv").write_text("file,caption\na.jpg,\x1b[32mA big dog.\x1b[0m\n")
    assert "A dog." in rewritten(path, "A dog.").read_text()


def test_karpathys_tokens_and_ids_follow(tmp_path):
    sentences = [
        {"raw": "A dog and a cat.", "tokens": ["a", "dog", "and", "a", "cat"]},
        {"raw": "A cow."},
    ]
    image = {"filename": "a.jpg", "split": "train", "sentids": [7, 8], "sentences": sentences}
    out = rewritten(save_json(tmp_path / "k.json", {"images": [image]}), "A dog.", None)
    assert read_captions(out)[0].tokenized == ("a dog",)
    assert json.loads(out.read_text())["images"][0]["sentids"] == [7]


def test_another_field_with_the_old_text_is_named(tmp_path, caplog):
    row = {"image": "a.jpg", "caption": "A dog.", "human_reference": "A dog."}
    rewritten(save_json(tmp_path / "r.json", [row]), "A cat.")
    assert "in 1 row, 'human_reference' still holds the old text" in caplog.text


@pytest.mark.parametrize("name", ["csv", "lines", "parquet", "workbook"])
def test_one_of_two_numbered_captions_is_left_out(tmp_path, name):
    save, load = FORMATS[name]
    save(
        path := tmp_path / "r.xlsx",
        [{"image": f"{n}.jpg", "caption_1": "A", "caption_2": "B"} for n in "ab"],
    )
    out = rewritten(path, None, "B", "A", None)
    assert [(r.photo.id, r.caption) for r in opened(out)] == [("a.jpg", "B"), ("b.jpg", "A")]
    assert [row["caption_2"] or "" for row in load(out)] == ["B", ""]


@pytest.mark.parametrize(("more", "left"), [({}, ["B"]), ({"scores": [1, 2]}, ["", "B"])])
def test_a_list_of_captions_stays_in_step_with_another(tmp_path, more, left):
    path = save_json(tmp_path / "r.json", [{"image": "a.jpg", "captions": ["A", "B"]} | more])
    assert json.loads(rewritten(path, None, "B").read_text())[0]["captions"] == left


def test_a_workbook_keeps_its_formulas_values_and_is_refused_where_they_would_shift(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "caption", "n"], ["a.jpg", "A dog.", 1], ["b.jpg", "A cat.", "=C2+1"]):
        book.active.append(row)
    book.active["B2"].font = openpyxl.styles.Font(bold=True)
    book.save(plain := io.BytesIO())
    # As Excel saves it, with the formula's value.
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path := tmp_path / "r.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, old.read(name).replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>")
            )
    out = rewritten(path, "=A1", "A cat.")
    values, sheet = (openpyxl.load_workbook(out, data_only=only).active for only in (True, False))
    assert (values["C3"].value, sheet["C3"].value) == (2, "=C2+1")
    assert (sheet["B2"].value, sheet["B2"].data_type, sheet["B2"].font.bold) == ("=A1", "s", True)
    with pytest.raises(
        InputError, match=r"formulas would land on other photos' rows\. CSV or JSON"
    ):
        opened(path, drops=True)
    book.active["C3"], book.active["A3"].hyperlink = 2, "b.jpg"
    book.save(path)
    with pytest.raises(InputError, match="links would land"):
        opened(path, drops=True)


def test_a_jobs_two_spellings_change_together_unless_one_was_edited(tmp_path):
    save_json(tmp_path / "r.csv.job.json", {"settings": {"prefix": "ohwx"}})
    header = "file,caption,text,confidence,error\n"
    rows = ["a.jpg,a cat on a tv,ohwx A cat on a TV.,1,\n", "b.jpg,,,,broken\n"]
    rows += ['c.jpg,a dog,"ohwx A dog:\nd.jpg, a cow",1,\n']
    (path := tmp_path / "r.csv").write_text(header + "".join(rows))
    found = [(each.caption, each.error, each.follows) for each in opened(path)]
    assert found[1:] == [
        ("", "broken", False),
        ("a dog", "", False),
        ("A dog:\nd.jpg, a cow", "", True),
    ]
    new = ["a.jpg,a tv,ohwx A TV.,1,\n", rows[1], 'c.jpg,a dog,"ohwx A dog.",1,\n']
    assert rewritten(path, "a tv", "", "a dog", "A dog.").read_text() == header + "".join(new)


def test_a_named_key_is_found_in_the_json_beside_a_text_file(tmp_path):
    save_shard(path := tmp_path / "r.tar", [{"image": "a.jpg", "caption": "Alt", "new": "A dog."}])
    assert [result.caption for result in opened(path, "new")] == ["A dog."]
    assert load_shard(rewritten(path, "A cat.", key="new")) == [
        {"image": "a.jpg", "caption": "Alt", "new": "A cat."}
    ]


def test_text_files_go_to_a_new_folder(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name in "abc":
        (folder / f"{name}.jpg").write_bytes(b"photo")
        (folder / f"{name}.txt").write_bytes(b"One\r\nTwo\r\n")
    out = rewritten(folder, "One", "2", None, "Two", None, None, key="lines")
    found = {path.name: path.read_bytes() for path in out.iterdir()}
    assert found == {"a.txt": b"One\r\n2\r\n", "b.txt": b"Two\r\n"}


def test_what_cannot_be_written_back_is_refused(tmp_path):
    (path := tmp_path / "r.csv").write_text("image,caption\na.jpg,\"['A dog', 'A cat']\"\n")
    with pytest.raises(InputError, match=r"r\.csv: its captions cannot be written back"):
        opened(path)
    rows = [{"image": f"{n}.jpg", "caption": "A dog."} for n in "ab"]
    with pytest.raises(InputError, match="'scores' may hold a value for each row"):
        opened(save_json(tmp_path / "r.json", {"results": rows, "scores": [1, 2]}), drops=True)


def test_a_file_that_changes_during_the_work_is_not_written_back(tmp_path):
    results = opened(path := save_json(tmp_path / "r.json", {"a.jpg": "A dog."}))
    save_json(path, {"other.jpg": "A cat."})
    with pytest.raises(InputError, match="has changed"):
        rewrite(results, tmp_path / "out.json", ["A cow."])
    assert not (tmp_path / "out.json").exists()


def test_an_input_named_like_a_partial_file_stays(tmp_path):
    path, out = save_json(tmp_path / "r.json.partial", {"a.jpg": "A dog."}), tmp_path / "r.json"
    rewrite(opened(path), claim(out, [path], overwrite=False), ["A cat."])
    assert json.loads(path.read_text()) == {"a.jpg": "A dog."}
    with pytest.raises(InputError, match="is also an input"):
        claim(out, [path.rename(tmp_path / "r.json.ciic.partial")], overwrite=True)
