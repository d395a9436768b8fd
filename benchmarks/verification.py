"""How well `ciic verify` and `ciic correct` tell false claims from true ones, by people's labels.

python benchmarks/verification.py PARAGRAPHS PAIRS_PHOTOS --fit            # on val
python benchmarks/verification.py PARAGRAPHS PAIRS_PHOTOS --split test --out corrected/

PARAGRAPHS holds images/, COCO's instances.json and captions.json for them, a MODEL.jsonl of
"image_id", "caption" and "split" for each model, and sugarcrepe.jsonl, whose pairs of a "true" and
a "false" caption have a "kind", a "split" and a "file" in the folder PAIRS_PHOTOS.
The starter gives some of the signs, so it must have been trained on none of these photos.
"""

import argparse
import itertools
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from tqdm import tqdm

from captioner.data.annotations import read_images
from captioner.data.instances import read_instances
from captioner.data.results import write_results
from captioner.metrics.tables import Cell, Table
from captioner.objects.classes import coco_classes
from captioner.objects.finder import finder_for
from captioner.storage.writing import write_json
from ciic.hallucination import calibration
from ciic.hallucination.checking import CHUNK, THRESHOLD, Caption, Checker, Evidence
from ciic.hallucination.colours import WORDS
from ciic.hallucination.estimates import shift_chances
from ciic.hallucination.findings import Findings
from ciic.hallucination.language.pruning import changed
from ciic.hallucination.signs import claim_signs, object_signs
from ciic.views.extraction import batched

BINS = (0, 0.25, 0.5, 0.75, 0.9, 1.01)
# Pairs are half false. Of the claims in a model's short captions, about this part is taken to be.
FALSE_OBJECTS, FALSE_ATTRIBUTES = 0.1, 0.15
NUMBERS = "two three four five six seven eight nine ten 2 3 4 5 6 7 8 9 10"
FINDER = finder_for(frozenset(coco_classes()))


class Example(NamedTuple):
    signs: calibration.Signs
    is_true: bool
    source: str


class Data:
    def __init__(self, folder: Path, pair_photos: Path, split: str) -> None:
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


def gathered(checker: Checker, captions: Sequence[Caption]) -> Iterator[Evidence]:
    for chunk in batched(tqdm(captions, unit="caption"), CHUNK):
        for evidence in checker.evidence(chunk):
            assert isinstance(evidence, Evidence), evidence
            yield evidence


def examples(data: Data, checker: Checker) -> dict[str, list[Example]]:
    """By kind of claim. In a pair, what only the false caption claims is false."""
    found = defaultdict(list)
    for (name, row), evidence in zip(data.rows, gathered(checker, data.captions), strict=True):
        for each in (each for each in evidence.reading.objects if each.is_class):
            is_there = each.name in data.present[row["image_id"]]
            found["class"].append(Example(object_signs(each, *evidence), is_there, name))
    done, sides = set(), gathered(checker, data.paired)
    for pair, true, false in zip(data.pairs, sides, sides, strict=True):
        kept = [claims_of(true), claims_of(false) if pair["kind"] != "swap_obj" else {}]
        true_names = {name for _, name, _ in kept[0]}
        for is_true, claims in zip((True, False), kept, strict=True):
            for key, signs in claims.items():
                is_object = key[0] in ("class", "thing", "person")
                is_changed = pair["kind"].endswith("obj" if is_object else "att")
                is_known = is_true or (
                    is_changed and key not in kept[0] and (is_object or key[1] in true_names)
                )
                if is_known and (pair["file"], key) not in done:
                    done.add((pair["file"], key))
                    found[key[0]].append(Example(signs, is_true, "pairs"))
    return found


def claims_of(evidence: Evidence) -> dict[tuple[str, str, object], calibration.Signs]:
    found: dict[tuple[str, str, object], calibration.Signs] = {
        ("class" if each.is_class else "thing", each.name, None): object_signs(each, *evidence)
        for each in evidence.reading.objects
    }
    claims = evidence.reading.claims
    return found | {(c.kind, c.name, c.value): claim_signs(c, *evidence) for c in claims}


def regression(
    rows: Sequence[Example], names: Sequence[str], part: float = FALSE_OBJECTS
) -> dict[str, float]:
    truth, is_paired = np.array([(r.is_true, r.source == "pairs") for r in rows]).T
    weights = np.ones(len(rows))
    if (false := is_paired & ~truth).any():
        weights[false] = part / (1 - part) * (is_paired & truth).sum() / false.sum()
    x = [[row.signs[name] for name in names] for row in rows]
    fitted = LogisticRegression(max_iter=1000).fit(x, truth, weights)
    values = np.round([*fitted.coef_[0], fitted.intercept_[0]], 3).tolist()
    return dict(zip([*names, "bias"], values, strict=True))


def fit(data: Data, checker: Checker) -> None:
    found = examples(data, checker)
    parts = {"class": FALSE_OBJECTS, "person": FALSE_OBJECTS}
    parts |= {"colour": FALSE_ATTRIBUTES, "count": FALSE_ATTRIBUTES}
    fitted: dict[str, Any] = {
        kind: regression(found[kind], list(found[kind][0].signs), part)
        for kind, part in parts.items()
    }
    fitted["detector"] = regression(found["class"], ["logit", "margin", "person"])
    # Pairs are short, and paragraphs have no labels for other things. So those take the classes'
    # weights for the place and the mentions.
    fitted["thing"] = regression(found["thing"], ["logit", "margin", "whole", "lift"])
    fitted["thing"] |= {name: fitted["class"][name] for name in ("place", "mentions")}
    places = np.mean([row.signs["place"] for row in found["thing"]])
    fitted["thing"]["bias"] = round(fitted["thing"]["bias"] - places * fitted["class"]["place"], 3)
    calibration.calibration().update(fitted)
    systems = [
        np.array([calibration.chance("class", r.signs) for r in found["class"] if r.source == name])
        for name in data.systems
    ]
    there = sum(row.is_true for row in found["class"] if row.source != "pairs")

    def excess(share: float) -> float:
        """Of the objects estimated to be there, over those that are."""
        return float(sum(shift_chances(p, np.ones(len(p)), share).sum() for p in systems) - there)

    write_json(calibration.FILE, fitted | {"share": round(brentq(excess, 0.5, 0.99), 3)})
    print(f"Wrote {calibration.FILE}, from", {kind: len(rows) for kind, rows in found.items()})


def measure_paragraphs(data: Data, checker: Checker, out: Path | None) -> None:
    start = time.process_time()
    records = list(tqdm(checker(data.captions), total=len(data.captions), unit="caption"))
    print(
        f"{(time.process_time() - start) / len({c.photo for c in data.captions}):.2f} CPU-s a photo"
    )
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
        "corrected": list(map(changed, before, (r["changes"] for r in records))),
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


def measure_pairs(data: Data, checker: Checker) -> None:
    records = list(tqdm(checker(data.paired), total=len(data.paired), unit="caption"))
    whole = [record["probability"] for record in records]
    own = [
        min((c["probability"] for c in record["claims"] if c["kind"] != "person"), default=1)
        for record in records
    ]

    def attributes(caption: str) -> list[tuple[str, str]]:
        words = re.findall(r"\w+", caption.lower())
        return [p for p in itertools.pairwise(words) if p[0] in (*WORDS, *NUMBERS.split())]

    kinds = np.array([pair["kind"] for pair in data.pairs])
    is_new = [
        {a for a, _ in attributes(p["false"])} - {a for a, _ in attributes(p["true"])}
        for p in data.pairs
    ]
    is_moved = [attributes(p["false"]) != attributes(p["true"]) for p in data.pairs]
    groups = {
        "objects": np.isin(kinds, ["replace_obj", "add_obj"]),
        "colours and counts": np.where(
            kinds == "swap_att",
            is_moved,
            np.char.endswith(kinds, "att") & np.array(list(map(bool, is_new))),
        ),
    }
    rows: list[list[Cell]] = []
    judged = [(name, ours, whole) for name, ours in groups.items()]
    judged.append(("the same, by those claims alone", groups["colours and counts"], own))
    for name, ours, chances in judged:
        true, false = np.reshape(chances, (-1, 2)).T
        limit = np.quantile(true[ours], 0.1, method="lower")
        flagged = [100 * float((each[ours] < limit).mean()) for each in (true, false)]
        rows.append([name, int(ours.sum()), *flagged])
    show(["Changed", "Pairs", "True flagged", "False flagged"], rows, [0, 1, 1])


def show(header: list[str], rows: list[list[Cell]], decimals: list[int]) -> None:
    print(Table(header, rows, decimals=[0, *decimals]).render("text"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", type=Path)
    parser.add_argument("pair_photos", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--fit", action="store_true", help="write the calibration, from val")
    parser.add_argument("--threshold", type=float, default=THRESHOLD)
    parser.add_argument("--out", type=Path, help="a folder for the captions, before and after")
    args = parser.parse_args()
    given = Data(args.paragraphs, args.pair_photos, "val" if args.fit else args.split)
    if args.fit:
        fit(given, Checker())
    else:
        measure_paragraphs(given, Checker(threshold=args.threshold), args.out)
        measure_pairs(given, Checker(threshold=args.threshold))
