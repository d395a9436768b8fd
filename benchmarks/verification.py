"""How well `ciic verify` and `ciic correct` tell false claims from true ones, by people's labels.

python benchmarks/verification.py PARAGRAPHS PAIRS_PHOTOS FLICKR8K --fit            # on val
python benchmarks/verification.py PARAGRAPHS PAIRS_PHOTOS FLICKR8K --split test --out corrected/

PARAGRAPHS holds images/, COCO's instances.json and captions.json for them, a MODEL.jsonl of
"image_id", "caption" and "split" for each model, and sugarcrepe.jsonl, whose pairs of a "true" and
a "false" caption have a "kind", a "split" and a "file" in the folder PAIRS_PHOTOS.
FLICKR8K holds karpathy.json and images/.
"""

import argparse
import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from tqdm import tqdm

from captioner.data.results import write_results
from captioner.storage.writing import write_json
from ciic.cleaning.calibrating import Labelled, fitted
from ciic.cleaning.checking import THRESHOLD, Checker, Record, corrected
from ciic.cleaning.claims.reading import Claim, Reading
from ciic.cleaning.estimates import shift_chances
from ciic.cleaning.findings import Findings
from ciic.formats.annotations import read_captions, read_images
from ciic.formats.instances import read_instances
from ciic.judges.calibration import BUILT_IN, Calibration, Example, Features
from ciic.judges.examining import Caption
from ciic.judges.panel import Evidence
from ciic.judges.sightings import Seen
from ciic.objects.classes import coco_classes
from ciic.objects.finder import finder_for
from ciic.objects.nouns import everyday_nouns, noun_forms
from ciic.scores.tables import Cell, Table

BINS = (0, 0.25, 0.5, 0.75, 0.9, 1.01)
# Pairs are half false. Of a model's short captions, about this part is taken to be.
FALSE_CAPTIONS = 0.08
# What an example weighs beside the others of its kind. All but the first two are false ones.
WEIGHTS = {"paragraph": 2.0, "long sentence": 0.1, "object": 1.0, "person": 0.3, "colour": 3.0}
WEIGHTS |= {"count": 8.0, "attribute": 2.0, "object sentence": 0.6, "sentence": 2.2, "other": 0.45}
FLICKR_PHOTOS = {"val": 120, "test": 200}
FINDER = finder_for(frozenset(coco_classes()))
DETECTORS, JUDGES = {"logit", "margin", "last"}, {"judge", "sentence", "best"}
KINDS = {
    "Objects": ("replace_obj", "add_obj"),
    "Attributes": ("replace_att", "add_att"),
    "Relations": ("replace_rel",),
    "Swaps": ("swap_att", "swap_obj"),
}

# For each of a set's captions.
Judged = list[tuple[Reading, Evidence]]


class Data:
    def __init__(self, folder: Path, pair_photos: Path, flickr: Path, split: str) -> None:
        def rows(file: Path) -> list[Any]:
            return [
                r for r in map(json.loads, file.read_text().splitlines()) if r["split"] == split
            ]

        self.systems = {file.stem: rows(file) for file in sorted(folder.glob("*.jsonl"))}
        self.pairs = sorted(self.systems.pop("sugarcrepe"), key=lambda pair: pair["file"])
        boxes = read_instances(folder / "instances.json")
        self.photos = {int(i.id): folder / "images" / i.file for i in boxes.images}
        self.present = {
            int(i.id): {boxes.class_names[b.label] for b in i.boxes} for i in boxes.images
        }
        for image in read_images(folder / "captions.json"):
            self.present[int(image.id)] |= named(" . ".join(image.captions))
        self.paired = [
            Caption(pair_photos / p["file"], p[side])
            for p in self.pairs
            for side in ("true", "false")
        ]
        # By photo, as a user's single file would ask about each once.
        self.rows = sorted(
            ((name, row) for name, rows in self.systems.items() for row in rows),
            key=lambda each: each[1]["image_id"],
        )
        self.captions = [Caption(self.photos[r["image_id"]], r["caption"]) for _, r in self.rows]
        images = [i for i in read_captions(flickr / "karpathy.json") if i.split == split]
        self.true = [
            Caption(flickr / "images" / image.file, caption)
            for image in images[: FLICKR_PHOTOS[split]]
            for caption in image.captions
        ]
        # Each photo's first caption with another noun, since the pairs' false ones are all subtle.
        nouns, draw = (
            [n.name for n in everyday_nouns() if (n.zipf or 0) > 3.5 and n.wider != "person"],
            random.Random(0),
        )
        self.others = []
        for photo, text in self.true[::5] if split == "val" else ():
            words = text.split()
            if places := [k for k, word in enumerate(words) if word in noun_forms()]:
                words[places[-1]] = draw.choice(nouns)
            self.others.append(Caption(photo, " ".join(words)))

    def judged(self, checker: Checker) -> list[Judged]:
        """The paragraphs, the pairs, the true captions and those with another noun."""
        parts = (self.captions, self.paired, self.true, self.others)
        found = [list(checker.evidence(tqdm(part))) for part in parts]
        print("No verdict:", sum(not isinstance(e, Evidence) for part in found for _, e in part))
        # Such a caption stays as it is.
        nothing = Evidence(Seen((0, 0), {}), {})
        return [[(r, e if isinstance(e, Evidence) else nothing) for r, e in part] for part in found]

    def chair(self, captions: Sequence[str]) -> list[Cell]:
        """CHAIRs, ObjectRecall, and the words of a caption."""
        pairs = [
            (named(c), self.present[r["image_id"]])
            for c, (_, r) in zip(captions, self.rows, strict=True)
        ]
        recall = sum(len(said & there) for said, there in pairs) / sum(len(t) for _, t in pairs)
        invents = np.mean([bool(said - there) for said, there in pairs])
        return [
            100 * float(invents),
            100 * recall,
            float(np.mean([len(c.split()) for c in captions])),
        ]


def named(caption: str) -> set[str]:
    return {mention.name for mention in FINDER.mentions(caption)}


def labelled(
    data: Data, long: Judged, paired: Judged, true: Judged, others: Judged
) -> Iterator[Labelled]:
    for (_, row), (_, found) in zip(data.rows, long, strict=True):
        classes = [c for c in found.features if c.kind == "object" and c.is_class]
        labels = {
            c: (c.name in data.present[row["image_id"]], WEIGHTS["paragraph"]) for c in classes
        }
        # A sentence counts as true if it invents none of COCO's objects, which flatters it.
        invented = [start for c in classes if not labels[c][0] for start, _ in c.spans]
        for claim in (claim for claim in found.features if claim.kind == "sentence"):
            labels[claim] = (
                not any(start in range(*claim.spans[0]) for start in invented),
                WEIGHTS["long sentence"],
            )
        yield Labelled(found.features, labels)
    for _, found in true:
        yield Labelled(found.features, dict.fromkeys(found.features, (True, 1.0)))
    for k, (_, found) in enumerate(others):
        names = {c.name for _, each in true[5 * k : 5 * k + 5] for c in each.features} | {"person"}
        false = [c for c in found.features if c.kind == "object" and c.name not in names]
        yield Labelled(found.features, dict.fromkeys(false, (False, WEIGHTS["other"])))
    distinct = dict(zip(data.paired[::2], paired[::2], strict=True))
    for _, found in distinct.values():
        yield Labelled(found.features, dict.fromkeys(found.features, (True, 1.0)))
    weight = FALSE_CAPTIONS / (1 - FALSE_CAPTIONS) * (len(distinct) + len(true)) / len(data.pairs)
    for pair, (_, right), (_, wrong) in zip(data.pairs, paired[::2], paired[1::2], strict=True):
        # What only the false caption claims is false, if it is of the kind that was changed.
        said, names = set(map(_gist, right.features)), {c.name for c in right.features}
        kinds = ("object", "person") if pair["kind"].endswith("obj") else ()
        kinds = kinds or ("colour", "count", "attribute") * pair["kind"].endswith("att")
        new = [c for c in wrong.features if c.kind in kinds and _gist(c) not in said]
        new = [c for c in new if c.kind == "object" or c.name in names]
        labels = {c: (False, weight * WEIGHTS[c.kind]) for c in new}
        own = weight * WEIGHTS["object sentence" if "object" in kinds else "sentence"]
        yield Labelled(
            wrong.features,
            labels | {c: (False, own) for c in wrong.features if c.kind == "sentence"},
        )


def _gist(claim: Claim) -> tuple[str, str, str]:
    return claim.kind, claim.name, "" if claim.kind == "object" else claim.value


def fewer(features: Mapping[Claim, Features], without: set[str]) -> dict[Claim, Features]:
    return {c: {k: v for k, v in each.items() if k not in without} for c, each in features.items()}


def calibrated(models: list[str], captions: list[Labelled], without: set[str]) -> Calibration:
    """Without some of the features."""
    calibration = fitted(
        models, [Labelled(fewer(features, without), labels) for features, labels in captions]
    )
    if "judge" in without:
        calibration.kinds = {kind: calibration.kinds[kind] for kind in ("class", "thing")}
    # Other things have no labels in paragraphs, so the classes stand in, cautiously.
    kinds = calibration.kinds
    kinds["thing"] |= {name: round(kinds["class"][name] / 3, 3) for name in ("place", "long")}
    return calibration


def fit_visible(checker: Checker) -> None:
    """Our everyday nouns against a model-labelled list of abstract ones, and made-up words."""
    things, draw = sorted({noun.name for noun in everyday_nouns()}), random.Random(0)
    ideas = Path(__file__).with_name("abstract_nouns.txt").read_text().split()
    ideas += [
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(3, 6))) for _ in range(60)
    ]
    things = [name for name in things if name not in ideas]
    vectors = checker.panel.detector.network.embed(things + ideas).numpy()
    truth, model = (
        np.arange(len(vectors)) < len(things),
        LogisticRegression(C=30, class_weight="balanced", max_iter=2000),
    )
    print("Told apart:", cross_val_score(model, vectors, truth, scoring="balanced_accuracy").mean())
    model.fit(vectors, truth)
    write_json(
        BUILT_IN / "visible.json", np.round([*model.coef_[0], *model.intercept_], 2).tolist()
    )


def fit(data: Data, checker: Checker, judged: list[Judged]) -> None:
    captions, models = list(labelled(data, *judged)), checker.panel.calibration.models
    classes = [
        (features[c], labels[c])
        for features, labels in captions
        for c in labels
        if c.kind == "object" and c.is_class
    ]
    for name, own, without in (("default", models, set()), ("detector", models[:1], JUDGES)):
        calibration = calibrated(own, captions, without)
        if name == "detector":
            # For the evidence check, which has no text yet.
            alone = ("logit", "margin", "person")
            calibration.fit(
                "alone", [Example({k: s[k] for k in alone}, *label) for s, label in classes]
            )
        calibration.share = share_of(data, calibration, captions)
        calibration.save(BUILT_IN / f"{name}.json")
    print(Counter((c.kind, label) for _, labels in captions for c, (label, _) in labels.items()))


def share_of(data: Data, calibration: Calibration, captions: list[Labelled]) -> float:
    """The one at which as many objects are estimated to be there as are."""
    rows = [
        (name, calibration.chance("class", features[c]), labels[c][0])
        for (name, _), (features, labels) in zip(data.rows, captions, strict=False)
        for c in labels
        if c.kind == "object"
    ]
    systems = [np.array([p for name, p, _ in rows if name == each]) for each in data.systems]

    def excess(share: float) -> float:
        estimated = sum(shift_chances(p, np.ones(len(p)), share).sum() for p in systems)
        return float(estimated - sum(is_there for *_, is_there in rows))

    return round(float(brentq(excess, 0.5, 0.99)), 3)


def measure_paragraphs(
    data: Data, checker: Checker, records: list[Record], out: Path | None
) -> None:
    rows: list[list[Cell]] = []
    for system in (*data.systems, "all"):
        findings, pairs, invents = Findings(checker), [], []
        for (name, row), record in zip(data.rows, records, strict=True):
            if system in (name, "all"):
                findings.add(row | record)
                there = data.present[row["image_id"]]
                pairs += [
                    (o["probability"], o["class"] in there) for o in record["objects"] if o["class"]
                ]
                invents.append(bool(named(row["caption"]) - there))
        chances, truth = np.array(pairs).T
        counts, estimate = f"{int((1 - truth).sum())} of {len(truth)}", findings.summary()["scores"]
        values = roc_auc_score(truth, chances), 100 * np.mean(invents), estimate["EstimatedCHAIRs"]
        rows.append([system, counts, *map(float, values)])
    show(["Model", "Invented", "AUROC", "CHAIRs", "Estimated"], rows, [0, 3, 1, 1])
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
    show(["Probability", "Objects", "Mean", "Truly there"], rows, [0, 2, 2])

    before = [caption.text for caption in data.captions]
    versions = {
        "before": before,
        "corrected": list(map(corrected, before, records)),
    }
    # The control loses as much of ObjectRecall, without looking at the photo.
    cuts = ([cut(text, part / 100) for text in before] for part in range(100))
    recall: Any = data.chair(versions["corrected"])[1]
    versions["cut"] = next(each for each in cuts if data.chair(each)[1] <= recall)
    rows = [[name, *data.chair(captions)] for name, captions in versions.items()]
    show(["Captions", "CHAIRs", "ObjectRecall", "Words"], rows, [1] * 3)
    for version, captions in versions.items():
        for system in data.systems if out else ():
            own = {
                str(r["image_id"]): c
                for (n, r), c in zip(data.rows, captions, strict=True)
                if n == system
            }
            write_results(Path(out or "", version, f"{system}.json"), own)


def cut(text: str, part: float) -> str:
    """Without the sentences that begin in this last part of it."""
    ends = [match.end() for match in re.finditer(r"[.!?](?=\s)", text)]
    return text[: next((end for end in ends if end >= (1 - part) * len(text)), len(text))]


def headline(
    data: Data, long: list[Record], paired: list[Record], true: list[Record]
) -> list[Cell]:
    """In the order of `HEADLINE`."""
    objects = [
        (each["class"] in data.present[row["image_id"]], each["probability"])
        for (_, row), record in zip(data.rows, long, strict=True)
        for each in record["objects"]
        if each["class"]
    ]
    texts = [caption.text for caption in data.captions]
    (chair, recall, _), before = data.chair(list(map(corrected, texts, long))), data.chair(texts)[1]
    right, wrong = np.reshape([record["probability"] or 0 for record in paired], (-1, 2)).T
    groups = (np.isin([pair["kind"] for pair in data.pairs], kinds) for kinds in KINDS.values())
    flagged = [100 * (wrong[g] < np.quantile(right[g], 0.1, method="lower")).mean() for g in groups]
    changed = [
        100 * np.mean([bool(r["changes"]) for r in each])
        for each in (true, paired[::2], paired[1::2])
    ]
    auroc = roc_auc_score(*zip(*objects, strict=True))
    return list(map(float, [auroc, chair, before - recall, *flagged, *changed]))  # type: ignore[operator]


HEADLINE = ["AUROC", "CHAIRs", "Recall lost", *KINDS, "Flickr8k cut", "True cut", "False cut"]


def measure(data: Data, checker: Checker, judged: list[Judged], out: Path | None) -> None:
    """The controls are fitted on the claims that they are scored on, which flatters them."""
    default, rows, own = checker.panel.calibration, [], list(labelled(data, *judged))
    for name, without in (("Detector alone", JUDGES), ("Judge alone", DETECTORS), ("Both", None)):
        checker.panel.calibration = calibrated([], own, without) if without else default
        records = [
            [
                checker.record(r, e._replace(features=fewer(e.features, without or set())))
                for r, e in part
            ]
            for part in judged[:3]
        ]
        rows.append([name, *headline(data, *records)])
    measure_paragraphs(data, checker, records[0], out)
    denials = [
        (features["judge"] < 0, claim.name in data.present[row["image_id"]])
        for (_, row), (_, found) in zip(data.rows, judged[0], strict=True)
        for claim, features in found.features.items()
        if claim.kind == "object" and claim.is_class
    ]
    denied, there = np.array(denials).T
    print(f"Denied: {denied[~there].mean():.0%} of invented, {denied[there].mean():.0%} of others")
    show(["", *HEADLINE], rows, [3] + [1] * 9)


def show(header: list[str], rows: list[list[Cell]], decimals: list[int]) -> None:
    print(Table(header, rows, decimals=[0, *decimals]).render("text"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", type=Path)
    parser.add_argument("pair_photos", type=Path)
    parser.add_argument("flickr", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--fit", action="store_true", help="write the calibrations, from val")
    parser.add_argument("--threshold", type=float, default=THRESHOLD)
    parser.add_argument("--out", type=Path, help="a folder for the captions, before and after")
    args = parser.parse_args()
    chosen = Checker(threshold=args.threshold)
    given = Data(args.paragraphs, args.pair_photos, args.flickr, "val" if args.fit else args.split)
    if args.fit:
        fit_visible(chosen)
        fit(given, chosen, given.judged(chosen))
    else:
        measure(given, chosen, given.judged(chosen), args.out)
