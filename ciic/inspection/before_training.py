"""`ciic inspect`'s checks as `ciic fit` runs them, and whether a run's split still holds."""

import functools
import logging
from pathlib import Path

from captioner.config import Config
from captioner.data.contents import Marks
from captioner.data.splits import Splits, every
from captioner.errors import ChangedInputs, InputError, listing
from captioner.storage.reading import read_json

from ..formats.caption_file import CaptionFile
from ..formats.look_alikes import kept_splits, make_splits
from ..runs.dataset_paths import DatasetPaths
from ..runs.folder import RunFolder
from ..views.copies import compared_in
from ..views.extraction import require_unchanged
from ..views.partial import done_part
from ..views.photos import photo_paths
from ..views.stored import stored_contents
from .captions import inspect_data

logger = logging.getLogger(__name__)


def checked_splits(
    read: CaptionFile, data: DatasetPaths, run: RunFolder, config: Config, seen: Marks
) -> tuple[Splits, str | None]:
    """The splits to train on, and the model that drew the boxes, if one did."""
    assert data.captions
    store = run.store("primary")
    stored = stored_contents(store)
    report, splits = inspect_data(
        read, data.captions, data.images, data.instances, config.data, stored, seen
    )
    for warning in report["warnings"]:
        logger.warning("%s: %s", data.captions, warning)
    if report["problems"]:
        raise InputError(
            f"{' '.join(report['problems'])} Nothing was trained. Mend that, and run again."
        )
    assert data.images
    # If there are none, this raises the cause.
    contents = functools.partial(compared_in, read.images, data.images, stored)
    splits = splits or make_splits(read.images, data.captions, contents(config.data.copies), seen)
    trained = any(run.captioner.glob("*/last.pt")) or any(run.detector.glob("*/*.pth"))
    if trained and run.split.exists():
        splits = kept_splits(splits, read.images, contents("hash"), seen, run.split)
    if config.data.partial:
        splits = done_part(splits, [store], run.split if trained else None)
    if trained and run.split.exists():
        # A replaced photo may be another's copy, and so change the split.
        require_unchanged(stored, photo_paths(every(splits), data.images), store)
        _require_same_split(splits, run, data.captions)
    return splits, report.get("model_labelled")


def _require_same_split(splits: Splits, run: RunFolder, captions: Path) -> None:
    ids, saved = split_ids(splits), read_json(run.split)
    for name in ("train", "val"):
        if changed := sorted(set(ids[name]).symmetric_difference(saved[name])):
            raise ChangedInputs(
                f"{captions}: its {name} split differs in {listing(changed, 5)} from the one that "
                f"{run.root} was trained with. Restore the file, or choose another --out."
            )


def split_ids(splits: Splits) -> dict[str, list[str]]:
    return {name: [image.id for image in images] for name, images in splits.items()}
