"""Take objects out of photos, to see which words rest on their object and which on context."""

import argparse
import sys
from pathlib import Path

from captioner.errors import InputError

from ..storage.outputs import claim
from .captioner_options import add_model, captioner_of
from .options import (
    add_detector,
    add_device,
    add_json,
    add_overwrite,
    expand_photos,
    print_json,
    require_page,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser, required=True)
    add("photos", nargs="*", metavar="PHOTO_OR_DIR", help="default: a split of the run's data")
    add("--words", default="", metavar="A,B", help="audit these words too, such as actions")
    add(
        "--instances",
        type=Path,
        metavar="F",
        help="the objects' boxes (default: the run's detector for photos, its data for a split)",
    )
    add("--split", choices=("train", "val", "test", "all"), help="default: test")
    add("--limit", type=int, metavar="N", help="a fixed sample of the split")
    add("--stored", action="store_true", help="drop stored regions, and extract nothing")
    add("--captions", type=Path, metavar="F", help="the split's caption file (default: the run's)")
    add("--images", type=Path, metavar="DIR", help="its photos (default: the run's)")
    add("--html", type=Path, metavar="PAGE", help="also write a page")
    add_detector(parser)
    add_device(parser)
    add_json(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    of_split = [
        f"--{k}" for k in ("split", "limit", "stored", "captions", "images") if vars(args)[k]
    ]
    if args.photos and of_split:
        raise InputError(f"{of_split[0]} is for a split. Give it or photos, not both.")
    if args.limit is not None and args.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {args.limit}.")

    from ..auditing.display import audited, pairs_table, photos_text, write_audit
    from ..auditing.request import AuditRequest
    from ..runs.dataset_paths import DatasetPaths

    files, given = (
        expand_photos(args.photos),
        DatasetPaths(args.captions, args.images, args.instances),
    )
    inputs = [*files, args.captions, args.instances]
    page = args.html and claim(require_page(args.html), inputs, overwrite=args.overwrite)
    choice = args.detector, args.split, args.limit, args.stored
    audit = captioner_of(args).audit(AuditRequest(files, given, [args.words], *choice))
    summary = audit.summary
    errors = [photo["error"] for photo in summary["photos"] if "error" in photo]
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    ranked = not audit.of_photos or audited(summary) >= summary["least_photos"]
    if args.json:
        print_json(summary)
    else:
        parts = [photos_text(summary)] if audit.of_photos else []
        if ranked:
            parts.append(pairs_table(summary).render("text"))
        print("\n".join(parts), end="")
    if args.html:
        name = Path(args.model).resolve().name
        write_audit(page, name, audit, ranked=ranked, each_photo=audit.of_photos)
    return int(bool(errors))
