"""Score and time each kind of consensus on a run's val split, and print JSON.

python benchmarks/consensus.py --model RUN --instances F
python benchmarks/consensus.py --model RUN --instances F --train-photos 113287
"""

import argparse
import json
import math
import time
from pathlib import Path

import torch

from captioner.generation.decoding import Decoding
from captioner.generation.stored import caption_images
from captioner.metrics import evaluate
from ciic.evaluation.score_files import read_chair
from ciic.formats.annotations import read_splits
from ciic.grounded.additions import with_additions
from ciic.grounded.neighbour_index import NeighbourIndex
from ciic.runs.loading import load_store_captioner
from ciic.runs.placing import place_model

KINDS = {
    "beam 3": Decoding(beam_size=3, consensus="none"),
    **{kind: Decoding(consensus=kind) for kind in ("samples", "neighbours", "both")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, type=Path)
    parser.add_argument("--instances", required=True, type=Path)
    parser.add_argument(
        "--train-photos", type=int, help="only time `both`, with the split repeated"
    )
    args = parser.parse_args()
    member = load_store_captioner(args.model)
    checkpoint, store = member.checkpoint, member.views.stores["primary"]
    place_model(checkpoint.model, torch.device("cpu"))
    splits, report = read_splits(checkpoint.config.data.captions), {}
    val, kinds = splits["val"], KINDS
    if args.train_photos:
        train = splits["train"] * math.ceil(args.train_photos / len(splits["train"]))
        start, kinds = time.monotonic(), {"both": KINDS["both"]}
        kept = NeighbourIndex.gather(train[: args.train_photos], store, checkpoint.vocabulary)
        size = sum(tensor.nbytes for tensor in kept.tensors().values())
        report["gather"] = {"seconds": time.monotonic() - start, "MB": size / 1e6}
        member = member._replace(checkpoint=with_additions(checkpoint, neighbour_index=kept))
    references = {image.id: image.captions for image in val}
    chair = read_chair(args.instances, val, "original")
    for name, decoding in kinds.items():
        start = time.monotonic()
        results = caption_images([member], val, decoding)
        report[name] = {"ms a photo": 1000 * (time.monotonic() - start) / len(val)}
        if not args.train_photos:
            metrics = ["bleu", "meteor", "rouge", "cider", "chair"]
            found = evaluate(results, references, metrics, chair=chair)
            report[name] |= found.scores | {k: v or 0 for k, v in found.diagnostics.items()}
            report[name]["Distinct"] = 100 * len(set(results.values())) / len(results)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
