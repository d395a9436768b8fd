"""Draw the boxes that a run's detector finds in photos, and save them as JSON."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner.errors import InputError, counted
from captioner.storage.writing import atomic_write, write_json

from ..runs.detector.source import require_detectron2
from ..storage.outputs import claim
from .options import add_device, add_overwrite, add_without, expand_photos

if TYPE_CHECKING:
    from ..views.extraction import View


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", nargs="+", metavar="PHOTO_OR_DIR")
    add("--model", required=True, metavar="RUN|FILE", help="a run, a detector or an exported model")
    add("--out", required=True, type=Path, metavar="DIR", help="gets the pictures and boxes.json")
    add("--threshold", type=float, default=0.3, metavar="P", help="the least score (default: 0.3)")
    add_without(parser, "Z")
    add_device(parser)
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold must be from 0 to 1, not {args.threshold}.")
    if args.out.is_file():
        raise InputError(f"{args.out}: is a file. Give a folder for the pictures.")
    require_detectron2("The detector")
    from tqdm import tqdm

    from ..runs.switches import parts_named, switch_off_z
    from ..views.drawing import draw_objects, objects_in
    from ..views.photos import load_ahead

    if (off := parts_named(args.without)) not in ([], ["Z"]):
        raise InputError("--without: of the dictionaries, the detector has only Z.")
    photos = list(dict.fromkeys(Path(os.path.normpath(p)) for p in expand_photos(args.photos)))
    # Its own pictures may lie among the photos.
    photos = [p for p in photos if not p.name.endswith(".boxes.jpg")] or photos
    whole = [Path(os.path.normpath(photo.absolute())) for photo in photos]
    root = os.path.commonpath([path.parent for path in whole])
    names = ["boxes.json", *(f"{path.relative_to(root)}.boxes.jpg" for path in whole)]
    listed, *pictures = (claim(args.out / name, overwrite=args.overwrite) for name in names)
    records: list[dict[str, Any]] = []
    view = _detector(args.model, args.device)
    if off:
        switch_off_z(view)
    found = zip(photos, pictures, load_ahead(photos), strict=True)
    for file, picture, photo in tqdm(found, total=len(photos), unit="photo", delay=5):
        if isinstance(photo, InputError):
            tqdm.write(f"error: {photo}", file=sys.stderr)
            records.append({"file": str(file), "error": str(photo)})
            continue
        (regions,) = view([photo])
        objects = objects_in(regions, view.provenance.class_names, args.threshold)
        records.append({"file": str(file), "size": regions.size, "objects": objects})
        with atomic_write(picture, sync=False) as partial:
            draw_objects(photo, objects).save(partial, "JPEG", quality=92)
    write_json(listed, records)
    errors = sum("error" in record for record in records)
    print(f"{args.out}: {counted(len(records) - errors, 'picture')}, and their boxes in {names[0]}")
    return int(bool(errors))


def _detector(model: str, device: str) -> "View":
    from captioner.runtime.devices import choose_device

    from ..runs.extractors import load_views, open_detector
    from ..runs.hub import model_path
    from ..runs.loading import load_checkpoint
    from ..runs.portable import is_portable

    path, device = model_path(model), str(choose_device(device))
    if not is_portable(path):
        return open_detector(path, device)
    if "iod" not in (checkpoint := load_checkpoint(path)).views:
        raise InputError(f"{model}: has no detector. Give a model that was trained with boxes.")
    return load_views(checkpoint, path, device)["iod"]
