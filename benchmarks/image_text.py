"""Kendall's tau-c of the image-text score and of CIDEr, on Flickr8k's expert ratings.

python benchmarks/image_text.py FLICKR8K TOKEN_FILE [--features RUN/features/primary.h5]

FLICKR8K holds images/ and ExpertAnnotations.txt. As usual, a photo's own captions are left out, and
each of the three ratings is a point. A `siglip` run's store saves encoding the photos again.
"""

import argparse
from pathlib import Path

import torch
from scipy.stats import kendalltau

from captioner.data.store import FeatureStore
from captioner.metrics import evaluate
from ciic.evaluation.image_text import ImageText

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tokens", type=Path)
    parser.add_argument("--features", type=Path)
    parser.add_argument("--model")
    args = parser.parse_args()
    texts = dict(line.split("\t") for line in args.tokens.read_text().splitlines())
    rated = map(str.split, (args.data / "ExpertAnnotations.txt").read_text().splitlines())
    rows = [row for row in rated if row[1].partition("#")[0] != row[0]]
    photos, captions = [row[0] for row in rows], [texts[row[1]] for row in rows]

    scorer = ImageText(args.model, args.data / "images", [])
    if args.features:
        store = FeatureStore(args.features)
        scorer.encoded = {p: torch.from_numpy(store.features(p)[-1]).float() for p in set(photos)}
    scorer.encode_photos(sorted(set(photos)))
    scores = {
        "image-text": scorer.values(
            torch.stack([scorer.encoded[p] for p in photos]), captions
        ).tolist()
    }
    references = {
        str(k): [texts[f"{photo}#{n}"] for n in range(5)] for k, photo in enumerate(photos)
    }
    each = evaluate(dict(zip(references, captions, strict=True)), references, ["cider"]).per_image()
    scores["CIDEr"] = [each[key]["CIDEr"] for key in references]
    ratings = [int(rating) for row in rows for rating in row[2:]]
    for name, values in scores.items():
        tau = kendalltau([value for value in values for _ in range(3)], ratings, variant="c")
        print(f"{name}: tau-c {100 * tau.statistic:.1f} on {len(rows)} pairs")
