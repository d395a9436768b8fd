"""Caption photos with a trained run."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner.errors import InputError

from .decoding_options import add_decoding, decoding_of
from .options import add_device, add_int8, add_json, expand_photos, print_json

if TYPE_CHECKING:
    from captioner.generation.inference import Alternative, Search

    from ..views.photo_captioner import PhotoCaptioner


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="RUN", help="a run folder")
    parser.add_argument("photos", nargs="+", metavar="PHOTO_OR_DIR")
    add_decoding(parser, n_best=True)
    add_device(parser)
    add_int8(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from captioner.generation.inference import Search

    from ..views.photo_captioner import PhotoCaptioner

    files, decoding = expand_photos(args.photos), decoding_of(args)
    captioner = PhotoCaptioner.load(args.model, args.device, int8=args.int8)
    captioned = _captioned(captioner, Search([captioner.checkpoint], decoding), files)
    records: list[dict[str, Any]] = []
    for file, found in zip(tqdm(files, unit="photo", delay=5), captioned, strict=True):
        if isinstance(found, InputError):
            records.append({"file": file, "error": str(found)})
            tqdm.write(f"error: {found}", file=sys.stderr)
            continue
        records.append({"file": file, "caption": found[0].caption})
        if args.n_best:
            records[-1]["alternatives"] = [each._asdict() for each in found]
        for caption, score in () if args.json else found:
            tqdm.write(f"{file}\t{caption}" + (f"\t{score:.3f}" if args.n_best else ""))
    if args.json:
        print_json(records)
    return int(any("error" in record for record in records))


def _captioned(
    captioner: "PhotoCaptioner", search: "Search", files: Sequence[str]
) -> Iterator["list[Alternative] | InputError"]:
    from ..views.extraction import BATCH_SIZE, batched
    from ..views.photos import load_photo, read_ahead

    loaded = read_ahead(map(Path, files), lambda path: captioner.shrink(load_photo(path)))
    for batch in batched(loaded, BATCH_SIZE):
        readable = [photo for photo in batch if not isinstance(photo, InputError)]
        found = iter(search.alternatives(captioner.shrunk_batch(readable)) if readable else ())
        yield from (photo if isinstance(photo, InputError) else next(found) for photo in batch)
