"""`ciic inspect`'s checks as `ciic fit` runs them, and whether a run's split still holds."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from captioner.config import Config
from captioner.data.annotations import make_splits
from captioner.data.captions.images import CaptionFile
from captioner.data.overlap import Splits, every
from captioner.data.store import FeatureStore
from captioner.errors import InputError, listing
from captioner.storage.reading import read_json

from ..runs.dataset_paths import DatasetPaths
from ..runs.folder import RunFolder
from .captions import inspect_data

logger = logging.getLogger(__name__)


def checked_splits(
    read: CaptionFile, data: DatasetPaths, run: RunFolder, config: Config
) -> tuple[Splits, str | None]:
    """The splits to train on, and the model that drew the boxes, if one did."""
    assert data.captions
    store = run.store("primary")
    decoded = set(FeatureStore(store).ids) if store.exists() else set()
    report, splits = inspect_data(
        read, data.captions, data.images, data.instances, config.data, decoded
    )
    for warning in report["warnings"]:
        logger.warning("%s: %s", data.captions, warning)
    if report["problems"]:
        raise InputError(
            f"{' '.join(report['problems'])} Nothing was trained. Mend that, and run again."
        )
    splits = _as_trained(splits or make_splits(read.images, data.captions), run, data.captions)
    return splits, report.get("model_labelled")


def _as_trained(splits: Splits, run: RunFolder, captions: Path) -> Splits:
    """Refuse a train or val split that changed since training began."""
    trained = any(run.captioner.glob("*/last.pt")) or any(run.detector.glob("*/*.pth"))
    ids = split_ids(splits)
    saved = read_json(run.split) if trained and run.split.exists() else ids
    for name in ("train", "val"):
        if changed := sorted(set(ids[name]).symmetric_difference(saved[name])):
            if kept := _drawn_by_ids(splits, saved, captions):
                return kept
            raise InputError(
                f"{captions}: its {name} split differs in {listing(changed, 5)} from the one that "
                f"{run.root} was trained with. Restore the file, or choose another --out."
            )
    return splits


def _drawn_by_ids(splits: Splits, saved: Mapping[str, list[str]], captions: Path) -> Splits | None:
    """The saved split, if it is the first release's, which heeded neither folders nor copies."""
    images = {image.id: image for image in every(splits)}
    drawn = split_ids(
        make_splits(
            [replace(i, file=f"{n}/", split="") for n, i in enumerate(images.values())], captions
        )
    )
    if any(set(drawn[name]) != set(saved[name]) for name in drawn):
        return None
    logger.warning(
        "Keeping the run's split, which was drawn by id alone. A new run would follow the splits "
        "of %s, and keep a photo's copies together.",
        captions,
    )
    return {name: [replace(images[i], split=name) for i in saved[name]] for name in drawn}


def split_ids(splits: Splits) -> dict[str, list[str]]:
    return {name: [image.id for image in images] for name, images in splits.items()}
