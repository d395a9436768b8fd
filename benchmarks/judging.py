"""Seconds for the judge's questions about a paragraph: at one look, and each asked afresh.

python benchmarks/judging.py CAPTIONS.jsonl PHOTOS
"""

import argparse
import json
import time
from pathlib import Path

import torch

from ciic.cleaning.claims.reading import Reader
from ciic.judges.local_chat import DEFAULT, LocalJudge
from ciic.judges.looks import FreshLook, SharedLook
from ciic.judges.sightings import open_photo


def main(args: argparse.Namespace) -> None:
    rows = list(map(json.loads, args.captions.read_text().splitlines()))[: args.count]
    photos = [open_photo(next(args.photos.glob(f"*{row['image_id']:012}.*"))) for row in rows]
    claims = [each.claims for each in Reader()(row["caption"] for row in rows)]
    (judge := LocalJudge(DEFAULT, "auto"))(photos[0], claims[0][:1])
    found = []
    looks: dict[str, type[SharedLook | FreshLook]] = {"One look": SharedLook, "Afresh": FreshLook}
    for name, look in looks.items():
        judge._look, start = look, time.perf_counter()
        found.append(
            torch.tensor([p for pair in zip(photos, claims, strict=True) for p in judge(*pair)])
        )
        print(f"{name}: {(time.perf_counter() - start) / len(rows):.1f} s a paragraph")
    gap = (found[0] - found[1]).abs().max()
    print(f"{len(found[0])} claims, whose probabilities differ by at most {gap:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path, help="rows of a COCO image_id and a caption")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=3)
    main(parser.parse_args())
