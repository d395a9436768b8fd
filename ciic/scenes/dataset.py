"""Scenes as files in COCO and Karpathy format, and the score that their known truth allows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from captioner.data.words import split_words
from captioner.storage.writing import atomic_write, write_json

from .drawing import SHAPES
from .scene import SIDE, Scene, make_scene


@dataclass(frozen=True)
class SceneFiles:
    images: Path
    karpathy: Path
    captions: Path
    instances: Path

    @classmethod
    def under(cls, folder: Path) -> "SceneFiles":
        names = ("images", "karpathy.json", "captions.json", "instances.json")
        return cls(*(folder / name for name in names))


def write_scenes(folder: Path, counts: Mapping[str, int], seed: int = 0) -> SceneFiles:
    """Draw `counts[split]` scenes for each split. A seed always gives the same ones."""
    scenes = (
        (split, f"{split}_{index:05d}.png", make_scene(Random(f"{seed} {split} {index}")))
        for split, count in counts.items()
        for index in range(count)
    )
    return write_dataset(folder, scenes, list(SHAPES), seed)


def write_dataset(
    folder: Path, scenes: Iterable[tuple[str, str, Scene]], classes: Sequence[str], seed: int
) -> SceneFiles:
    """Each scene comes with its split and its file name."""
    files = SceneFiles.under(folder)
    files.images.mkdir(parents=True, exist_ok=True)
    labels = {name: number for number, name in enumerate(classes, 1)}
    images, karpathy = [], []
    captions: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for image_id, (split, name, scene) in enumerate(scenes, 1):
        # Thousands of syncs would take longer than the drawing.
        with atomic_write(files.images / name, sync=False) as partial:
            scene.picture.save(partial, "PNG", compress_level=1)
        images.append({"id": image_id, "file_name": name, "width": SIDE, "height": SIDE})
        sentences = [{"raw": text, "tokens": split_words(text)} for text in scene.captions]
        karpathy.append(
            {"filename": name, "cocoid": image_id, "split": split, "sentences": sentences}
        )
        for text in scene.captions:
            captions.append({"id": len(captions) + 1, "image_id": image_id, "caption": text})
        for thing in scene.objects:
            boxes.append(
                {
                    "id": len(boxes) + 1,
                    "image_id": image_id,
                    "category_id": labels[thing.name],
                    "bbox": thing.box,
                    "area": thing.box[2] * thing.box[3],
                    "iscrowd": 0,
                }
            )
    shared = {"info": {"description": f"CIIC's generated scenes, seed {seed}"}, "images": images}
    categories = [{"id": number, "name": name} for name, number in labels.items()]
    write_json(files.instances, {**shared, "annotations": boxes, "categories": categories})
    write_json(files.captions, {**shared, "annotations": captions})
    write_json(files.karpathy, {"dataset": "scenes", "images": karpathy})
    return files


def is_accurate(caption: str, present: Collection[str]) -> bool:
    """Whether the caption names two or more of the objects present, and none that is absent."""
    named = {word.removesuffix("s") for word in split_words(caption)} & SHAPES.keys()
    return len(named) >= 2 and named <= set(present)


def scene_accuracy(captions: Mapping[str, str], objects: Mapping[str, Collection[str]]) -> float:
    """The share of accurate captions, times 100. Both are by image id."""
    return 100 * sum(is_accurate(text, objects[i]) for i, text in captions.items()) / len(captions)
