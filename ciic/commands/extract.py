"""Write the primary and IOD views of photos to feature stores."""

import argparse
import contextlib
import datetime
import logging
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Any

from captioner.errors import InputError, counted
from captioner.storage import limits

from ..runs.detector.source import require_detectron2
from ..runs.folder import DEFAULT_RUN, RunFolder
from .options import (
    PRESETS,
    add_allow_pickle,
    add_device,
    add_overrides,
    add_trained_on,
    require_count,
)

if TYPE_CHECKING:
    from ..views.extraction import Shard, View

logger = logging.getLogger(__name__)

_COCO = Path("datasets/coco")
_CACHE_GB = 40
_PATIENCE = datetime.timedelta(days=7)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", type=Path, metavar="DIR", help=f"the folder of photos (default: {_COCO})")
    add(
        "--captions",
        type=Path,
        metavar="F",
        help="the caption or image-info file that lists the photos and gives their ids. With "
        "only --images, every photo in it is taken, under its relative path",
    )
    add("--out", type=Path, default=DEFAULT_RUN, metavar="RUN", help="default: %(default)s")
    add("--view", choices=("both", "primary", "iod"), default="both", help="default: %(default)s")
    add("--preset", choices=PRESETS, default="paper", help="of the primary view (default: paper)")
    add("--model", type=Path, metavar="RUN", help="use this trained run's own extractors")
    add("--detector", type=Path, metavar="PATH", help="a folder or weights (default: RUN/detector)")
    add("--detector-config", metavar="F", help="the config of bare detectron2 weights")
    add(
        "--batch-size",
        type=int,
        metavar="N",
        help="default: 4. On a GPU 32, or 256 for a detector, which sorts them into passes of 16",
    )
    add("--shard", metavar="K/N", help="do part K of N, from 0. torchrun sets it by itself")
    add(
        "--cache-gb",
        type=float,
        metavar="N",
        help="the disk that an encoder's tokens may take, for a detector on the same encoder; "
        f"0 keeps none (default: the detector's IOD.ENCODER.CACHE_GB, or else {_CACHE_GB})",
    )
    add("--keep-cache", action="store_true", help="keep them after both views, for other detectors")
    add_trained_on(parser)
    add_device(parser)
    add_allow_pickle(parser)
    add_overrides(parser, "primary.backbone=resnet101.a1_in1k, primary.size=448, primary.grid=7")


def run(args: argparse.Namespace) -> int:
    if args.shard is not None or "MASTER_ADDR" not in os.environ:
        return _extract(args)
    from captioner.runtime.processes import join_group, require_shared

    # torchrun ends the others when one fails, so each waits with its status for the rest.
    with join_group("cpu", _PATIENCE) as group:
        require_shared(args.out, group.gather, leads=group.leads)
        return max(group.gather(_extract(args)))


def _extract(args: argparse.Namespace) -> int:
    from captioner.data.store import FeatureStore
    from captioner.runtime.devices import local_device

    from ..views.copies import note_folder
    from ..views.extraction import check_store, extract

    if foreign := [text for text in args.overrides if not text.startswith("primary.")]:
        raise InputError(f"{foreign[0]!r}: extraction takes only primary.* settings.")
    require_count("--batch-size", args.batch_size, limits.EXTRACTED)
    if not 0 <= (args.cache_gb or 0) < 1e9:
        raise InputError(f"--cache-gb must be 0 or more, not {args.cache_gb}.")
    shard = _shard(args.shard)
    folder, device = RunFolder(args.out), str(local_device(args.device))
    photos, views, status = _photos(args), _open_views(args, folder, device), 0
    # Shards would each read all the photos and the whole store, and `extract` checks their own.
    if not shard:
        for name, view in views.items():
            check_store(view, name, photos, folder)
    _cache_tokens(args, views, folder)
    for name, view in views.items():
        # A photo's tokens go once it has both views. With both, the IOD view comes first.
        other = folder.store("primary" if name == "iod" else "iod")
        last_use: Container[str] = set(FeatureStore(other).ids) if other.exists() else ()
        if len(views) == 2 and name == "primary":
            last_use = photos
        last_use = () if args.keep_cache else last_use
        skipped = len(extract(view, name, photos, folder, args.batch_size, shard, last_use))
        if args.images and not (shard and shard.number):
            note_folder(folder.store(name), args.images)
        done = (
            f"shard {shard.number}/{shard.total} is done"
            if shard
            else f"{len(photos) - skipped} of {len(photos)} photos"
        )
        print(f"{folder.store(name)}: {done}")
        if skipped:
            logger.warning(
                "%s could not be read. Run again to add what is missing.", counted(skipped, "photo")
            )
            status = 1
    with contextlib.suppress(OSError):
        folder.token_cache.rmdir()
    if folder.token_cache.is_dir():
        logger.info(
            "%s keeps the encoder's tokens for the detector. It is safe to remove.",
            folder.token_cache,
        )
    return status


def _photos(args: argparse.Namespace) -> dict[str, Path]:
    """By id: val and test first, and then the others in the order given."""
    from ..formats.annotations import photo_folder, read_caption_file
    from ..formats.look_alikes import make_splits
    from ..views.copies import compared_in
    from ..views.photos import find_photos, locate_photos

    if args.images and not args.captions:
        return {p.relative_to(args.images).as_posix(): p for p in find_photos(args.images)}
    captions = args.captions or _COCO / "dataset_coco.json"
    read = read_caption_file(captions)
    folder = photo_folder(read, captions, args.images or _COCO)
    splits = {image.id: image.split for image in read.images}
    # A file that cannot be trained on, such as a list of photos, has no splits to draw.
    with contextlib.suppress(InputError):
        if "val" not in splits.values() and any(image.captions for image in read.images):
            drawn = make_splits(read.images, captions, compared_in(read.images, folder, None))
            splits |= {image.id: name for name, part in drawn.items() for image in part}
    images = sorted(read.images, key=lambda i: (splits[i.id] != "val", splits[i.id] != "test"))
    return locate_photos(images, folder)


def _shard(text: str | None) -> "Shard | None":
    from ..views.extraction import Shard

    if text is None:
        total = int(os.environ.get("WORLD_SIZE", "1"))
        return Shard(int(os.environ["RANK"]), total) if total > 1 else None
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)) or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard must be K/N with K from 0 to N - 1, as in 0/4, not {text!r}.")
    return Shard(int(found[1]), int(found[2]))


def _cache_tokens(args: argparse.Namespace, views: dict[str, Any], folder: RunFolder) -> None:
    """Read the tokens that are in the cache, and add to it if another view may follow."""
    budget = views["iod"].detector.cfg.IOD.ENCODER.CACHE_GB if "iod" in views else _CACHE_GB
    encoders = [view.encoder for view in views.values() if view.encoder]
    are_apart = len(views) == 2 and (
        len(encoders) < 2 or encoders[0].cache is not encoders[1].cache
    )
    if are_apart or (args.model and not RunFolder(args.model).extractor("iod").exists()):
        budget = 0
    for encoder in encoders:
        encoder.cache.use_disk(
            folder.token_cache, budget if args.cache_gb is None else args.cache_gb
        )


def _open_views(args: argparse.Namespace, folder: RunFolder, device: str) -> dict[str, "View"]:
    from ..runs.extractors import load_extractor, open_detector
    from ..runs.presets import load_preset
    from ..views.primary import PrimaryView

    names = ["iod", "primary"] if args.view == "both" else [args.view]
    if args.model:
        if args.detector or args.overrides:
            raise InputError("--model brings its own extractors. Drop --detector and primary.*.")
        trained = RunFolder(args.model)
        if args.view == "both" and not trained.extractor("iod").exists():
            names = ["primary"]
        return {name: load_extractor(trained, name, device) for name in names}
    views: dict[str, View] = {}
    if "iod" in names:
        require_detectron2("The IOD view (--view primary leaves it out)")
        path = args.detector or folder.detector
        views["iod"] = open_detector(
            path, device, args.detector_config, args.allow_pickle, args.trained_on
        )
    if "primary" in names:
        config = load_preset(args.preset, args.overrides).primary
        views["primary"] = PrimaryView.open(config, folder.extractor("primary"), device)
    return views
