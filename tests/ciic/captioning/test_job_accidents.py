"""Whatever happens to a job's photos and files, no caption lands on another photo."""

import csv
import errno
import random
from pathlib import Path

import pytest
from PIL import Image

from ciic.captioning import job_file
from ciic.plugins import CAPTIONERS, Captioner


class Stop(KeyboardInterrupt):
    pass


class ByShade(Captioner):
    """A photo is one shade of red, which its caption names."""

    batch_size = 1
    during = staticmethod(lambda: None)

    def __call__(self, photos):
        self.during()
        return [{"caption": f"shade {photo.getpixel((0, 0))[0]}"} for photo in photos]


@pytest.fixture
def job(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(CAPTIONERS._makers, "shades", (ByShade, None))
    (tmp_path / "project/photos").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    for shade, name in enumerate("abc"):
        paint(name, shade)
    return lambda: cli(
        "caption", "--model", "shades:x", "photos", "--out", "o.csv", "--txt", "--json"
    )


def paint(name, shade):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(f"photos/{name}.png")


def swap(one, other):
    one, other = Path(f"photos/{one}.png"), Path(f"photos/{other}.png")
    one.rename("spare"), other.rename(one), Path("spare").rename(other)


def table():
    with Path("o.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def save(rows):
    with Path("o.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)


def require_right(but=()):
    rows = [row for row in table() if Path(row["file"]).exists()]
    assert sorted(row["file"] for row in rows) == sorted(map(str, Path("photos").glob("*.png")))
    for row in (row for row in rows if row["file"] not in but):
        right = ["shade", str(Image.open(row["file"]).getpixel((0, 0))[0])]
        assert row["caption"].split()[:2] == right, row
        assert Path(row["file"]).with_suffix(".txt").read_text().split()[:2] == right, row


def test_a_renamed_project_and_then_a_swap(job, tmp_path, monkeypatch):
    job()
    monkeypatch.chdir((tmp_path / "project").rename(tmp_path / "other"))
    swap("a", "b")
    assert job().json["new"] == 0
    require_right()


def test_a_disk_that_fills_while_rows_are_renamed(job, monkeypatch):
    job()
    swap("a", "b")
    revise = job_file.JobFile.revise

    def full_after(self, *arguments):
        self.log.write_bytes(before := self.log.read_bytes())
        revise(self, *arguments)
        self.log.write_bytes(before)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(job_file.JobFile, "revise", full_after)
        assert job().status == 1
    job()
    require_right()


def test_an_older_copy_of_the_table(job):
    job()
    older = Path("o.csv").read_bytes()
    swap("a", "b")
    paint("c", 9)
    job()
    Path("o.csv").write_bytes(older)
    job()
    require_right()


def test_a_photo_that_is_replaced_during_its_request(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ByShade, "during", staticmethod(lambda: paint("a", 7)))
        done = job()
    assert "shade 0" not in Path("o.csv").read_text()
    assert (done.json["errors"], type(done.json["errors"])) == (1, int)
    job()
    require_right()


def test_an_error_row_is_tried_again_and_keeps_the_users_cells(job):
    Path("photos/b.png").write_text("no photo")
    job()
    save([row | {"note": f"mine {number}"} for number, row in enumerate(table())])
    assert job().json["errors"] == 1
    paint("b", 5)
    assert job().json["new"] == 1
    require_right()
    assert {row["file"][-5]: row["note"] for row in table()} == {
        "a": "mine 0",
        "b": "mine 1",
        "c": "mine 2",
    }


@pytest.mark.parametrize("seed", range(6))
def test_random_renames_replacements_edits_and_stops(job, seed, tmp_path, monkeypatch):
    draw, shades, copies, edits = random.Random(seed), iter(range(10, 255)), [], set()

    def stop():
        if draw.random() < 0.4:
            raise Stop

    job()
    for turn in range(40):
        names = sorted(path.stem for path in Path("photos").glob("*.png"))
        match draw.choice(["swap", "rename", "paint", "edit", "restore", "move", "stop", "run"]):
            case "swap":
                swap(*draw.sample(names, 2))
            case "rename":
                Path(f"photos/{draw.choice(names)}.png").rename(f"photos/n{turn}.png")
            case "paint":
                paint(draw.choice([*names, "new"]), next(shades))
            case "edit":
                draw.choice(rows := table())["caption"] += f" edit{turn}"
                save(rows)
                edits.add(f"edit{turn}")
            case "restore" if copies:
                content, edits = draw.choice(copies)
                Path("o.csv").write_bytes(content)
                edits = set(edits)
            case "move":
                monkeypatch.chdir(Path.cwd().rename(tmp_path / f"project{turn}"))
            case "stop":
                with monkeypatch.context() as patch:
                    patch.setattr(ByShade, "during", staticmethod(stop))
                    job()
            case "run":
                warned = job().err
                kept = [row["file"] for row in table() if f"{row['file']} has changed" in warned]
                assert all("edit" in row["caption"] for row in table() if row["file"] in kept)
                require_right(but=kept)
                copies.append((Path("o.csv").read_bytes(), frozenset(edits)))
        assert edits <= {word for row in table() for word in row["caption"].split()}
