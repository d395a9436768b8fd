"""Take objects out of photos, to see which words rest on their object and which on context."""

import argparse
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from captioner.errors import InputError
from captioner.storage.outputs import claim

from .options import (
    add_detector,
    add_device,
    add_json,
    add_overwrite,
    expand_photos,
    print_json,
    require_page,
)

if TYPE_CHECKING:
    from ..hallucination.audit.run_audit import Audit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        required=True,
        type=Path,
        metavar="RUN|NAME",
        help="a run folder, an exported file, or a Hugging Face image-to-text model",
    )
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
    add("--prompt", metavar="TEXT", help="for a Hugging Face chat model (default: one sentence)")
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

    from ..captioning.foreign import is_foreign
    from ..hallucination.audit.display import audited, pairs_table, photos_text, write_audit
    from ..hallucination.audit.run_audit import audit_photos, audit_split
    from ..runs.dataset_paths import DatasetPaths
    from ..runs.hub import model_path

    files, given = (
        expand_photos(args.photos),
        DatasetPaths(args.captions, args.images, args.instances),
    )
    inputs = [*files, args.captions, args.instances]
    page = args.html and claim(require_page(args.html), inputs, overwrite=args.overwrite)
    if is_foreign(args.model):
        files = files or expand_photos([str(args.images)] * bool(args.images))[: args.limit]
        audit = _audit_foreign(args, files)
    elif args.prompt or args.detector:
        raise InputError("--prompt and --detector are for a Hugging Face model.")
    elif files:
        audit = audit_photos(
            model_path(args.model),
            files,
            given,
            [args.words],
            args.device,
        )
    else:
        choice = {"split": args.split, "limit": args.limit, "stored": args.stored}
        audit = audit_split(args.model, given, [args.words], args.device, **choice)
    summary = audit.summary
    errors = [photo["error"] for photo in summary["photos"] if "error" in photo]
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    ranked = not files or audited(summary) >= summary["least_photos"]
    if args.json:
        print_json(summary)
    else:
        parts = [photos_text(summary)] if files else []
        print("\n".join(parts + [pairs_table(summary).render("text")] * ranked), end="")
    if args.html:
        name = args.model.resolve().name
        write_audit(page, name, audit, ranked=ranked, each_photo=bool(files))
    return int(bool(errors))


def _audit_foreign(args: argparse.Namespace, files: list[str]) -> "Audit":
    from ..captioning.foreign import ForeignCaptioner
    from ..hallucination.audit.black_box import audit
    from ..hallucination.audit.run_audit import Audit
    from ..model import ForeignModel

    if not files or args.split or args.stored or args.captions:
        raise InputError(f"{args.model}: is no run folder, and so has no split. Give it photos.")
    model = ForeignModel(ForeignCaptioner(args.model, args.device))
    captioner = functools.partial(model.caption, prompt=args.prompt, check=0)
    options = {name: vars(args)[name] for name in ("instances", "words", "detector", "device")}
    return Audit(audit(captioner, files, **options), {file: Path(file) for file in files})
