"""Audit a model of the planted scenes as a plain function, and print the pairs that stand out.

ciic study --data scenes --variants base --seeds 1 --out study      # or with scenes.strength=null
python benchmarks/black_box.py study/work/runs/base/seed-1
"""

import argparse
from pathlib import Path

import ciic
from captioner.storage.reading import read_json
from ciic.auditing.black_box import audit
from ciic.formats.annotations import read_splits

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--photos", type=int, default=300)
    args = parser.parse_args()
    data = read_json(args.run / "data.json")
    images = read_splits(args.run / data["captions"])["test"][: args.photos]
    found = audit(
        ciic.load(args.run).caption,
        [args.run / data["images"] / image.file for image in images],
        instances=args.run / data["instances"],
        words=["flying", "standing"],
    )
    for pair in found["pairs"]:
        if pair["flagged"] or pair["misread"]:
            kind = "misread" if pair["misread"] else "flagged"
            print("{word} because of {context}: {effect:.2f} in {photos},".format(**pair), kind)
