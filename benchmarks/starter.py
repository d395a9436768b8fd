"""The scores of the starter's model card, from the photos themselves.

python benchmarks/starter.py COCO SUBJECTS --split test --out scores/

COCO holds karpathy.json, instances.json and images/. SUBJECTS holds images/ and subjects.json, a
list of each photo's "file", "split" and "names". CHAIR's original rules need `ciic download chair`.
"""

import argparse
import json
import re
import time
from pathlib import Path

import numpy as np

import ciic
from captioner.data.results import write_results
from captioner.metrics.grammar import is_broken


def main(args: argparse.Namespace) -> None:
    model, references = ciic.load(args.model), args.coco / "karpathy.json"
    images = [i for i in json.loads(references.read_text())["images"] if i["split"] == args.split]
    start = time.process_time()
    rows = model.describe([args.coco / "images" / image["filename"] for image in images])
    print(f"{(time.process_time() - start) / len(rows):.2f} CPU-s a photo")
    results = {str(i["cocoid"]): row["caption"] for i, row in zip(images, rows, strict=True)}
    write_results(args.out / "coco.json", results)
    options = {"instances": args.coco / "instances.json", "chair_rules": "original"}
    scored = ciic.score(results, references, chair_synonyms=args.chair_synonyms, **options)
    print(json.dumps({key: scored[key] for key in ("scores", "diagnostics", "intervals")}))

    subjects = json.loads((args.subjects / "subjects.json").read_text())
    subjects = [each for each in subjects if each["split"] == args.split]
    rows = model.describe([args.subjects / "images" / each["file"] for each in subjects])
    for row, subject in zip(rows, subjects, strict=True):
        names = "|".join(re.escape(name.lower()) for name in subject["names"])
        row["named"] = bool(re.search(rf"\b({names})(s|es)?\b", row["text"].lower()))
        row["file"] = subject["file"]
    (args.out / "subjects.json").write_text(json.dumps(rows))
    named, broken = 100 * np.mean([(r["named"], is_broken(r["caption"].split())) for r in rows], 0)
    print(f"{named:.1f}% name the subject, and {broken:.1f}% are broken")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("subjects", type=Path)
    parser.add_argument("--model", type=Path, help="default: the starter")
    parser.add_argument("--chair-synonyms", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--out", type=Path, required=True)
    main(parser.parse_args())
