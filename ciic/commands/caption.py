"""Caption photos with a trained run."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import InputError

from .options import add_device, add_int8, add_json, print_json

if TYPE_CHECKING:
    from ..model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="RUN", help="a run folder")
    parser.add_argument("photos", nargs="+", metavar="PHOTO_OR_DIR")
    parser.add_argument("--beam-size", type=int, metavar="N", help="default: the run's own")
    add_device(parser)
    add_int8(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from ..model import Model
    from ..photos import find_photos

    files: list[str] = []
    for name in args.photos:
        files += map(str, find_photos(Path(name))) if Path(name).is_dir() else [name]
    model = Model.load(args.model, device=args.device, beam_size=args.beam_size, int8=args.int8)
    records = []
    for record in tqdm(_captioned(model, files), total=len(files), unit="photo", delay=5):
        records.append(record)
        if "error" in record:
            tqdm.write(f"error: {record['error']}", file=sys.stderr)
        elif not args.json:
            tqdm.write(f"{record['file']}\t{record['caption']}")
    if args.json:
        print_json(records)
    return int(any("error" in record for record in records))


def _captioned(model: "Model", files: Sequence[str]) -> Iterator[dict[str, str]]:
    from ..extraction import BATCH_SIZE, batched
    from ..photos import load_ahead

    loaded = zip(files, load_ahead(map(Path, files)), strict=True)
    for batch in batched(loaded, BATCH_SIZE):
        captions = iter(
            model.caption_pixels([p for _, p in batch if not isinstance(p, InputError)])
        )
        for file, photo in batch:
            if isinstance(photo, InputError):
                yield {"file": file, "error": str(photo)}
            else:
                yield {"file": file, "caption": next(captions)}
