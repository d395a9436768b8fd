"""The photos and boxes that a detector is trained and scored on, as detectron2's datasets."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from tqdm import tqdm

from captioner.data.contents import marks_of
from captioner.data.images import CaptionedImage
from captioner.data.splits import Splits, every
from captioner.errors import InputError, listing
from captioner.storage.reading import read_json
from iod.datasets import Record, make_record, register
from iod.settings_record import SETTINGS_FILE

from ...formats.annotations import read_images
from ...formats.boxes.images import RELATIVE, BoxedImage
from ...formats.instances import Instances, only_crowds, read_instances
from ...formats.look_alikes import copies_seen
from ...formats.matching import match_photos
from ...views.photos import (
    TURNED,
    UnreadablePhoto,
    contents_in,
    is_sideways,
    load_small,
    locate_photos,
    photo_size,
    photos_for,
)
from ..splits import photo_splits

logger = logging.getLogger(__name__)

_NAMES = {"train": "ciic_train", "val": "ciic_val"}
# A folder or file that a data set keeps for scoring, such as val/ or instances_test2017.json.
_HELD_OUT = re.compile(r"[/_](val|valid|validation|test)\d*[/_.]", re.IGNORECASE)


def register_data(cfg: CfgNode, splits: Splits | None = None) -> Splits | None:
    """Point DATASETS at the boxes of the caption file's train and val splits, never its test.

    Returns those splits, or None if DATASETS names the user's own.
    """
    # A config that we saved names our own data sets, which DATA.* describes.
    own = [
        name for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST) if name not in _NAMES.values()
    ]
    if own:
        _require_registered(cfg)
        return None
    folder, source = Path(cfg.DATA.IMAGES), cfg.DATA.INSTANCES
    if cfg.DATA.COPIES not in ("pixels", "hash", "bytes"):
        raise InputError(f"DATA.COPIES must be pixels, hash or bytes, not {cfg.DATA.COPIES!r}.")
    splits = splits or photo_splits(cfg.DATA.CAPTIONS, folder, copies=cfg.DATA.COPIES)
    instances = read_instances(source)
    boxed = instances.match(every(splits))
    for split, name in _NAMES.items():
        paths = locate_photos(splits[split], folder)
        if lacking := sum(image_id not in boxed for image_id in paths):
            logger.warning("%s lacks %d of the %s photos.", source, lacking, split)
        paths = {image_id: path for image_id, path in paths.items() if image_id in boxed}
        if split == "train" and not _has_boxes([boxed[i] for i in paths]):
            for problem in only_crowds([boxed[i] for i in paths], source):
                raise InputError(problem)
            raise InputError(
                f"{source}: no boxes for the training photos of {cfg.DATA.CAPTIONS}. "
                "The two files must share file names."
            )
        if split == "train" and _takes_uncaptioned(cfg):
            more = _uncaptioned(instances, splits, Path(cfg.DATA.CAPTIONS), folder)
            boxed |= instances.match(more)
            paths |= {image.id: folder / image.file for image in more if image.id in boxed}
        records = _records(paths, boxed, source, scored=split == "val")
        if has_boxes := _has_boxes([boxed[i] for i in paths]):
            register(name, records, instances.class_names)
            MetadataCatalog.get(name).set(labelled_by=instances.labelled_by)
        cfg.DATASETS["TRAIN" if split == "train" else "TEST"] = (name,) if has_boxes else ()
    return splits


def _require_registered(cfg: CfgNode) -> None:
    for name in (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST):
        if name not in DatasetCatalog or not cfg.DATASETS.TRAIN:
            raise InputError(
                f"DATASETS names {name!r}, which is not registered, or has no DATASETS.TRAIN "
                "beside it. Leave DATASETS empty, and use DATA.*."
            )


def _has_boxes(images: Sequence[BoxedImage]) -> bool:
    return any(not crowd for image in images for *_, crowd in image.boxes)


def _takes_uncaptioned(cfg: CfgNode) -> bool:
    """A detector that began before there was this setting goes on without them."""
    plain = Path(cfg.OUTPUT_DIR, "plain")
    if any(plain.glob("*.pth")) and (plain / SETTINGS_FILE).exists():
        cfg.DATA.UNCAPTIONED &= read_json(plain / SETTINGS_FILE).get("DATA.UNCAPTIONED", False)
    return bool(cfg.DATA.UNCAPTIONED)


def _uncaptioned(
    instances: Instances, splits: Splits, captions: Path, folder: Path
) -> list[CaptionedImage]:
    """The photos with boxes that the caption file neither captions nor holds out."""
    listed = read_images(captions)
    spoken_for = [i for i in listed if any(i.tokenized) or i.split not in ("", "train")]
    taken = {
        k for found in match_photos(spoken_for, instances.images, instances.source) for k in found
    }
    rest = [image for k, image in enumerate(instances.images) if k not in taken and image.boxes]
    rest = [i for i in rest if not _HELD_OUT.search(f"/{Path(i.source).name}/{i.file}")]
    paths = photos_for(rest, folder) if rest else []
    if missing := [
        image.file or image.id for image, path in zip(rest, paths, strict=True) if not path
    ]:
        logger.info("%s lacks %d photos that have boxes and no caption.", folder, len(missing))
    names = dict.fromkeys(path.relative_to(folder).as_posix() for path in paths if path)
    found = [
        CaptionedImage(name, name, "train", (), ())
        for name in names
        if not _HELD_OUT.search(f"/{name}")
    ]
    if not found:
        return []
    held_out = [*splits["val"], *splits["test"], *(i for i in listed if i.split in ("val", "test"))]
    marks = marks_of(held_out, contents_in(held_out, folder))
    barred = copies_seen(found, contents_in(found, folder), marks)
    # The name may also be a captioned photo's, whose own entry was matched.
    used = {image.file for image in spoken_for}
    found = [i for i in found if i.id not in barred and i.file not in used]
    logger.info("The detector also trains on %d photos that have boxes and no caption.", len(found))
    return found


def _records(
    paths: Mapping[str, Path], boxed: Mapping[str, BoxedImage], source: str, *, scored: bool
) -> list[Record]:
    """A damaged photo that is to be `scored` is refused now. Training skips one, but AP cannot."""
    records, faults = [], []
    for image_id, path in tqdm(paths.items(), desc="checking photos", unit="photo", delay=5):
        try:
            image, size = boxed[image_id], photo_size(path)
            if scored:
                load_small(path, 64)
        except UnreadablePhoto as error:
            if scored:
                raise
            logger.warning("Skipped: %s", error)
            continue
        if image.size == RELATIVE:
            image = image.scaled(size)
        elif image.size != size:
            # Boxes drawn before a photo was resized or turned would train on the wrong pixels.
            fault = "{}: upright it is {} x {}, not {} x {}".format(path, *size, *image.size)
            is_turned = image.size == size[::-1] and is_sideways(path)
            faults.append(f"{fault}; {TURNED}" if is_turned else fault)
        boxes = image.boxes if scored else image.to_train_on()
        records.append(make_record(image_id, str(path), size, boxes))
    if faults:
        raise InputError(
            f"{source}: {len(faults)} photos differ in size from those its boxes were drawn on: "
            f"{listing(faults, 3)}. Correct their sizes and boxes."
        )
    return records
