"""Time and peak memory on large files, which repeat a few photos and captions.

python benchmarks/large.py --rows 10000,1000000 jsonl csv parquet tar job
python benchmarks/large.py --rows 1000,100000 review

The verdicts are cached beforehand, so this times all of `ciic correct` but its models.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

PHOTOS, SHARD = 8, 10_000
CAPTIONS = ("A plain wall.", "A plain wall with a piano.")


def rows(count: int) -> Iterator[dict[str, str]]:
    for n in range(count):
        yield {"file": f"{n % PHOTOS}.png", "caption": CAPTIONS[n % 3 % 2], "note": f"row {n}"}


def write_jsonl(path: Path, photos: Path, count: int) -> list[object]:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows(count))
    return ["--images", photos]


def write_csv(path: Path, photos: Path, count: int) -> list[object]:
    with path.open("w") as file:
        file.write("file,caption,note\n")
        file.writelines(",".join(row.values()) + "\n" for row in rows(count))
    return ["--images", photos]


def write_parquet(path: Path, photos: Path, count: int) -> list[object]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    shard = [
        {"image": {"bytes": (photos / row["file"]).read_bytes(), "path": row.pop("file")}} | row
        for row in rows(min(count, SHARD))
    ]
    with pq.ParquetWriter(path, (table := pa.Table.from_pylist(shard)).schema) as writer:
        for _ in range(count // len(shard)):
            writer.write_table(table)
    return []


def write_tar(path: Path, photos: Path, count: int) -> list[object]:
    path.mkdir()
    for start in range(0, count, SHARD):
        with tarfile.open(path / f"{start:07}.tar", "w") as shard:
            for n, row in enumerate(rows(min(count, SHARD)), start):
                parts = {"png": (photos / row["file"]).read_bytes(), "txt": row["caption"].encode()}
                for ending, content in parts.items():
                    (member := tarfile.TarInfo(f"{n}.{ending}")).size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return []


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "parquet": write_parquet, "tar": write_tar}


def run(*arguments: object) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "ciic", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def correct(kind: str, folder: Path, photos: Path, count: int) -> str:
    given, out = (folder / (name if kind == "tar" else f"{name}.{kind}") for name in "ab")
    options = WRITERS[kind](given, photos, count)
    return run("correct", "--results", given, "--out", out, "--judge", "none", *options)


def job(folder: Path, photos: Path, count: int) -> str:
    """Going on after this many rows, whose photos have since been taken away."""
    run("caption", photos / "0.png", "--out", out := folder / "job.jsonl")
    row = json.loads(out.read_text())
    with out.open("a") as file:
        file.writelines(json.dumps(row | {"file": f"gone/{n}.png"}) + "\n" for n in range(count))
    return run("caption", photos, "--out", out)


def review(folder: Path, count: int) -> str:
    from ciic.cleaning.decisions import Decisions
    from ciic.cleaning.review.index import IndexedRow
    from ciic.cleaning.review.review import Action, Review

    texts = [f"{row['caption']} It is {row['note']}x." for row in rows(count)]
    work = Review(Decisions(folder / "review.jsonl", required=False), count, 0.5)
    blank: dict[str, object] = {"objects": [], "claims": [], "image_id": 1, "size": [8, 8]}
    records = (blank | {"caption": t, "probability": hash(t) % 999 / 999} for t in texts)
    work.add([IndexedRow(("0", str(each["caption"])), None, each) for each in records])

    def step(query: str, number: int) -> object:
        return work.card(work.index.step("open", query, number, back=False)), work.progress()

    def save(number: int) -> object:
        return work.act(Action(name=(work.card(number) or {})["name"], revision=0, text="A wall."))

    actions: dict[str, Callable[[int], object]] = {
        "step": lambda n: step("", n),
        "search": lambda n: (step("piano", n), step(f"row {n}x", n)),
        "save": save,
    }
    found = []
    for name, action in actions.items():
        times = []
        for number in range(1, 1000, 5):
            start = time.perf_counter()
            action(number)
            times.append(time.perf_counter() - start)
        found.append(f"{name} {1000 * statistics.median(times):.2f} ms")
    return ", ".join(found)


def main(kinds: list[str], counts: list[int], scratch: Path) -> None:
    (photos := scratch / "photos").mkdir()
    for n in range(PHOTOS):
        Image.new("RGB", (32, 32), (200, 200, 30 * n)).save(photos / f"{n}.png")
    if WRITERS.keys() & kinds:
        correct("jsonl", scratch, photos, 3 * PHOTOS)
    for kind in kinds:
        for count in counts:
            with tempfile.TemporaryDirectory(dir=scratch) as name:
                if kind in WRITERS:
                    found = correct(kind, Path(name), photos, count)
                elif kind == "job":
                    found = job(Path(name), photos, count)
                else:
                    found = review(Path(name), count)
            print(f"{kind}, {count:,} rows: {found}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=[*WRITERS, "job", "review"])
    parser.add_argument("--rows", default="10000,1000000")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(args.kinds, list(map(int, args.rows.split(","))), Path(temporary))
