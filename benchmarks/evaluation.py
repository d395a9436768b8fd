"""Time `ciic evaluate` beside pycocoevalcap, each as a whole process, and print JSON.

python benchmarks/evaluation.py --results F --references F --instances F
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path


def score_with_pycocoevalcap(results: Path, references: Path) -> dict[str, float]:
    """The least that it can do: no pycocotools, and only the references that are needed."""
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    ours = {entry["image_id"]: [entry] for entry in json.loads(results.read_bytes())}
    theirs = defaultdict(list)
    for entry in json.loads(references.read_bytes())["annotations"]:
        theirs[entry["image_id"]].append(entry)
    tokens = [PTBTokenizer().tokenize(side) for side in ({i: theirs[i] for i in ours}, ours)]
    bleu = Bleu(4).compute_score(*tokens, verbose=0)[0]
    scores = {f"BLEU-{n}": value for n, value in enumerate(bleu, 1)}
    scores["ROUGE-L"] = Rouge().compute_score(*tokens)[0]
    scores["CIDEr"] = Cider().compute_score(*tokens)[0]
    return {name: 100 * value for name, value in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", required=True, type=Path)
    parser.add_argument("--references", required=True, type=Path, help="in COCO format")
    parser.add_argument("--instances", type=Path, help="also time CHAIR")
    parser.add_argument("--chair-synonyms", type=Path, help="also time its original rules")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--oracle", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.oracle:
        print(json.dumps({"scores": score_with_pycocoevalcap(args.results, args.references)}))
        return

    files = ["--results", args.results, "--references", args.references]
    ours = ["-m", "ciic", "evaluate", *files, "--json"]
    commands = {"pycocoevalcap": [__file__, *files, "--oracle"], "ciic": ours}
    if args.instances:
        commands["ciic with CHAIR"] = with_chair = [*ours, "--instances", args.instances]
        if args.chair_synonyms:
            original = ["--chair-rules", "original", "--chair-synonyms", args.chair_synonyms]
            commands["ciic with original CHAIR"] = [*with_chair, *original]
    seconds, printed = defaultdict(list), {}
    # In turns, so that a slow minute slows all alike.
    for _ in range(args.repeats):
        for name, command in commands.items():
            start = time.perf_counter()
            done = subprocess.run([sys.executable, *command], capture_output=True, check=True)
            seconds[name].append(time.perf_counter() - start)
            printed[name] = json.loads(done.stdout)
    medians = {name: statistics.median(values) for name, values in seconds.items()}
    expected, found = printed["pycocoevalcap"]["scores"], printed["ciic"]["scores"]
    report = {
        "cores": os.cpu_count(),
        "images": printed["ciic"]["images"],
        "median_seconds": {name: round(value, 2) for name, value in medians.items()},
        "speedup": round(medians["pycocoevalcap"] / medians["ciic"], 1),
        "largest_score_gap": max(abs(found[name] - value) for name, value in expected.items()),
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
