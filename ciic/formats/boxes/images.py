"""The in-memory form of a file of boxes, whatever its format."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

# The size of a photo whose boxes are parts of its sides, as YOLO's are.
RELATIVE = (1, 1)


class Box(NamedTuple):
    xywh: tuple[float, ...]
    label: int
    crowd: bool


@dataclass(frozen=True, slots=True)
class BoxedImage:
    id: str
    file: str
    size: tuple[int, int]
    boxes: list[Box]
    # The file that lists it.
    source: str = ""

    def to_train_on(self) -> list[Box]:
        """As in detectron2, VOC's difficult boxes are left out of AP alone."""
        is_voc = self.source.lower().endswith(".xml")
        return [box._replace(crowd=False) for box in self.boxes] if is_voc else self.boxes

    def scaled(self, size: tuple[int, int]) -> Self:
        """With RELATIVE boxes in the pixels of a photo of that size."""
        boxes = [
            box._replace(xywh=tuple(v * side for v, side in zip(box.xywh, 2 * size, strict=True)))
            for box in self.boxes
        ]
        return replace(self, size=size, boxes=boxes)


class BoxFile(NamedTuple):
    class_names: list[str]
    images: list[BoxedImage]
    # The labels whose names other classes give as their supercategory.
    parents: frozenset[int] = frozenset()
    # The model that drew the boxes, if people did not.
    labelled_by: str = ""
