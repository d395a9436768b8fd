"""Time a whole `ciic demo` or `ciic fit`, and print its memory and scores as JSON.

python benchmarks/end_to_end.py demo --out runs/demo
python benchmarks/end_to_end.py fit --captions F --instances F --images DIR --out runs/siglip
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from captioner.checkpoint import STAGES, Checkpoint
from captioner.data.batches import Views
from captioner.storage.reading import read_json
from ciic.evaluation.score_run import score_split
from ciic.formats.annotations import read_splits
from ciic.runs.folder import RunFolder

RESAMPLES = 10_000


def cider_intervals(run: RunFolder) -> dict[str, list[float]]:
    """Mean CIDEr and its 95% bootstrap interval over photos, for each stage and their gap."""
    per_photo = {}
    stages = [stage for stage in STAGES if (run.captioner / stage).is_dir()]
    for stage in stages:
        checkpoint = Checkpoint.load(run.captioner / stage / "best.pt")
        splits = read_splits(checkpoint.config.data.captions)
        for split in ("val", "test"):
            scores = score_split(checkpoint, splits[split], Views(checkpoint.config))[1]
            per_photo[f"{stage} {split}"] = np.array(
                [each["CIDEr"] for each in scores.per_image().values()], float
            )
    for split in ("val", "test") if "scst" in stages else ():
        per_photo[f"scst - xe {split}"] = per_photo[f"scst {split}"] - per_photo[f"xe {split}"]
    random, intervals = np.random.default_rng(0), {}
    for name, values in per_photo.items():
        means = [random.choice(values, len(values)).mean() for _ in range(RESAMPLES)]
        intervals[name] = np.round([values.mean(), *np.percentile(means, [2.5, 97.5])], 1).tolist()
    return intervals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", required=True, type=Path, help="a run folder that does not exist")
    run = RunFolder(parser.parse_known_args()[0].out)
    if run.root.exists():
        parser.error(f"{run.root} exists, so its finished stages would not be timed")
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "ciic", *sys.argv[1:]], stdout=sys.stderr, check=True)
    seconds = time.monotonic() - start
    # macOS counts bytes, and Linux kibibytes.
    unit = 1 if sys.platform == "darwin" else 1024
    metrics = read_json(run.metrics)
    report = {
        "cores": os.cpu_count(),
        "seconds": round(seconds, 1),
        "peak_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e9, 2),
        "stage_seconds": read_json(run.root / "timings.json"),
        "detector": {
            stage: {key: scores.get(key) for key in ("AP", "AP50", "AP75")}
            for stage, scores in metrics.get("detector", {}).items()
        },
        **{key: metrics[key] for key in ("scores", "selected", "stages")},
        "cider_intervals": cider_intervals(run),
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
