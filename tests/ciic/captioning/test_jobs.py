"""`ciic caption --out` and `--txt`."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import pytest

import ciic
from ciic.formats.results import read_results


@pytest.fixture
def caption(cli, fitted, tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    monkeypatch.chdir(tmp_path / "photos")
    for number, name in enumerate(["=1+1.png", "'=b.png", 'c,"\n.png', "d.png"]):
        shutil.copy(fitted.scenes.images / f"test_0000{number}.png", name)
    (tmp_path / "photos/e.png").write_text("no photo")
    return lambda *more: cli("caption", "--model", fitted.run, *more)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_job_cut_anywhere_ends_with_the_same_file(caption, tmp_path, name):
    out = tmp_path / name
    assert caption(".", "--out", out).status == 1
    whole = out.read_bytes()
    for length in (*range(0, len(whole), 47), len(whole) - 1, len(whole)):
        out.write_bytes(whole[:length])
        assert caption(".", "d.png", "--out", out).status == 1
        assert out.read_bytes() == whole, length


def test_rows_are_those_of_json_and_no_cell_is_a_formula(caption, tmp_path, monkeypatch):
    expected = caption(".", "--json").json
    for name in ("o.csv", "o.jsonl"):
        caption(".", "--out", tmp_path / name)
    written = list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines()))
    assert all(row.pop("made_from") for row in written)
    assert written == expected
    with (tmp_path / "o.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows[:2]] == ["''=b.png", "'=1+1.png"]
    assert [row["text"] for row in rows] == [row.get("text", "") for row in expected]
    monkeypatch.chdir(tmp_path)
    assert caption("photos", "--out", "o.csv", "--json").json["new"] == 0
    caption("photos/=1+1.png", "--out", "one.csv")
    assert read_results("one.csv") == {"photos/=1+1.png": expected[1]["caption"]}


def test_one_file_never_mixes_two_jobs(caption, fitted, tmp_path):
    out = tmp_path / "out.csv"
    caption("d.png", "--out", out)
    before, stage = (
        out.read_bytes(),
        json.loads((fitted.run / "metrics.json").read_text())["selected"],
    )
    other = fitted.run / "captioner" / {"xe": "scst", "scst": "xe"}[stage] / "best.pt"
    for more, cause in ((["--beam-size", 2], "beam_size"), (["--model", other], "model")):
        done = caption(".", "--out", out, *more)
        assert (done.status, f"another {cause}" in done.err) == (2, True)
    (tmp_path / "out.csv.job.json").unlink()
    assert caption(".", "--out", out).status == 2
    assert out.read_bytes() == before


def test_text_files_are_not_overwritten_unasked(caption, tmp_path):
    (mine := tmp_path / "photos/d.txt").write_text("mine")
    caption(".", "--txt")
    assert (mine.read_text(), len(list(mine.parent.glob("*.txt")))) == ("mine", 4)
    (row,) = caption("d.png", "--txt", "--overwrite", "--json").json
    assert mine.read_text() == row["text"] + "\n"


def rows_of(path, separator=",", encoding="utf-8-sig"):
    with path.open(newline="", encoding=encoding) as file:
        return {row["file"]: row for row in csv.DictReader(file, delimiter=separator)}


@pytest.mark.parametrize(
    ("separator", "encoding", "ending", "last"),
    [
        (",", "utf-8", "\r", "\r"),
        (",", "utf-8", "\n", ""),
        (";", "cp1252", "\r\n", ""),
        ("\t", "utf-16", "\r\n", "\r\n"),
    ],
)
def test_edits_are_kept_however_they_are_saved(
    caption, tmp_path, separator, encoding, ending, last
):
    caption("=1+1.png", "d.png", "--out", out := tmp_path / "out.csv")
    mine = [
        row | {"caption": "Un caf\xe9 tr\xe8s chaud", "note": "ok"} for row in rows_of(out).values()
    ]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending)
    writer.writerows([mine[0], *(row.values() for row in mine)])
    out.write_bytes((text.getvalue().removesuffix(ending) + last).encode(encoding))
    done = caption("=1+1.png", "d.png", "'=b.png", "--out", out, "--txt", "--json")
    assert (done.json["earlier"], done.json["new"]) == (2, 1)
    assert list(rows_of(out, separator).values())[:2] == mine
    assert Path("d.txt").read_text() == mine[1]["caption"] + "\n"


@pytest.mark.parametrize("line", ["mine.png", 'mine.png,"open,,,\r\n', "a,b,c,d,e,f,g"])
def test_a_last_line_that_we_did_not_write_is_never_removed(caption, tmp_path, line):
    caption("d.png", "--out", out := tmp_path / "out.csv")
    out.write_bytes(edited := out.read_bytes() + line.encode())
    done = caption(".", "--out", out)
    assert (done.status, "line 3" in done.err, out.read_bytes()) == (2, True, edited)


def test_rows_follow_replaced_and_renamed_photos(caption, tmp_path):
    command = ["--out", out := tmp_path / "out.csv", "--txt"]
    caption(".", *command)
    first = rows_of(out)
    assert first["d.png"]["text"] != first["''=b.png"]["text"]
    shutil.copy("'=b.png", "d.png")
    Path("=1+1.png").rename("z.png")
    assert caption(".", *command, "--json").json["new"] == 1
    rows = rows_of(out)
    assert (len(rows), rows["z.png"]) == (5, first["'=1+1.png"] | {"file": "z.png"})
    assert rows["d.png"]["text"] == first["''=b.png"]["text"] == Path("d.txt").read_text().strip()

    out.write_bytes(edited := out.read_bytes().replace(b"z.png,", b"z.png,my "))
    shutil.copy("d.png", "z.png")
    assert "its row was edited" in caption(".", *command).err
    assert out.read_bytes() == edited
    caption(".", *command, "--overwrite")
    assert rows_of(out)["z.png"]["caption"] == rows["d.png"]["caption"]


def test_text_files_of_equal_stems_and_long_names_and_a_pipe(caption, tmp_path):
    shutil.copy("'=b.png", "d.jpg")
    shutil.copy("d.png", "x" * 250 + ".png")
    os.mkfifo("z.jpg")
    command = ["--out", out := tmp_path / "out.csv", "--txt", "--overwrite"]
    caption("d.jpg", *command)
    assert "z.jpg: cannot be read as a photo (it is no regular file)" in caption(".", *command).err
    written = {name: row["text"] for name, row in rows_of(out).items() if row["text"]}
    assert sorted(read_results(Path()).values()) == sorted(written.values())
    assert [read_results(Path())[n] for n in ("d.jpg", "d.png")] == [
        written["d.jpg"],
        written["d.png"],
    ]


def test_a_job_on_another_drive(caption, tmp_path, monkeypatch):
    def relpath(*_):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    monkeypatch.setattr(os.path, "relpath", relpath)
    counts = [caption("d.png", "--out", tmp_path / "o.csv", "--json").json["new"] for _ in range(2)]
    assert counts == [1, 0]


@pytest.mark.parametrize("cut", [4, 30])
def test_a_killed_job_without_a_log_goes_on(caption, tmp_path, cut):
    command = ["=1+1.png", "d.png", "--out", out := tmp_path / "out.csv"]
    caption(*command)
    out.write_bytes((whole := out.read_bytes())[:-cut])
    (tmp_path / "out.csv.job.log").unlink()
    assert (caption(*command).status, out.read_bytes()) == (0, whole)


def test_what_a_job_writes_keeps_equal_names_apart(caption, tmp_path):
    for folder, photo in (("cats", "d.png"), ("dogs", "'=b.png")):
        (tmp_path / "set" / folder).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "set" / folder / "1.png")
    for name in ("o.csv", "o.jsonl"):
        caption(tmp_path / "set", "--out", tmp_path / name, "--txt")
        scored = ciic.score(tmp_path / name, tmp_path / "set")
        assert (scored["images"], scored["scores"]["BLEU-4"]) == (2, pytest.approx(100))


def between_confidences(caption):
    """A threshold with one photo below it, and that photo."""
    rows = sorted((r["confidence"], r["file"]) for r in caption(".", "--json").json if "text" in r)
    assert rows[0][0] < rows[1][0]
    return rows[1][0], rows[0][1]


def test_rows_below_the_least_confidence_are_marked_and_get_no_text_file(caption):
    least, photo = between_confidences(caption)
    rows = caption(".", "--txt", "--min-confidence", least, "--json").json
    assert [row["file"] for row in rows if row.get("low_confidence")] == [photo]
    assert (Path(photo).with_suffix(".txt").exists(), len(list(Path().glob("*.txt")))) == (False, 3)
    assert caption(photo, "--min-confidence", least).out.endswith("\tlow confidence\n")
    assert [caption(".", "--min-confidence", bad).status for bad in (50, "nan")] == [2, 2]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_finished_job_takes_another_threshold(caption, tmp_path, name):
    least, _ = between_confidences(caption)
    caption(".", "--out", out := tmp_path / name)
    for threshold, low in ((1, 4), (least, 1)):
        done = caption(".", "--out", out, "--txt", "--min-confidence", threshold, "--json").json
        assert (done["new"], done["low_confidence"]) == (0, low)
        assert len(list(Path().glob("*.txt"))) == 4 - low
    caption(".", "--out", out, "--txt")
    assert (len(list(Path().glob("*.txt"))), len(rows_of(out)) if ".csv" in name else 5) == (3, 5)


def test_a_mark_or_a_caption_that_the_user_changed_is_accepted(caption, tmp_path):
    command = ["d.png", "=1+1.png", "--out", out := tmp_path / "o.csv", "--min-confidence", 1]
    caption(*command)
    header, first, second = out.read_text().splitlines()
    out.write_text(
        "\n".join([header, first.replace(",1,p", ",0,p"), second.replace(",", ",my ", 1), ""])
    )
    for _ in range(2):
        assert caption(*command, "--txt", "--json").json["low_confidence"] == 0
    assert (Path("d.txt").exists(), Path("=1+1.txt").read_text()[:3]) == (True, "my ")


@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_edited_rows_and_their_text_files_follow_a_chain_of_renames(caption, tmp_path, more):
    Path("d.png").rename("1.png")
    Path("=1+1.png").rename("2.png")
    caption("1.png", "2.png", "--out", out := tmp_path / "o.jsonl")
    rows = zip(out.read_text().splitlines(), ["My dog.", "My zebra."], strict=True)
    out.write_text("".join(json.dumps(json.loads(row) | {"text": t}) + "\n" for row, t in rows))
    caption("1.png", "2.png", "--out", out, "--txt")
    Path("2.png").rename("3.png")
    Path("1.png").rename("2.png")
    shutil.copy("'=b.png", "1.png")
    for _ in range(2):
        done = caption("1.png", "2.png", "3.png", "--out", out, "--txt", *more)
        rows = {row["file"]: row["text"] for row in map(json.loads, out.read_text().splitlines())}
        assert rows == {f"{n}.png": Path(f"{n}.txt").read_text().strip() for n in (1, 2, 3)}
        assert (rows["2.png"], rows["3.png"], "warning" in done.err) == (
            "My dog.",
            "My zebra.",
            False,
        )
        assert not rows["1.png"].startswith("My")


@pytest.mark.parametrize("is_readable", [False, True])
def test_our_text_file_goes_with_its_photo_and_a_users_stays(caption, tmp_path, is_readable):
    command = ["d.png", "=1+1.png", "--out", tmp_path / "o.csv", "--txt"]
    caption(*command)
    Path("=1+1.txt").write_text("mine")
    for name in command[:2]:
        shutil.copy("'=b.png" if is_readable else "e.png", name)
    caption(*command, "--min-confidence", 1)
    assert [path.name for path in Path().glob("*.txt")] == ["=1+1.txt"]


def test_capitals_in_the_header_and_a_missing_text_column(caption, tmp_path):
    caption("d.png", "--out", out := tmp_path / "o.csv")
    said, origin = (rows_of(out)["d.png"][name] for name in ("caption", "made_from"))
    out.write_text(f"File,Caption,Confidence\nd.png,{said},0.5\n")
    assert "has lost its column 'made_from'" in caption("d.png", "--out", out).err
    out.write_text(f"File,Caption,Confidence,Made_From\nd.png,{said},0.5,{origin}\n")
    assert caption("d.png", "'=b.png", "--out", out, "--txt", "--json").json["new"] == 1
    assert (Path("d.txt").read_text(), len(read_results(out))) == (said + "\n", 2)
    out.write_text("Photo,Words\nd.png,mine\n")
    assert "has lost its column" in caption("d.png", "--out", out).err


def test_a_file_servers_thumbnails_are_passed_over(caption):
    Path("@eaDir/d.png").mkdir(parents=True)
    shutil.copy("d.png", "@eaDir/d.png/SYNOPHOTO_THUMB_M.jpg")
    done = caption(".", "--json")
    assert (len(done.json), "@eaDir" in done.err) == (5, True)
