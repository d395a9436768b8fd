"""Caption a split with SmolVLM, with and without `ciic.EvidenceCheck`. Score with `ciic compare`.

python benchmarks/prevention.py DATA --split val --check 0 --out plain.json
"""

import argparse
from pathlib import Path

from tqdm import tqdm

from captioner.data.results import write_results
from ciic.captioning.opening import open_captioner
from ciic.formats.annotations import read_splits

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def main(args: argparse.Namespace) -> None:
    captioner = open_captioner(MODEL, prompt=args.prompt, max_tokens=args.tokens, check=args.check)
    captioner.batch_size = 25
    images = read_splits(args.data / "karpathy.json")[args.split][: args.photos]
    rows = captioner.files(str(args.data / "images" / image.file) for image in images)
    captions = [row["caption"] for row in tqdm(rows, total=len(images), unit="photo")]
    write_results(args.out, dict(zip((image.id for image in images), captions, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with karpathy.json and images/")
    parser.add_argument("--split", choices=("val", "test"), required=True)
    parser.add_argument("--prompt", default="Describe this image in detail.")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--check", type=float, default=1)
    parser.add_argument("--photos", type=int, help="only the first so many")
    parser.add_argument("--out", type=Path, required=True)
    main(parser.parse_args())
