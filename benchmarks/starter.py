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
from sklearn.metrics import roc_auc_score

import ciic
from captioner.data.results import write_results
from captioner.metrics.tally import totals
from captioner.storage.writing import write_json
from ciic.diagnostics.grammar import is_broken
from ciic.evaluation.denials import Denials

LAST_PHRASE = re.compile(
    r"^(.*?\w+ \w+) (?:on top of|in front of|next to|on|in|at|with|near|by)(?: \w+){1,3}$"
)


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
    photos = [args.subjects / "images" / each["file"] for each in subjects]
    rows = model.describe(photos)
    versions = {"starter": [row["caption"] for row in rows]}
    if args.before:
        versions["before"] = json.loads(args.before.read_text())
    # The control says less, without looking at the photo.
    versions["cut"] = [
        LAST_PHRASE.sub(r"\1", c) for c in versions.get("before", versions["starter"])
    ]
    denials = Denials(args.subjects / "images", [])
    for name, captions in versions.items():
        results = {photo.name: caption for photo, caption in zip(photos, captions, strict=True)}
        denied, nouns, _ = denials(results)[0]
        named = np.mean(list(map(names_subject, captions, subjects)))
        broken = np.mean([is_broken(caption.split()) for caption in captions])
        print(name, totals([denied, nouns]), f"named {named:.1%}, broken {broken:.1%}")
        if name == "starter":
            is_passed = denied.rows[:, 0] == 0
            print("AUROC", roc_auc_score(is_passed, [row["confidence"] for row in rows]))
            for row, photo, passed in zip(rows, photos, is_passed, strict=True):
                row |= {"file": photo.name, "denied": not passed}
            write_json(args.out / "subjects.json", rows)


def names_subject(caption: str, subject: dict[str, list[str]]) -> bool:
    names = "|".join(re.escape(name.lower()) for name in subject["names"])
    return bool(re.search(rf"\b({names})(s|es)?\b", caption.lower()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    parser.add_argument("subjects", type=Path)
    parser.add_argument("--model", type=Path, help="default: the starter")
    parser.add_argument("--chair-synonyms", type=Path)
    parser.add_argument("--before", type=Path, help="a JSON list of other captions, to compare")
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--out", type=Path, required=True)
    main(parser.parse_args())
