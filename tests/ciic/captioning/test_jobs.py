"""`ciic caption --out` and `--txt`."""

import csv
import json
import shutil

import pytest

from captioner.data.results import read_results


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
    assert list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines())) == expected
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
