"""Object boxes in any format, joined to the images of a caption file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from captioner.data.images import CaptionedImage, name_of
from captioner.errors import InputError, listing

from .boxes.checks import check_convention, only_objects
from .boxes.coco import read_coco
from .boxes.images import BoxedImage, BoxFile
from .boxes.voc import read_voc
from .boxes.yolo import find_class_list, read_yolo
from .captions.folders import files_ending
from .matching import match_photos

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Instances:
    class_names: list[str]
    images: list[BoxedImage]
    source: str = field(default="the instances", compare=False)
    # The model that drew the boxes, if people did not.
    labelled_by: str = ""

    def match(
        self, captioned: Sequence[CaptionedImage], among: Sequence[CaptionedImage] = ()
    ) -> dict[str, BoxedImage]:
        """The boxes of each captioned image, by its id.

        For a part of a caption file, give the whole as `among`: another photo may have the name.
        """
        ours, wanted = among or captioned, {image.id for image in captioned}
        found = {
            image.id: [self.images[k] for k in places]
            for image, places in zip(
                ours, match_photos(ours, self.images, self.source), strict=True
            )
            if places and image.id in wanted
        }
        joined = {image_id: _joined(entries) for image_id, entries in found.items()}
        if twice := [joined[i].file for i in found if joined[i] is not found[i][0]]:
            logger.warning(
                "%s: joined the boxes of the entries for %s.", self.source, listing(twice)
            )
        return joined

    def objects(
        self, captioned: Sequence[CaptionedImage], among: Sequence[CaptionedImage] = ()
    ) -> dict[str, list[str]]:
        """The class of each object in each captioned image, by its id."""
        return {
            image_id: [self.class_names[box.label] for box in image.boxes]
            for image_id, image in self.match(captioned, among).items()
        }

    def no_match(self, captioned: Sequence[CaptionedImage]) -> str:
        """Why none of its photos is one of these."""
        theirs, ours = (
            listing([name_of(image) or image.id for image in side[:2]])
            for side in (self.images, captioned)
        )
        return (
            f"{self.source}: no name agrees with the captions'. Its photos are such as {theirs}, "
            f"and theirs such as {ours}. Give each photo the same file name in both."
        )


def _joined(entries: Sequence[BoxedImage]) -> BoxedImage:
    """The entries of one name. In two files, or with two sizes, they may be two photos."""
    first, *others = entries
    others = [other for other in others if (other.size, other.boxes) != (first.size, first.boxes)]
    for other in others:
        if (other.source, other.size, other.file) != (first.source, first.size, first.file):
            raise InputError(
                f"{first.source}: {first.file or first.id} is listed again in {other.source}, "
                "with other boxes. Give two photos their folders' names, or keep one entry."
            )
    boxes = [*first.boxes, *(b for other in others for b in other.boxes if b not in first.boxes)]
    return replace(first, boxes=boxes) if others else first


def read_instances(path: str | Path, *, boxes: bool = True) -> Instances:
    """Read a COCO file or a folder of `instances_*.json`, or a YOLO or Pascal VOC data set.

    Without `boxes` only the classes are read, so a COCO file needs no boxes or sizes.
    """
    found = only_objects(_read(Path(path), boxes), path)
    return Instances(found.class_names, found.images, str(path), found.labelled_by)


def _read(path: Path, boxes: bool) -> BoxFile:
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path.parent, path)
    if not path.is_dir() and path.suffix.lower() != ".xml":
        return _checked(read_coco(path, boxes), path, boxes)
    if files := sorted(path.glob("instances_*.json")):
        parts = [_checked(read_coco(file, boxes), file, boxes) for file in files]
        for file, part in zip(files, parts, strict=True):
            if part.class_names != parts[0].class_names:
                raise InputError(f"{file}: its categories differ from those of {files[0]}.")
        models = ", ".join(sorted({part.labelled_by for part in parts} - {""}))
        return parts[0]._replace(images=[i for p in parts for i in p.images], labelled_by=models)
    if files := files_ending(path, ".xml") if path.is_dir() else [path]:
        return _checked(read_voc(files, path if path.is_dir() else path.parent, boxes), path, boxes)
    if class_list := find_class_list(path):
        return read_yolo(path, class_list)
    raise InputError(
        f"{path}: holds no instances_*.json, no Pascal VOC files, and no data.yaml or classes.txt "
        "to name YOLO's classes. Give the file of boxes itself."
    )


def _checked(found: BoxFile, path: Path, boxes: bool) -> BoxFile:
    if boxes:
        check_convention(found.images, path)
    return found


def only_crowds(images: Sequence[BoxedImage], source: object) -> list[str]:
    """The problem, if there are boxes and a detector could train on none of them."""
    crowds = [crowd for image in images for *_, crowd in image.boxes]
    if not crowds or not all(crowds):
        return []
    return [
        f"{source}: all {len(crowds)} boxes are marked as crowds, and crowds are not trained on. "
        "Set iscrowd to 0 for single objects."
    ]
