"""Write karpathy.json and instances.json for those of COCO's photos that a folder's lists name.

python tools/coco_subset.py configs/starter datasets/coco runs/starter-data

A list has an id on each line, and its name starts with its split: train, val or test. The photos
of boxes.txt get no captions, and only teach the detector.
"""

import json
import sys
from pathlib import Path
from typing import Any


def listed(folder: Path, start: str) -> set[int]:
    return {int(n) for path in folder.glob(f"{start}*.txt") for n in path.read_text().split()}


def main(lists: Path, coco: Path, out: Path) -> None:
    splits = {n: split for split in ("train", "val", "test") for n in listed(lists, split)}
    wanted, sources = splits.keys() | listed(lists, "boxes"), coco / "dataset_coco.json"
    if not splits:
        sys.exit(f"{lists}: has no train.txt, val.txt or test.txt.")
    boxes: dict[str, list[Any]] = {"images": [], "annotations": []}
    for path in sorted(coco.glob("annotations/instances_*2014.json")):
        read = json.loads(path.read_bytes())
        boxes["categories"] = read["categories"]
        boxes["images"] += [image for image in read["images"] if image["id"] in wanted]
        boxes["annotations"] += [box for box in read["annotations"] if box["image_id"] in wanted]
    images = json.loads(sources.read_bytes())["images"] if sources.is_file() else []
    chosen = [i | {"split": splits[i["cocoid"]]} for i in images if i["cocoid"] in splits]
    if len(chosen) < len(splits) or len(boxes["images"]) < len(wanted):
        sys.exit(f"{coco}: lacks some of the listed photos. Run `ciic download coco`.")
    out.mkdir(parents=True, exist_ok=True)
    (out / "karpathy.json").write_text(json.dumps({"dataset": "coco", "images": chosen}))
    (out / "instances.json").write_text(json.dumps(boxes))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
