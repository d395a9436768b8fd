"""How well `ciic verify` tells invented objects from true ones, as CHAIR's labels have them.

python benchmarks/verification.py DATA RESULTS...          # DATA as for `make starter`
python benchmarks/verification.py DATA VAL_RESULTS... --fit
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from captioner.metrics.tables import Cell, Table
from ciic.evaluation.score_files import Scorer
from ciic.verification.sightings import Looker
from ciic.verification.verify import verify

BINS = (0, 0.25, 0.5, 0.75, 0.9, 1.01)


def fit(scorer: Scorer, folder: Path, files: list[Path]) -> None:
    """Print `CALIBRATION`. Every system weighs the same.

    Nearly all of these photos show a person, so mentions alone would teach that a person is always
    there. That weight is instead the shift of the best threshold, over all photos and classes.
    """
    assert scorer.chair
    looker, names = Looker(), {image.id: image.file for image in scorer.images}
    signs, truth, weights, everything = [], list[bool](), [], dict[object, object]()
    for results in map(scorer.read, files):
        before = len(truth)
        for image_id, caption in results.items():
            check = scorer.chair.check(image_id, caption, scorer.references[image_id])
            seen = looker(folder / names[image_id]).classes
            everything |= {(image_id, n): (*s.signs(), n in check.present) for n, s in seen.items()}
            for name in sorted({mention.name for mention in check.mentioned}):
                signs.append(seen[name].signs())
                truth.append(name in check.present)
        weights += [400 / (len(truth) - before)] * (len(truth) - before)
    x, y, w, pairs = map(np.array, (signs, truth, weights, list(everything.values())))
    things = x[:, 2] == 0
    fitted = LogisticRegression().fit(x[things, :2], y[things], w[things])
    scores, thresholds = fitted.decision_function(pairs[:, :2])[:, None], []
    for rows in (pairs[:, 2] == 0, pairs[:, 2] == 1):
        even = LogisticRegression(class_weight="balanced").fit(scores[rows], pairs[rows, 3])
        thresholds.append(-even.intercept_[0] / even.coef_[0, 0])
    values = (*fitted.coef_[0], thresholds[0] - thresholds[1], fitted.intercept_[0])
    print(f"CALIBRATION = {tuple(np.round(values, 2).tolist())}")
    print(f"CALIBRATION_SHARE = {np.average(y[things], weights=w[things]):.2f}")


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
