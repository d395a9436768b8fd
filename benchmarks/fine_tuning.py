"""Fine-tune the starter on a few photos, beside the starter itself and a model from nothing.

python benchmarks/fine_tuning.py DATA --out runs --photos 50 200 1000

DATA holds karpathy.json and images/. Each run takes the first training photos and 50 val photos.
"""

import argparse
import json
import shutil
from pathlib import Path

import ciic
from ciic.cli import main as command
from ciic.evaluation.score_files import Scorer
from ciic.scores.comparison import compare

VAL = 50


def main(args: argparse.Namespace) -> None:
    images = json.loads((args.data / "karpathy.json").read_text())["images"]
    train, val, test = ([i for i in images if i["split"] == s] for s in ("train", "val", "test"))
    scored = test if args.split == "test" else [i | {"split": "test"} for i in val[VAL:][:300]]

    def captions(count: int) -> Path:
        args.out.mkdir(parents=True, exist_ok=True)
        path: Path = args.out / f"{args.split}-{count}.json"
        path.write_text(json.dumps({"images": train[:count] + val[:VAL] + scored}))
        return path

    # Each photo is encoded once, for all the runs.
    photos, shared, whole = args.data / "images", args.out / "shared", captions(max(args.photos))
    options = ["--captions", whole, "--images", photos, "--out", shared, "--preset", "siglip"]
    assert not command(["extract", "--view", "primary", *map(str, options)])
    scorer = Scorer(whole, None, ["cider"])
    for count in args.photos:
        runs = {}
        for start in args.starts:
            name = "+".join([f"{args.split}-{count}-from-{start}", *args.settings])
            run = runs[start] = args.out / name
            if not (run / "metrics.json").exists():
                shutil.copytree(shared, run, dirs_exist_ok=True)
                origin = {"from_model": start} if start == "starter" else {"preset": "siglip"}
                ciic.fit(captions(count), photos, out=run, overrides=args.settings, **origin)
        tuned = json.loads((runs["starter"] / "metrics.json").read_text())
        found = {"tuned": tuned["scores"]["CIDEr"], "over the starter": tuned["change"]["CIDEr"]}
        if "nothing" in runs:
            files = (runs[start] / "results.json" for start in ("nothing", "starter"))
            before, after = (scorer.score(scorer.read(file)) for file in files)
            found["over nothing"] = compare(before, after)["differences"]["CIDEr"]
        print(count, json.dumps(found), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--photos", type=int, nargs="+", default=[50, 200, 1000])
    parser.add_argument("--split", choices=("val", "test"), default="test", help="val for tuning")
    parser.add_argument("--starts", nargs="+", default=["starter", "nothing"])
    parser.add_argument("--settings", nargs="*", default=[], metavar="key=value")
    main(parser.parse_args())
