"""Seconds for the judge's questions about a paragraph: at one look, and each asked afresh.

python benchmarks/judging.py CAPTIONS.jsonl PHOTOS
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image

from ciic.cleaning.claims.reading import Reader
from ciic.judges.local_chat import DEFAULT, LocalJudge
from ciic.judges.questions import ChatJudge, Question
from ciic.judges.sightings import open_photo


class Afresh(ChatJudge):
    """The whole model for each question, and an answer's first token, as VQAScore runs it."""

    def __init__(self, judge: LocalJudge) -> None:
        self.judge = judge

    @torch.no_grad()
    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        model, found = self.judge.model, []
        for text, *sides, _ in questions:
            logits = model.network(**model.inputs([photo], text), logits_to_keep=1).logits[0, -1]
            firsts = ({form[0] for form in self.judge._forms(each)} for each in sides)
            words = ([t for t in own if model.tokenizer.decode([t]).strip()] for own in firsts)
            right, wrong = (logits[tokens].float().logsumexp(0) for tokens in words)
            found.append(float(right - wrong))
        return found


def main(args: argparse.Namespace) -> None:
    rows = list(map(json.loads, args.captions.read_text().splitlines()))[: args.count]
    photos = [open_photo(next(args.photos.glob(f"*{row['image_id']:012}.*"))) for row in rows]
    claims = [each.claims for each in Reader()(row["caption"] for row in rows)]
    (judge := LocalJudge(DEFAULT, "auto"))(photos[0], claims[0][:1])
    found = []
    for name, each in {"One look": judge, "Afresh": Afresh(judge)}.items():
        start = time.perf_counter()
        found.append(
            torch.tensor([p for pair in zip(photos, claims, strict=True) for p in each(*pair)])
        )
        print(f"{name}: {(time.perf_counter() - start) / len(rows):.1f} s a paragraph")
    gap = (found[0] - found[1]).abs().max()
    print(f"{len(found[0])} claims, whose probabilities differ by at most {gap:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("captions", type=Path, help="rows of a COCO image_id and a caption")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=3)
    main(parser.parse_args())
