"""How well `ciic verify` tells invented objects from true ones, as CHAIR's labels have them.

python benchmarks/verification.py DATA RESULTS...          # DATA as for `make starter`
python benchmarks/verification.py DATA VAL_RESULTS... --fit
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from captioner.metrics.tables import Cell, Table
from ciic.evaluation.score_files import Scorer
from ciic.hallucination.estimates import shift_chances
from ciic.hallucination.sightings import Looker
from ciic.hallucination.verify import verify

BINS = (0, 0.25, 0.5, 0.75, 0.9, 1.01)
PERSON = 1.0


def fit(scorer: Scorer, folder: Path, files: list[Path]) -> None:
    """Print `CALIBRATION`. Every system weighs the same.

    Nearly all of these photos show a person, so a fit would teach that a named person is always
    there. That weight is instead `PERSON`, under half of what a fit gives.
    """
    assert scorer.chair
    looker, names = Looker(), {image.id: image.file for image in scorer.images}
    signs, truth, weights, ends = [], list[bool](), [], []
    for results in map(scorer.read, files):
        before = len(truth)
        for image_id, caption in results.items():
            check = scorer.chair.check(image_id, caption, scorer.references[image_id])
            seen = looker(folder / names[image_id]).classes
            for name in sorted({mention.name for mention in check.mentioned}):
                signs.append(seen[name].signs())
                truth.append(name in check.present)
        weights += [400 / (len(truth) - before)] * (len(truth) - before)
        ends.append(len(truth))
    x, y, w = map(np.array, (signs, truth, weights))
    things = x[:, 2] == 0
    fitted = LogisticRegression().fit(x[things, :2], y[things], w[things])
    values = (*fitted.coef_[0], PERSON, fitted.intercept_[0])
    print(f"CALIBRATION = {tuple(np.round(values, 2).tolist())}")
    systems = np.split(expit(x @ values[:3] + values[3]), ends[:-1])

    def excess(share: float) -> float:
        """Of the objects estimated to be there, over those that are."""
        return float(sum(shift_chances(p, np.ones(len(p)), share).sum() for p in systems) - y.sum())

    print(f"CALIBRATION_SHARE = {brentq(excess, 0.5, 0.99):.3f}")


def measure(scorer: Scorer, folder: Path, files: list[Path]) -> None:
    rows: list[list[Cell]] = []
    pooled = []
    for file in files:
        results, start = scorer.read(file), time.process_time()
        names = {image.id: image.file for image in scorer.images}
        found = verify({names[i]: caption for i, caption in results.items()}, folder)
        seconds, judged = (time.process_time() - start) / len(results), scorer.score(results)
        pairs = [
            (each["probability"], each["class"] in judged.objects[image_id].present)
            for image_id, record in zip(results, found["photos"], strict=True)
            for each in record["objects"]
            if each["class"]
        ]
        chances, truth = np.array(pairs).T
        estimate = "{:.1f} ({:.1f} to {:.1f})".format(
            found["scores"]["EstimatedCHAIRs"], *found["intervals"]["EstimatedCHAIRs"]
        )
        counts = f"{int((1 - truth).sum())} of {len(truth)}"
        rows.append(
            [
                file.stem,
                counts,
                roc_auc_score(truth, chances),
                judged.scores["CHAIRs"],
                estimate,
                seconds,
            ]
        )
        pooled += pairs
    header = ["System", "Invented", "AUROC", "CHAIRs", "Estimated", "CPU-seconds a photo"]
    print(Table(header, rows, decimals=[0, 0, 3, 1, 1, 2]).render("text"))
    chances, truth = np.array(pooled).T
    bins = np.digitize(chances, BINS) - 1
    rows = [
        [
            f"from {BINS[k]}",
            int((bins == k).sum()),
            chances[bins == k].mean(),
            truth[bins == k].mean(),
        ]
        for k in np.unique(bins)
    ]
    print(
        Table(["Probability", "Objects", "Mean", "Truly there"], rows, decimals=[2] * 4).render(
            "text"
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("--fit", action="store_true", help="fit the calibration, on val's captions")
    args = parser.parse_args()
    labels = Scorer(args.data / "karpathy.json", args.data / "instances.json", ["chair"])
    (fit if args.fit else measure)(labels, args.data / "images", args.results)
